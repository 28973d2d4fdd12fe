//! DescribeTopicPartitions: Metadata's facts about topics, a page at a time and in order of name.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionEntry,
    DescribeTopicPartitionsResponseTopic as TopicEntry,
};
use klamm_protocol::messages::{
    BrokerId, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName,
};

use super::metadata::why_missing;
use super::{Services, operations};
use crate::metadata::{Image, Partition, is_internal};
use crate::server::{Call, Reply};

/// Kafka's default for `max.request.partition.size.limit`.
const MAX_PAGE_PARTITIONS: i32 = 2000;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: DescribeTopicPartitionsRequest,
) -> Reply {
    let image = services.controller.image();
    let mut names: BTreeSet<_> = request.topics.iter().map(|topic| &topic.name).collect();
    let cursor = request.cursor.as_ref().map(|cursor| (&cursor.topic_name, cursor.partition_index));
    if cursor.is_some_and(|(name, index)| index < 0 || !(names.is_empty() || names.contains(name)))
    {
        let invalid = |name| entry(name).with_error_code(ResponseError::InvalidRequest.code());
        let topics = names.into_iter().map(invalid).collect();
        return call.reply(&DescribeTopicPartitionsResponse::default().with_topics(topics));
    }
    if names.is_empty() {
        names.extend(image.topics().map(|topic| &topic.name));
    }
    let starts = names.into_iter().filter_map(|name| match cursor {
        Some((from, index)) if name == from => Some((name, index as usize)),
        Some((from, _)) if name < from => None,
        _ => Some((name, 0)),
    });
    let room = request.response_partition_limit.clamp(1, MAX_PAGE_PARTITIONS);
    call.reply(&page(&image, starts, room as usize))
}

/// Up to `room` partitions of the topics in `starts`, each from the given partition.
fn page<'a>(
    image: &Image,
    starts: impl Iterator<Item = (&'a TopicName, usize)>,
    mut room: usize,
) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    let cursor = |name: &TopicName, index| {
        Cursor::default().with_topic_name(name.clone()).with_partition_index(index)
    };
    for (name, start) in starts {
        if room == 0 {
            return response.with_next_cursor(Some(cursor(name, 0)));
        }
        let Some(topic) = image.topic(name) else {
            response.topics.push(entry(name).with_error_code(why_missing(name).code()));
            continue;
        };
        let mut rest = topic.numbered_partitions().skip(start);
        let partitions: Vec<_> = rest.by_ref().take(room).map(described).collect();
        room -= partitions.len();
        response.topics.push(entry(name).with_topic_id(topic.id).with_partitions(partitions));
        if let Some((index, _)) = rest.next() {
            return response.with_next_cursor(Some(cursor(name, index)));
        }
    }
    response
}

fn entry(name: &TopicName) -> TopicEntry {
    TopicEntry::default()
        .with_name(Some(name.clone()))
        .with_is_internal(is_internal(name))
        .with_topic_authorized_operations(operations::ON_TOPIC)
}

fn described((index, partition): (i32, &Partition)) -> PartitionEntry {
    PartitionEntry::default()
        .with_partition_index(index)
        .with_leader_id(partition.leader.unwrap_or(BrokerId(-1)))
        .with_leader_epoch(partition.leader_epoch)
        .with_replica_nodes(partition.replicas.clone())
        .with_isr_nodes(partition.isr.clone())
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
}
