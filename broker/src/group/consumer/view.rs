//! A consumer group as operators see it.

use klamm_protocol::StrBytes;
use klamm_protocol::messages::consumer_group_describe_response::{
    self as described, Assignment, DescribedGroup, TopicPartitions,
};
use klamm_protocol::messages::list_groups_response::ListedGroup;
use klamm_protocol::messages::{GroupId, TopicName};

use super::ConsumerGroup;
use super::member::Member;
use crate::group::record::{Partition, by_topic};
use crate::metadata::Image;
use crate::settings::Settings;

const CONSUMER_MEMBER_TYPE: i8 = 1;

impl ConsumerGroup {
    pub(in crate::group) fn summarize(&self) -> ListedGroup {
        ListedGroup::default()
            .with_group_id(GroupId(self.id.clone()))
            .with_protocol_type("consumer".into())
            .with_group_state(self.state().into())
            .with_group_type("consumer".into())
    }

    pub(in crate::group) fn describe(&self, image: &Image, settings: &Settings) -> DescribedGroup {
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.epoch)
            .with_assignment_epoch(self.assignment_epoch)
            .with_assignor_name(self.assignor(settings).name().into())
            .with_members(self.members.values().map(|member| describe(member, image)).collect())
    }

    pub(in crate::group) fn subscribes_to(&self, topic: &StrBytes) -> bool {
        self.members.values().any(|member| member.subscribes_to(topic))
    }

    fn state(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if self.epoch > self.assignment_epoch {
            "Assigning"
        } else if self.members.values().all(|m| m.is_reconciled_to(self.assignment_epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }
}

fn describe(
    Member { id, profile, target, progress, .. }: &Member,
    image: &Image,
) -> described::Member {
    described::Member::default()
        .with_member_id(id.clone())
        .with_instance_id(profile.instance_id.clone())
        .with_rack_id(profile.rack.clone())
        .with_member_epoch(progress.epoch)
        .with_client_id(profile.client_id.clone())
        .with_client_host(profile.client_host.clone())
        .with_subscribed_topic_names(profile.topics.iter().cloned().map(TopicName).collect())
        .with_subscribed_topic_regex(Some(profile.pattern.clone()))
        .with_assignment(assignment(progress.held(), image))
        .with_target_assignment(assignment(target, image))
        .with_member_type(CONSUMER_MEMBER_TYPE)
}

fn assignment<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
    image: &Image,
) -> Assignment {
    let topics = by_topic(partitions).into_iter().filter_map(|(id, numbers)| {
        let name = image.topic_by_id(id)?.name.clone();
        let topic = TopicPartitions::default().with_topic_id(id).with_topic_name(name);
        Some(topic.with_partitions(numbers))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
