//! The blocking consumer.

use std::time::Duration;

use super::runtime::Runtime;
use crate::consumer::{Health, Position, RecordRef, Records};
use crate::error::Result;
use crate::topic::TopicPartition;

/// A [`klamm::Consumer`](crate::Consumer) whose calls block. It heartbeats, fetches ahead and
/// commits finished records between calls.
///
/// Call [`close`](Self::close) before the program ends. Dropping it returns at once, and it
/// commits and leaves its group only if the process lives long enough.
#[derive(Debug)]
pub struct Consumer {
    inner: crate::Consumer,
    runtime: Runtime,
}

impl Consumer {
    pub(super) fn new(inner: crate::Consumer, runtime: Runtime) -> Self {
        Self { inner, runtime }
    }

    /// Waits for the next record, and lends it. It is finished by the next call for records.
    pub fn recv(&mut self) -> Result<RecordRef<'_>> {
        self.runtime.wait(self.inner.recv())
    }

    /// Like [`recv`](Self::recv), but it gives `None` after `timeout`, and loses nothing by that.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<RecordRef<'_>>> {
        self.runtime.wait_at_most(timeout, self.inner.recv())
    }

    /// Lends from one to `max.poll.records` records of one partition, or `None` after `timeout`.
    pub fn poll(&mut self, timeout: Duration) -> Result<Option<Records<'_>>> {
        self.runtime.wait_at_most(timeout, self.inner.poll())
    }

    /// Finishes the records that are lent, and waits until all that is finished is committed.
    pub fn commit(&mut self) -> Result<()> {
        self.runtime.wait(self.inner.commit())
    }

    /// Moves an assigned partition.
    pub fn seek(
        &mut self,
        partition: &TopicPartition,
        position: impl Into<Position>,
    ) -> Result<()> {
        self.runtime.wait(self.inner.seek(partition, position))
    }

    /// A handle that tells any thread how this consumer is doing.
    pub fn health(&self) -> Health {
        self.inner.health()
    }

    /// Makes any other calls of the async consumer, as in
    /// `consumer.with(async |consumer| consumer.subscribe(["orders"]).await)`.
    pub fn with<T>(
        &mut self,
        calls: impl AsyncFnOnce(&mut crate::Consumer) -> Result<T>,
    ) -> Result<T> {
        self.runtime.wait(async { calls(&mut self.inner).await })
    }

    /// Commits what is finished, which the records lent last are not, and leaves the group.
    pub fn close(self) -> Result<()> {
        self.runtime.wait(self.inner.close())
    }
}
