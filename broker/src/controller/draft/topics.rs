//! Creating, growing and deleting topics. Where Kafka refuses too, the error code is Kafka's.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::messages::BrokerId;
use klamm_protocol::{ResponseError, Uuid};

use super::{Draft, configs};
use crate::controller::refusal::{Refusal, refuse};
use crate::metadata::{self, Partition, Record, Topic};

const MAX_NAME_LENGTH: usize = 249;
/// Kafka's limit on the partitions that one request may add.
const MAX_PARTITIONS_PER_CHANGE: usize = 10_000;
const MAX_PARTITIONS: usize = 100_000;

/// A topic to create. Whatever is left out takes the broker's default.
#[derive(Debug, Clone, Default)]
pub(crate) struct NewTopic {
    pub(crate) name: String,
    pub(crate) partitions: Option<i32>,
    pub(crate) replication_factor: Option<i16>,
    /// Replicas by partition, in place of the two counts.
    pub(crate) assignment: Vec<(i32, Vec<BrokerId>)>,
    pub(crate) configs: BTreeMap<String, String>,
}

impl Draft<'_> {
    pub(crate) fn create_topic(&mut self, new: &NewTopic) -> Result<Arc<Topic>, Refusal> {
        self.check_name_is_free(&new.name)?;
        let configs = configs::validated(&new.configs)?;
        let replicas =
            if new.assignment.is_empty() { self.placed(new)? } else { self.assigned(new)? };

        let id = self.new_topic_id();
        self.write(Record::Topic { id, name: new.name.clone() });
        self.write(Record::TopicConfigs { topic: id, configs });
        self.add_partitions(id, 0, replicas);
        self.topic(&new.name)
    }

    /// Grows a topic to `count` partitions, on the `assignment`'s brokers if there is one.
    pub(crate) fn grow_topic(
        &mut self,
        name: &str,
        count: i32,
        assignment: Option<Vec<Vec<BrokerId>>>,
    ) -> Result<(), Refusal> {
        let topic = self.topic(name)?;
        if metadata::is_internal(name) {
            refuse!(
                InvalidTopicException,
                "Topic '{name}' is internal: if it grew, coordinators would lose their state."
            );
        }
        let current = topic.partitions.len();
        let added = usize::try_from(count).unwrap_or(0).saturating_sub(current);
        if added == 0 {
            refuse!(
                InvalidPartitions,
                "Topic '{name}' has {current} partition(s) and can only grow; {count} is not more."
            );
        }
        self.check_room(added)?;
        let factor = topic.partitions.first().map_or(1, |partition| partition.replicas.len());
        let replicas = match assignment {
            None => self.place(added, factor)?,
            Some(given) if given.len() == added => {
                self.check_assignment(&given, factor).map(|()| given)?
            }
            Some(given) => refuse!(
                InvalidReplicaAssignment,
                "{added} partition(s) are to be added, but the assignment has {}.",
                given.len()
            ),
        };
        self.add_partitions(topic.id, current, replicas);
        Ok(())
    }

    pub(crate) fn delete_topic(&mut self, topic: Arc<Topic>) -> Result<Arc<Topic>, Refusal> {
        let name = topic.name.as_str();
        if metadata::is_internal(name) {
            refuse!(
                InvalidTopicException,
                "Topic '{name}' is internal: it holds coordinators' state and cannot be deleted."
            );
        }
        self.write(Record::TopicDeleted { topic: topic.id });
        Ok(topic)
    }

    pub(crate) fn topic(&self, name: &str) -> Result<Arc<Topic>, Refusal> {
        self.image.topic(name).cloned().ok_or_else(Refusal::unknown_topic)
    }

    pub(crate) fn topic_by_id(&self, id: Uuid) -> Result<Arc<Topic>, Refusal> {
        let unknown = || Refusal::new(ResponseError::UnknownTopicId, "No topic has this id.");
        self.image.topic_by_id(id).cloned().ok_or_else(unknown)
    }

    fn check_name_is_free(&self, name: &str) -> Result<(), Refusal> {
        check_topic_name(name)?;
        if name == "__cluster_metadata" {
            refuse!(InvalidRequest, "The name '{name}' is reserved for the metadata log.");
        }
        if self.image.topic(name).is_some() {
            refuse!(TopicAlreadyExists, "Topic '{name}' already exists.");
        }
        if let Some(other) = self.image.topic_colliding_with(name) {
            let other = other.name.as_str();
            refuse!(InvalidTopicException, "Topic '{name}' collides with existing topic: {other}");
        }
        Ok(())
    }

    /// Replicas for a topic that is described by its counts.
    fn placed(&self, new: &NewTopic) -> Result<Vec<Vec<BrokerId>>, Refusal> {
        let factor = match new.replication_factor.or(self.settings.default_replication_factor) {
            Some(factor @ 1..) => factor as usize,
            Some(_) => refuse!(
                InvalidReplicationFactor,
                "The replication factor must be at least 1, or -1 for the default."
            ),
            None => self.image.default_replication_factor(),
        };
        let count @ 1.. = new.partitions.unwrap_or(self.settings.default_partitions) else {
            refuse!(
                InvalidPartitions,
                "The number of partitions must be at least 1, or -1 for the default."
            );
        };
        self.check_room(count as usize)?;
        self.place(count as usize, factor)
    }

    /// Replicas for a topic that brings its own assignment.
    fn assigned(&self, new: &NewTopic) -> Result<Vec<Vec<BrokerId>>, Refusal> {
        if new.partitions.is_some() || new.replication_factor.is_some() {
            refuse!(
                InvalidRequest,
                "With an assignment, the partition count and the replication factor must be -1."
            );
        }
        self.check_room(new.assignment.len())?;
        let mut assignment = new.assignment.clone();
        assignment.sort_unstable();
        if !assignment.iter().zip(0..).all(|((index, _), expected)| *index == expected) {
            refuse!(
                InvalidReplicaAssignment,
                "The assignment must name each partition once, counting from 0."
            );
        }
        let replicas: Vec<_> = assignment.into_iter().map(|(_, replicas)| replicas).collect();
        self.check_assignment(&replicas, replicas.first().map_or(0, Vec::len))?;
        Ok(replicas)
    }

    fn check_room(&self, partitions: usize) -> Result<(), Refusal> {
        let added = self.added_partitions + partitions;
        if added > MAX_PARTITIONS_PER_CHANGE {
            refuse!(
                PolicyViolation,
                "One request can add at most {MAX_PARTITIONS_PER_CHANGE} partitions."
            );
        }
        if self.existing_partitions + added > MAX_PARTITIONS {
            refuse!(PolicyViolation, "This cluster holds at most {MAX_PARTITIONS} partitions.");
        }
        Ok(())
    }

    fn new_topic_id(&self) -> Uuid {
        // Kafka prints ids in base64, where one that began with '-' would pass for a flag.
        const DASH: u8 = 62;
        let mut bytes = self.random.uuid().into_bytes();
        if bytes[0] >> 2 == DASH {
            bytes[0] >>= 1;
        }
        Uuid::from_bytes(bytes)
    }

    fn add_partitions(&mut self, topic: Uuid, first: usize, assignment: Vec<Vec<BrokerId>>) {
        self.added_partitions += assignment.len();
        for (index, replicas) in (first..).zip(assignment) {
            let (leader, isr) = (replicas.first().copied(), replicas.clone());
            self.write(Partition { leader, leader_epoch: 0, replicas, isr }.record(topic, index));
        }
    }
}

/// Kafka's rules for a topic's name, which also make it safe as the name of a directory.
pub(crate) fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if name.is_empty() || name.len() > MAX_NAME_LENGTH {
        refuse!(
            InvalidTopicException,
            "A topic's name must have from 1 to {MAX_NAME_LENGTH} characters."
        );
    }
    if matches!(name, "." | "..") || !name.chars().all(is_allowed) {
        refuse!(
            InvalidTopicException,
            "{name:?} cannot name a topic: use ASCII letters, digits, '.', '_' and '-', \
             but not '.' or '..' alone."
        );
    }
    Ok(())
}
