//! The requests of a group member, each a single attempt.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use klamm_protocol::messages::leave_group_request::MemberIdentity;
use klamm_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use klamm_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use klamm_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, OffsetCommitRequest,
    SyncGroupRequest,
};
use klamm_protocol::{Api, ResponseError};

use super::commits::Offsets;
use super::membership::{Application, Joined, PartitionCounts, Round, Seat, Synced};
use crate::assignor::{Assignor, Member, wire};
use crate::cluster::{Cluster, Coordinator, Lookup};
use crate::config::{ConsumerSettings, wire_ms};
use crate::error::{Error, ErrorKind, Result, contain_panic};
use crate::topic::{TopicPartition, by_topic, wire_name, wire_text};

const PROTOCOL_TYPE: &str = "consumer";
/// The coordinator answers a join when the rebalance timeout ends, so that much is not enough.
const JOIN_MARGIN: Duration = Duration::from_secs(5);
/// Later versions name topics by id.
const LAST_COMMIT_VERSION_WITH_NAMES: i16 = 9;
const FIRST_BATCHED_LEAVE_VERSION: i16 = 3;

/// A cheap handle for making one member's requests.
#[derive(Debug, Clone)]
pub(crate) struct Requests {
    cluster: Cluster,
    coordinator: Coordinator,
    /// The same coordinator over a shared connection, for when a round holds up the member's own.
    side_door: Coordinator,
    assignors: Arc<[Arc<dyn Assignor>]>,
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
            session_timeout: settings.session_timeout,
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

    pub(crate) async fn join(self, application: Application) -> Result<Joined> {
        let protocols = self.assignors.iter().map(|assignor| {
            let subscription = subscription(&**assignor, &application)?;
            Ok(JoinGroupRequestProtocol::default()
                .with_name(wire_text(assignor.name()))
                .with_metadata(subscription))
        });
        let request = JoinGroupRequest::default()
            .with_group_id(self.group())
            .with_member_id(wire_text(&application.seat.member_id))
            .with_session_timeout_ms(wire_ms(self.session_timeout))
            .with_rebalance_timeout_ms(wire_ms(self.rebalance_timeout))
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(protocols.collect::<Result<_>>()?);

        let joined = self.call(
            1..=i16::MAX,
            self.rebalance_timeout + JOIN_MARGIN,
            |_| request,
            |response| {
                let member_id = response.member_id.to_string();
                if response.error_code == ResponseError::MemberIdRequired.code() {
                    return Ok(Joined::Renamed(member_id));
                }
                Error::check(response.error_code)?;
                let members = response.members.into_iter().map(|member| {
                    (
                        member.member_id.to_string(),
                        member.group_instance_id.map(|id| id.to_string()),
                        member.metadata,
                    )
                });
                Ok(Joined::Round(Round {
                    members: (response.leader == response.member_id).then(|| members.collect()),
                    assignor: response.protocol_name.unwrap_or_default().to_string(),
                    seat: Seat { member_id, generation: response.generation_id },
                }))
            },
        );
        joined.await.map_err(|error| self.failed("join", error))
    }

    /// Assigns the group's partitions if this member leads, and asks for its own.
    pub(crate) async fn sync(self, round: Round) -> Result<Synced> {
        let synced = async {
            let (assignments, counts) = match round.members {
                Some(members) => self.assign(&round.assignor, members).await?,
                None => Default::default(),
            };
            let request = SyncGroupRequest::default()
                .with_group_id(self.group())
                .with_member_id(wire_text(&round.seat.member_id))
                .with_generation_id(round.seat.generation)
                .with_protocol_type(Some(PROTOCOL_TYPE.into()))
                .with_protocol_name(Some(wire_text(&round.assignor)))
                .with_assignments(assignments);
            let read = |response: <SyncGroupRequest as klamm_protocol::Request>::Response| {
                Error::check(response.error_code)?;
                wire::decode_assignment(response.assignment)
                    .map_err(|cause| unreadable("the leader's assignment", cause))
            };
            let partitions =
                self.call(0..=i16::MAX, self.rebalance_timeout, |_| request, read).await?;
            Ok(Synced { partitions, counts })
        };
        synced.await.map_err(|error| self.failed("join", error))
    }

    async fn assign(
        &self,
        assignor: &str,
        members: Vec<(String, Option<String>, Bytes)>,
    ) -> Result<(Vec<SyncGroupRequestAssignment>, PartitionCounts)> {
        let chosen = self.assignors.iter().find(|offered| offered.name() == assignor).cloned();
        let chosen = chosen.ok_or_else(|| {
            unreadable("the chosen assignor", format_args!("{assignor:?} was not offered"))
        })?;
        let members = members
            .into_iter()
            .map(|(id, instance_id, bytes)| wire::decode_subscription(id, instance_id, bytes));
        let members: Vec<_> = members
            .collect::<Result<_, _>>()
            .map_err(|cause| unreadable("a member's subscription", cause))?;

        let topics: BTreeSet<_> =
            members.iter().flat_map(|member| &member.topics).cloned().collect();
        let mut counts = PartitionCounts::new();
        for (name, topic) in
            self.cluster.refresh(&Lookup::Existing(topics.into_iter().collect())).await?
        {
            match topic {
                Err(error) if error.is_retriable() => return Err(error),
                topic => counts.insert(name, topic.map_or(0, |topic| topic.partition_count())),
            };
        }
        let existing = counts
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(name, count)| (name.clone(), *count))
            .collect();
        let shares = run_assignor(|| chosen.assign(&existing, &members))?;
        if shares.len() != members.len() {
            return Err(Error::new(
                ErrorKind::Callback,
                "the assignor did not give one list for each member",
            ));
        }
        let assignments =
            members.iter().zip(shares).map(|(member, share): (_, Vec<TopicPartition>)| {
                let bytes = wire::encode_assignment(&share)
                    .map_err(|cause| unreadable("an assignment", cause))?;
                Ok(SyncGroupRequestAssignment::default()
                    .with_member_id(wire_text(&member.id))
                    .with_assignment(bytes))
            });
        Ok((assignments.collect::<Result<_>>()?, counts))
    }

    /// Gives up early enough for another attempt within the session.
    pub(crate) async fn heartbeat(self, seat: &Seat) -> Result<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.group())
            .with_member_id(wire_text(&seat.member_id))
            .with_generation_id(seat.generation);
        let call = self.call(
            0..=i16::MAX,
            Duration::ZERO,
            |_| request,
            |response| Error::check(response.error_code),
        );
        let answer = tokio::time::timeout(self.session_timeout / 2, call).await;
        let answer = answer.unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::TimedOut, "the coordinator did not answer"))
        });
        answer.map_err(|error| self.failed("stay in", error))
    }

    pub(crate) async fn leave(self, seat: Seat) -> Result<()> {
        let (request, member_id) =
            (LeaveGroupRequest::default().with_group_id(self.group()), wire_text(&seat.member_id));
        let request = |version| match version {
            FIRST_BATCHED_LEAVE_VERSION.. => {
                request.with_members(vec![MemberIdentity::default().with_member_id(member_id)])
            }
            _ => request.with_member_id(member_id),
        };
        let left = self.call(0..=i16::MAX, Duration::ZERO, request, |response| {
            Error::check(response.error_code)
        });
        left.await.map_err(|error| self.failed("leave", error))
    }

    pub(crate) async fn commit(self, seat: &Seat, offsets: &Offsets) -> Result<()> {
        let partitions = offsets.iter().map(|(partition, committed)| {
            let commit = OffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition)
                .with_committed_offset(committed.offset)
                .with_committed_leader_epoch(committed.leader_epoch.unwrap_or(-1))
                .with_committed_metadata(Some(wire_text(&committed.metadata)));
            (&partition.topic, commit)
        });
        let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
            OffsetCommitRequestTopic::default()
                .with_name(wire_name(name))
                .with_partitions(partitions)
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group())
            .with_member_id(wire_text(&seat.member_id))
            .with_generation_id_or_member_epoch(seat.generation)
            .with_topics(topics.collect());

        self.call(
            2..=LAST_COMMIT_VERSION_WITH_NAMES,
            Duration::ZERO,
            |_| request,
            |response| {
                for topic in response.topics {
                    for answer in topic.partitions {
                        let partition =
                            || TopicPartition::new(topic.name.as_str(), answer.partition_index);
                        Error::check(answer.error_code)
                            .map_err(|error| commit_failure(error, &partition(), seat))?;
                    }
                }
                Ok(())
            },
        )
        .await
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

    fn group(&self) -> GroupId {
        wire_text(self.coordinator.group()).into()
    }

    fn failed(&self, verb: &str, error: Error) -> Error {
        error.context(format_args!("cannot {verb} group {:?}", self.coordinator.group()))
    }
}

fn subscription(assignor: &dyn Assignor, application: &Application) -> Result<Bytes> {
    let (previous, generation) = &application.previous;
    let mut member = Member::new(application.seat.member_id.clone(), application.topics.clone());
    member.owned.clone_from(&application.owned);
    member.generation = application.seat.generation;
    member.user_data = run_assignor(|| assignor.user_data(previous, *generation))?;
    wire::encode_subscription(&member).map_err(|cause| unreadable("the subscription", cause))
}

fn run_assignor<T>(code: impl FnOnce() -> T) -> Result<T> {
    contain_panic(code).ok_or_else(|| Error::new(ErrorKind::Callback, "the assignor panicked"))
}

fn commit_failure(error: Error, partition: &TopicPartition, seat: &Seat) -> Error {
    use ResponseError::*;
    match error.response_error() {
        Some(UnknownMemberId) if seat.member_id.is_empty() => {
            error.context("the group has members, and this consumer is not one")
        }
        Some(UnknownMemberId | IllegalGeneration | RebalanceInProgress) => error
            .context("the group has moved on without this member")
            .of_kind(ErrorKind::NotAssigned),
        Some(UnknownTopicOrPartition) => {
            error.context(partition).in_partition(partition).retriable(false)
        }
        _ => error.context(partition).in_partition(partition),
    }
}

fn unreadable(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Refused, format!("{what} is not usable: {cause}"))
}
