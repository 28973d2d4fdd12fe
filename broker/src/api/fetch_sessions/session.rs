//! One fetch session: the partitions that a client reads, and what it was last told of each.

use std::collections::BTreeMap;

use klamm_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use klamm_protocol::messages::fetch_response::PartitionData;
use klamm_protocol::messages::{FetchRequest, TopicName};
use klamm_protocol::{StrBytes, Uuid};
use tokio::time::Instant;

/// A request has either the name or the id, and leaves the other empty.
pub(super) type Key = (TopicName, Uuid, i32);

#[derive(Debug)]
pub(super) struct Session {
    /// That of the next request.
    pub(super) epoch: i32,
    pub(super) has_topic_ids: bool,
    pub(super) opened: Instant,
    pub(super) last_used: Instant,
    partitions: BTreeMap<Key, Partition>,
    turns: u64,
}

#[derive(Debug)]
struct Partition {
    wanted: FetchPartition,
    /// Partitions are read in this order, and one that gives records goes to the back.
    turn: u64,
    /// The high watermark and the log start.
    told: Option<(i64, i64)>,
}

impl Session {
    pub(super) fn new(has_topic_ids: bool, now: Instant) -> Self {
        let partitions = BTreeMap::new();
        Self { epoch: 0, has_topic_ids, opened: now, last_used: now, partitions, turns: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.partitions.len()
    }

    /// Takes in the partitions that `request` adds, changes or forgets.
    pub(super) fn update(&mut self, request: &FetchRequest, now: Instant) {
        (self.epoch, self.last_used) = (self.epoch.checked_add(1).unwrap_or(1), now);
        for topic in &request.topics {
            // Anything kept by reference would keep the whole request in memory.
            let name = TopicName(StrBytes::from_string(topic.topic.to_string()));
            for wanted in &topic.partitions {
                let wanted = wanted.clone().with_unknown_tagged_fields(BTreeMap::new());
                self.turns += 1;
                self.partitions
                    .entry((name.clone(), topic.topic_id, wanted.partition))
                    .and_modify(|known| known.wanted.clone_from(&wanted))
                    .or_insert(Partition { wanted, turn: self.turns, told: None });
            }
        }
        for topic in &request.forgotten_topics_data {
            for &number in &topic.partitions {
                self.partitions.remove(&(topic.topic.clone(), topic.topic_id, number));
            }
        }
    }

    /// All its partitions, as a full request would name them.
    pub(super) fn topics(&self) -> Vec<FetchTopic> {
        let mut partitions: Vec<_> = self.partitions.iter().collect();
        partitions.sort_unstable_by_key(|(_, partition)| partition.turn);
        let topics = partitions.chunk_by(|(a, _), (b, _)| (&a.0, a.1) == (&b.0, b.1)).map(|run| {
            let (name, id, _) = run[0].0;
            let wanted = run.iter().map(|(_, partition)| partition.wanted.clone());
            let topic = FetchTopic::default().with_topic(name.clone()).with_topic_id(*id);
            topic.with_partitions(wanted.collect())
        });
        topics.collect()
    }

    /// Notes a partition's answer, and tells whether that is news to the client.
    pub(super) fn tell(&mut self, key: &Key, data: &PartitionData, has_records: bool) -> bool {
        let Some(partition) = self.partitions.get_mut(key) else { return false };
        if has_records {
            self.turns += 1;
            partition.turn = self.turns;
        }
        let told = (data.error_code == 0).then_some((data.high_watermark, data.log_start_offset));
        std::mem::replace(&mut partition.told, told) != told
            || told.is_none()
            || has_records
            || data.diverging_epoch.epoch >= 0
    }
}
