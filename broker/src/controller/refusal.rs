//! The controller's way of saying no.

use klamm_protocol::{ResponseError, StrBytes};

/// Why a change was not made: Kafka's error, and a sentence for whoever asked.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    pub(crate) error: ResponseError,
    pub(crate) message: StrBytes,
}

impl Refusal {
    pub(crate) fn new(error: ResponseError, message: impl Into<String>) -> Self {
        Self { error, message: StrBytes::from_string(message.into()) }
    }
}
