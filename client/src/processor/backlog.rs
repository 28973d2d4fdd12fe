//! What an exactly-once processor has read and not committed, and how much of it goes into the next
//! transaction. Records stay here until theirs commits, so one that aborts is simply made again.

use std::collections::{BTreeMap, VecDeque};

use super::handler::Attempts;
use crate::cluster::CommittedOffset;
use crate::consumer::RawRecord;
use crate::topic::TopicPartition;

#[derive(Debug)]
pub(super) struct Backlog {
    records: VecDeque<RawRecord>,
    /// How many of them the latest transaction covers.
    in_hand: usize,
    /// How many are to be handled alone, to find the one that failed their batch.
    suspects: usize,
    /// The size of batches now, which is less than the most after one took too long.
    batch_size: usize,
    max_batch_size: usize,
    /// Those at the records in hand.
    pub(super) attempts: Attempts,
}

impl Backlog {
    pub(super) fn new(batch_size: usize) -> Self {
        Self {
            records: VecDeque::new(),
            in_hand: 0,
            suspects: 0,
            batch_size,
            max_batch_size: batch_size,
            attempts: Attempts::default(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Adds a record, and tells whether a batch has room for another.
    pub(super) fn push(&mut self, record: RawRecord) -> bool {
        self.records.push_back(record);
        self.records.len() < self.batch_size
    }

    /// The most that the next transaction may cover.
    pub(super) fn next_batch(&self) -> impl Iterator<Item = &RawRecord> {
        self.records.iter().take(if self.suspects > 0 { 1 } else { self.batch_size })
    }

    /// Has the next transaction cover the first `count` records.
    pub(super) fn take_in_hand(&mut self, count: usize) {
        self.in_hand = count;
    }

    pub(super) fn in_hand(&self) -> impl ExactSizeIterator<Item = &RawRecord> + Clone {
        self.records.iter().take(self.in_hand)
    }

    /// What to commit for the records in hand.
    pub(super) fn offsets(&self) -> Vec<(TopicPartition, CommittedOffset)> {
        let last: BTreeMap<_, _> =
            self.in_hand().map(|record| (record.view().topic_partition(), record)).collect();
        last.into_iter()
            .map(|(partition, last)| (partition.clone(), last.view().offset_to_commit()))
            .collect()
    }

    /// The records in hand are committed. After a `quick` round, batches grow again.
    pub(super) fn on_committed(&mut self, was_quick: bool) {
        self.records.drain(..self.in_hand).for_each(RawRecord::done);
        (self.attempts, self.suspects) =
            (Attempts::default(), self.suspects.saturating_sub(self.in_hand));
        if was_quick {
            self.batch_size = self.batch_size.saturating_mul(2).min(self.max_batch_size);
        }
    }

    /// Has the records in hand come again one at a time, unless there is only one.
    pub(super) fn single_out(&mut self) -> bool {
        if self.in_hand > 1 {
            (self.attempts, self.suspects) = (Attempts::default(), self.in_hand);
        }
        self.in_hand > 1
    }

    /// Makes batches half as large as the one in hand, unless that has only one record.
    pub(super) fn halve(&mut self) -> bool {
        self.batch_size = self.in_hand.div_ceil(2);
        self.in_hand > 1
    }

    /// Drops the records of `partitions`, which are in order.
    pub(super) fn withdraw(&mut self, partitions: &[TopicPartition]) {
        let before = self.records.len();
        self.records
            .retain(|record| partitions.binary_search(record.view().topic_partition()).is_err());
        if self.records.len() < before {
            (self.attempts, self.suspects) = (Attempts::default(), 0);
        }
    }
}
