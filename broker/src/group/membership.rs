//! A group's members, under whichever protocol it has. A group with members keeps its protocol.

use klamm_protocol::messages::leave_group_request::MemberIdentity;
use klamm_protocol::messages::list_groups_response::ListedGroup;
use klamm_protocol::{ResponseError, StrBytes};
use tokio::time::Instant;

use super::classic::ClassicGroup;
use super::consumer::ConsumerGroup;
use super::context::{Context, Identity};
use super::offsets::Commit;
use super::record::Record;

#[derive(Debug)]
pub(super) enum Membership {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

/// Evaluates `$call` on the group, whose methods have the same names under both protocols.
macro_rules! either {
    ($membership:expr, $group:ident => $call:expr) => {
        match $membership {
            Membership::Classic($group) => $call,
            Membership::Consumer($group) => $call,
        }
    };
}

impl Membership {
    /// That of a group which has only ever stored offsets.
    pub(super) fn new(id: StrBytes) -> Self {
        Self::Classic(ClassicGroup::new(id))
    }

    pub(super) fn id(&self) -> &StrBytes {
        either!(self, group => group.id())
    }

    pub(super) fn is_empty(&self) -> bool {
        either!(self, group => group.is_empty())
    }

    /// Whether nothing would be lost with it.
    pub(super) fn is_unused(&self) -> bool {
        matches!(self, Self::Classic(group) if group.is_unused())
    }

    pub(super) fn resume(&mut self, context: &mut Context) {
        either!(self, group => group.resume(context))
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        either!(self, group => group.next_deadline())
    }

    pub(super) fn expire(&mut self, context: &mut Context) {
        either!(self, group => group.expire(context))
    }

    pub(super) fn leave(
        &mut self,
        members: &[MemberIdentity],
        context: &mut Context,
    ) -> Vec<Result<(), ResponseError>> {
        either!(self, group => group.leave(members, context))
    }

    /// Checks that `identity` may store `commits`.
    pub(super) fn admit_commit(
        &mut self,
        identity: Identity<'_>,
        commits: &[Commit<'_>],
        context: &Context,
    ) -> Result<(), ResponseError> {
        match self {
            Self::Classic(group) => group.admit_commit(identity, context),
            Self::Consumer(group) => group.admit_commit(identity, commits),
        }
    }

    pub(super) fn admit_transactional_commit(
        &self,
        identity: Identity<'_>,
        commits: &[Commit<'_>],
    ) -> Result<(), ResponseError> {
        let is_nameless = identity.member_id.is_empty() && identity.instance_id.is_none();
        match self {
            // A producer from before KIP-447 names no member.
            _ if is_nameless && identity.generation < 0 => Ok(()),
            Self::Classic(group) => group.admit_transactional_commit(identity),
            Self::Consumer(group) => group.admit_commit(identity, commits),
        }
    }

    pub(super) fn summarize(&self) -> ListedGroup {
        either!(self, group => group.summarize())
    }

    /// The records that delete it, once it is empty.
    pub(super) fn tombstones(&self) -> Vec<Record> {
        match self {
            Self::Classic(group) => vec![Record::Group { group: group.id().clone(), value: None }],
            Self::Consumer(group) => group.tombstones(),
        }
    }

    /// Tells whether a member may be reading a topic.
    pub(super) fn readership(&self) -> Result<impl Fn(&StrBytes) -> bool, ResponseError> {
        let named = match self {
            Self::Classic(group) => group.subscribed_topics()?,
            Self::Consumer(_) => None,
        };
        Ok(move |topic: &StrBytes| match self {
            Self::Classic(_) => named.as_ref().is_none_or(|topics| topics.contains(topic)),
            Self::Consumer(group) => group.subscribes_to(topic),
        })
    }
}
