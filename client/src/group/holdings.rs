//! A member's partitions, and the order in which the program hears of changes to them: what was
//! lost, then what must go, then what comes.

use std::collections::BTreeSet;

use super::membership::Handover;
use crate::topic::TopicPartition;

#[derive(Debug, Default)]
pub(super) struct Holdings {
    pub(super) owned: BTreeSet<TopicPartition>,
    /// An assignment that is not yet handed to the program.
    pub(super) target: Option<BTreeSet<TopicPartition>>,
    /// Partitions that were taken away, of which the program has not been told.
    lost: Vec<TopicPartition>,
    must_fence: bool,
}

impl Holdings {
    /// Whether it has nothing, and the program knows.
    pub(super) fn is_empty(&self) -> bool {
        self.owned.is_empty() && self.lost.is_empty()
    }

    pub(super) fn lose_all(&mut self) {
        self.lost.extend(std::mem::take(&mut self.owned));
        (self.target, self.must_fence) = (None, true);
    }

    /// Tells, once, that delivery must stop without waiting for any handover.
    pub(super) fn take_fence(&mut self) -> bool {
        std::mem::take(&mut self.must_fence)
    }

    /// `keeps` picks the partitions that stay for as long as there is no target.
    pub(super) fn next_handover(
        &mut self,
        keeps: impl Fn(&TopicPartition) -> bool,
    ) -> Option<(Handover, Vec<TopicPartition>)> {
        if !self.lost.is_empty() {
            return Some((Handover::Lost, std::mem::take(&mut self.lost)));
        }
        let stays = |p: &_| self.target.as_ref().map_or_else(|| keeps(p), |t| t.contains(p));
        let revoked: Vec<_> = self.owned.extract_if(.., |partition| !stays(partition)).collect();
        if !revoked.is_empty() {
            return Some((Handover::Revoked, revoked));
        }
        let target = self.target.take()?;
        let added = target.difference(&self.owned).cloned().collect();
        self.owned = target;
        Some((Handover::Assigned, added))
    }
}
