//! Listing and describing topics.

use std::collections::BTreeMap;

use super::{Admin, PerName, only, owned};
use crate::cluster::{Lookup, TopicMetadata};
use crate::error::Result;
use crate::topic::TopicPartition;

/// A topic in a list.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicListing {
    /// Its name.
    pub name: String,
    /// Whether the cluster keeps its own state there.
    pub internal: bool,
    /// How many partitions it has. Unknown while it is being created.
    pub partitions: Option<usize>,
    /// How many brokers hold its first partition. Unknown while it is being created.
    pub replication_factor: Option<usize>,
}

/// A topic in full.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDescription {
    /// Its name.
    pub name: String,
    /// What tells it from earlier topics of the same name. Unknown before Kafka 2.8.
    pub id: Option<[u8; 16]>,
    /// Whether the cluster keeps its own state there.
    pub internal: bool,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionDescription>,
    /// The settings in which it departs from the cluster's defaults; a secret has no value.
    /// Unknown if the broker would not tell.
    pub configs: Option<BTreeMap<String, Option<String>>>,
}

impl TopicDescription {
    /// How many brokers hold its first partition.
    pub fn replication_factor(&self) -> usize {
        self.partitions.first().map_or(0, |partition| partition.replicas.len())
    }

    fn new(topic: &TopicMetadata, configs: Option<BTreeMap<String, Option<String>>>) -> Self {
        let partitions =
            topic.partitions.iter().zip(0..).map(|(known, partition)| PartitionDescription {
                partition,
                leader: known.leader,
                leader_epoch: Some(known.leader_epoch).filter(|epoch| *epoch >= 0),
                replicas: known.replicas.clone(),
                in_sync_replicas: known.in_sync_replicas.clone(),
                offline_replicas: known.offline_replicas.clone(),
            });
        Self {
            name: topic.name.to_string(),
            id: (!topic.id.is_nil()).then(|| topic.id.into_bytes()),
            internal: topic.internal,
            partitions: partitions.collect(),
            configs,
        }
    }
}

/// Where a partition is held. Brokers are given by id.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionDescription {
    /// Its number.
    pub partition: i32,
    /// The broker that serves it, if one does.
    pub leader: Option<i32>,
    /// How often its leader has changed, if known.
    pub leader_epoch: Option<i32>,
    /// The brokers that hold it, the preferred leader first.
    pub replicas: Vec<i32>,
    /// Those that have caught up.
    pub in_sync_replicas: Vec<i32>,
    /// Those that are down.
    pub offline_replicas: Vec<i32>,
}

impl Admin {
    /// Every topic that this client may see, internal ones too, by name.
    pub async fn list_topics(&self) -> Result<Vec<TopicListing>> {
        let topics = self.cluster.topics(&Lookup::All).await?.into_iter().map(|(name, topic)| {
            let topic = topic.ok();
            let first = topic.as_ref().and_then(|topic| topic.partitions.first());
            TopicListing {
                name: name.to_string(),
                internal: topic.as_ref().is_some_and(|topic| topic.internal),
                partitions: topic.as_ref().map(|topic| topic.partitions.len()),
                replication_factor: first.map(|partition| partition.replicas.len()),
            }
        });
        Ok(topics.collect())
    }

    /// A topic's partitions and settings. A partition without a leader is described as such.
    pub async fn describe_topic(&self, topic: impl AsRef<str>) -> Result<TopicDescription> {
        only(self.describe_topics([topic]).await)
    }

    /// Describes several topics in two requests.
    pub async fn describe_topics(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> PerName<TopicDescription> {
        let topics = self.look_up(&owned(topics)).await;
        let found = owned(topics.values().flatten().map(|topic| &topic.name));
        let mut configs = self.own_configs(&found).await;
        let described = topics.into_iter().map(|(name, topic)| {
            let configs = configs.remove(&name).and_then(Result::ok);
            (name, topic.map(|topic| TopicDescription::new(&topic, configs)))
        });
        described.collect()
    }

    /// A topic's partitions, in order.
    pub async fn partitions(&self, topic: impl AsRef<str>) -> Result<Vec<TopicPartition>> {
        Ok(only(self.look_up(&owned([topic])).await)?.partition_names().collect())
    }
}
