//! The requests of the classic protocol, and the leader's work between two of them.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::ResponseError;
use klamm_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use klamm_protocol::messages::leave_group_request::MemberIdentity;
use klamm_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use klamm_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};

use super::{Requests, instance_id};
use crate::assignor::{Assignor, Member, Topics, wire};
use crate::cluster::Lookup;
use crate::config::wire_ms;
use crate::error::{Error, ErrorKind, Result, contain_panic};
use crate::group::membership::{Application, Joined, PartitionCounts, Round, Seat, Synced};
use crate::topic::{TopicPartition, wire_text};

const PROTOCOL_TYPE: &str = "consumer";
/// The coordinator answers a join when the rebalance timeout ends, so that much is not enough.
const JOIN_MARGIN: Duration = Duration::from_secs(5);
const FIRST_STATIC_JOIN_VERSION: i16 = 5;
const FIRST_BATCHED_LEAVE_VERSION: i16 = 3;

impl Requests {
    pub(crate) async fn join(self, application: Application) -> Result<Joined> {
        let protocols = self.assignors.iter().map(|assignor| {
            let subscription = subscription(&**assignor, &application, self.rack.as_deref())?;
            Ok(JoinGroupRequestProtocol::default()
                .with_name(wire_text(assignor.name()))
                .with_metadata(subscription))
        });
        let request = JoinGroupRequest::default()
            .with_group_id(self.group())
            .with_member_id(wire_text(&application.seat.member_id))
            .with_group_instance_id(instance_id(&application.seat))
            .with_session_timeout_ms(wire_ms(self.session_timeout))
            .with_rebalance_timeout_ms(wire_ms(self.rebalance_timeout))
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(protocols.collect::<Result<_>>()?);

        let oldest =
            if request.group_instance_id.is_some() { FIRST_STATIC_JOIN_VERSION } else { 1 };
        let joined = self.call(
            oldest..=i16::MAX,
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
                    seat: Seat {
                        member_id,
                        generation: response.generation_id,
                        ..application.seat
                    },
                    is_settled: response.skip_assignment,
                }))
            },
        );
        joined.await.map_err(|error| self.failed("join", explain(error)))
    }

    /// Assigns the group's partitions if this member leads, and asks for its own.
    pub(crate) async fn sync(self, round: Round) -> Result<Synced> {
        let synced = async {
            let (mut assignments, mut counts) = Default::default();
            if let Some(members) = round.members {
                let members = read_members(members)?;
                let topics;
                (counts, topics) = self.look_up(&members).await?;
                if !round.is_settled {
                    assignments = self.assign(&round.assignor, &topics, &members)?;
                }
            }
            let request = SyncGroupRequest::default()
                .with_group_id(self.group())
                .with_member_id(wire_text(&round.seat.member_id))
                .with_group_instance_id(instance_id(&round.seat))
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

    /// The partition counts of the topics that `members` subscribe to, and those that exist.
    async fn look_up(&self, members: &[Member]) -> Result<(PartitionCounts, Topics)> {
        let names: BTreeSet<_> = members.iter().flat_map(|m| &m.topics).cloned().collect();
        let found = self.cluster.refresh(&Lookup::Existing(names.into_iter().collect())).await?;
        let (mut counts, mut topics) = (PartitionCounts::new(), Topics::default());
        let metadata = self.cluster.metadata();
        for (name, topic) in found {
            counts.insert(name.clone(), topic.as_ref().map_or(0, |topic| topic.partition_count()));
            match topic {
                Ok(topic) => {
                    topics.insert(name, topic.partitions.iter().map(|p| metadata.racks(p)))
                }
                Err(error) if error.is_retriable() => return Err(error),
                Err(_) => {}
            }
        }
        Ok((counts, topics))
    }

    fn assign(
        &self,
        assignor: &str,
        topics: &Topics,
        members: &[Member],
    ) -> Result<Vec<SyncGroupRequestAssignment>> {
        let chosen = self.assignors.iter().find(|offered| offered.name() == assignor);
        let chosen = chosen.ok_or_else(|| {
            unreadable("the chosen assignor", format_args!("{assignor:?} was not offered"))
        })?;
        let shares = run_assignor(|| chosen.assign(topics, members))?;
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
        assignments.collect()
    }

    pub(crate) async fn heartbeat(self, seat: &Seat) -> Result<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.group())
            .with_member_id(wire_text(&seat.member_id))
            .with_group_instance_id(instance_id(seat))
            .with_generation_id(seat.generation);
        let call = self.call(
            0..=i16::MAX,
            Duration::ZERO,
            |_| request,
            |response| Error::check(response.error_code),
        );
        self.within_session(call).await.map_err(|error| self.failed("stay in", error))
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
}

fn explain(error: Error) -> Error {
    match error.response_error() {
        Some(ResponseError::InconsistentGroupProtocol) => {
            error.context("its members have another group.protocol, or none of these assignors")
        }
        _ => error,
    }
}

fn read_members(members: Vec<(String, Option<String>, Bytes)>) -> Result<Vec<Member>> {
    let read = |(id, instance_id, bytes)| wire::decode_subscription(id, instance_id, bytes);
    let members = members.into_iter().map(read).collect::<Result<_, _>>();
    members.map_err(|cause| unreadable("a member's subscription", cause))
}

fn subscription(
    assignor: &dyn Assignor,
    application: &Application,
    rack: Option<&str>,
) -> Result<Bytes> {
    let (previous, generation) = &application.previous;
    let mut member = Member::new(application.seat.member_id.clone(), application.topics.clone());
    member.owned.clone_from(&application.owned);
    member.generation = application.seat.generation;
    member.rack = rack.map(str::to_owned);
    member.user_data = run_assignor(|| assignor.user_data(previous, *generation))?;
    wire::encode_subscription(&member).map_err(|cause| unreadable("the subscription", cause))
}

fn run_assignor<T>(code: impl FnOnce() -> T) -> Result<T> {
    contain_panic(code).ok_or_else(|| Error::new(ErrorKind::Callback, "the assignor panicked"))
}

fn unreadable(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Refused, format!("{what} is not usable: {cause}"))
}
