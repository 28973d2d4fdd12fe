//! What tells a processor to stop.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;

/// Ready once any of its triggers is, and from then on. With none, it never is.
#[derive(Default)]
pub(super) struct Shutdown {
    /// The lock is never taken. It only lets a processor be shared between threads.
    triggers: Mutex<Vec<BoxFuture<'static, ()>>>,
    has_come: bool,
}

impl Shutdown {
    pub(super) fn add(&mut self, trigger: impl Future + Send + 'static) {
        self.triggers.get_mut().push(trigger.map(drop).boxed());
    }
}

impl Future for Shutdown {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.has_come = self.has_come
            || self
                .triggers
                .get_mut()
                .iter_mut()
                .any(|trigger| trigger.poll_unpin(context).is_ready());
        if self.has_come { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl fmt::Debug for Shutdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shutdown").field("has_come", &self.has_come).finish_non_exhaustive()
    }
}

/// Waits for Ctrl-C, or for SIGTERM where there is one.
#[cfg(feature = "signal")]
pub(super) async fn signal() {
    #[cfg(unix)]
    let heard = async {
        use tokio::signal::unix::{SignalKind, signal};
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            interrupted = tokio::signal::ctrl_c() => interrupted,
            _ = terminate.recv() => Ok(()),
        }
    };
    #[cfg(not(unix))]
    let heard = tokio::signal::ctrl_c();
    if let Err(error) = heard.await {
        tracing::error!(%error, "cannot listen for signals, so they will end the process abruptly");
        std::future::pending::<()>().await;
    }
}
