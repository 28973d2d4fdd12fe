//! TxnOffsetCommit: store a group's positions, to take effect if a transaction commits. It is
//! checked and answered as the OffsetCommit with the same fields would be.

use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::offset_commit_request::*;
use klamm_protocol::messages::offset_commit_response::*;
use klamm_protocol::messages::txn_offset_commit_request::*;
use klamm_protocol::messages::txn_offset_commit_response::*;
use klamm_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::Services;
use super::offset_commit::{self, Rules};
use crate::coordinator::Pending;
use crate::group;
use crate::log::Producer;
use crate::metadata::OFFSETS_TOPIC;
use crate::server::{Call, Reply};
use crate::transaction::{Claim, Protocol};

const ABORTABLE_SINCE: i16 = 4;
const V2_SINCE: i16 = 5;
/// With them came the errors that OffsetCommit has from its version 9.
const TOPIC_IDS_SINCE: i16 = 6;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: TxnOffsetCommitRequest,
) -> Reply {
    let claim = Claim {
        transactional_id: &request.transactional_id.clone(),
        producer: Producer { id: request.producer_id.0, epoch: request.producer_epoch },
        protocol: Protocol::of(call.version, V2_SINCE),
        knows_abortable: call.version >= ABORTABLE_SINCE,
    };
    let rules = Rules {
        version: if call.version >= TOPIC_IDS_SINCE { 10 } else { 8 },
        max_metadata: services.settings.offset_metadata_max_bytes,
        retention_ms: None,
    };
    let request = plain(request);
    let pending = commit(services, &request, claim, rules).await.unwrap_or_else(Pending::refused);
    Reply::later(async move {
        let refuse = |error: ResponseError| {
            offset_commit::respond(&request, std::iter::repeat(error.code()))
        };
        call.reply(&transactional(pending.durable().await.unwrap_or_else(refuse), call.version))
    })
}

async fn commit(
    services: &Services,
    request: &OffsetCommitRequest,
    claim: Claim<'_>,
    rules: Rules,
) -> Result<Pending<OffsetCommitResponse>, ResponseError> {
    let id = &request.group_id;
    if id.is_empty() {
        return Err(ResponseError::InvalidGroupId);
    }
    let driver = services.groups.driver(id).await?;
    services.transactions.await_completion(claim.transactional_id).await;
    let before = |shard: &mut group::Shard, _: &mut _, image: &_| {
        Some((shard.guard(), group::Coordinator::place(image, id)?))
    };
    let (guard, index) = driver.step(before).flatten().ok_or(ResponseError::NotCoordinator)?;
    let vouched = services.transactions.vouch(claim, &[(OFFSETS_TOPIC.to_owned(), index)]).await;
    vouched.into_iter().collect::<Result<(), _>>()?;
    Ok(driver.apply(|shard, image| {
        offset_commit::commit(request, rules, image, |member, commits| {
            shard.commit_in_transaction(id, member, commits, claim.producer, guard)
        })
    }))
}

fn plain(request: TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let partition = |partition: TxnOffsetCommitRequestPartition| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_committed_metadata(partition.committed_metadata)
    };
    let topic = |topic: TxnOffsetCommitRequestTopic| {
        OffsetCommitRequestTopic::default()
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
            .with_partitions(topic.partitions.into_iter().map(partition).collect())
    };
    OffsetCommitRequest::default()
        .with_group_id(request.group_id)
        .with_generation_id_or_member_epoch(request.generation_id_or_member_epoch)
        .with_member_id(request.member_id)
        .with_group_instance_id(request.group_instance_id)
        .with_topics(request.topics.into_iter().map(topic).collect())
}

fn transactional(response: OffsetCommitResponse, version: i16) -> TxnOffsetCommitResponse {
    let partition = |partition: OffsetCommitResponsePartition| {
        let code = match ResponseError::try_from_code(partition.error_code) {
            Some(ResponseError::StaleMemberEpoch) if version < TOPIC_IDS_SINCE => {
                ResponseError::IllegalGeneration.code()
            }
            _ => partition.error_code,
        };
        TxnOffsetCommitResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_error_code(code)
    };
    let topic = |topic: OffsetCommitResponseTopic| {
        TxnOffsetCommitResponseTopic::default()
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
            .with_partitions(topic.partitions.into_iter().map(partition).collect())
    };
    TxnOffsetCommitResponse::default().with_topics(response.topics.into_iter().map(topic).collect())
}
