//! OffsetForLeaderEpoch: where an epoch ends, by which a reader learns whether what it has read is
//! still in the log.

use std::sync::Arc;

use klamm_protocol::messages::offset_for_leader_epoch_request::*;
use klamm_protocol::messages::offset_for_leader_epoch_response::*;

use super::Services;
use crate::replica::{Replicas, TopicKey};
use crate::server::{Call, Reply};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: OffsetForLeaderEpochRequest,
) -> Reply {
    let replicas = services.replicas.clone();
    let answer = move || {
        let topics =
            request.topics.into_iter().map(|OffsetForLeaderTopic { topic, partitions, .. }| {
                let ends =
                    partitions.iter().map(|wanted| end_of(&replicas, &topic, wanted)).collect();
                OffsetForLeaderTopicResult::default().with_topic(topic).with_partitions(ends)
            });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    };
    call.reply(&services.environment.run_blocking(answer).await)
}

fn end_of(replicas: &Replicas, topic: &str, wanted: &OffsetForLeaderPartition) -> EpochEndOffset {
    let end = replicas
        .leader_in(TopicKey::Name(topic), wanted.partition, wanted.current_leader_epoch)
        .and_then(|replica| replica.end_of_epoch(wanted.leader_epoch));
    let response = EpochEndOffset::default().with_partition(wanted.partition);
    match end {
        Ok(Some(end)) => response.with_leader_epoch(end.epoch).with_end_offset(end.offset),
        Ok(None) => response,
        Err(error) => response.with_error_code(error.code()),
    }
}
