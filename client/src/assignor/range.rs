//! The range assignor.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::roster::Roster;
use super::{Assignor, Member};
use crate::TopicPartition;

/// Cuts each topic into one run of partitions for each subscriber, the longer runs first.
///
/// Topics with equal subscribers and partition counts are cut alike, so one member sees a key in
/// all of them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Range;

impl Assignor for Range {
    fn name(&self) -> &str {
        "range"
    }

    fn assign(
        &self,
        partition_counts: &BTreeMap<Arc<str>, i32>,
        members: &[Member],
    ) -> Vec<Vec<TopicPartition>> {
        let roster = Roster::new(partition_counts, members);
        let mut owners = vec![None; roster.partition_count()];
        for topic in roster.topics() {
            let mut start = topic.partitions.start;
            for (served, &member) in topic.subscribers.iter().enumerate() {
                let run = (topic.partitions.end - start).div_ceil(topic.subscribers.len() - served);
                owners[start..start + run].fill(Some(member));
                start += run;
            }
        }
        roster.assignments(&owners)
    }
}
