//! ListOffsets: the ends of a partition, or the offset for a time. Nothing at or past the high
//! watermark is found, or for `read_committed` the last stable offset.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use klamm_protocol::messages::list_offsets_response::*;
use klamm_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::Services;
use crate::replica::{Replicas, TimedOffset, TopicKey};
use crate::server::{Call, Reply};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;
const LEADER_EPOCH_SINCE: i16 = 4;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: ListOffsetsRequest,
) -> Reply {
    let (environment, replicas) = (services.environment.clone(), services.replicas.clone());
    // Not before its turn, so that it counts the batches that this connection sent ahead of it.
    Reply::later(async move {
        let answer = move || call.reply(&list(&replicas, &request, call.version));
        environment.run_blocking(answer).await
    })
}

fn list(replicas: &Replicas, request: &ListOffsetsRequest, version: i16) -> ListOffsetsResponse {
    let ListOffsetsRequest { topics, isolation_level, .. } = request;
    let mut mentions = BTreeMap::<_, usize>::new();
    for topic in topics {
        for wanted in &topic.partitions {
            *mentions.entry((&topic.name, wanted.partition_index)).or_default() += 1;
        }
    }
    let list_topic = |topic: &ListOffsetsTopic| {
        let partitions = topic.partitions.iter().map(|wanted| {
            let found = match mentions[&(&topic.name, wanted.partition_index)] {
                1 => find(replicas, &topic.name, wanted, *isolation_level, version),
                _ => Err(ResponseError::InvalidRequest),
            };
            describe(found, version).with_partition_index(wanted.partition_index)
        });
        let response = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
        response.with_partitions(partitions.collect())
    };
    ListOffsetsResponse::default().with_topics(topics.iter().map(list_topic).collect())
}

fn find(
    replicas: &Replicas,
    topic: &str,
    wanted: &ListOffsetsPartition,
    isolation_level: i8,
    version: i16,
) -> Result<Option<TimedOffset>, ResponseError> {
    let epoch = wanted.current_leader_epoch;
    let replica = replicas.leader_in(TopicKey::Name(topic), wanted.partition_index, epoch)?;
    let status = replica.status();
    let end = status.visible_end(isolation_level);
    let untimed = |offset, leader_epoch| Some(TimedOffset { offset, timestamp: -1, leader_epoch });
    let visible = |found: &TimedOffset| found.offset < end;
    Ok(match (wanted.timestamp, version) {
        (LATEST, _) => untimed(end, status.leader_epoch),
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => {
            untimed(status.log_start, replica.epoch_at(status.log_start)?.unwrap_or(-1))
        }
        (MAX_TIMESTAMP, 7..) => replica.offset_of_max_time()?.filter(visible),
        // There is no tiered storage.
        (LATEST_TIERED, 9..) | (EARLIEST_PENDING_UPLOAD, 11..) => None,
        (timestamp @ 0.., _) => replica.offset_at_time(timestamp)?.filter(visible),
        _ => return Err(ResponseError::UnsupportedVersion),
    })
}

fn describe(
    found: Result<Option<TimedOffset>, ResponseError>,
    version: i16,
) -> ListOffsetsPartitionResponse {
    let response = ListOffsetsPartitionResponse::default();
    match found {
        Ok(Some(TimedOffset { offset, timestamp, leader_epoch })) => response
            .with_offset(offset)
            .with_timestamp(timestamp)
            .with_leader_epoch(if version >= LEADER_EPOCH_SINCE { leader_epoch } else { -1 }),
        Ok(None) => response,
        Err(error) => response.with_error_code(error.code()),
    }
}
