//! One group's committed offsets.

use std::collections::BTreeMap;

use klamm_protocol::{StrBytes, Uuid};

use super::context::detach;
use super::record::{Committed, Record};

/// By topic name, then by partition. No topic is without a partition.
#[derive(Debug, Default)]
pub(crate) struct Offsets(BTreeMap<StrBytes, BTreeMap<i32, Committed>>);

impl Offsets {
    pub(crate) fn get(&self, topic: &StrBytes, partition: i32) -> Option<&Committed> {
        self.0.get(topic)?.get(&partition)
    }

    pub(crate) fn by_topic(&self) -> &BTreeMap<StrBytes, BTreeMap<i32, Committed>> {
        &self.0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Stores `value`, or with none deletes.
    pub(super) fn set(&mut self, topic: StrBytes, partition: i32, value: Option<Committed>) {
        if let Some(value) = value {
            self.0.entry(topic).or_default().insert(partition, value);
        } else if let Some(partitions) = self.0.get_mut(&topic) {
            partitions.remove(&partition);
            if partitions.is_empty() {
                self.0.remove(&topic);
            }
        }
    }

    /// The records that delete each offset that is `doomed`.
    pub(super) fn tombstones(
        &self,
        group: &StrBytes,
        doomed: impl Fn(&Committed) -> bool,
    ) -> Vec<Record> {
        let mut records = Vec::new();
        for (topic, partitions) in &self.0 {
            let doomed = partitions.iter().filter(|(_, committed)| doomed(committed));
            records.extend(doomed.map(|(&partition, _)| tombstone(group, topic, partition)));
        }
        records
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
