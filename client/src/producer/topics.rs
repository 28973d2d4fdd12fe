//! The topics that a producer has used: their lanes, and when to ask about them again.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::accumulator::Accumulator;
use super::admission::Admission;
use super::lane::Lane;
use super::partitioner::Partitions;
use super::table::TopicQueues;
use crate::cluster::{Backoff, Cluster, Lookup, TopicMetadata, TopicResults};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

#[derive(Debug)]
pub(super) struct Topics {
    cluster: Cluster,
    accumulator: Arc<Accumulator>,
    /// Every partition ever seen. A lane's number is its place here.
    pub(super) lanes: Vec<Lane>,
    known: BTreeMap<Arc<str>, Known>,
    /// `None` while a lookup is under way.
    next_lookup: Option<Instant>,
    /// Whether the lookup under way is already out of date.
    stale: bool,
    backoff: Backoff,
}

#[derive(Debug, Default)]
struct Known {
    lanes: Vec<usize>,
    /// `None` once the topic is taken to be gone.
    metadata: Option<Arc<TopicMetadata>>,
    missing_since: Option<Instant>,
}

impl Topics {
    pub(super) fn new(cluster: &Cluster, accumulator: &Arc<Accumulator>) -> Self {
        Self {
            cluster: cluster.clone(),
            accumulator: accumulator.clone(),
            lanes: Vec::new(),
            known: BTreeMap::new(),
            next_lookup: Some(Instant::now() + cluster.settings().cluster.metadata_max_age),
            stale: false,
            backoff: cluster.backoff(),
        }
    }

    pub(super) fn next_lookup(&self) -> Option<Instant> {
        self.next_lookup
    }

    /// Asks for a lookup at once, for a topic that is new to this producer.
    pub(super) fn want_now(&mut self, now: Instant) {
        self.backoff.reset();
        self.next_lookup = self.next_lookup.map(|_| now);
        self.stale = true;
    }

    /// Asks for a lookup after a back-off, because what is known does not work.
    pub(super) fn doubt(&mut self, now: Instant) {
        if !std::mem::replace(&mut self.stale, true) {
            self.next_lookup =
                self.next_lookup.map(|planned| planned.min(now + self.backoff.next_pause()));
        }
    }

    /// Like [`doubt`](Self::doubt), and meanwhile takes a later leader that a broker has hinted at.
    pub(super) fn doubt_leader(&mut self, lane: usize, now: Instant) {
        self.doubt(now);
        let Lane { partition, route, .. } = &mut self.lanes[lane];
        if let Ok(route) = route {
            *route = self.cluster.metadata().route_after(partition, route).unwrap_or(*route);
        }
    }

    /// The lookups to make now, if it is time. Only a topic that a record is waiting for may be
    /// created, so that an idle producer does not bring a deleted one back.
    pub(super) fn begin_lookup(
        &mut self,
        admission: &Admission,
        now: Instant,
    ) -> Option<Vec<Lookup>> {
        self.next_lookup.take_if(|at| *at <= now)?;
        self.stale = false;
        let live = self.known.iter().filter(|(_, known)| known.metadata.is_some());
        let live: Vec<_> = live.map(|(name, _)| name.clone()).collect();
        let new: Vec<_> = admission
            .wanted_topics()
            .filter(|name| live.binary_search(name).is_err())
            .cloned()
            .collect();
        let kind_of_new = if self.accumulator.settings.auto_create_topics {
            Lookup::OrCreate
        } else {
            Lookup::Existing
        };
        let live = (!live.is_empty()).then_some(Lookup::Existing(live));
        Some(live.into_iter().chain((!new.is_empty()).then(|| kind_of_new(new))).collect())
    }

    pub(super) fn end_lookup(
        &mut self,
        answers: Vec<Result<TopicResults>>,
        admission: &mut Admission,
        now: Instant,
    ) {
        let settings = &self.cluster.settings().cluster;
        let (patience_ends, max_age) =
            (now.checked_sub(settings.topic_grace), settings.metadata_max_age);
        let mut changes = Vec::new();
        let mut is_complete = !self.stale;
        for answer in answers {
            let topics = answer.unwrap_or_else(|error| {
                admission.lookup_failed(error);
                is_complete = false;
                TopicResults::new()
            });
            for (name, topic) in topics {
                match topic {
                    Ok(topic) => {
                        admission.topic_found(&name, topic.partitions.len(), patience_ends);
                        changes.extend(self.found(topic).map(|queues| (name, Some(queues))));
                    }
                    Err(error) if error.is_retriable() => {
                        admission.lookup_failed(error);
                        is_complete = false;
                    }
                    Err(error) => {
                        // A new topic takes a moment to reach every broker; other refusals are final.
                        let patience_ends = if error.kind() == ErrorKind::UnknownTopic {
                            patience_ends
                        } else {
                            Some(now)
                        };
                        admission.topic_missing(&name, &error, patience_ends);
                        changes.extend(
                            self.missing(&name, &error, now, patience_ends).then_some((name, None)),
                        );
                    }
                }
            }
        }
        self.accumulator.topics.publish(changes);

        is_complete &= admission.wanted_topics().next().is_none();
        is_complete &= self.known.values().all(|known| known.missing_since.is_none());
        self.next_lookup =
            Some(now + if is_complete { max_age } else { self.backoff.next_pause() });
        self.stale = !is_complete;
    }

    /// Notes that a batch was stored, so the next failure is looked into promptly.
    pub(super) fn confirm(&mut self) {
        if !self.stale {
            self.backoff.reset();
        }
    }

    /// Routes the topic's lanes, and gives its entry for the table if that has changed.
    fn found(&mut self, topic: Arc<TopicMetadata>) -> Option<Arc<TopicQueues>> {
        let known = self.known.entry(topic.name.clone()).or_default();
        known.missing_since = None;
        if known.metadata.replace(topic.clone()).as_ref() == Some(&topic) {
            return None;
        }
        for (&lane, number) in known.lanes.iter().zip(0..) {
            self.lanes[lane].route = topic.route(number);
        }
        for number in known.lanes.len() as i32..topic.partition_count() {
            let partition = TopicPartition::new(topic.name.clone(), number);
            let queue = self.accumulator.new_queue(self.lanes.len());
            known.lanes.push(queue.lane);
            let settings = &self.accumulator.settings;
            self.lanes.push(Lane::new(
                partition,
                topic.route(number),
                queue,
                settings,
                self.cluster.backoff(),
            ));
        }
        let queues = known
            .lanes
            .iter()
            .take(topic.partitions.len())
            .map(|&lane| self.lanes[lane].queue.clone());
        let first_turn = self.cluster.environment().random.below(topic.partitions.len());
        Some(Arc::new(TopicQueues {
            partitions: Partitions::new(&topic, first_turn),
            queues: queues.collect(),
        }))
    }

    /// Tells whether the topic has now been missing for long enough to be taken as gone.
    fn missing(
        &mut self,
        name: &str,
        error: &Error,
        now: Instant,
        patience_ends: Option<Instant>,
    ) -> bool {
        let Some(known) = self.known.get_mut(name).filter(|known| known.metadata.is_some()) else {
            return false;
        };
        if Some(*known.missing_since.get_or_insert(now)) > patience_ends {
            return false;
        }
        (known.metadata, known.missing_since) = (None, None);
        for &lane in &known.lanes {
            self.lanes[lane].route = Err(error.clone());
        }
        true
    }
}
