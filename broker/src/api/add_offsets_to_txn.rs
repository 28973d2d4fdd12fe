//! AddOffsetsToTxn: add to a transaction the partition that keeps a group's offsets.

use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};

use super::{Services, fenced_code};
use crate::group;
use crate::log::Producer;
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::server::{Call, Reply};
use crate::transaction::{Protocol, Shard};

const PRODUCER_FENCED_SINCE: i16 = 2;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: AddOffsetsToTxnRequest,
) -> Reply {
    // Producers send this before they look for the group's coordinator.
    if let Err(refusal) = services.groups.create_topic().await {
        tracing::warn!("{refusal}");
    }
    let id = &request.transactional_id;
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let add = |shard: &mut Shard, image: &Image| {
        let index = group::Coordinator::place(image, &request.group_id);
        let index = index.ok_or(ResponseError::CoordinatorNotAvailable)?;
        shard.add(id, producer, &[(OFFSETS_TOPIC.to_owned(), index)], Protocol::V1)
    };
    services.transactions.await_completion(id).await;
    let pending = services.transactions.apply(id, add).await;
    Reply::later(async move {
        let outcome = pending.durable().await.flatten();
        let code = fenced_code(outcome, call.version >= PRODUCER_FENCED_SINCE);
        call.reply(&AddOffsetsToTxnResponse::default().with_error_code(code))
    })
}
