//! A shard's requests about groups and their members.

use klamm_protocol::messages::describe_groups_response::DescribedGroup;
use klamm_protocol::messages::leave_group_request::MemberIdentity;
use klamm_protocol::messages::list_groups_response::ListedGroup;
use klamm_protocol::messages::{
    ConsumerGroupHeartbeatResponse, SyncGroupRequest, consumer_group_describe_response,
};
use klamm_protocol::{ResponseError, StrBytes};

use super::{Outcome, Shard};
use crate::controller::{Refusal, refuse};
use crate::group::classic::{ClassicGroup, Join};
use crate::group::consumer::{ConsumerGroup, Heartbeat};
use crate::group::context::{Context, Identity, Ticket, detach};
use crate::group::membership::Membership;
use crate::metadata::Image;

impl Shard {
    pub(in crate::group) fn join(&mut self, ticket: Ticket, join: &Join) {
        let id = &join.request.group_id;
        let converted = match &self.group_or_new(id).membership {
            Membership::Classic(_) => Ok(()),
            Membership::Consumer(group) if group.is_empty() => {
                let tombstones = group.tombstones();
                self.store(tombstones)
            }
            Membership::Consumer(_) => Err(ResponseError::InconsistentGroupProtocol),
        };
        if let Err(error) = converted {
            return self.context.answers.refuse_join(ticket, &join.request.member_id, error);
        }
        self.group_or_new(id);
        self.change_classic(id, |group, context| group.join(ticket, join, context));
    }

    pub(in crate::group) fn sync(&mut self, ticket: Ticket, request: &SyncGroupRequest) {
        self.change_classic(&request.group_id, |group, context| {
            group.sync(ticket, request, context)
        })
        .unwrap_or(Err(ResponseError::UnknownMemberId))
        .unwrap_or_else(|error| self.context.answers.refuse_sync(ticket, error));
    }

    pub(crate) fn heartbeat(&mut self, id: &StrBytes, member: Identity<'_>) -> Outcome {
        self.change_classic(id, |group, context| group.heartbeat(member, context))
            .unwrap_or(Err(ResponseError::UnknownMemberId))
    }

    pub(crate) fn consumer_heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        image: &Image,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let id = &heartbeat.request.group_id;
        let founding = match self.groups.get(&id.0).map(|group| &group.membership) {
            _ if !heartbeat.is_join() => None,
            None => Some(Vec::new()),
            Some(Membership::Consumer(_)) => None,
            Some(classic) if classic.is_empty() => Some(classic.tombstones()),
            Some(Membership::Classic(_)) => refuse!(
                GroupIdNotFound,
                "the group has members under the classic protocol; it can change to the consumer \
                 protocol once they have all left"
            ),
        };
        if let Some(mut records) = founding {
            records.push(ConsumerGroup::founding(&detach(id)));
            self.store(records)?;
        }
        let answer = self.change(id, |membership, context| match membership {
            Membership::Consumer(group) => Some(group.heartbeat(heartbeat, image, context)),
            Membership::Classic(_) => None,
        });
        answer.flatten().unwrap_or_else(|| Err(no_consumer_group(id)))
    }

    /// One outcome for each of `members`.
    pub(crate) fn leave(&mut self, id: &StrBytes, members: &[MemberIdentity]) -> Vec<Outcome> {
        self.change(id, |group, context| group.leave(members, context))
            .unwrap_or_else(|| vec![Err(ResponseError::UnknownMemberId); members.len()])
    }

    /// Deletes a group that has no members, with its offsets.
    pub(crate) fn delete(&mut self, id: &StrBytes) -> Outcome {
        let group = self.groups.get(id).ok_or(ResponseError::GroupIdNotFound)?;
        if !group.membership.is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        let mut tombstones = group.offsets.tombstones(id, |_| true);
        tombstones.extend(group.membership.tombstones());
        self.store(tombstones)
    }

    pub(crate) fn describe(&self, id: &StrBytes) -> Option<DescribedGroup> {
        match &self.groups.get(id)?.membership {
            Membership::Classic(group) => Some(group.describe()),
            Membership::Consumer(_) => None,
        }
    }

    pub(crate) fn describe_consumer_group(
        &self,
        id: &StrBytes,
        image: &Image,
    ) -> Result<consumer_group_describe_response::DescribedGroup, Refusal> {
        let group = self.consumer_group(id).ok_or_else(|| no_consumer_group(id))?;
        Ok(group.describe(image, &self.context.settings))
    }

    pub(crate) fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.values().map(|group| group.membership.summarize())
    }

    fn change_classic<T>(
        &mut self,
        id: &StrBytes,
        change: impl FnOnce(&mut ClassicGroup, &mut Context) -> T,
    ) -> Option<T> {
        self.change(id, |membership, context| match membership {
            Membership::Classic(group) => Some(change(group, context)),
            Membership::Consumer(_) => None,
        })?
    }
}

fn no_consumer_group(id: &str) -> Refusal {
    let message = format!("there is no group {id:.256} under the consumer protocol");
    Refusal::new(ResponseError::GroupIdNotFound, message)
}
