//! The control batch that ends a producer's transaction in one partition.

use klamm_protocol::records::{Attributes, BatchBuilder, BatchHeader, Headers, Marker, Records};

/// One instance of a producer: a later epoch of the same id fences it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Producer {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

impl Producer {
    /// How the protocol says that there is none.
    pub(crate) const NONE: Self = Self { id: -1, epoch: -1 };

    pub(crate) fn of(batch: &BatchHeader) -> Self {
        Self { id: batch.producer_id, epoch: batch.producer_epoch }
    }

    /// An empty batch of this producer's transaction.
    pub(crate) fn transactional_batch(self) -> BatchBuilder {
        let mut batch = BatchBuilder::new();
        batch.header.attributes = Attributes::TRANSACTIONAL;
        (batch.header.producer_id, batch.header.producer_epoch) = (self.id, self.epoch);
        batch
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct EndMarker {
    pub(crate) producer: Producer,
    pub(crate) outcome: Marker,
    /// The leader epoch of the coordinator's partition, which fences an earlier coordinator.
    pub(crate) coordinator_epoch: i32,
    /// Whether its epoch is the one after that of the batches which it ends. This is not stored.
    pub(crate) bumps_epoch: bool,
}

impl EndMarker {
    /// The marker in a batch, if it holds one.
    pub(crate) fn parse(header: &BatchHeader, body: &[u8]) -> Option<Self> {
        if !header.attributes.has(Attributes::CONTROL) {
            return None;
        }
        let record = Records::new(body, header.record_count).next()?.ok()?;
        let coordinator_epoch = i32::from_be_bytes(*record.value?.get(2..)?.first_chunk()?);
        let (producer, outcome) = (Producer::of(header), Marker::of(&record)?);
        Some(Self { producer, outcome, coordinator_epoch, bumps_epoch: false })
    }

    pub(crate) fn batch(&self, unix_ms: i64) -> BatchBuilder {
        let mut batch = self.producer.transactional_batch();
        batch.header.attributes = batch.header.attributes.with(Attributes::CONTROL);
        // Both start with a version of 0.
        let key = [0, 0, 0, u8::from(self.outcome == Marker::Commit)];
        let value = [&[0, 0][..], &self.coordinator_epoch.to_be_bytes()].concat();
        batch.push(unix_ms, Some(&key), Some(&value), Headers::default());
        batch
    }
}
