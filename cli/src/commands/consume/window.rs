//! Which records are wanted, and how far that has got. It does no I/O.

use std::collections::BTreeSet;
use std::ops::Range;

use klamm::TopicPartition;

use crate::position::Offsets;

#[derive(Debug, Default)]
pub(super) struct Window {
    from: Offsets,
    /// Where to seek in the partitions that have not been moved to their start yet.
    seeks: Offsets,
    to: Option<Offsets>,
    finished: BTreeSet<TopicPartition>,
    /// How many more records are wanted.
    pub(super) allowance: u64,
}

impl Window {
    pub(super) fn new(count: Option<u64>) -> Self {
        Self { allowance: count.unwrap_or(u64::MAX), ..Self::default() }
    }

    /// An offset that is yet to be written is reached by reading on from the end.
    pub(super) fn start_at(&mut self, from: Offsets, ends: &Offsets) {
        self.seeks = from.iter().map(|(p, offset)| (p.clone(), ends[p].min(*offset))).collect();
        self.from = from;
    }

    pub(super) fn end_at(&mut self, to: Offsets) {
        self.to = Some(to);
    }

    /// The wanted offsets. A partition that is newer than the command lies after any end.
    pub(super) fn offsets(&self, partition: &TopicPartition) -> Range<i64> {
        let to = self.to.as_ref().map_or(i64::MAX, |to| to.get(partition).copied().unwrap_or(0));
        self.from.get(partition).copied().unwrap_or(0)..to
    }

    /// Where `partition` has to be moved before it is read, if it has.
    pub(super) fn pending_seek(&self, partition: &TopicPartition) -> Option<i64> {
        self.seeks.get(partition).copied()
    }

    /// Notes where `partition` now stands, and tells whether no more of it is wanted.
    pub(super) fn advance(&mut self, partition: &TopicPartition, position: i64) -> bool {
        self.seeks.remove(partition);
        let wanted = self.offsets(partition);
        let is_finished = position.max(wanted.start) >= wanted.end;
        if is_finished {
            self.finished.insert(partition.clone());
        }
        is_finished
    }

    /// The partitions that are read to their end, if they have one.
    pub(super) fn finished(&self) -> Option<&BTreeSet<TopicPartition>> {
        self.to.as_ref().map(|_| &self.finished)
    }
}
