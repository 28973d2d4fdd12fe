//! Producer ids. They come in blocks that the controller has recorded, and a restart abandons the
//! rest of a block, so no id is given twice.

use std::ops::Range;

use klamm_protocol::ResponseError;
use tokio::sync::Mutex;

use crate::controller::Controller;

/// The ids that are this broker's to give.
#[derive(Debug)]
pub(crate) struct ProducerIds {
    controller: Controller,
    block: Mutex<Range<i64>>,
}

impl ProducerIds {
    /// Clients retry this error.
    pub(super) const UNAVAILABLE: ResponseError = ResponseError::CoordinatorLoadInProgress;

    pub(crate) fn new(controller: Controller) -> Self {
        Self { controller, block: Mutex::default() }
    }

    pub(crate) async fn next(&self) -> Result<i64, ResponseError> {
        let mut block = self.block.lock().await;
        if block.is_empty() {
            match self.controller.allocate_producer_ids().await {
                Ok(next) => *block = next,
                Err(refusal) => tracing::warn!("cannot get producer ids: {refusal}"),
            }
        }
        block.next().ok_or(Self::UNAVAILABLE)
    }
}
