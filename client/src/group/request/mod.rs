//! The requests of a group member, each a single attempt.

mod classic;
mod consumer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::Uuid;
use klamm_protocol::messages::OffsetCommitResponse;
use klamm_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use klamm_protocol::messages::{GroupId, OffsetCommitRequest};
use klamm_protocol::{Api, ResponseError, StrBytes};

use super::commits::Offsets;
use super::membership::Seat;
use crate::assignor::Assignor;
use crate::cluster::{Cluster, Coordinator};
use crate::config::ConsumerSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::{TopicPartition, by_topic, wire_name, wire_text};

/// Later versions name topics by id.
const LAST_COMMIT_VERSION_WITH_NAMES: i16 = 9;

/// A cheap handle for making one member's requests.
#[derive(Debug, Clone)]
pub(crate) struct Requests {
    cluster: Cluster,
    coordinator: Coordinator,
    /// The same coordinator over a shared connection, for when a round holds up the member's own.
    side_door: Coordinator,
    assignors: Arc<[Arc<dyn Assignor>]>,
    remote_assignor: Option<Arc<str>>,
    rack: Option<Arc<str>>,
    session_timeout: Duration,
    rebalance_timeout: Duration,
}

impl Requests {
    pub(crate) fn new(
        cluster: &Cluster,
        coordinator: &Coordinator,
        assignors: Vec<Arc<dyn Assignor>>,
        settings: &ConsumerSettings,
    ) -> Self {
        Self {
            cluster: cluster.clone(),
            coordinator: coordinator.on_own_connection(),
            side_door: coordinator.clone(),
            assignors: assignors.into(),
            remote_assignor: settings.remote_assignor.as_deref().map(Arc::from),
            rack: settings.rack.as_deref().map(Arc::from),
            session_timeout: settings.session_timeout_or_default(),
            rebalance_timeout: settings.max_poll_interval,
        }
    }

    /// Whether the member may keep partitions through a rebalance, whichever assignor is chosen.
    pub(crate) fn is_cooperative(&self) -> bool {
        self.assignors.iter().all(|assignor| assignor.is_cooperative())
    }

    /// Leaves a connection that is held up to those who still wait on it.
    pub(crate) fn reconnect(&mut self) {
        self.coordinator = self.coordinator.on_own_connection();
    }

    /// For a request that must not wait behind a join or sync.
    pub(crate) fn beside_the_round(self) -> Self {
        Self { coordinator: self.side_door.clone(), ..self }
    }

    /// Names topics by id where it can, so that a deleted topic's offset never goes to its successor.
    pub(crate) async fn commit(self, seat: &Seat, offsets: &Offsets) -> Result<()> {
        let metadata = self.cluster.metadata();
        let known_id = |name| metadata.topics.get(name).map_or(Uuid::nil(), |topic| topic.id);
        let partitions = offsets.iter().map(|(partition, committed)| {
            let commit = OffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition)
                .with_committed_offset(committed.offset)
                .with_committed_leader_epoch(committed.leader_epoch.unwrap_or(-1))
                .with_committed_metadata(Some(wire_text(&committed.metadata)));
            let id = if committed.topic_id.is_nil() {
                known_id(&partition.topic)
            } else {
                committed.topic_id
            };
            ((&partition.topic, id), commit)
        });
        let topics = by_topic(partitions);
        let names: BTreeMap<_, _> = topics.iter().map(|((name, id), _)| (*id, *name)).collect();
        let newest = if names.contains_key(&Uuid::nil()) {
            LAST_COMMIT_VERSION_WITH_NAMES
        } else {
            i16::MAX
        };

        let request = |version| {
            let is_safe = |name, id| {
                version > LAST_COMMIT_VERSION_WITH_NAMES
                    || known_id(name) == id
                    || known_id(name).is_nil()
            };
            let topics = topics.into_iter().filter(|((name, id), _)| is_safe(*name, *id)).map(
                |((name, id), partitions)| {
                    OffsetCommitRequestTopic::default()
                        .with_name(wire_name(name))
                        .with_topic_id(id)
                        .with_partitions(partitions)
                },
            );
            OffsetCommitRequest::default()
                .with_group_id(self.group())
                .with_member_id(wire_text(&seat.member_id))
                .with_group_instance_id(instance_id(seat))
                .with_generation_id_or_member_epoch(seat.generation)
                .with_topics(topics.collect())
        };
        let read = |response: OffsetCommitResponse| {
            for topic in response.topics {
                let name = names
                    .get(&topic.topic_id)
                    .filter(|_| topic.name.is_empty())
                    .map_or(topic.name.as_str(), |name| name);
                for answer in &topic.partitions {
                    let partition = || TopicPartition::new(name, answer.partition_index);
                    Error::check(answer.error_code)
                        .map_err(|error| commit_failure(error, &partition(), seat))?;
                }
            }
            Ok(())
        };
        self.call(2..=newest, Duration::ZERO, request, read).await
    }

    async fn call<R: Api, T>(
        &self,
        versions: std::ops::RangeInclusive<i16>,
        hold: Duration,
        request: impl FnOnce(i16) -> R,
        read: impl FnOnce(R::Response) -> Result<T>,
    ) -> Result<T> {
        self.coordinator
            .ask(|connection| async move {
                let version = connection.version::<R>(versions)?;
                read(connection.call_held(&request(version), version, hold).await?)
            })
            .await
    }

    /// Gives up on a heartbeat early enough for another attempt within the session.
    async fn within_session<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let silence = |_| Err(Error::new(ErrorKind::TimedOut, "the coordinator did not answer"));
        tokio::time::timeout(self.session_timeout / 2, call).await.unwrap_or_else(silence)
    }

    fn group(&self) -> GroupId {
        wire_text(self.coordinator.key()).into()
    }

    fn failed(&self, verb: &str, error: Error) -> Error {
        error.context(format_args!("cannot {verb} group {:?}", self.coordinator.key()))
    }
}

fn instance_id(seat: &Seat) -> Option<StrBytes> {
    seat.instance_id.as_deref().map(wire_text)
}

pub(crate) fn commit_failure(error: Error, partition: &TopicPartition, seat: &Seat) -> Error {
    use ResponseError::*;
    match error.response_error() {
        Some(UnknownMemberId) if seat.member_id.is_empty() => {
            error.context("the group has members, and this consumer is not one")
        }
        // The member's epoch has moved on, and the next attempt has the new one.
        Some(StaleMemberEpoch) => error.retriable(true),
        Some(
            UnknownMemberId | IllegalGeneration | RebalanceInProgress | FencedInstanceId
            | FencedMemberEpoch,
        ) => error
            .context("the group has moved on without this member")
            .of_kind(ErrorKind::NotAssigned),
        Some(UnknownTopicOrPartition | UnknownTopicId) => {
            error.context(partition).in_partition(partition).retriable(false)
        }
        _ => error.context(partition).in_partition(partition),
    }
}
