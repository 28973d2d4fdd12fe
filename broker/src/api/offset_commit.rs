//! OffsetCommit: store a group's positions.

use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::offset_commit_request::*;
use klamm_protocol::messages::offset_commit_response::*;
use klamm_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::Services;
use crate::group::{Commit, Identity, Shard};
use crate::metadata::Image;
use crate::server::{Call, Reply};

const FIRST_VERSION_WITH_GROUP_NOT_FOUND: i16 = 9;
const FIRST_VERSION_WITH_EPOCHS: i16 = 9;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 10;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: OffsetCommitRequest,
) -> Reply {
    let rules = Rules {
        version: call.version,
        max_metadata: services.settings.offset_metadata_max_bytes,
        retention_ms: Some(request.retention_time_ms).filter(|&ms| ms != -1),
    };
    let commit = |shard: &mut Shard, image: &Image| {
        commit(&request, rules, image, |member, commits| {
            let id = &request.group_id;
            if rules.version < FIRST_VERSION_WITH_EPOCHS && shard.has_epochs(id, member.member_id) {
                return Err(ResponseError::UnsupportedVersion);
            }
            shard.commit(id, member, commits)
        })
    };
    let pending = services.groups.apply(&request.group_id, commit).await;
    Reply::later(async move {
        let outcomes = pending.durable().await;
        call.reply(
            &outcomes.unwrap_or_else(|error| respond(&request, std::iter::repeat(error.code()))),
        )
    })
}

#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) version: i16,
    pub(super) max_metadata: usize,
    pub(super) retention_ms: Option<i64>,
}

/// Has `store` keep those of the offsets that are valid.
pub(super) fn commit(
    request: &OffsetCommitRequest,
    rules: Rules,
    image: &Image,
    store: impl FnOnce(Identity<'_>, Vec<Commit<'_>>) -> Result<(), ResponseError>,
) -> OffsetCommitResponse {
    let (mut commits, mut faults) = (Vec::new(), Vec::new());
    for topic in &request.topics {
        for partition in &topic.partitions {
            faults.push(check(topic, partition, rules, image).map(|c| commits.push(c)).err());
        }
    }
    let member = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_ref(),
        generation: request.generation_id_or_member_epoch,
    };
    let refusal = store(member, commits).err().map(|error| match error {
        ResponseError::GroupIdNotFound if rules.version < FIRST_VERSION_WITH_GROUP_NOT_FOUND => {
            ResponseError::IllegalGeneration
        }
        error => error,
    });
    // As in Kafka, a partition is first checked to exist, then the member, then the metadata.
    let errors = faults.into_iter().map(|fault| match fault {
        Some(ResponseError::OffsetMetadataTooLarge) => refusal.or(fault),
        _ => fault.or(refusal),
    });
    respond(request, errors.map(|error| error.map_or(0, |error| error.code())))
}

fn check<'a>(
    named: &OffsetCommitRequestTopic,
    partition: &'a OffsetCommitRequestPartition,
    rules: Rules,
    image: &Image,
) -> Result<Commit<'a>, ResponseError> {
    let topic = if rules.version >= FIRST_VERSION_WITH_TOPIC_IDS {
        image.topic_by_id(named.topic_id).ok_or(ResponseError::UnknownTopicId)?
    } else {
        image.topic(&named.name).ok_or(ResponseError::UnknownTopicOrPartition)?
    };
    topic.partition(partition.partition_index).ok_or(ResponseError::UnknownTopicOrPartition)?;
    let metadata = partition.committed_metadata.as_deref().unwrap_or_default();
    // Kafka counts characters, whatever the setting's name says.
    if metadata.encode_utf16().count() > rules.max_metadata {
        return Err(ResponseError::OffsetMetadataTooLarge);
    }
    Ok(Commit {
        topic: topic.name.0.clone(),
        topic_id: topic.id,
        partition: partition.partition_index,
        offset: partition.committed_offset,
        leader_epoch: partition.committed_leader_epoch.max(-1),
        metadata,
        retention_ms: rules.retention_ms,
    })
}

/// The response with one of `codes` for each partition of `request`, in order.
pub(super) fn respond(
    request: &OffsetCommitRequest,
    mut codes: impl Iterator<Item = i16>,
) -> OffsetCommitResponse {
    let topic = |topic: &OffsetCommitRequestTopic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    };
    OffsetCommitResponse::default().with_topics(request.topics.iter().map(topic).collect())
}
