//! The cache of brokers and topics. It never goes back to an older leader or fewer partitions on
//! the word of a broker that lags.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::messages::BrokerId;
use klamm_protocol::messages::metadata_request::{MetadataRequest, MetadataRequestTopic};
use klamm_protocol::messages::metadata_response::{
    MetadataResponse, MetadataResponsePartition, MetadataResponseTopic,
};
use klamm_protocol::{Address, ResponseError, Uuid};

use crate::error::{Error, ErrorKind, Result};
use crate::topic::{TopicPartition, wire_name};

/// Before this version, brokers may give stale epochs during a reassignment.
const FIRST_VERSION_WITH_RELIABLE_EPOCHS: i16 = 9;

pub(crate) type NodeId = i32;
pub(crate) type TopicResults = BTreeMap<Arc<str>, Result<Arc<TopicMetadata>>>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Metadata {
    pub(crate) brokers: BTreeMap<NodeId, Address>,
    /// Of the brokers that state one.
    pub(crate) broker_racks: BTreeMap<NodeId, Arc<str>>,
    pub(crate) controller: Option<NodeId>,
    pub(crate) topics: BTreeMap<Arc<str>, Arc<TopicMetadata>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TopicMetadata {
    pub(crate) name: Arc<str>,
    /// Nil on clusters that have no topic ids.
    pub(crate) id: Uuid,
    pub(crate) internal: bool,
    /// By partition number, and never empty.
    pub(crate) partitions: Vec<PartitionMetadata>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PartitionMetadata {
    pub(crate) leader: Option<NodeId>,
    /// -1 if unknown.
    pub(crate) leader_epoch: i32,
    pub(crate) replicas: Vec<NodeId>,
    pub(crate) in_sync_replicas: Vec<NodeId>,
    pub(crate) offline_replicas: Vec<NodeId>,
}

/// What a request needs to reach a partition's leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) leader: NodeId,
    pub(crate) leader_epoch: i32,
    pub(crate) topic_id: Uuid,
}

/// Which topics a metadata request is about.
#[derive(Debug, Clone)]
pub(crate) enum Lookup {
    All,
    Existing(Vec<Arc<str>>),
    /// The broker creates those that are missing, if it is set to.
    OrCreate(Vec<Arc<str>>),
}

impl Lookup {
    pub(super) fn request(&self) -> MetadataRequest {
        let named =
            |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(wire_name(name)));
        MetadataRequest::default()
            .with_topics(self.names().map(|names| names.iter().map(named).collect()))
            .with_allow_auto_topic_creation(matches!(self, Self::OrCreate(_)))
    }

    fn names(&self) -> Option<&[Arc<str>]> {
        match self {
            Self::All => None,
            Self::Existing(names) | Self::OrCreate(names) => Some(names),
        }
    }
}

impl Metadata {
    pub(crate) fn address(&self, node: NodeId) -> Result<Address> {
        let gone =
            || Error::new(ErrorKind::Connection, format!("broker {node} is not in the cluster"));
        self.brokers.get(&node).cloned().ok_or_else(gone)
    }

    pub(crate) fn route(&self, partition: &TopicPartition) -> Result<Route> {
        let topic = self.topics.get(&partition.topic);
        topic.ok_or_else(|| Error::unknown_topic(&partition.topic))?.route(partition.partition)
    }

    /// The racks of a partition's replicas.
    pub(crate) fn racks(&self, partition: &PartitionMetadata) -> Vec<Arc<str>> {
        partition.replicas.iter().filter_map(|node| self.broker_racks.get(node)).cloned().collect()
    }

    /// The route that has taken the place of `tried`, if a later leader is known.
    pub(crate) fn route_after(&self, partition: &TopicPartition, tried: &Route) -> Option<Route> {
        let route = self.route(partition).ok()?;
        (route.topic_id == tried.topic_id && route.leader_epoch > tried.leader_epoch)
            .then_some(route)
    }

    /// Takes in a response, and gives what is now known of each topic that was asked about.
    pub(super) fn update(
        &mut self,
        response: MetadataResponse,
        version: i16,
        lookup: &Lookup,
    ) -> TopicResults {
        let brokers = response.brokers.iter().filter_map(|broker| {
            Some((
                broker.node_id.0,
                Address::new(broker.host.as_str(), broker.port.try_into().ok()?),
            ))
        });
        self.brokers = brokers.collect();
        let racks =
            response.brokers.iter().filter_map(|b| Some((b.node_id.0, b.rack.as_deref()?.into())));
        self.broker_racks = racks.collect();
        self.controller = Some(response.controller_id.0).filter(|id| self.brokers.contains_key(id));

        let asked = lookup.names().unwrap_or_default().iter();
        let mut results: TopicResults =
            asked.map(|name| (name.clone(), Err(Error::unknown_topic(name)))).collect();
        for topic in response.topics {
            let Some(name) = topic.name.as_ref().map(|name| Arc::from(name.as_str())) else {
                continue;
            };
            let result = self.update_topic(&name, topic, version);
            results.insert(name, result);
        }
        if matches!(lookup, Lookup::All) {
            self.topics.retain(|name, _| results.contains_key(name));
        }
        results
    }

    fn update_topic(
        &mut self,
        name: &Arc<str>,
        mut topic: MetadataResponseTopic,
        version: i16,
    ) -> Result<Arc<TopicMetadata>> {
        let known = self.topics.remove(name);
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        let numbers = topic.partitions.iter().map(|partition| partition.partition_index);
        let is_whole = !topic.partitions.is_empty() && numbers.eq(0..topic.partitions.len() as i32);
        match ResponseError::try_from_code(topic.error_code) {
            Some(ResponseError::UnknownTopicOrPartition) => return Err(Error::unknown_topic(name)),
            None if is_whole => {}
            error => {
                let error =
                    Error::refused(error.unwrap_or(ResponseError::LeaderNotAvailable), None);
                return Err(error.context(format_args!("cannot look up topic {name:?}")));
            }
        }

        let partitions = topic.partitions.into_iter().map(|p| self.partition(p, version)).collect();
        let mut fresh = TopicMetadata {
            name: name.clone(),
            id: topic.topic_id,
            internal: topic.is_internal,
            partitions,
        };
        // Only the id tells a lagging broker from a topic that was made anew, with epochs from 0.
        if let Some(known) = known.filter(|known| known.id == fresh.id && !known.id.is_nil()) {
            fresh.keep_newer(&known);
        }
        let fresh = Arc::new(fresh);
        self.topics.insert(name.clone(), fresh.clone());
        Ok(fresh)
    }

    fn partition(&self, partition: MetadataResponsePartition, version: i16) -> PartitionMetadata {
        let ids = |nodes: Vec<BrokerId>| nodes.into_iter().map(|node| node.0).collect();
        let reliable = version >= FIRST_VERSION_WITH_RELIABLE_EPOCHS;
        PartitionMetadata {
            leader: Some(partition.leader_id.0).filter(|id| self.brokers.contains_key(id)),
            leader_epoch: if reliable { partition.leader_epoch } else { -1 },
            replicas: ids(partition.replica_nodes),
            in_sync_replicas: ids(partition.isr_nodes),
            offline_replicas: ids(partition.offline_replicas),
        }
    }
}

impl TopicMetadata {
    pub(crate) fn partition_count(&self) -> i32 {
        self.partitions.len() as i32
    }

    pub(crate) fn partition_names(&self) -> impl Iterator<Item = TopicPartition> {
        (0..self.partition_count()).map(|number| TopicPartition::new(self.name.clone(), number))
    }

    pub(crate) fn route(&self, partition: i32) -> Result<Route> {
        let Self { name, partitions, .. } = self;
        let Some(found) = usize::try_from(partition).ok().and_then(|index| partitions.get(index))
        else {
            return Err(Error::unknown_partition(name, partition, partitions.len()));
        };
        let Some(leader) = found.leader else {
            let detail = format!("{} has no leader", TopicPartition::new(name.clone(), partition));
            return Err(Error::refused(ResponseError::LeaderNotAvailable, Some(&detail)));
        };
        Ok(Route { leader, leader_epoch: found.leader_epoch, topic_id: self.id })
    }

    fn keep_newer(&mut self, known: &Self) {
        for (index, known) in known.partitions.iter().enumerate() {
            match self.partitions.get_mut(index) {
                Some(fresh) if (0..known.leader_epoch).contains(&fresh.leader_epoch) => {
                    fresh.clone_from(known)
                }
                Some(_) => {}
                None => self.partitions.push(known.clone()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use klamm_protocol::messages::metadata_response::MetadataResponseBroker;

    use super::super::Hints;
    use super::*;

    /// Brokers 1 and 2 at `port`, and topic `t` with a leader and epoch for each partition.
    fn update(metadata: &mut Metadata, port: i32, id: u128, leaders: &[(NodeId, i32)]) {
        let broker = |id| {
            MetadataResponseBroker::default()
                .with_node_id(BrokerId(id))
                .with_host("h".into())
                .with_port(port)
        };
        let partitions = leaders.iter().zip(0..).map(|(&(leader, epoch), index)| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(BrokerId(leader))
                .with_leader_epoch(epoch)
        });
        let topic = MetadataResponseTopic::default()
            .with_name(Some(wire_name("t")))
            .with_topic_id(Uuid::from_u128(id))
            .with_partitions(partitions.collect());
        let response = MetadataResponse::default()
            .with_brokers(vec![broker(1), broker(2)])
            .with_topics(vec![topic]);
        metadata.update(response, 12, &Lookup::All);
    }

    fn leaders(metadata: &Metadata) -> Vec<Option<NodeId>> {
        metadata.topics["t"].partitions.iter().map(|partition| partition.leader).collect()
    }

    #[test]
    fn lower_epoch_is_ignored_and_an_equal_one_is_taken() {
        let mut metadata = Metadata::default();
        update(&mut metadata, 1, 7, &[(1, 5), (1, 5), (1, 5)]);
        update(&mut metadata, 1, 7, &[(2, 4), (2, 5)]);
        assert_eq!(leaders(&metadata), [Some(1), Some(2), Some(1)]);
    }

    #[test]
    fn hint_counts_only_for_a_later_leader_of_the_same_topic_with_an_address() {
        let (mut metadata, mut hints) = (Metadata::default(), Hints::default());
        update(&mut metadata, 1, 7, &[(1, 5); 4]);
        hints.add_broker(3, "new", 9);
        for (number, id, leader, epoch) in [(0, 7, 3, 6), (1, 7, 2, 5), (2, 8, 2, 6), (3, 7, 4, 6)]
        {
            hints.add_leader(&TopicPartition::new("t", number), Uuid::from_u128(id), leader, epoch);
        }
        hints.apply(&mut metadata);
        assert_eq!(leaders(&metadata), [Some(3), Some(1), Some(1), Some(1)]);
        assert_eq!(metadata.address(3).unwrap(), Address::new("new", 9));
    }

    #[test]
    fn recreated_topic_starts_its_epochs_again() {
        let mut metadata = Metadata::default();
        update(&mut metadata, 1, 7, &[(1, 5), (1, 5)]);
        update(&mut metadata, 1, 8, &[(2, 0)]);
        assert_eq!(leaders(&metadata), [Some(2)]);
    }

    #[test]
    fn broker_that_moves_is_found_at_its_new_address() {
        let mut metadata = Metadata::default();
        update(&mut metadata, 9092, 7, &[(1, 0)]);
        update(&mut metadata, 9093, 7, &[(1, 0)]);
        assert_eq!(metadata.address(1).unwrap(), Address::new("h", 9093));
    }

    #[test]
    fn leader_that_is_not_a_listed_broker_is_no_leader() {
        let mut metadata = Metadata::default();
        update(&mut metadata, 1, 7, &[(9, 0)]);
        assert!(metadata.route(&TopicPartition::new("t", 0)).unwrap_err().is_retriable());
    }
}
