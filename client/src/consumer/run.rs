//! A run: consecutive records of one partition, checked and indexed, which are handed out together.
//! Its records are views into the fetched bytes.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use bytes::Bytes;
use klamm_protocol::records::{BatchHeader, Record, RecordCursor, RecordSpan};

use crate::topic::TopicPartition;

pub(super) struct Run {
    pub(super) partition: TopicPartition,
    pub(super) batches: Vec<RunBatch>,
    pub(super) entries: Vec<Entry>,
    pub(super) receipts: Receipts,
    /// The offset after the run, which may lie past markers and gaps that follow its last record.
    pub(super) next_offset: i64,
    /// That of all its records.
    pub(super) leader_epoch: Option<i32>,
}

impl Run {
    /// No records, only a position.
    pub(super) fn empty(partition: TopicPartition, next_offset: i64) -> Self {
        let receipts = Receipts::from_iter([]);
        Self {
            partition,
            batches: Vec::new(),
            entries: Vec::new(),
            receipts,
            next_offset,
            leader_epoch: None,
        }
    }
}

/// A batch with its records uncompressed.
#[derive(Debug, Clone)]
pub(super) struct RunBatch {
    pub(super) header: BatchHeader,
    pub(super) body: Bytes,
}

impl RunBatch {
    /// A batch for `record` alone, and where it lies in that.
    pub(super) fn of_one(header: BatchHeader, record: Record<'_>) -> (Self, RecordSpan) {
        let mut body = Vec::new();
        record.encode(&mut body);
        let span = RecordCursor::new(1)
            .next(&body)
            .ok()
            .flatten()
            .expect("a record reads as it was written");
        (Self { header, body: body.into() }, span)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub(super) span: RecordSpan,
    pub(super) batch: usize,
}

impl Entry {
    #[inline]
    pub(super) fn offset(&self, batches: &[RunBatch]) -> i64 {
        batches[self.batch].header.base_offset + i64::from(self.span.offset_delta)
    }
}

/// For each record of a run, its offset until it is finished. They are apart from the run so that
/// a record which is never finished keeps no fetched bytes alive.
#[derive(Debug, Clone)]
pub(super) struct Receipts(Arc<[AtomicI64]>);

const FINISHED: i64 = i64::MIN;

impl Receipts {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn finish(&self, records: std::ops::Range<usize>) {
        for receipt in &self.0[records] {
            receipt.store(FINISHED, Ordering::Release);
        }
    }

    /// The index and offset of the first of `records` that is not finished.
    pub(super) fn first_unfinished(&self, records: std::ops::Range<usize>) -> Option<(usize, i64)> {
        let offsets = self.0[records.clone()].iter().map(|receipt| receipt.load(Ordering::Acquire));
        records.zip(offsets).find(|(_, offset)| *offset != FINISHED)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl FromIterator<i64> for Receipts {
    fn from_iter<I: IntoIterator<Item = i64>>(offsets: I) -> Self {
        Self(offsets.into_iter().map(AtomicI64::new).collect())
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} records of {} before {}",
            self.entries.len(),
            self.partition,
            self.next_offset
        )
    }
}
