//! The pace of a member's attempts to reach its group, and when their failure concerns the program.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::Backoff;
use crate::error::{Error, Result};

#[derive(Debug)]
pub(super) struct Attempts {
    backoff: Backoff,
    /// How long they may fail in passing ways before the program is told, and since when they have.
    patience: Duration,
    failing_since: Option<Instant>,
}

impl Attempts {
    pub(super) fn new(patience: Duration, backoff: Backoff) -> Self {
        Self { backoff, patience, failing_since: None }
    }

    pub(super) fn next_pause(&mut self) -> Duration {
        self.backoff.next_pause()
    }

    pub(super) fn on_success(&mut self) {
        self.backoff.reset();
        self.failing_since = None;
    }

    /// Gives `error` back if it will not pass, or has not for too long.
    pub(super) fn on_failure(&mut self, error: Error, now: Instant) -> Result<()> {
        let is_stalled = now >= *self.failing_since.get_or_insert(now) + self.patience;
        if error.is_retriable() && !is_stalled {
            return Ok(());
        }
        self.failing_since = None;
        Err(error)
    }
}
