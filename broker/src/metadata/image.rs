//! The cluster's metadata at one point of the metadata log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use klamm_protocol::messages::{BrokerId, TopicName};
use klamm_protocol::{Address, Uuid};

/// The cluster's metadata. Topics that did not change are shared with earlier images.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Image {
    /// How many changes led here.
    pub(super) version: u64,
    pub(super) brokers: BTreeMap<BrokerId, Registration>,
    pub(super) topics: BTreeMap<Arc<str>, Arc<Topic>>,
    pub(super) topics_by_id: BTreeMap<Uuid, Arc<Topic>>,
    pub(super) deleted: BTreeSet<Uuid>,
    pub(super) next_producer_id: i64,
}

impl Image {
    /// Grows with every change.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn brokers(&self) -> &BTreeMap<BrokerId, Registration> {
        &self.brokers
    }

    /// Every topic, by name.
    pub(crate) fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    pub(crate) fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(name)
    }

    pub(crate) fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.topics_by_id.get(&id)
    }

    /// Whether the topic was deleted, which alone allows its data to be removed.
    pub(crate) fn is_deleted(&self, id: Uuid) -> bool {
        self.deleted.contains(&id)
    }

    /// The lowest producer id that no broker has been given.
    pub(crate) fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }
}

/// A broker, as it last introduced itself.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Registration {
    /// Grows each time that the broker starts.
    pub(crate) epoch: i64,
    /// Where clients reach it, by listener name.
    pub(crate) endpoints: BTreeMap<String, Address>,
    pub(crate) rack: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Topic {
    pub(crate) id: Uuid,
    pub(crate) name: TopicName,
    /// By partition number.
    pub(crate) partitions: Vec<Partition>,
    /// The settings in which it departs from the broker's. Each has been validated.
    pub(crate) configs: BTreeMap<String, String>,
}

impl Topic {
    pub(crate) fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    /// Each partition with its number.
    pub(crate) fn numbered_partitions(&self) -> impl Iterator<Item = (i32, &Partition)> {
        (0..).zip(&self.partitions)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Partition {
    pub(crate) leader: Option<BrokerId>,
    /// Grows with each election, and each time that the leader restarts.
    pub(crate) leader_epoch: i32,
    /// The preferred leader comes first.
    pub(crate) replicas: Vec<BrokerId>,
    pub(crate) isr: Vec<BrokerId>,
}
