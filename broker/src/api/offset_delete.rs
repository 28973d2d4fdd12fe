//! OffsetDelete: forget a group's positions in topics that it no longer reads.

use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use klamm_protocol::messages::offset_delete_response::*;
use klamm_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::{Services, error_code};
use crate::group::Shard;
use crate::metadata::Image;
use crate::server::{Call, Reply};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: OffsetDeleteRequest,
) -> Reply {
    let refused =
        |error: ResponseError| OffsetDeleteResponse::default().with_error_code(error.code());
    if request.group_id.is_empty() {
        return call.reply(&refused(ResponseError::InvalidGroupId));
    }
    let delete = |shard: &mut Shard, image: &Image| delete(&request, shard, image);
    let pending = services.groups.apply(&request.group_id, delete).await;
    Reply::later(
        async move { call.reply(&pending.durable().await.flatten().unwrap_or_else(refused)) },
    )
}

fn delete(
    request: &OffsetDeleteRequest,
    shard: &mut Shard,
    image: &Image,
) -> Result<OffsetDeleteResponse, ResponseError> {
    let partitions: Vec<_> = (request.topics.iter())
        .flat_map(|topic| topic.partitions.iter().map(|p| (&topic.name.0, p.partition_index)))
        .collect();
    let mut outcomes = shard.delete_offsets(&request.group_id, &partitions)?.into_iter();

    let topic = |named: &OffsetDeleteRequestTopic| {
        let topic = image.topic(&named.name);
        let partitions = named.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            let found = topic.and_then(|topic| topic.partition(partition.partition_index));
            let outcome = found.ok_or(ResponseError::UnknownTopicOrPartition).and(outcome);
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error_code(outcome))
        });
        OffsetDeleteResponseTopic::default()
            .with_name(named.name.clone())
            .with_partitions(partitions.collect())
    };
    Ok(OffsetDeleteResponse::default().with_topics(request.topics.iter().map(topic).collect()))
}
