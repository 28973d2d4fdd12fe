//! Topics with the same subscribers form a pool, whose partitions are interchangeable. Balancing
//! then deals in counts, and a group with equal subscriptions is one pool however large it is.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::claims::Claims;
use crate::assignor::roster::Roster;

pub(super) struct Pool {
    /// Each partition, with the index in `shares` of its last owner if that still subscribes.
    partitions: Vec<(usize, Option<usize>)>,
    /// One for each subscriber.
    pub(super) shares: Vec<Share>,
}

/// One member's part of a pool.
pub(super) struct Share {
    pub(super) member: usize,
    /// How many of the pool's partitions it had.
    pub(super) before: usize,
    /// How many it is to have.
    pub(super) after: usize,
}

impl Pool {
    /// The group's pools, with each member keeping what it had.
    pub(super) fn all(roster: &Roster<'_>, claims: &Claims<'_>) -> Vec<Self> {
        let mut pools = Vec::new();
        let mut by_subscribers = HashMap::default();
        for topic in roster.topics() {
            let index = *by_subscribers.entry(&topic.subscribers).or_insert_with(|| {
                let share = |&member| Share { member, before: 0, after: 0 };
                let shares = topic.subscribers.iter().map(share).collect();
                pools.push(Self { partitions: Vec::new(), shares });
                pools.len() - 1
            });
            for partition in topic.partitions.clone() {
                let owner = claims.owner(partition);
                let share = owner.and_then(|member| topic.subscribers.binary_search(&member).ok());
                pools[index].add(partition, share);
            }
        }
        pools
    }

    fn add(&mut self, partition: usize, share: Option<usize>) {
        self.partitions.push((partition, share));
        if let Some(share) = share {
            self.shares[share].before += 1;
            self.shares[share].after += 1;
        }
    }

    /// How many partitions are in nobody's share yet.
    pub(super) fn unshared(&self) -> usize {
        self.partitions.len() - self.shares.iter().map(|share| share.after).sum::<usize>()
    }

    /// Picks the partitions that make up each share, spreading every topic over the members.
    pub(super) fn hand_out(&self, owners: &mut [Option<usize>]) {
        let mut takers: VecDeque<_> = (self.shares.iter())
            .filter(|share| share.after > share.before)
            .map(|share| (share.member, share.after - share.before))
            .collect();
        // A share that shrinks loses partitions at even intervals, each from a start of its own.
        let mut credits: Vec<_> = self.shares.iter().map(|s| s.member % s.before.max(1)).collect();
        let mut keeper = |index: usize| {
            let share = &self.shares[index];
            credits[index] += share.after.min(share.before);
            credits[index] = credits[index].checked_sub(share.before)?;
            Some(share.member)
        };
        let mut taker = || {
            let (member, wanted) = takers.pop_front()?;
            if wanted > 1 {
                takers.push_back((member, wanted - 1));
            }
            Some(member)
        };
        for &(partition, share) in &self.partitions {
            owners[partition] = share.and_then(&mut keeper).or_else(&mut taker);
        }
    }
}
