//! One group's offsets: those that are committed, and those that wait for a transaction's marker.

use std::collections::{BTreeMap, BTreeSet};

use klamm_protocol::records::Marker;
use klamm_protocol::{StrBytes, Uuid};

use super::context::detach;
use super::record::{Committed, Record};

#[derive(Debug, Default)]
pub(crate) struct Offsets {
    /// By topic name, then by partition. No topic is without a partition.
    committed: BTreeMap<StrBytes, BTreeMap<i32, Committed>>,
    /// Those of open transactions, in the order of the log. No list is empty.
    pending: BTreeMap<(StrBytes, i32), Vec<PendingOffset>>,
}

#[derive(Debug)]
struct PendingOffset {
    producer_id: i64,
    value: Committed,
    /// Whether a later record has taken effect. Compaction keeps the last, so that one must win.
    overtaken: bool,
}

impl Offsets {
    pub(crate) fn get(&self, topic: &StrBytes, partition: i32) -> Option<&Committed> {
        self.committed.get(topic)?.get(&partition)
    }

    /// Whether an open transaction has an offset for the partition.
    pub(crate) fn is_pending(&self, topic: &StrBytes, partition: i32) -> bool {
        !self.pending.is_empty() && self.pending.contains_key(&(topic.clone(), partition))
    }

    pub(crate) fn by_topic(&self) -> &BTreeMap<StrBytes, BTreeMap<i32, Committed>> {
        &self.committed
    }

    pub(super) fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.is_empty()
    }

    /// Stores `value`, or with none deletes, pending offsets too.
    pub(super) fn set(&mut self, topic: StrBytes, partition: i32, value: Option<Committed>) {
        let key = (topic, partition);
        if let Some(value) = value {
            self.pending.get_mut(&key).into_iter().flatten().for_each(|p| p.overtaken = true);
            self.committed.entry(key.0).or_default().insert(partition, value);
            return;
        }
        self.pending.remove(&key);
        if let Some(partitions) = self.committed.get_mut(&key.0) {
            partitions.remove(&partition);
            if partitions.is_empty() {
                self.committed.remove(&key.0);
            }
        }
    }

    /// Keeps `value` until the producer's transaction ends.
    pub(super) fn propose(
        &mut self,
        producer_id: i64,
        topic: StrBytes,
        partition: i32,
        value: Committed,
    ) {
        let pending = self.pending.entry((topic, partition)).or_default();
        pending.retain(|earlier| earlier.producer_id != producer_id);
        pending.push(PendingOffset { producer_id, value, overtaken: false });
    }

    pub(super) fn end_transaction(&mut self, producer_id: i64, outcome: Marker) {
        self.pending.retain(|(topic, partition), pending| {
            if let Some(place) = pending.iter().position(|p| p.producer_id == producer_id) {
                let PendingOffset { value, overtaken, .. } = pending.remove(place);
                if outcome == Marker::Commit && !overtaken {
                    pending[..place].iter_mut().for_each(|earlier| earlier.overtaken = true);
                    self.committed.entry(topic.clone()).or_default().insert(*partition, value);
                }
            }
            !pending.is_empty()
        });
    }

    /// The records that delete each offset that is `doomed`.
    pub(super) fn tombstones(
        &self,
        group: &StrBytes,
        doomed: impl Fn(&Committed) -> bool,
    ) -> Vec<Record> {
        let mut keys = BTreeSet::new();
        for (topic, partitions) in &self.committed {
            let doomed = partitions.iter().filter(|(_, committed)| doomed(committed));
            keys.extend(doomed.map(|(&partition, _)| (topic, partition)));
        }
        for ((topic, partition), pending) in &self.pending {
            if pending.iter().any(|pending| doomed(&pending.value)) {
                keys.insert((topic, *partition));
            }
        }
        keys.into_iter().map(|(topic, partition)| tombstone(group, topic, partition)).collect()
    }
}

pub(super) fn tombstone(group: &StrBytes, topic: &StrBytes, partition: i32) -> Record {
    Record::Offset { group: group.clone(), topic: topic.clone(), partition, value: None }
}

/// An offset that a client asks to have stored, for a partition that exists.
#[derive(Debug, Clone)]
pub(crate) struct Commit<'a> {
    /// The cluster's copy of the name, which is kept.
    pub(crate) topic: StrBytes,
    pub(crate) topic_id: Uuid,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: &'a str,
    pub(crate) retention_ms: Option<i64>,
}

impl Commit<'_> {
    pub(super) fn into_record(self, group: &StrBytes, unix_ms: i64) -> Record {
        let Self { topic, topic_id, partition, offset, leader_epoch, metadata, retention_ms } =
            self;
        let value = Some(Committed {
            offset,
            leader_epoch,
            metadata: detach(metadata),
            topic_id,
            commit_ms: unix_ms,
            expire_ms: retention_ms.map(|retention_ms| unix_ms.saturating_add(retention_ms)),
        });
        Record::Offset { group: group.clone(), topic, partition, value }
    }
}
