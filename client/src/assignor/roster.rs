//! A group's members, topics and partitions as indexes, so that assignors compare no names.
//!
//! A member's index is its rank in Java's order, whatever order the coordinator listed them in.
//! Partitions are numbered straight through, topic after topic.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Member, Topics};
use crate::TopicPartition;

pub(super) struct Roster<'a> {
    /// By rank, each with its place in the caller's list.
    members: Vec<(usize, &'a Member)>,
    /// In order of name.
    topics: Vec<Topic<'a>>,
    topics_by_name: HashMap<&'a str, usize>,
}

pub(super) struct Topic<'a> {
    name: &'a Arc<str>,
    pub(super) partitions: Range<usize>,
    /// The racks of each partition's replicas.
    pub(super) racks: &'a [Vec<Arc<str>>],
    /// Ranks, ascending.
    pub(super) subscribers: Vec<usize>,
}

impl<'a> Roster<'a> {
    pub(super) fn new(topics: &'a Topics, members: &'a [Member]) -> Self {
        let mut members: Vec<_> = members.iter().enumerate().collect();
        // Static members go first and by instance id, which keeps their ranks across restarts.
        members.sort_by_key(|&(_, m)| (m.instance_id.is_none(), &m.instance_id, &m.id));

        let mut end = 0;
        let number = |(name, racks): (_, &'a [_])| {
            let start = end;
            end += racks.len();
            Topic { name, partitions: start..end, racks, subscribers: Vec::new() }
        };
        let mut topics: Vec<_> = topics.iter().map(number).collect();
        let topics_by_name: HashMap<_, _> = topics.iter().map(|t| &**t.name).zip(0..).collect();

        for (rank, (_, member)) in members.iter().enumerate() {
            for &index in member.topics.iter().filter_map(|name| topics_by_name.get(&**name)) {
                let Topic { subscribers, .. } = &mut topics[index];
                if subscribers.last() != Some(&rank) {
                    subscribers.push(rank);
                }
            }
        }
        Self { members, topics, topics_by_name }
    }

    /// The members by rank.
    pub(super) fn members(&self) -> impl ExactSizeIterator<Item = &'a Member> {
        self.members.iter().map(|&(_, member)| member)
    }

    pub(super) fn has_racks(&self) -> bool {
        self.members().any(|member| member.rack.is_some())
    }

    /// Whether the member is known to run in none of `racks`.
    pub(super) fn is_remote(&self, rank: usize, racks: &[Arc<str>]) -> bool {
        let (_, Member { rack, .. }) = self.members[rank];
        !racks.is_empty() && rack.as_deref().is_some_and(|own| racks.iter().all(|r| **r != *own))
    }

    /// The topics that have a subscriber.
    pub(super) fn topics(&self) -> impl Iterator<Item = &Topic<'a>> {
        self.topics.iter().filter(|topic| !topic.subscribers.is_empty())
    }

    pub(super) fn partition_count(&self) -> usize {
        self.topics.last().map_or(0, |topic| topic.partitions.end)
    }

    /// The index of `partition`, if it exists.
    pub(super) fn index_of(&self, partition: &TopicPartition) -> Option<usize> {
        let topic = &self.topics[*self.topics_by_name.get(&*partition.topic)?];
        topic.partitions.clone().nth(partition.partition.try_into().ok()?)
    }

    /// Turns each partition's owner into a sorted list for each member, in the caller's order.
    pub(super) fn assignments(&self, owners: &[Option<usize>]) -> Vec<Vec<TopicPartition>> {
        let mut lists = vec![Vec::new(); self.members.len()];
        for topic in self.topics() {
            for (owner, number) in owners[topic.partitions.clone()].iter().zip(0..) {
                if let Some(rank) = *owner {
                    let (place, _) = self.members[rank];
                    lists[place].push(TopicPartition::new(topic.name.clone(), number));
                }
            }
        }
        lists
    }
}
