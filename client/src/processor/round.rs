//! One batch's transaction, as the program sees it.

use super::session::Session;
use crate::codec::{Deserializer, Serializer};
use crate::error::Result;
use crate::producer::ProducerRecord;
use crate::transaction::{Transaction, TransactionWriter};

/// One batch's transaction. If it is dropped, or aborts, the batch comes again.
#[derive(Debug)]
#[must_use = "a round that is not committed is aborted"]
pub struct Round<'a, K, V> {
    pub(super) session: &'a mut Session<K, V>,
    transaction: Transaction<'static>,
}

impl<'a, K: Deserializer, V: Deserializer> Round<'a, K, V> {
    pub(super) fn new(session: &'a mut Session<K, V>, transaction: Transaction<'static>) -> Self {
        Self { session, transaction }
    }

    /// Buffers an output, waiting only if the buffer is full. If that fails, so does the round,
    /// and [`commit`](Self::commit) tells whether for a passing reason.
    pub async fn enqueue<OK: Serializer, OV: Serializer>(
        &self,
        record: ProducerRecord<'_, OK, OV>,
    ) {
        let _ = self.transaction.enqueue(record).await;
    }

    /// A handle through which other tasks can send outputs.
    pub fn writer(&self) -> TransactionWriter {
        self.transaction.writer()
    }

    /// Commits the outputs with the batch's offsets. Gives `false` if the transaction was aborted
    /// for a passing reason, such as a rebalance; the batch then comes again, here or elsewhere.
    ///
    /// If this is cancelled, the commit may run on, and the batch comes again only if it fails. A
    /// program whose state depends on the outcome must await it.
    pub async fn commit(self) -> Result<bool> {
        self.session.commit(self.transaction).await
    }
}
