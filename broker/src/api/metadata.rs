//! Metadata: brokers, topics and leaders. Asking for a topic may create it.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use klamm_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use klamm_protocol::{ResponseError, Uuid};

use super::{Services, operations};
use crate::controller::{Intent, NewTopic, check_topic_name};
use crate::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic, is_internal};
use crate::server::{Call, Reply};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: MetadataRequest,
) -> Reply {
    let wanted = Wanted::of(&request, call.version);
    if let Wanted::Names(names) = &wanted
        && request.allow_auto_topic_creation
        && services.settings.auto_create_topics
    {
        create_missing(services, names).await;
    }
    let image = services.controller.image();
    let mut topics = wanted.describe(&image);
    for topic in topics.iter_mut().filter(|_| request.include_topic_authorized_operations) {
        topic.topic_authorized_operations = operations::ON_TOPIC;
    }
    let mut response = MetadataResponse::default()
        .with_brokers(brokers(&image, &call.listener))
        .with_cluster_id(Some(image.cluster_id().clone()))
        .with_controller_id(services.settings.node_id)
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = operations::ON_CLUSTER;
    }
    call.reply(&response)
}

/// The topics that a request asks about, each once.
enum Wanted<'a> {
    All,
    Names(BTreeSet<&'a TopicName>),
    Ids(BTreeSet<Uuid>),
    /// Ids or null names, in a version that can't answer them.
    Invalid(Vec<TopicName>),
}

impl<'a> Wanted<'a> {
    fn of(request: &'a MetadataRequest, version: i16) -> Self {
        let topics = match &request.topics {
            // Version 0 has no null, so there the empty list means all.
            Some(topics) if version > 0 || !topics.is_empty() => topics,
            _ => return Self::All,
        };
        let ids: BTreeSet<_> =
            topics.iter().map(|t| t.topic_id).filter(|id| !id.is_nil()).collect();
        if version < 12 && (!ids.is_empty() || topics.iter().any(|topic| topic.name.is_none())) {
            Self::Invalid(topics.iter().map(|t| t.name.clone().unwrap_or_default()).collect())
        } else if ids.is_empty() {
            Self::Names(topics.iter().filter_map(|topic| topic.name.as_ref()).collect())
        } else {
            Self::Ids(ids)
        }
    }

    fn describe(self, image: &Image) -> Vec<MetadataResponseTopic> {
        let by_name = |name: &TopicName| match image.topic(name) {
            Some(topic) => described(topic),
            None => failed(Some(name.clone()), why_missing(name)),
        };
        let by_id = |id| match image.topic_by_id(id) {
            Some(topic) => described(topic),
            None => failed(None, ResponseError::UnknownTopicId).with_topic_id(id),
        };
        let invalid = |name| failed(Some(name), ResponseError::InvalidRequest);
        match self {
            Self::All => image.topics().map(|topic| described(topic)).collect(),
            Self::Names(names) => names.into_iter().map(by_name).collect(),
            Self::Ids(ids) => ids.into_iter().map(by_id).collect(),
            Self::Invalid(names) => names.into_iter().map(invalid).collect(),
        }
    }
}

async fn create_missing(services: &Services, names: &BTreeSet<&TopicName>) {
    // An internal topic is left to its coordinator, which knows the settings that it needs.
    for name in names {
        let created = match name.as_str() {
            OFFSETS_TOPIC => services.groups.create_topic().await,
            TRANSACTIONS_TOPIC => services.transactions.create_topic().await,
            _ => Ok(()),
        };
        created.unwrap_or_else(|refusal| tracing::warn!("{refusal}"));
    }
    let image = services.controller.image();
    let missing: Vec<_> = names
        .iter()
        .filter(|name| {
            image.topic(name).is_none() && !is_internal(name) && check_topic_name(name).is_ok()
        })
        .map(|name| NewTopic { name: name.to_string(), ..NewTopic::default() })
        .collect();
    if missing.is_empty() {
        return;
    }
    let outcomes = services
        .controller
        .change_each(Intent::Apply, &missing, |draft, new| draft.create_topic(new))
        .await;
    let mut refusals = outcomes.into_iter().filter_map(Result::err);
    if let Some(refusal) = refusals.find(|r| r.error != ResponseError::TopicAlreadyExists) {
        tracing::warn!("cannot create a topic that a client asked for: {refusal}");
    }
}

pub(super) fn why_missing(name: &str) -> ResponseError {
    check_topic_name(name)
        .map_or_else(|refusal| refusal.error, |()| ResponseError::UnknownTopicOrPartition)
}

fn brokers(image: &Image, listener: &str) -> Vec<MetadataResponseBroker> {
    let reachable = image.brokers().iter().filter_map(|(&id, broker)| {
        let address = broker.endpoints.get(listener)?;
        Some(
            MetadataResponseBroker::default()
                .with_node_id(id)
                .with_host(address.host.clone().into())
                .with_port(address.port.into())
                .with_rack(broker.rack.clone().map(Into::into)),
        )
    });
    reachable.collect()
}

fn described(topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.numbered_partitions().map(|(index, partition)| {
        MetadataResponsePartition::default()
            .with_error_code(
                partition.leader.map_or(ResponseError::LeaderNotAvailable.code(), |_| 0),
            )
            .with_partition_index(index)
            .with_leader_id(partition.leader.unwrap_or(BrokerId(-1)))
            .with_leader_epoch(partition.leader_epoch)
            .with_replica_nodes(partition.replicas.clone())
            .with_isr_nodes(partition.isr.clone())
    });
    MetadataResponseTopic::default()
        .with_name(Some(topic.name.clone()))
        .with_topic_id(topic.id)
        .with_is_internal(is_internal(&topic.name))
        .with_partitions(partitions.collect())
}

fn failed(name: Option<TopicName>, error: ResponseError) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_error_code(error.code())
        .with_is_internal(name.as_ref().is_some_and(|name| is_internal(name)))
        .with_name(name)
}
