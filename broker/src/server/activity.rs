//! Tells when a connection has gone quiet, at the cost of one timer however busy it is.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// When a request last arrived whole, or the peer last took bytes.
#[derive(Debug)]
pub(super) struct Activity(Mutex<Instant>);

impl Activity {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    pub(super) fn note(&self) {
        *self.0.lock() = Instant::now();
    }

    /// Waits until nothing has been noted for `limit`.
    pub(super) async fn lapse(&self, limit: Duration) {
        let deadline = || *self.0.lock() + limit;
        while deadline() > Instant::now() {
            tokio::time::sleep_until(deadline()).await;
        }
    }
}
