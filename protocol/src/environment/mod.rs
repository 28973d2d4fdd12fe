//! The one seam to the outside world. Client and broker reach the network, the disk, the wall clock,
//! random numbers and threads only through it, so a test can replace any of them. Timers are
//! `tokio::time`.

mod disk;
mod network;
mod system;

use std::fmt::Debug;
use std::sync::Arc;

use tokio::sync::oneshot;

use disk::SystemDisk;
pub use disk::{Disk, File, Lock, MemoryDisk};
pub use network::{Listener, Network, Socket, SocketWriter};
use system::System;

/// What a client or broker may use of the world. The default is the real one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Environment {
    /// Makes and accepts connections.
    pub network: Arc<dyn Network>,
    /// Holds files.
    pub disk: Arc<dyn Disk>,
    /// Tells the date and time.
    pub clock: Arc<dyn Clock>,
    /// Gives random numbers.
    pub random: Arc<dyn Random>,
    /// Runs work that would stall the runtime.
    pub workers: Arc<dyn Workers>,
}

impl Environment {
    /// Milliseconds since the Unix epoch.
    #[inline]
    pub fn now_ms(&self) -> i64 {
        self.clock.now_ms()
    }

    /// Starts `work` away from the runtime's threads. It runs on if the future is dropped.
    pub fn run_blocking<T, F>(&self, work: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        self.workers.spawn(Box::new(move || {
            let _ = sender.send(std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)));
        }));
        async move {
            match result.await {
                Ok(Ok(value)) => value,
                Ok(Err(panic)) => std::panic::resume_unwind(panic),
                // Work is dropped unrun only when the runtime shuts down, with this task in it.
                Err(_) => std::future::pending().await,
            }
        }
    }
}

impl Default for Environment {
    fn default() -> Self {
        let system = Arc::new(System);
        Self {
            network: system.clone(),
            disk: Arc::new(SystemDisk),
            clock: system.clone(),
            random: system.clone(),
            workers: system,
        }
    }
}

/// The wall clock, for timestamps and retention. It may jump, so timeouts don't use it.
pub trait Clock: Debug + Send + Sync {
    /// Milliseconds since the Unix epoch.
    fn now_ms(&self) -> i64;
}

/// Random numbers for jitter, choices and ids. They are not fit for secrets.
pub trait Random: Debug + Send + Sync {
    /// Sixty-four random bits.
    fn next_u64(&self) -> u64;

    /// A number below `bound`, or 0 if `bound` is 0.
    fn below(&self, bound: usize) -> usize {
        ((u128::from(self.next_u64()) * bound as u128) >> 64) as usize
    }

    /// A version 4 UUID.
    fn uuid(&self) -> uuid::Uuid {
        let bits = u128::from(self.next_u64()) << 64 | u128::from(self.next_u64());
        uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid()
    }
}

/// A place to run blocking work.
pub trait Workers: Debug + Send + Sync {
    /// Runs `work`, now or later, on this thread or another.
    fn spawn(&self, work: Box<dyn FnOnce() + Send>);
}
