//! Partitions that have the same subscribers, and are as near to each of them, form a pool. Balancing
//! then deals in counts, and a group with equal subscriptions is a few pools however large it is.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::balance::{Pool, Share, balance};
use super::roster::{Roster, Topic};

pub(super) struct Pools<'a> {
    roster: &'a Roster<'a>,
    pools: Vec<Pool>,
    /// Each pool's partitions, with the index of the last owner's share if that still subscribes.
    contents: Vec<Vec<(usize, Option<usize>)>>,
    by_subscribers_and_tolls: HashMap<(&'a [usize], Vec<usize>), usize>,
}

impl<'a> Pools<'a> {
    pub(super) fn new(roster: &'a Roster<'a>) -> Self {
        let (pools, contents, by_subscribers_and_tolls) = Default::default();
        Self { roster, pools, contents, by_subscribers_and_tolls }
    }

    /// Adds the partitions of the first of `alike`. Each stands for its number in all of them.
    pub(super) fn add(
        &mut self,
        alike: &[&'a Topic<'a>],
        last_owner: impl Fn(usize) -> Option<usize>,
    ) {
        let Topic { partitions, subscribers, .. } = alike[0];
        let mut by_racks = HashMap::default();
        for (number, partition) in partitions.clone().enumerate() {
            let racks: Vec<_> = alike.iter().map(|topic| &*topic.racks[number]).collect();
            let index =
                *by_racks.entry(racks).or_insert_with_key(|racks| self.find(subscribers, racks));
            let share = last_owner(partition).and_then(|m| subscribers.binary_search(&m).ok());
            self.contents[index].push((partition, share));
            self.pools[index].size += 1;
            if let Some(share) = share {
                self.pools[index].shares[share].before += 1;
            }
        }
    }

    /// The index of the pool for partitions that are read together and stored in `racks`.
    fn find(&mut self, subscribers: &'a [usize], racks: &[&[Arc<str>]]) -> usize {
        let remote = |&member| racks.iter().filter(|r| self.roster.is_remote(member, r)).count();
        let mut tolls: Vec<_> = subscribers.iter().map(remote).collect();
        let least = tolls.iter().copied().min().unwrap_or(0);
        tolls.iter_mut().for_each(|toll| *toll -= least);
        let entry = self.by_subscribers_and_tolls.entry((subscribers, tolls));
        *entry.or_insert_with_key(|(_, tolls)| {
            let share = |(&member, &toll)| Share { member, toll, before: 0, after: 0 };
            let shares = subscribers.iter().zip(tolls).map(share).collect();
            self.pools.push(Pool { size: 0, shares });
            self.contents.push(Vec::new());
            self.pools.len() - 1
        })
    }

    /// Sets the owner of each partition that was added.
    pub(super) fn share_out(mut self, owners: &mut [Option<usize>]) {
        balance(&mut self.pools, self.roster.members().len());
        for (pool, partitions) in self.pools.iter().zip(&self.contents) {
            hand_out(&pool.shares, partitions, owners);
        }
    }
}

/// Picks the partitions that make up each share, spreading every topic over the members.
fn hand_out(shares: &[Share], partitions: &[(usize, Option<usize>)], owners: &mut [Option<usize>]) {
    let mut takers: VecDeque<_> = (shares.iter())
        .filter(|share| share.after > share.before)
        .map(|share| (share.member, share.after - share.before))
        .collect();
    // A share that shrinks loses partitions at even intervals, each from a start of its own.
    let mut credits: Vec<_> = shares.iter().map(|s| s.member % s.before.max(1)).collect();
    let mut keeper = |index: usize| {
        let share = &shares[index];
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
    for &(partition, share) in partitions {
        owners[partition] = share.and_then(&mut keeper).or_else(&mut taker);
    }
}
