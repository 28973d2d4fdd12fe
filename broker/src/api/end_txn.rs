//! EndTxn: commit or abort. The answer leaves once the decision is durable, ahead of the markers.

use std::sync::Arc;

use klamm_protocol::messages::{EndTxnRequest, EndTxnResponse};
use klamm_protocol::records::Marker;

use super::{Services, fenced_code};
use crate::log::Producer;
use crate::server::{Call, Reply};
use crate::transaction::Protocol;

const PRODUCER_FENCED_SINCE: i16 = 2;
const V2_SINCE: i16 = 5;

pub(super) async fn handle(services: &Arc<Services>, call: Call, request: EndTxnRequest) -> Reply {
    let Services { transactions, producer_ids, .. } = &**services;
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let outcome = if request.committed { Marker::Commit } else { Marker::Abort };
    let (id, protocol) = (&request.transactional_id, Protocol::of(call.version, V2_SINCE));
    let pending = transactions.end(id, producer, outcome, protocol, producer_ids).await;
    Reply::later(async move {
        let next = pending.durable().await.flatten();
        let Producer { id, epoch } = next.unwrap_or(Producer::NONE);
        let code = fenced_code(next.map(drop), call.version >= PRODUCER_FENCED_SINCE);
        let response = EndTxnResponse::default().with_error_code(code);
        call.reply(&response.with_producer_id(id.into()).with_producer_epoch(epoch))
    })
}
