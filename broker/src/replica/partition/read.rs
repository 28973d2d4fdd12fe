//! What a leader looks up in its log. Every call but the async one blocks.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::ResponseError;
use klamm_protocol::records::{Batch, BatchError};

use super::Replica;
use crate::log::{Aborted, ActiveProducer, EpochOffset, ReadLimit, Slice};

/// A record that was found by its time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TimedOffset {
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
    pub(crate) leader_epoch: i32,
}

impl Replica {
    /// Whole batches from the one that holds `offset`: at least one, unless that is the high
    /// watermark.
    pub(crate) async fn read_bytes(
        self: &Arc<Self>,
        offset: i64,
        max_bytes: usize,
    ) -> Result<Bytes, ResponseError> {
        let replica = self.clone();
        let read = move || {
            let offsets = offset..replica.status().high_watermark;
            let slice = replica.read(offsets, ReadLimit { max_bytes, at_least_one: true })?;
            let bytes = slice.batches.map_or(Ok(Bytes::new()), |batches| batches.read());
            bytes.map_err(|error| replica.failed(&error))
        };
        self.host.environment.run_blocking(read).await
    }

    /// Where the batches from the first of `offsets` on lie.
    pub(crate) fn read(
        &self,
        offsets: Range<i64>,
        limit: ReadLimit,
    ) -> Result<Slice, ResponseError> {
        self.with_log(|log| log.read(offsets, limit))
    }

    /// The aborted transactions that overlap `offsets`, all of which must be stable.
    pub(crate) fn aborted(&self, offsets: Range<i64>) -> Result<Vec<Aborted>, ResponseError> {
        self.with_log(|log| log.aborted(offsets))
    }

    pub(crate) fn producers(&self) -> Result<Vec<ActiveProducer>, ResponseError> {
        self.with_log(|log| Ok(log.producers()))
    }

    /// The first record whose time is `timestamp` or later.
    pub(crate) fn offset_at_time(
        &self,
        timestamp: i64,
    ) -> Result<Option<TimedOffset>, ResponseError> {
        let Some(batch) = self.with_log(|log| log.batch_at_time(timestamp))? else {
            return Ok(None);
        };
        // Its size was checked when it was produced, under a limit that may have changed since.
        first_at_time(&batch, timestamp, i32::MAX as usize).map_err(|error| self.failed(&error))
    }

    /// The first record that has the latest time.
    pub(crate) fn offset_of_max_time(&self) -> Result<Option<TimedOffset>, ResponseError> {
        match self.with_log(|log| Ok(log.max_timestamp()))? {
            -1 => Ok(None),
            latest => self.offset_at_time(latest),
        }
    }

    pub(crate) fn epoch_at(&self, offset: i64) -> Result<Option<i32>, ResponseError> {
        self.with_log(|log| Ok(log.epoch_at(offset)))
    }

    /// The latest epoch that is not after `epoch`, and the offset at which it ends.
    pub(crate) fn end_of_epoch(&self, epoch: i32) -> Result<Option<EpochOffset>, ResponseError> {
        self.with_log(|log| Ok(log.end_of_epoch(epoch)))
    }
}

fn first_at_time(
    bytes: &[u8],
    target: i64,
    max_inflated_bytes: usize,
) -> Result<Option<TimedOffset>, BatchError> {
    let Some(batch) = Batch::parse(bytes)? else { return Ok(None) };
    let header = batch.header;
    for record in batch.records(&mut Vec::new(), max_inflated_bytes)? {
        let record = record?;
        let timestamp = header.timestamp_of(record.timestamp_delta);
        if timestamp >= target {
            let offset = header.base_offset + i64::from(record.offset_delta);
            return Ok(Some(TimedOffset { offset, timestamp, leader_epoch: header.leader_epoch }));
        }
    }
    Ok(None)
}
