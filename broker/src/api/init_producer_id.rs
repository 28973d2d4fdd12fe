//! InitProducerId. Ids come in blocks that the controller has recorded, and a restart abandons the
//! rest of a block, so no id is given twice.

use std::ops::Range;
use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};
use tokio::sync::Mutex;

use super::Services;
use crate::controller::Controller;
use crate::server::{Call, Reply};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: InitProducerIdRequest,
) -> Reply {
    let id = match request.transactional_id {
        _ if (request.producer_id == -1) != (request.producer_epoch == -1) => {
            Err(ResponseError::InvalidRequest)
        }
        Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
        // There are no transactions, and this is an error that clients don't retry.
        Some(_) => Err(ResponseError::UnsupportedVersion),
        // As in Kafka, a producer that has an id gets a new one, not a new epoch.
        None => services.producer_ids.next(&services.controller).await,
    };
    let response = InitProducerIdResponse::default();
    call.reply(&match id {
        Ok(id) => response.with_producer_id(id).with_producer_epoch(0),
        Err(error) => response.with_error_code(error.code()).with_producer_epoch(-1),
    })
}

/// The ids that are this broker's to give.
#[derive(Debug, Default)]
pub(crate) struct ProducerIds(Mutex<Range<i64>>);

impl ProducerIds {
    async fn next(&self, controller: &Controller) -> Result<ProducerId, ResponseError> {
        let mut block = self.0.lock().await;
        if block.is_empty() {
            match controller.allocate_producer_ids().await {
                Ok(next) => *block = next,
                Err(refusal) => tracing::warn!("cannot get producer ids: {refusal}"),
            }
        }
        // Clients retry this error.
        block.next().map(ProducerId).ok_or(ResponseError::CoordinatorLoadInProgress)
    }
}
