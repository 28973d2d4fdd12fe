//! The blocking producer.

use super::runtime::Runtime;
use crate::codec::Serializer;
use crate::error::Result;
use crate::producer::{ProducerRecord, Stored};

/// A [`klamm::Producer`](crate::Producer) whose calls block. Threads can share it.
///
/// Call [`close`](Self::close) before the program ends. Dropping the last clone returns at once,
/// and what is buffered is sent only if the process lives long enough.
#[derive(Debug, Clone)]
pub struct Producer {
    inner: crate::Producer,
    runtime: Runtime,
}

impl Producer {
    pub(super) fn new(inner: crate::Producer, runtime: Runtime) -> Self {
        Self { inner, runtime }
    }

    /// Sends a record and waits until the broker has stored it.
    pub fn send<K: Serializer, V: Serializer>(
        &self,
        record: ProducerRecord<'_, K, V>,
    ) -> Result<Stored> {
        self.runtime.wait(self.inner.send(record))
    }

    /// Buffers a record, waiting only if the buffer is full. If its delivery fails, the next
    /// `enqueue`, [`flush`](Self::flush) or [`close`](Self::close) returns that error.
    pub fn enqueue<K: Serializer, V: Serializer>(
        &self,
        record: ProducerRecord<'_, K, V>,
    ) -> Result<()> {
        self.runtime.wait(self.inner.enqueue(record))
    }

    /// Buffers a record, and calls `on_delivery` on the client's thread once it is stored or has
    /// failed. If this returns an error, nothing was buffered and there is no call.
    pub fn enqueue_with<K: Serializer, V: Serializer>(
        &self,
        record: ProducerRecord<'_, K, V>,
        on_delivery: impl FnOnce(Result<Stored>) + Send + 'static,
    ) -> Result<()> {
        self.runtime.wait(self.inner.enqueue_with(record, on_delivery))
    }

    /// Waits until each record buffered so far is stored or has failed. Returns the first failure
    /// that nobody has seen.
    pub fn flush(&self) -> Result<()> {
        self.runtime.wait(self.inner.flush())
    }

    /// Refuses further records from every clone, and [flushes](Self::flush).
    pub fn close(self) -> Result<()> {
        self.runtime.wait(self.inner.close())
    }
}
