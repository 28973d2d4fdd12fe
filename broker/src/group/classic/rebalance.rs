//! The two phases of a rebalance: gathering joins, then passing on the leader's assignment.

use std::time::Duration;

use klamm_protocol::messages::join_group_response::JoinGroupResponseMember;
use klamm_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use klamm_protocol::{ResponseError, StrBytes};

use super::members::Member;
use super::{ClassicGroup, State, Timer};
use crate::group::context::{Context, Identity, Ticket};

/// The least wait before a group in which nobody has joined is looked at again.
const MIN_JOIN_EXTENSION: Duration = Duration::from_secs(1);

/// A group that was empty waits while members keep arriving, to spare them a rebalance each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct InitialDelay {
    /// How much longer it may be extended.
    remaining: Duration,
    pub(super) has_newcomer: bool,
}

impl ClassicGroup {
    /// Starts a rebalance because the members have changed, or moves on the one under way.
    pub(super) fn rebalance(&mut self, context: &mut Context) {
        let (now, delay) = (context.now.instant, context.settings.group_initial_rebalance_delay);
        match self.state {
            State::PreparingRebalance(_) => self.complete_join_if_all_joined(context),
            State::Empty if self.members.is_empty() => {}
            State::Empty if delay.is_zero() => self.complete_join(context),
            State::Empty => {
                let remaining = self.members.rebalance_timeout().saturating_sub(delay);
                let initial = InitialDelay { remaining, has_newcomer: false };
                self.enter(State::PreparingRebalance(Some(initial)), context);
                self.timers.set(Timer::Join, now + delay);
            }
            State::CompletingRebalance | State::Stable => {
                self.abandon_sync(ResponseError::RebalanceInProgress, context);
                self.enter(State::PreparingRebalance(None), context);
                self.timers.set(Timer::Join, now + self.members.rebalance_timeout());
                self.complete_join_if_all_joined(context);
            }
        }
    }

    pub(super) fn complete_join_if_all_joined(&mut self, context: &mut Context) {
        let all_joined = self.joining.len() == self.members.len() && self.pending.is_empty();
        if self.state == State::PreparingRebalance(None) && all_joined {
            self.complete_join(context);
        }
    }

    pub(super) fn expire_join(&mut self, context: &mut Context) {
        match &mut self.state {
            State::PreparingRebalance(Some(delay))
                if delay.has_newcomer && !delay.remaining.is_zero() =>
            {
                let wait = delay.remaining.min(context.settings.group_initial_rebalance_delay);
                *delay = InitialDelay { remaining: delay.remaining - wait, has_newcomer: false };
                self.timers.set(Timer::Join, context.now.instant + wait);
            }
            _ => self.complete_join(context),
        }
    }

    /// Forms the next generation from those who joined, and from static members who did not.
    fn complete_join(&mut self, context: &mut Context) {
        self.timers.cancel(&Timer::Join);
        let is_late = |m: &&Member| m.instance_id.is_none() && !self.joining.contains_key(&m.id);
        let late: Vec<_> = self.members.iter().filter(is_late).map(|m| m.id.clone()).collect();
        late.iter().for_each(|id| self.remove(id, ResponseError::UnknownMemberId, context));

        let leader = self.leader.take().filter(|leader| self.joining.contains_key(leader));
        self.leader = leader.or_else(|| self.joining.keys().next().cloned());
        if self.leader.is_none() && !self.members.is_empty() {
            let wait = self.members.rebalance_timeout().max(MIN_JOIN_EXTENSION);
            return self.timers.set(Timer::Join, context.now.instant + wait);
        }

        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.elect_protocol(self.leader.as_ref());
        tracing::debug!(
            group = ?self.id,
            generation = self.generation,
            members = self.members.len(),
            "a generation has formed"
        );
        if self.members.is_empty() {
            self.enter(State::Empty, context);
            // Without this record, the next load brings back members whose sessions then run out.
            let _ = self.store(context);
        } else {
            self.begin_sync(context);
        }
    }

    fn begin_sync(&mut self, context: &mut Context) {
        self.enter(State::CompletingRebalance, context);
        self.members.enter_generation();
        for (id, ticket) in std::mem::take(&mut self.joining) {
            context.answers.joins.push((ticket, self.joined(&id)));
        }
        self.unsynced = self.members.iter().map(|member| member.id.clone()).collect();
        self.extend_all_sessions(context);
        self.timers.set(Timer::Sync, context.now.instant + self.members.rebalance_timeout());
    }

    /// The answer to `member`'s join. The leader's lists the members.
    pub(super) fn joined(&self, member: &StrBytes) -> JoinGroupResponse {
        let listed = |member: &Member| {
            JoinGroupResponseMember::default()
                .with_member_id(member.id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_metadata(member.metadata(self.protocol.as_ref()))
        };
        let members = self.is_leader(member).then(|| self.members.iter().map(listed).collect());
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(self.protocol.clone())
            .with_leader(self.leader.clone().unwrap_or_default())
            .with_member_id(member.clone())
            .with_members(members.unwrap_or_default())
    }

    /// On an error, `ticket` is left for the caller to answer.
    pub(in crate::group) fn sync(
        &mut self,
        ticket: Ticket,
        request: &SyncGroupRequest,
        context: &mut Context,
    ) -> Result<(), ResponseError> {
        let id = self.check_sync(request)?;
        self.unsynced.remove(&id);
        if self.unsynced.is_empty() {
            self.timers.cancel(&Timer::Sync);
        }
        if let Some(earlier) = self.syncing.insert(id.clone(), ticket) {
            context.answers.refuse_sync(earlier, ResponseError::RebalanceInProgress);
        }
        if self.state == State::CompletingRebalance && self.is_leader(&id) {
            self.accept_assignment(request, context);
        }
        if self.state == State::Stable {
            self.answer_syncs(context);
        }
        Ok(())
    }

    fn check_sync(&self, request: &SyncGroupRequest) -> Result<StrBytes, ResponseError> {
        let id = self.current_member(Identity {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_ref(),
            generation: request.generation_id,
        })?;
        let differs = |stated: &Option<_>, actual| stated.is_some() && stated.as_ref() != actual;
        if differs(&request.protocol_type, Some(&self.protocol_type))
            || differs(&request.protocol_name, self.protocol.as_ref())
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        match self.state {
            State::PreparingRebalance(_) => Err(ResponseError::RebalanceInProgress),
            _ => Ok(id),
        }
    }

    fn accept_assignment(&mut self, request: &SyncGroupRequest, context: &mut Context) {
        let assignments = request.assignments.iter().map(|a| (&a.member_id, &*a.assignment));
        self.members.assign(&assignments.collect());
        match self.store(context) {
            Ok(()) => self.enter(State::Stable, context),
            Err(error) => {
                self.abandon_sync(error, context);
                self.rebalance(context);
            }
        }
    }

    fn answer_syncs(&mut self, context: &mut Context) {
        for (id, ticket) in std::mem::take(&mut self.syncing) {
            let assignment = self.members.get(&id).map(|member| member.assignment.clone());
            let response = SyncGroupResponse::default()
                .with_protocol_type(Some(self.protocol_type.clone()))
                .with_protocol_name(self.protocol.clone())
                .with_assignment(assignment.unwrap_or_default());
            context.answers.syncs.push((ticket, response));
            self.extend_session(&id, context);
        }
    }

    fn abandon_sync(&mut self, error: ResponseError, context: &mut Context) {
        if self.state == State::CompletingRebalance {
            self.members.assign(&Default::default());
        }
        for (id, ticket) in std::mem::take(&mut self.syncing) {
            context.answers.refuse_sync(ticket, error);
            self.extend_session(&id, context);
        }
        self.unsynced.clear();
        self.timers.cancel(&Timer::Sync);
    }

    /// A member that sends heartbeats but never fetches its assignment reads nothing, so it goes.
    pub(super) fn expire_sync(&mut self, context: &mut Context) {
        let late = std::mem::take(&mut self.unsynced);
        late.iter().for_each(|id| self.remove(id, ResponseError::UnknownMemberId, context));
        if !late.is_empty() {
            self.rebalance(context);
        }
    }
}
