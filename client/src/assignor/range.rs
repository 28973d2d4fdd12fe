//! The range assignor.

use std::collections::BTreeMap;

use super::pool::Pools;
use super::roster::Roster;
use super::{Assignor, Member, Topics};
use crate::TopicPartition;

/// Cuts each topic into one run of partitions for each subscriber, the longer runs first.
///
/// Topics with equal subscribers and partition counts are cut alike, so one member sees a key in
/// all of them. If members state their racks, runs are broken up so that as many partitions as
/// possible are read in a rack that has a replica. Each topic stays as evenly shared.
#[derive(Debug, Clone, Copy, Default)]
pub struct Range;

impl Assignor for Range {
    fn name(&self) -> &str {
        "range"
    }

    fn assign(&self, topics: &Topics, members: &[Member]) -> Vec<Vec<TopicPartition>> {
        let roster = Roster::new(topics, members);
        let mut owners = vec![None; roster.partition_count()];
        for topic in roster.topics() {
            let mut start = topic.partitions.start;
            for (served, &member) in topic.subscribers.iter().enumerate() {
                let run = (topic.partitions.end - start).div_ceil(topic.subscribers.len() - served);
                owners[start..start + run].fill(Some(member));
                start += run;
            }
        }
        if roster.has_racks() {
            bring_near(&roster, &mut owners);
        }
        roster.assignments(&owners)
    }
}

/// Trades partitions among the subscribers of each set of topics that are cut alike.
fn bring_near(roster: &Roster<'_>, owners: &mut [Option<usize>]) {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for topic in roster.topics() {
        sets.entry((topic.partitions.len(), &topic.subscribers)).or_default().push(topic);
    }
    for alike in sets.values() {
        let mut pools = Pools::new(roster);
        pools.add(alike, |partition| owners[partition]);
        pools.share_out(owners);
        for topic in &alike[1..] {
            owners.copy_within(alike[0].partitions.clone(), topic.partitions.start);
        }
    }
}
