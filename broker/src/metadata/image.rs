//! The cluster's metadata at one point of the metadata log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use klamm_protocol::messages::{BrokerId, TopicName};
use klamm_protocol::{Address, StrBytes, Uuid};

use super::Record;

/// The cluster's metadata. Topics that did not change are shared with earlier images.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Image {
    version: u64,
    cluster_id: StrBytes,
    brokers: BTreeMap<BrokerId, Registration>,
    topics: BTreeMap<Uuid, Arc<Topic>>,
    topic_ids: BTreeMap<Arc<str>, Uuid>,
    /// By their [`unified`] names, the topics that have one.
    unified_ids: BTreeMap<Arc<str>, Uuid>,
    deleted: BTreeSet<Uuid>,
    next_producer_id: i64,
}

impl Image {
    /// The image that gave these [`records`](Self::records) and this [`version`](Self::version).
    pub(crate) fn restore(version: u64, records: &[Record]) -> Self {
        let mut image = Self::default();
        records.iter().for_each(|record| image.apply(record));
        Self { version, ..image }
    }

    /// How many records led here.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// Empty until the cluster has formed, which is before any image is served.
    pub(crate) fn cluster_id(&self) -> &StrBytes {
        &self.cluster_id
    }

    pub(crate) fn brokers(&self) -> &BTreeMap<BrokerId, Registration> {
        &self.brokers
    }

    /// Three, or as many as there are brokers.
    pub(crate) fn default_replication_factor(&self) -> usize {
        self.brokers.len().clamp(1, 3)
    }

    /// Every topic, by name.
    pub(crate) fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topic_ids.values().filter_map(|id| self.topics.get(id))
    }

    pub(crate) fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.topic_ids.get(name)?)
    }

    pub(crate) fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    /// The topic whose name is `name` if '.' and '_' count as the same, as they do in metric names.
    pub(crate) fn topic_colliding_with(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(self.unified_ids.get(&unified(name)?)?)
    }

    /// Whether the topic was deleted, which alone allows its data to be removed.
    pub(crate) fn is_deleted(&self, id: Uuid) -> bool {
        self.deleted.contains(&id)
    }

    /// The lowest producer id that no broker has been given.
    pub(crate) fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    pub(crate) fn apply(&mut self, record: &Record) {
        self.version += 1;
        match record {
            Record::Cluster { id } => self.cluster_id = id.clone().into(),
            Record::Broker { id, epoch, endpoints, rack } => {
                let endpoints = endpoints
                    .iter()
                    .map(|(name, (host, port))| (name.clone(), Address::new(host, *port)))
                    .collect();
                let registration = Registration { epoch: *epoch, endpoints, rack: rack.clone() };
                self.brokers.insert(BrokerId(*id), registration);
            }
            Record::Topic { id, name } => {
                self.topic_ids.insert(name.as_str().into(), *id);
                self.unified_ids.extend(unified(name).map(|name| (name, *id)));
                let name = TopicName(name.clone().into());
                let topic =
                    Topic { id: *id, name, partitions: Vec::new(), configs: BTreeMap::new() };
                self.topics.insert(*id, Arc::new(topic));
            }
            Record::TopicConfigs { topic, configs } => {
                self.edit(topic, |topic| topic.configs = configs.clone());
            }
            Record::Partition { topic, index, leader, leader_epoch, replicas, isr } => {
                let partition = Partition {
                    leader: leader.map(BrokerId),
                    leader_epoch: *leader_epoch,
                    replicas: replicas.iter().copied().map(BrokerId).collect(),
                    isr: isr.iter().copied().map(BrokerId).collect(),
                };
                self.edit(topic, |topic| match topic.partitions.get_mut(*index) {
                    Some(earlier) => *earlier = partition,
                    None => topic.partitions.push(partition),
                });
            }
            Record::TopicDeleted { topic } => {
                self.deleted.insert(*topic);
                if let Some(topic) = self.topics.remove(topic) {
                    self.topic_ids.remove(topic.name.as_str());
                    unified(&topic.name).map(|name| self.unified_ids.remove(&name));
                }
            }
            Record::ProducerIds { next } => self.next_producer_id = *next,
        }
    }

    /// The fewest records that say all that this image does.
    pub(crate) fn records(&self) -> Vec<Record> {
        let mut records = vec![
            Record::Cluster { id: self.cluster_id.to_string() },
            Record::ProducerIds { next: self.next_producer_id },
        ];
        records.extend(self.brokers.iter().map(|(&id, broker)| broker.record(id)));
        records.extend(self.deleted.iter().map(|&topic| Record::TopicDeleted { topic }));
        for topic in self.topics.values() {
            records.push(Record::Topic { id: topic.id, name: topic.name.to_string() });
            records.push(Record::TopicConfigs { topic: topic.id, configs: topic.configs.clone() });
            let partitions = topic.partitions.iter().enumerate();
            records.extend(partitions.map(|(index, partition)| partition.record(topic.id, index)));
        }
        records
    }

    fn edit(&mut self, topic: &Uuid, edit: impl FnOnce(&mut Topic)) {
        if let Some(topic) = self.topics.get_mut(topic) {
            edit(Arc::make_mut(topic));
        }
    }
}

fn unified(name: &str) -> Option<Arc<str>> {
    name.contains(['.', '_']).then(|| name.replace('.', "_").into())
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

impl Registration {
    pub(crate) fn record(&self, id: BrokerId) -> Record {
        let endpoints = self
            .endpoints
            .iter()
            .map(|(name, address)| (name.clone(), (address.host.clone(), address.port)))
            .collect();
        Record::Broker { id: id.0, epoch: self.epoch, endpoints, rack: self.rack.clone() }
    }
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

impl Partition {
    pub(crate) fn record(&self, topic: Uuid, index: usize) -> Record {
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|broker| broker.0).collect();
        Record::Partition {
            topic,
            index,
            leader: self.leader.map(|leader| leader.0),
            leader_epoch: self.leader_epoch,
            replicas: ids(&self.replicas),
            isr: ids(&self.isr),
        }
    }
}
