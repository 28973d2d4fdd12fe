//! Results that are kept back until the records before them are durable.

use klamm_protocol::ResponseError;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// A point in a shard's journal.
#[derive(Debug, Clone)]
pub(crate) struct Barrier {
    pub(super) position: u64,
    /// How many of the shard's records are durable. It closes when the shard is dropped.
    pub(super) durable: watch::Receiver<u64>,
    /// When a client has waited long enough.
    pub(super) deadline: Instant,
}

impl Barrier {
    pub(crate) fn hold<T>(&self, value: T) -> Pending<T> {
        Pending(Ok((value, self.clone())))
    }

    /// Waits until all records before it are durable, or the shard is dropped.
    pub(crate) async fn passed(&mut self) -> Result<(), ResponseError> {
        let passed = self.durable.wait_for(|&durable| durable >= self.position).await;
        passed.map(drop).map_err(|_closed| ResponseError::NotCoordinator)
    }
}

/// A result that may rest on records which are not yet durable.
#[derive(Debug)]
#[must_use]
pub(crate) struct Pending<T>(Result<(T, Barrier), ResponseError>);

impl<T> Pending<T> {
    pub(crate) fn refused(error: ResponseError) -> Self {
        Self(Err(error))
    }

    /// The result as it stands, which no client may be told yet.
    pub(crate) fn peek(&self) -> Option<&T> {
        self.0.as_ref().ok().map(|(value, _)| value)
    }

    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Pending<U> {
        Pending(self.0.map(|(value, barrier)| (change(value), barrier)))
    }

    /// The result, once no crash can undo it. After an error the change may still take effect.
    pub(crate) async fn durable(self) -> Result<T, ResponseError> {
        let (value, mut barrier) = self.0?;
        let passed = timeout_at(barrier.deadline, barrier.passed()).await;
        passed.unwrap_or(Err(ResponseError::CoordinatorNotAvailable)).map(|()| value)
    }
}
