//! InitProducerId: an id and an epoch for a producer. With a transactional id, that fences whichever
//! instance had it before.

use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::{Services, fenced_code};
use crate::log::Producer;
use crate::server::{Call, Reply};

const PRODUCER_FENCED_SINCE: i16 = 4;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: InitProducerIdRequest,
) -> Reply {
    let Services { transactions, producer_ids, .. } = &**services;
    let known = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return respond(&call, Err(ResponseError::InvalidRequest)),
        (id, epoch) => Some(Producer { id, epoch }),
    };
    let Some(id) = &request.transactional_id else {
        // As in Kafka, a producer that has an id gets a new one, not a new epoch.
        return respond(&call, producer_ids.next().await.map(|id| Producer { id, epoch: 0 }));
    };
    let pending = transactions.init(id, known, request.transaction_timeout_ms, producer_ids).await;
    Reply::later(async move { respond(&call, pending.durable().await.flatten()) })
}

fn respond(call: &Call, outcome: Result<Producer, ResponseError>) -> Reply {
    let Producer { id, epoch } = outcome.unwrap_or(Producer::NONE);
    let code = fenced_code(outcome.map(drop), call.version >= PRODUCER_FENCED_SINCE);
    let response = InitProducerIdResponse::default().with_error_code(code);
    call.reply(&response.with_producer_id(id.into()).with_producer_epoch(epoch))
}
