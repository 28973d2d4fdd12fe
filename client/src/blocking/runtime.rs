//! The thread behind a blocking client. Nothing ever joins it, so that no `Drop` waits.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::error::{Error, ErrorKind, Result};

/// How long dropped producers and consumers may go on sending and committing. Their default
/// timeouts end well within it.
const LINGER: Duration = Duration::from_secs(5 * 60);

#[derive(Debug, Clone)]
pub(super) struct Runtime {
    handle: Handle,
    /// The thread winds down when the last clone drops this.
    _in_use: Arc<oneshot::Sender<()>>,
}

impl Runtime {
    pub(super) fn start() -> Result<Self> {
        refuse_async_caller()?;
        let failed = |cause: std::io::Error| {
            Error::new(ErrorKind::Closed, "cannot start the client's thread")
                .caused_by(cause.into())
        };
        let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let (handle, (in_use, dropped)) = (runtime.handle().clone(), oneshot::channel());
        let serve = async {
            let _ = dropped.await;
            let _ = tokio::time::timeout(LINGER, tasks_end()).await;
        };
        let thread = std::thread::Builder::new().name("klamm".into());
        thread.spawn(move || runtime.block_on(serve)).map_err(failed)?;
        Ok(Self { handle, _in_use: Arc::new(in_use) })
    }

    /// Runs `call` on the caller's thread, so that codecs and interceptors run there too.
    pub(super) fn wait<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        refuse_async_caller()?;
        self.handle.block_on(call)
    }

    /// Like [`wait`](Self::wait), but it cancels `call` after `limit` and gives `None`.
    pub(super) fn wait_at_most<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        self.wait(async { tokio::time::timeout(limit, call).await.ok().transpose() })
    }
}

/// Tokio would panic. It does not tell its blocking pool from its workers, so both are refused.
fn refuse_async_caller() -> Result<()> {
    if Handle::try_current().is_err() {
        return Ok(());
    }
    let message = "cannot make a klamm::blocking call on a thread of an async runtime; \
                   use klamm::Client there, or a thread of your own";
    Err(Error::new(ErrorKind::Usage, message))
}

async fn tasks_end() {
    while Handle::current().metrics().num_alive_tasks() > 0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
