//! Follows a subscription as its topics come, grow and go.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::subscription::Subscription;
use crate::cluster::{Backoff, Cluster, Lookup, TopicResults};
use crate::error::Result;
use crate::group::PartitionCounts;
use crate::topic::TopicPartition;

#[derive(Debug)]
pub(super) struct Watch {
    subscription: Subscription,
    /// The partitions that there were when the consumer subscribed.
    pub(super) first_counts: PartitionCounts,
    counts: PartitionCounts,
    next_lookup: Instant,
    max_age: Duration,
    backoff: Backoff,
}

impl Watch {
    pub(super) fn new(
        cluster: &Cluster,
        subscription: Subscription,
        counts: PartitionCounts,
        now: Instant,
    ) -> Self {
        let max_age = cluster.settings().cluster.metadata_max_age;
        Self {
            subscription,
            first_counts: counts.clone(),
            counts,
            next_lookup: now + max_age,
            max_age,
            backoff: cluster.backoff(),
        }
    }

    pub(super) fn topics(&self) -> Vec<Arc<str>> {
        self.counts.keys().cloned().collect()
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.counts.iter().flat_map(|(topic, count)| {
            (0..*count).map(|number| TopicPartition::new(topic.clone(), number))
        })
    }

    pub(super) fn next_lookup(&self) -> Instant {
        self.next_lookup
    }

    /// What to ask, in order to hear of `others` too.
    pub(super) fn lookup(&self, others: &[Arc<str>]) -> Lookup {
        self.subscription.lookup(others.iter())
    }

    /// Looks again soon if the answer is missing, or lacks a topic.
    pub(super) fn on_lookup(&mut self, found: &Result<TopicResults>, now: Instant) {
        if let Ok(found) = found {
            self.counts = self.subscription.select(found, &self.counts);
        }
        if found.is_ok() && self.counts.values().all(|count| *count > 0) {
            self.backoff.reset();
            self.next_lookup = now + self.max_age;
        } else {
            self.next_lookup = now + self.backoff.next_pause();
        }
    }

    /// Those of `found` that the consumer subscribes to.
    pub(super) fn own(&self, mut found: TopicResults) -> TopicResults {
        found.retain(|name, _| self.counts.contains_key(name));
        found
    }
}
