//! The offset at which each leader epoch began. Both epochs and offsets ascend.

use std::fmt::Write;

use bytes::Bytes;

#[derive(Debug, Default)]
pub(crate) struct LeaderEpochs {
    starts: Vec<EpochOffset>,
}

/// A leader epoch, and an offset at which it starts or ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct EpochOffset {
    pub(crate) epoch: i32,
    pub(crate) offset: i64,
}

impl LeaderEpochs {
    /// Notes that `epoch` is in force at `offset`, and tells whether that is news.
    pub(super) fn observe(&mut self, epoch: i32, offset: i64) -> bool {
        if epoch < 0 || self.starts.last().is_some_and(|last| last.epoch == epoch) {
            return false;
        }
        // This also forgets an epoch in which nothing was written.
        self.starts.retain(|start| start.epoch < epoch && start.offset < offset);
        self.starts.push(EpochOffset { epoch, offset });
        true
    }

    /// The epoch in which `offset` was written, or will be.
    pub(crate) fn at(&self, offset: i64) -> Option<i32> {
        self.starts.iter().rfind(|start| start.offset <= offset).map(|start| start.epoch)
    }

    /// The latest epoch that is not after `epoch`, and the offset at which it ends.
    pub(super) fn end_of(&self, epoch: i32, log_end: i64) -> Option<EpochOffset> {
        if epoch < 0 {
            return None;
        }
        let (upto, after) = self.starts.split_at(self.starts.partition_point(|s| s.epoch <= epoch));
        let known = upto.last().map(|start| start.epoch);
        match after.first() {
            Some(next) => Some(EpochOffset { epoch: known.unwrap_or(epoch), offset: next.offset }),
            None => (known == Some(epoch)).then_some(EpochOffset { epoch, offset: log_end }),
        }
    }

    /// The contents of Kafka's `leader-epoch-checkpoint`.
    pub(super) fn checkpoint(&self) -> Bytes {
        let mut text = format!("0\n{}\n", self.starts.len());
        for EpochOffset { epoch, offset } in &self.starts {
            let _ = writeln!(text, "{epoch} {offset}");
        }
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epochs(starts: &[(i32, i64)]) -> LeaderEpochs {
        let mut epochs = LeaderEpochs::default();
        for &(epoch, offset) in starts {
            epochs.observe(epoch, offset);
        }
        epochs
    }

    #[test]
    fn epoch_ends_where_the_next_known_one_starts() {
        let epochs = epochs(&[(2, 0), (2, 5), (4, 10), (7, 30)]);
        let end = |epoch| epochs.end_of(epoch, 35).map(|end| (end.epoch, end.offset));
        assert_eq!([1, 2, 3].map(end), [Some((1, 0)), Some((2, 10)), Some((2, 10))]);
        assert_eq!([6, 7].map(end), [Some((4, 30)), Some((7, 35))]);
        assert_eq!([-1, 8].map(end), [None, None]);
        assert_eq!([9, 10, 35].map(|offset| epochs.at(offset)), [Some(2), Some(4), Some(7)]);
    }

    #[test]
    fn epoch_without_writes_gives_way_to_the_next() {
        assert_eq!(epochs(&[(0, 0), (1, 8), (2, 8)]).checkpoint(), "0\n2\n0 0\n2 8\n");
    }
}
