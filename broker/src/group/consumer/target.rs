//! Each member's target: when it is out of date, and how the client's assignors make the next.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use klamm::TopicPartition;
use klamm::assignor::{self, Assignor, Topics};
use klamm_protocol::{ResponseError, Uuid};

use super::ConsumerGroup;
use super::member::Member;
use crate::group::context::Context;
use crate::group::record::{Change, Partitions};
use crate::metadata::{Image, Partition, Topic};
use crate::settings::{ServerAssignor, Settings};

impl ConsumerGroup {
    /// Notices changes to the subscribed topics, and assigns anew if that is due.
    pub(super) fn update_targets(
        &mut self,
        image: &Image,
        context: &mut Context,
    ) -> Result<(), ResponseError> {
        if self.assignment_epoch >= self.epoch && self.checked_image != Some(image.version()) {
            if !self.targets_cover_topics(image) {
                self.store(vec![self.next_epoch()], context)?;
            }
            self.checked_image = Some(image.version());
        }
        // Members that arrive together then share one assignment.
        let waited_ms = context.now.unix_ms.abs_diff(self.assigned_ms);
        let interval = context.settings.consumer_group_assignment_interval;
        if self.assignment_epoch >= self.epoch || u128::from(waited_ms) < interval.as_millis() {
            return Ok(());
        }

        let targets = self.assign(self.assignor(&context.settings), image);
        let mut changes: Vec<_> = (self.members.values().zip(targets))
            .filter(|(member, target)| member.target != *target)
            .map(|(member, target)| Change::Target(member.id.clone(), Some(target)))
            .collect();
        changes.push(Change::Assigned(Some((self.epoch, context.now.unix_ms))));
        self.store(changes, context)
    }

    /// The one that most members ask for. The order in the settings settles a tie.
    pub(super) fn assignor(&self, settings: &Settings) -> ServerAssignor {
        let votes = |assignor: &ServerAssignor| {
            let asks = |m: &&Member| m.profile.assignor.as_deref() == Some(assignor.name());
            Reverse(self.members.values().filter(asks).count())
        };
        let offered = settings.consumer_group_assignors.iter().copied();
        offered.min_by_key(votes).unwrap_or(ServerAssignor::Uniform)
    }

    /// Whether the targets hold just the partitions that the subscribed topics now have.
    fn targets_cover_topics(&self, image: &Image) -> bool {
        let mut targeted = BTreeMap::<Uuid, usize>::new();
        for &(topic, _) in self.members.values().flat_map(|member| &member.target) {
            *targeted.entry(topic).or_default() += 1;
        }
        let subscribed = self.subscribed(image).into_iter().flatten();
        targeted == subscribed.map(|topic| (topic.id, topic.partitions.len())).collect()
    }

    /// For each member, those of its topics that exist.
    fn subscribed<'a>(&self, image: &'a Image) -> Vec<Vec<&'a Arc<Topic>>> {
        let mut matches = BTreeMap::<_, Vec<_>>::new();
        let topics = |member: &Member| {
            let names = &member.profile.topics;
            if member.profile.pattern.is_empty() {
                return names.iter().filter_map(|name| image.topic(name)).collect();
            }
            let all = || image.topics().filter(|topic| member.subscribes_to(&topic.name)).collect();
            matches
                .entry((member.profile.pattern.clone(), names.clone()))
                .or_insert_with(all)
                .clone()
        };
        self.members.values().map(topics).collect()
    }

    /// The next target of each member.
    fn assign(&self, assignor: ServerAssignor, image: &Image) -> Vec<Partitions> {
        let assignor: &dyn Assignor = match assignor {
            ServerAssignor::Uniform => &assignor::Sticky,
            ServerAssignor::Range => &assignor::Range,
        };
        let subscribed = self.subscribed(image);
        let (mut topics, mut names) = (Topics::default(), BTreeMap::<_, Arc<str>>::new());
        for topic in subscribed.iter().flatten() {
            names.entry(topic.id).or_insert_with(|| {
                topics
                    .insert(topic.name.as_str(), topic.partitions.iter().map(|p| racks(p, image)));
                topic.name.as_str().into()
            });
        }

        let introduce = |(member, subscribed): (&Member, &Vec<&Arc<Topic>>)| {
            let named = |(id, n): &_| Some(TopicPartition::new(names.get(id)?.clone(), *n));
            let last: Vec<_> = member.target.iter().filter_map(named).collect();
            let topics = subscribed.iter().map(|topic| names[&topic.id].clone());
            let mut introduced = assignor::Member::new(member.id.as_str(), topics);
            introduced.instance_id = member.profile.instance_id.as_deref().map(str::to_owned);
            introduced.rack = member.profile.rack.as_deref().map(str::to_owned);
            introduced.user_data = assignor.user_data(&last, self.assignment_epoch);
            introduced
        };
        let members: Vec<_> = self.members.values().zip(&subscribed).map(introduce).collect();
        let by_id = |p: TopicPartition| Some((image.topic(&p.topic)?.id, p.partition));
        let shares = assignor.assign(&topics, &members).into_iter();
        shares.map(|share| share.into_iter().filter_map(by_id).collect()).collect()
    }
}

fn racks<'a>(partition: &'a Partition, image: &'a Image) -> impl Iterator<Item = &'a str> {
    partition.replicas.iter().filter_map(|id| image.brokers().get(id)?.rack.as_deref())
}
