//! The round-robin assignor.

use super::roster::Roster;
use super::{Assignor, Member, Topics};
use crate::TopicPartition;

/// Deals all partitions to the members in turn, passing over those that don't subscribe.
#[derive(Debug, Clone, Copy, Default)]
pub struct RoundRobin;

impl Assignor for RoundRobin {
    fn name(&self) -> &str {
        "roundrobin"
    }

    fn assign(&self, topics: &Topics, members: &[Member]) -> Vec<Vec<TopicPartition>> {
        let roster = Roster::new(topics, members);
        let mut owners = vec![None; roster.partition_count()];
        let mut turn = 0;
        for topic in roster.topics() {
            let passed = topic.subscribers.partition_point(|&member| member < turn);
            let in_turn = topic.subscribers.iter().cycle().skip(passed);
            for (partition, &member) in topic.partitions.clone().zip(in_turn) {
                owners[partition] = Some(member);
                turn = member + 1;
            }
        }
        roster.assignments(&owners)
    }
}
