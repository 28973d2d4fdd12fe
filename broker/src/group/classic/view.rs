//! A classic group as others see it: in the log, and in answers to operators.

use std::collections::BTreeSet;

use bytes::Buf;
use klamm_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use klamm_protocol::messages::list_groups_response::ListedGroup;
use klamm_protocol::messages::{ConsumerProtocolSubscription, GroupId};
use klamm_protocol::{ResponseError, StrBytes, frame};

use super::members::Member;
use super::{ClassicGroup, State};
use crate::group::context::Context;
use crate::group::record::{Record, StoredGroup, StoredMember};

/// Room for a subscription to half a million topics.
const SUBSCRIPTION_STRUCTURE_BYTES: usize = 1 << 20;

impl ClassicGroup {
    pub(super) fn store(&self, context: &mut Context) -> Result<(), ResponseError> {
        let stored = |member: &Member| StoredMember {
            id: member.id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            session_timeout_ms: member.session_timeout_ms,
            subscription: member.metadata(self.protocol.as_ref()),
            assignment: member.assignment.clone(),
        };
        let value = Some(StoredGroup {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            since_ms: self.since_ms,
            members: self.members.iter().map(stored).collect(),
        });
        context.write(&[Record::Group { group: self.id.clone(), value }])
    }

    /// The group as it was stored. No timer runs until it is [resumed](Self::resume).
    pub(in crate::group) fn restore(id: StrBytes, stored: StoredGroup) -> Self {
        let StoredGroup { protocol_type, generation, protocol, leader, since_ms, members } = stored;
        let state = if members.is_empty() { State::Empty } else { State::Stable };
        let mut group =
            Self { state, since_ms, generation, protocol_type, protocol, leader, ..Self::new(id) };
        for member in members {
            group.members.insert(Member {
                id: member.id,
                instance_id: member.instance_id,
                client_id: member.client_id,
                client_host: member.client_host,
                session_timeout_ms: member.session_timeout_ms,
                rebalance_timeout_ms: member.rebalance_timeout_ms,
                protocols: vec![(group.protocol.clone().unwrap_or_default(), member.subscription)],
                assignment: member.assignment,
                is_new: false,
            });
        }
        group
    }

    pub(in crate::group) fn resume(&mut self, context: &mut Context) {
        self.extend_all_sessions(context);
        if self.members.len() > context.settings.group_max_size {
            self.rebalance(context);
        }
    }

    pub(in crate::group) fn summarize(&self) -> ListedGroup {
        ListedGroup::default()
            .with_group_id(GroupId(self.id.clone()))
            .with_protocol_type(self.protocol_type.clone())
            .with_group_state(self.state.name().into())
            .with_group_type("classic".into())
    }

    pub(in crate::group) fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol.as_ref().filter(|_| self.state == State::Stable);
        let described = |member: &Member| {
            DescribedGroupMember::default()
                .with_member_id(member.id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_client_id(member.client_id.clone())
                .with_client_host(member.client_host.clone())
                .with_member_metadata(member.metadata(protocol))
                .with_member_assignment(member.assignment.clone())
        };
        DescribedGroup::default()
            .with_group_id(GroupId(self.id.clone()))
            .with_group_state(self.state.name().into())
            .with_protocol_type(self.protocol_type.clone())
            .with_protocol_data(protocol.cloned().unwrap_or_default())
            .with_members(self.members.iter().map(described).collect())
    }

    /// The topics that its members read, or `None` if that can't be told from their metadata.
    pub(in crate::group) fn subscribed_topics(
        &self,
    ) -> Result<Option<BTreeSet<StrBytes>>, ResponseError> {
        if !self.is_empty() && self.protocol_type != *"consumer" {
            return Err(ResponseError::NonEmptyGroup);
        }
        let topics = |member: &Member| {
            let mut metadata = member.metadata(self.protocol.as_ref());
            // Every version starts as the first does.
            let _version = metadata.try_get_i16().ok()?;
            frame::decode(&mut metadata, 0, SUBSCRIPTION_STRUCTURE_BYTES)
                .map(|subscription: ConsumerProtocolSubscription| subscription.topics)
                .ok()
        };
        let lists: Option<Vec<_>> = self.members.iter().map(topics).collect();
        Ok(lists.map(|lists| lists.into_iter().flatten().collect()))
    }
}

impl State {
    fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance(_) => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}
