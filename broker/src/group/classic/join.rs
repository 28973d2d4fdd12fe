//! JoinGroup: who may enter the group, and whether that calls for a rebalance.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::messages::JoinGroupRequest;
use klamm_protocol::{ResponseError, StrBytes, Uuid};

use super::members::Member;
use super::{ClassicGroup, State, Timer};
use crate::group::context::{Context, Ticket, detach, millis};

/// A new member's join is held no longer than this, as its client may be gone without a trace.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const FIRST_VERSION_WITH_PENDING_IDS: i16 = 4;
const FIRST_VERSION_THAT_SKIPS_ASSIGNMENT: i16 = 9;

/// A JoinGroup request and its circumstances.
#[derive(Debug, Clone)]
pub(crate) struct Join {
    pub(crate) request: JoinGroupRequest,
    pub(crate) version: i16,
    pub(crate) client_id: StrBytes,
    pub(crate) client_host: StrBytes,
    /// Makes the member's id unique, if it needs one.
    pub(crate) nonce: Uuid,
}

impl Join {
    fn new_member(&self, id: StrBytes) -> Member {
        let Self { request, version, .. } = self;
        let mut names = BTreeSet::new();
        let protocols = request.protocols.iter().filter(|protocol| names.insert(&protocol.name));
        Member {
            id,
            instance_id: request.group_instance_id.as_deref().map(detach),
            client_id: detach(&self.client_id),
            client_host: self.client_host.clone(),
            session_timeout_ms: request.session_timeout_ms,
            rebalance_timeout_ms: match version {
                0 => request.session_timeout_ms,
                _ => request.rebalance_timeout_ms,
            },
            protocols: protocols
                .map(|protocol| {
                    (detach(&protocol.name), Bytes::copy_from_slice(&protocol.metadata))
                })
                .collect(),
            assignment: Bytes::new(),
            is_new: true,
        }
    }

    /// `known`, with the timeouts and protocols that it now asks for.
    fn updated_member(&self, known: &Member) -> Member {
        let Member { id, instance_id, assignment, is_new, .. } = known.clone();
        Member { instance_id, assignment, is_new, ..self.new_member(id) }
    }

    fn new_id(&self) -> StrBytes {
        let name = self.request.group_instance_id.as_ref().unwrap_or(&self.client_id);
        format!("{name}-{}", self.nonce).into()
    }
}

impl ClassicGroup {
    pub(in crate::group) fn join(&mut self, ticket: Ticket, join: &Join, context: &mut Context) {
        let outcome = self.check_join(join, context).and_then(|()| {
            if join.request.member_id.is_empty() {
                self.join_without_id(ticket, join, context)
            } else {
                self.join_with_id(ticket, join, context)
            }
        });
        match outcome {
            Ok(()) => {}
            Err(error @ ResponseError::GroupMaxSizeReached) => {
                context.answers.refuse_join(ticket, &StrBytes::new(), error);
                self.remove(&join.request.member_id, error, context);
                self.complete_join_if_all_joined(context);
            }
            Err(error) => context.answers.refuse_join(ticket, &join.request.member_id, error),
        }
    }

    fn check_join(&self, join: &Join, context: &Context) -> Result<(), ResponseError> {
        let (request, settings) = (&join.request, &context.settings);
        let allowed = settings.group_min_session_timeout..=settings.group_max_session_timeout;
        if request.session_timeout_ms < 0 || !allowed.contains(&millis(request.session_timeout_ms))
        {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        if !request.member_id.is_empty() && self.is_unused() {
            return Err(ResponseError::UnknownMemberId);
        }
        if !self.has_room_for(request, settings.group_max_size) {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let is_same_type = self.members.is_empty() || request.protocol_type == self.protocol_type;
        let has_protocol = request.protocols.iter().any(|p| self.members.all_offer(&p.name));
        if request.protocol_type.is_empty() || !is_same_type || !has_protocol {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        Ok(())
    }

    /// In a rebalance the places go to those who join first, so a group that is too large shrinks.
    fn has_room_for(&self, request: &JoinGroupRequest, max_size: usize) -> bool {
        let instance = request.group_instance_id.as_ref().and_then(|i| self.members.by_instance(i));
        let id = instance.map_or(&request.member_id, |member| &member.id);
        match self.state {
            State::PreparingRebalance(_) => {
                self.joining.contains_key(id) || self.joining.len() < max_size
            }
            _ => self.members.get(id).is_some() || self.members.len() < max_size,
        }
    }

    fn join_without_id(
        &mut self,
        ticket: Ticket,
        join: &Join,
        context: &mut Context,
    ) -> Result<(), ResponseError> {
        let (id, instance_id) = (join.new_id(), join.request.group_instance_id.as_ref());
        if let Some(former) = instance_id.and_then(|instance| self.members.by_instance(instance)) {
            let (former_id, member) = (former.id.clone(), join.updated_member(former));
            let member = Member { id, is_new: false, ..member };
            return self.replace(ticket, &former_id, member, join.version, context);
        }
        if instance_id.is_none() && join.version >= FIRST_VERSION_WITH_PENDING_IDS {
            // A client that knows its id can repeat its join without leaving a ghost in the group.
            context.answers.refuse_join(ticket, &id, ResponseError::MemberIdRequired);
            let deadline = context.now.instant + millis(join.request.session_timeout_ms);
            self.timers.set(Timer::Session(id.clone()), deadline);
            self.pending.insert(id);
        } else {
            self.add(ticket, id, join, context);
        }
        Ok(())
    }

    fn join_with_id(
        &mut self,
        ticket: Ticket,
        join: &Join,
        context: &mut Context,
    ) -> Result<(), ResponseError> {
        let (id, instance_id) = (&join.request.member_id, join.request.group_instance_id.as_ref());
        if instance_id.is_none()
            && let Some(id) = self.pending.take(id)
        {
            self.add(ticket, id, join, context);
            return Ok(());
        }
        let known = self.members.identify(id, instance_id)?;
        let member = join.updated_member(known);
        // An unchanged member has only missed its answer. But the leader of a stable group joins
        // to say that something which only it watches has changed, such as a partition count.
        let is_repeat = member.protocols == known.protocols
            && match self.state {
                State::CompletingRebalance => true,
                State::Stable => !self.is_leader(id),
                State::Empty | State::PreparingRebalance(_) => false,
            };
        if is_repeat {
            context.answers.joins.push((ticket, self.joined(id)));
        } else {
            self.hold(ticket, member, context);
        }
        Ok(())
    }

    fn add(&mut self, ticket: Ticket, id: StrBytes, join: &Join, context: &mut Context) {
        if self.members.is_empty() {
            self.protocol_type = detach(&join.request.protocol_type);
            self.leader = Some(id.clone());
        }
        if let State::PreparingRebalance(Some(delay)) = &mut self.state {
            delay.has_newcomer = true;
        }
        self.timers.set(Timer::Session(id.clone()), context.now.instant + NEW_MEMBER_TIMEOUT);
        self.hold(ticket, join.new_member(id), context);
    }

    /// Gives a static member's place to its next incarnation, without a rebalance if possible.
    fn replace(
        &mut self,
        ticket: Ticket,
        former_id: &StrBytes,
        member: Member,
        version: i16,
        context: &mut Context,
    ) -> Result<(), ResponseError> {
        let (id, leads) = (member.id.clone(), self.is_leader(former_id));
        self.remove(former_id, ResponseError::FencedInstanceId, context);
        self.members.insert(member.clone());
        if leads {
            self.leader = Some(id.clone());
        }
        self.extend_session(&id, context);
        let protocol = self.members.elect_protocol(self.leader.as_ref());
        if self.state != State::Stable || protocol != self.protocol {
            self.hold(ticket, member, context);
            return Ok(());
        }

        // The next coordinator must know the new id, or it would fence the member.
        self.store(context)?;
        let mut response = self.joined(&id);
        if leads && version >= FIRST_VERSION_THAT_SKIPS_ASSIGNMENT {
            response.skip_assignment = true;
        } else if leads {
            // A stable group takes no assignment, so an older client must not think that it leads.
            (response.leader, response.members) = (former_id.clone(), Vec::new());
        }
        context.answers.joins.push((ticket, response));
        Ok(())
    }

    /// Keeps `member`'s join unanswered until the next generation forms.
    fn hold(&mut self, ticket: Ticket, member: Member, context: &mut Context) {
        if let Some(earlier) = self.joining.insert(member.id.clone(), ticket) {
            context.answers.refuse_join(earlier, &member.id, ResponseError::RebalanceInProgress);
        }
        self.members.insert(member);
        self.rebalance(context);
    }
}
