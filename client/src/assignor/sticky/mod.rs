//! The sticky assignors. Of all assignments that are as even as the subscriptions allow, they take
//! those that read the fewest partitions across racks, and of these one that moves the fewest.

mod claims;

use bytes::Bytes;

use super::pool::Pools;
use super::roster::Roster;
use super::{Assignor, Member, NO_GENERATION, Topics, wire};
use crate::TopicPartition;
use claims::Claims;

/// Balances the group. Within that it gives partitions to members in a rack that has a replica, and
/// within that it leaves as many as it can where they were.
///
/// Members still give up all their partitions during a rebalance. [`CooperativeSticky`] avoids that.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sticky;

impl Assignor for Sticky {
    fn name(&self) -> &str {
        "sticky"
    }

    fn user_data(&self, last: &[TopicPartition], generation: i32) -> Option<Bytes> {
        if last.is_empty() && generation == NO_GENERATION {
            return None;
        }
        // This fails only for a name that no topic can have.
        wire::encode_sticky_data(last, generation).ok()
    }

    fn assign(&self, topics: &Topics, members: &[Member]) -> Vec<Vec<TopicPartition>> {
        let roster = Roster::new(topics, members);
        let mut claims = Claims::new(&roster);
        for (rank, member) in roster.members().enumerate() {
            if let Some((last, generation)) = sticky_data(member) {
                claims.stake(rank, generation, &last);
            }
        }
        roster.assignments(&choose_owners(&roster, &claims))
    }
}

/// Assigns as [`Sticky`] does, while members go on reading the partitions that stay with them.
///
/// A partition that moves takes two rebalances: its owner loses it in the first, and its next owner
/// gets it in the second.
#[derive(Debug, Clone, Copy, Default)]
pub struct CooperativeSticky;

impl Assignor for CooperativeSticky {
    fn name(&self) -> &str {
        "cooperative-sticky"
    }

    fn is_cooperative(&self) -> bool {
        true
    }

    fn user_data(&self, _last: &[TopicPartition], generation: i32) -> Option<Bytes> {
        Some(Bytes::copy_from_slice(&generation.to_be_bytes()))
    }

    fn assign(&self, topics: &Topics, members: &[Member]) -> Vec<Vec<TopicPartition>> {
        let roster = Roster::new(topics, members);
        let mut claims = Claims::new(&roster);
        for (rank, member) in roster.members().enumerate() {
            claims.stake(rank, cooperative_generation(member), &member.owned);
        }
        let mut owners = choose_owners(&roster, &claims);
        for (partition, owner) in owners.iter_mut().enumerate() {
            *owner = owner.filter(|&member| claims.is_free_for(partition, member));
        }
        roster.assignments(&owners)
    }
}

/// The next owner of each partition.
fn choose_owners(roster: &Roster<'_>, claims: &Claims<'_>) -> Vec<Option<usize>> {
    let mut pools = Pools::new(roster);
    for topic in roster.topics() {
        pools.add(&[topic], |partition| claims.owner(partition));
    }
    let mut owners = vec![None; roster.partition_count()];
    pools.share_out(&mut owners);
    owners
}

/// A member's last assignment and its generation. User data that can't be read claims nothing.
fn sticky_data(member: &Member) -> Option<(Vec<TopicPartition>, i32)> {
    wire::decode_sticky_data(member.user_data.clone()?)
}

/// Subscriptions before version 2 have no generation, so older clients put it in the user data:
/// Java by itself, and librdkafka in the sticky assignor's form.
fn cooperative_generation(member: &Member) -> i32 {
    if member.generation != NO_GENERATION {
        return member.generation;
    }
    match member.user_data.as_deref().map(<[u8; 4]>::try_from) {
        Some(Ok(generation)) => i32::from_be_bytes(generation),
        _ => sticky_data(member).map_or(NO_GENERATION, |(_, generation)| generation),
    }
}
