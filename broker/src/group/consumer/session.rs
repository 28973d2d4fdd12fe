//! Who counts as a member, what a member may do with offsets, and when it is put out.

use std::time::Duration;

use klamm_protocol::messages::leave_group_request::MemberIdentity;
use klamm_protocol::{ResponseError, StrBytes};
use tokio::time::Instant;

use super::member::Member;
use super::{ConsumerGroup, removal};
use crate::group::context::{Context, Identity, millis};
use crate::group::offsets::Commit;

/// The wait before another try at putting a member out, if the log is too busy to take that.
const REMOVAL_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A member has been silent for too long.
    Session(StrBytes),
    /// A member has taken too long to give up partitions.
    Revocation(StrBytes),
}

impl ConsumerGroup {
    /// Starts the timers of a group that was loaded.
    pub(in crate::group) fn resume(&mut self, context: &Context) {
        for id in self.members.keys().cloned().collect::<Vec<_>>() {
            self.extend_session(&id, context);
            self.time_revocation(&id, context);
        }
    }

    pub(in crate::group) fn next_deadline(&self) -> Option<Instant> {
        self.timers.earliest()
    }

    /// Acts on every deadline that has come.
    pub(in crate::group) fn expire(&mut self, context: &mut Context) {
        while let Some(timer) = self.timers.pop_due(context.now.instant) {
            let (Timer::Session(id) | Timer::Revocation(id)) = &timer;
            tracing::info!(group = ?self.id, ?timer, "a member has timed out");
            if self.remove(id, context).is_err() {
                self.timers.set(timer, context.now.instant + REMOVAL_RETRY);
            }
        }
    }

    /// LeaveGroup, by which an operator removes members. One outcome for each of `members`.
    pub(in crate::group) fn leave(
        &mut self,
        members: &[MemberIdentity],
        context: &mut Context,
    ) -> Vec<Result<(), ResponseError>> {
        let leave = |named: &MemberIdentity| {
            let member = match (&named.member_id, named.group_instance_id.as_ref()) {
                (id, Some(instance_id)) if id.is_empty() => {
                    self.by_instance(instance_id).ok_or(ResponseError::UnknownMemberId)?
                }
                (id, instance_id) => self.identify(id, instance_id)?,
            };
            self.remove(&member.id.clone(), context)
        };
        members.iter().map(leave).collect()
    }

    /// Checks that `identity` may store `commits`. An earlier epoch will do for
    /// partitions that the member has held ever since (KIP-1251).
    pub(in crate::group) fn admit_commit(
        &self,
        identity: Identity<'_>,
        commits: &[Commit<'_>],
    ) -> Result<(), ResponseError> {
        let epoch = identity.generation;
        if epoch < 0 && self.is_empty() {
            return Ok(());
        }
        let progress = &self.identify(identity.member_id, None)?.progress;
        let is_held_since = |commit: &Commit<'_>| {
            let partition = (commit.topic_id, commit.partition);
            let since = progress.assigned.get(&partition).or(progress.revoking.get(&partition));
            since.is_some_and(|&since| since <= epoch)
        };
        if epoch == progress.epoch || (epoch < progress.epoch && commits.iter().all(is_held_since))
        {
            Ok(())
        } else {
            Err(ResponseError::StaleMemberEpoch)
        }
    }

    /// Checks that offsets may be read by the sender, which need not claim to be a member.
    pub(in crate::group) fn admit_fetch(
        &self,
        member_id: Option<&StrBytes>,
        epoch: i32,
    ) -> Result<(), ResponseError> {
        match member_id.map(|id| self.members.get(id)) {
            None if epoch < 0 => Ok(()),
            None | Some(None) => Err(ResponseError::UnknownMemberId),
            Some(Some(member)) if member.progress.epoch == epoch => Ok(()),
            Some(Some(_)) => Err(ResponseError::StaleMemberEpoch),
        }
    }

    pub(super) fn by_instance(&self, instance_id: &StrBytes) -> Option<&Member> {
        self.members.get(self.ids_by_instance.get(instance_id)?)
    }

    pub(super) fn identify(
        &self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
    ) -> Result<&Member, ResponseError> {
        match instance_id.map_or_else(|| self.members.get(id), |i| self.by_instance(i)) {
            Some(member) if member.id == *id => Ok(member),
            Some(_) => Err(ResponseError::FencedInstanceId),
            None => Err(ResponseError::UnknownMemberId),
        }
    }

    pub(super) fn remove(
        &mut self,
        id: &StrBytes,
        context: &mut Context,
    ) -> Result<(), ResponseError> {
        self.store([self.next_epoch()].into_iter().chain(removal(id)).collect(), context)
    }

    pub(super) fn extend_session(&mut self, id: &StrBytes, context: &Context) {
        let deadline = context.now.instant + context.settings.consumer_group_session_timeout;
        self.timers.set(Timer::Session(id.clone()), deadline);
    }

    /// Gives the member its rebalance timeout from now, if it has partitions to give up.
    pub(super) fn time_revocation(&mut self, id: &StrBytes, context: &Context) {
        let timer = Timer::Revocation(id.clone());
        match self.members.get(id).filter(|member| !member.progress.revoking.is_empty()) {
            Some(member) => {
                let patience = millis(member.profile.rebalance_timeout_ms);
                self.timers.set(timer, context.now.instant + patience);
            }
            None => self.timers.cancel(&timer),
        }
    }
}
