//! What a shard knows of producers' transactions: in which groups each has offsets, and which have
//! ended lately. The second keeps a late commit from opening a transaction that nobody will end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use klamm_protocol::{ResponseError, StrBytes};

/// Far more than can be written while one commit is being verified.
const REMEMBERED_MARKERS: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Transactions {
    groups_by_producer: BTreeMap<i64, BTreeSet<StrBytes>>,
    markers: u64,
    /// The producer ids of the last markers, newest first.
    ended: VecDeque<i64>,
}

/// A moment before the transaction coordinator was asked about a commit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Guard {
    markers: u64,
}

impl Transactions {
    pub(super) fn guard(&self) -> Guard {
        Guard { markers: self.markers }
    }

    /// Fails if the producer's transaction may have ended since `guard`. Producers retry the error,
    /// and the coordinator is then asked afresh.
    pub(super) fn check(&self, producer_id: i64, guard: Guard) -> Result<(), ResponseError> {
        let since = (self.markers - guard.markers) as usize;
        let has_ended = self.ended.iter().take(since).any(|&ended| ended == producer_id);
        if has_ended || since > self.ended.len() {
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        Ok(())
    }

    pub(super) fn extend(&mut self, producer_id: i64, group: StrBytes) {
        self.groups_by_producer.entry(producer_id).or_default().insert(group);
    }

    /// Takes in a marker, and gives the groups that it concerns.
    pub(super) fn end(&mut self, producer_id: i64) -> BTreeSet<StrBytes> {
        self.markers += 1;
        self.ended.truncate(REMEMBERED_MARKERS - 1);
        self.ended.push_front(producer_id);
        self.groups_by_producer.remove(&producer_id).unwrap_or_default()
    }
}
