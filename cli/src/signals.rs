//! Ctrl-C and SIGTERM. The first asks a command to stop, and a second ends the process.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::exit::{Outcome, tell};

/// `timeout` signals the command and then its process group, so one request can arrive twice.
const ECHO: Duration = Duration::from_millis(250);

/// Starts to listen. A command that has not stopped `grace` after it was asked to is ended too.
pub(crate) fn stop_request(grace: Duration) -> io::Result<CancellationToken> {
    let mut signals = Signals::new()?;
    let stop = CancellationToken::new();
    let request = stop.clone();
    tokio::spawn(async move {
        poll_fn(|cx| signals.poll(cx)).await;
        request.cancel();
        let _ = tokio::time::timeout(grace, next_after_echo(|cx| signals.poll(cx))).await;
        tell("ended before it could stop cleanly");
        std::process::exit(Outcome::Failed as i32);
    });
    Ok(stop)
}

async fn next_after_echo(mut poll: impl FnMut(&mut Context<'_>) -> Poll<()>) {
    let first = Instant::now();
    while first.elapsed() < ECHO {
        poll_fn(&mut poll).await;
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let has_come = self.0.iter_mut().any(|signal| signal.poll_recv(cx).is_ready());
        if has_come { Poll::Ready(()) } else { Poll::Pending }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_recv(cx).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn signal_on_the_heels_of_the_first_is_not_a_second_request() {
        let gap = Duration::from_millis(200);
        let (start, mut signals) = (Instant::now(), tokio::time::interval(gap));
        next_after_echo(|cx| signals.poll_tick(cx).map(drop)).await;
        assert_eq!(start.elapsed(), 2 * gap);
    }
}
