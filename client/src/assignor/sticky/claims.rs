//! Who had each partition last. Members can disagree, since one that stalled comes back with old
//! news: the later generation wins, and claims from one generation cancel each other.

use std::cmp::Ordering;

use crate::TopicPartition;
use crate::assignor::roster::Roster;

pub(super) struct Claims<'a> {
    roster: &'a Roster<'a>,
    by_partition: Vec<Option<Claim>>,
}

#[derive(Clone, Copy)]
struct Claim {
    generation: i32,
    /// `None` once two members of this generation have claimed the partition.
    member: Option<usize>,
}

impl<'a> Claims<'a> {
    pub(super) fn new(roster: &'a Roster<'a>) -> Self {
        Self { roster, by_partition: vec![None; roster.partition_count()] }
    }

    /// Notes that `member` says it had `partitions` in `generation`.
    pub(super) fn stake(&mut self, member: usize, generation: i32, partitions: &[TopicPartition]) {
        let staked = Claim { generation, member: Some(member) };
        for index in partitions.iter().filter_map(|partition| self.roster.index_of(partition)) {
            let standing = self.by_partition[index].get_or_insert(staked);
            match generation.cmp(&standing.generation) {
                Ordering::Greater => *standing = staked,
                Ordering::Equal if standing.member != staked.member => standing.member = None,
                Ordering::Equal | Ordering::Less => {}
            }
        }
    }

    /// The member whose claim to `partition` stands.
    pub(super) fn owner(&self, partition: usize) -> Option<usize> {
        self.by_partition[partition]?.member
    }

    /// Whether `member` may read `partition` without waiting for another to let go.
    pub(super) fn is_free_for(&self, partition: usize, member: usize) -> bool {
        self.by_partition[partition].is_none_or(|claim| claim.member == Some(member))
    }
}
