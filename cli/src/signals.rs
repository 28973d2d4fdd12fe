//! Ctrl-C and SIGTERM. The first asks a command to stop, and a second ends the process.

use std::io;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::exit::{Outcome, tell};

/// Starts to listen. A command that has not stopped `grace` after it was asked to is ended too.
pub(crate) fn stop_request(grace: Duration) -> io::Result<CancellationToken> {
    let mut signals = Signals::new()?;
    let stop = CancellationToken::new();
    let request = stop.clone();
    tokio::spawn(async move {
        signals.next().await;
        request.cancel();
        let _ = tokio::time::timeout(grace, signals.next()).await;
        tell("ended before it could stop cleanly");
        std::process::exit(Outcome::Failed as i32);
    });
    Ok(stop)
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
