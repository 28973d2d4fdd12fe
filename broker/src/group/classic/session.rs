//! How members stay in a group, and how they leave it.

use klamm_protocol::messages::leave_group_request::MemberIdentity;
use klamm_protocol::{ResponseError, StrBytes};

use super::{ClassicGroup, State, Timer};
use crate::group::context::{Context, Identity, millis};

impl ClassicGroup {
    pub(in crate::group) fn heartbeat(
        &mut self,
        identity: Identity<'_>,
        context: &Context,
    ) -> Result<(), ResponseError> {
        let id = self.current_member(identity)?;
        self.extend_session(&id, context);
        match self.state {
            State::PreparingRebalance(_) => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Checks that `identity` may commit offsets, which counts as a heartbeat.
    pub(in crate::group) fn admit_commit(
        &mut self,
        identity: Identity<'_>,
        context: &Context,
    ) -> Result<(), ResponseError> {
        if identity.generation < 0 && self.state == State::Empty {
            return Ok(());
        }
        let id = self.current_member(identity)?;
        // The member is in the new generation but can't yet know what it owns there.
        if self.state == State::CompletingRebalance {
            return Err(ResponseError::RebalanceInProgress);
        }
        self.extend_session(&id, context);
        Ok(())
    }

    /// Checks that `identity` may commit offsets in a transaction. A member is let through a
    /// rebalance, since its offsets are pending.
    pub(in crate::group) fn admit_transactional_commit(
        &self,
        identity: Identity<'_>,
    ) -> Result<(), ResponseError> {
        if identity.generation < 0 && self.state == State::Empty {
            return Ok(());
        }
        self.current_member(identity).map(drop)
    }

    pub(in crate::group) fn leave(
        &mut self,
        members: &[MemberIdentity],
        context: &mut Context,
    ) -> Vec<Result<(), ResponseError>> {
        let leave = |member| {
            let id = self.leaver(member)?;
            self.remove(&id, ResponseError::UnknownMemberId, context);
            Ok(())
        };
        let outcomes: Vec<_> = members.iter().map(leave).collect();
        if outcomes.contains(&Ok(())) {
            self.rebalance(context);
        }
        outcomes
    }

    fn leaver(&self, named: &MemberIdentity) -> Result<StrBytes, ResponseError> {
        let member = match (&named.member_id, named.group_instance_id.as_ref()) {
            (id, _) if self.pending.contains(id) => return Ok(id.clone()),
            // An operator removes a static member by its instance id alone.
            (id, Some(instance_id)) if id.is_empty() => {
                self.members.by_instance(instance_id).ok_or(ResponseError::UnknownMemberId)?
            }
            (id, instance_id) => self.members.identify(id, instance_id)?,
        };
        Ok(member.id.clone())
    }

    /// The group's own copy of the member's id, if it is of this generation.
    pub(super) fn current_member(&self, identity: Identity<'_>) -> Result<StrBytes, ResponseError> {
        let member = self.members.identify(identity.member_id, identity.instance_id)?;
        if identity.generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        Ok(member.id.clone())
    }

    pub(super) fn extend_session(&mut self, id: &StrBytes, context: &Context) {
        if let Some(member) = self.members.get(id) {
            let deadline = context.now.instant + millis(member.session_timeout_ms);
            self.timers.set(Timer::Session(member.id.clone()), deadline);
        }
    }

    pub(super) fn extend_all_sessions(&mut self, context: &Context) {
        let ids: Vec<_> = self.members.iter().map(|member| member.id.clone()).collect();
        ids.iter().for_each(|id| self.extend_session(id, context));
    }

    pub(super) fn expire_session(&mut self, id: &StrBytes, context: &mut Context) {
        let Some(member) = self.members.get(id) else {
            self.pending.remove(id);
            return self.complete_join_if_all_joined(context);
        };
        // A member sends no heartbeats while it waits for an answer, which renews its session.
        let is_waiting = self.joining.contains_key(id) || self.syncing.contains_key(id);
        if member.is_new || !is_waiting {
            tracing::info!(group = ?self.id, member = ?id, "a member's session has timed out");
            self.remove(id, ResponseError::UnknownMemberId, context);
            self.rebalance(context);
        }
    }
}
