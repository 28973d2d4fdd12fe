//! Which replica a partition is fetched from (KIP-392). Only a leader sends the consumer to a
//! follower, and any trouble there sends it back.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::{NodeId, Route};

/// A leader would name the same follower again at once, though the consumer can't use it.
const STAY_AFTER_TROUBLE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Source {
    #[default]
    Leader,
    /// The leader, which is not told the consumer's rack until then.
    LeaderUntil(Instant),
    Follower {
        node: NodeId,
        /// That of the leader which named it.
        leader_epoch: i32,
        lease_ends: Instant,
    },
}

impl Source {
    /// The broker to fetch from.
    pub(super) fn node(&mut self, route: &Route, now: Instant) -> NodeId {
        match *self {
            Self::Follower { node, leader_epoch, .. } if leader_epoch == route.leader_epoch => {
                return node;
            }
            Self::LeaderUntil(until) if now < until => {}
            _ => *self = Self::Leader,
        }
        route.leader
    }

    pub(super) fn shuns_followers(&self) -> bool {
        matches!(self, Self::LeaderUntil(_))
    }

    /// A lease ends only here, so even the shortest is good for one fetch.
    pub(super) fn on_served(&mut self, now: Instant) {
        if matches!(*self, Self::Follower { lease_ends, .. } if now >= lease_ends) {
            *self = Self::Leader;
        }
    }

    pub(super) fn on_failure(&mut self, now: Instant) {
        if matches!(self, Self::Follower { .. }) {
            *self = Self::LeaderUntil(now + STAY_AFTER_TROUBLE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUTE: Route =
        Route { leader: 1, leader_epoch: 4, topic_id: klamm_protocol::Uuid::nil() };

    fn follower(lease_ends: Instant) -> Source {
        Source::Follower { node: 2, leader_epoch: 4, lease_ends }
    }

    #[test]
    fn lease_that_has_ended_is_given_up_after_a_fetch() {
        let now = Instant::now();
        let mut source = follower(now);
        assert_eq!(source.node(&ROUTE, now), 2);
        source.on_served(now);
        assert_eq!((source.node(&ROUTE, now), source.shuns_followers()), (1, false));
    }

    #[test]
    fn new_leader_chooses_anew() {
        let now = Instant::now();
        let route = Route { leader: 3, leader_epoch: 5, ..ROUTE };
        assert_eq!(follower(now + STAY_AFTER_TROUBLE).node(&route, now), 3);
    }

    #[test]
    fn trouble_keeps_the_partition_at_its_leader_for_a_while() {
        let now = Instant::now();
        let mut source = follower(now + STAY_AFTER_TROUBLE * 9);
        source.on_failure(now);
        assert_eq!((source.node(&ROUTE, now), source.shuns_followers()), (1, true));
        source.node(&ROUTE, now + STAY_AFTER_TROUBLE);
        assert!(!source.shuns_followers());
    }
}
