//! Why a batch was not appended.

use klamm_protocol::ResponseError;
use klamm_protocol::records::BatchError;

use crate::log::SequenceError;

/// Kafka's error for a batch, and a sentence for its producer. Nothing of the batch was stored.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Rejection {
    pub(crate) error: ResponseError,
    pub(crate) message: String,
    /// The records at fault, by their place in the batch, if it is not the batch as a whole.
    pub(crate) records: Vec<(i32, String)>,
}

impl Rejection {
    pub(crate) fn new(error: ResponseError, message: impl Into<String>) -> Self {
        Self { error, message: message.into(), records: Vec::new() }
    }
}

impl From<ResponseError> for Rejection {
    fn from(error: ResponseError) -> Self {
        let message = match error {
            ResponseError::KafkaStorageError => "the broker's disk failed; its log has the cause",
            ResponseError::NotLeaderOrFollower => "this broker does not lead the partition",
            ResponseError::RequestTimedOut => "the batch was not confirmed in time",
            ResponseError::UnknownTopicId => "there is no topic with this id",
            ResponseError::UnknownTopicOrPartition => "there is no such topic or partition",
            _ => return Self::new(error, error.to_string()),
        };
        Self::new(error, message)
    }
}

impl From<BatchError> for Rejection {
    fn from(cause: BatchError) -> Self {
        let error = match cause {
            // Damage on the way, which a retry may not suffer.
            BatchError::Checksum { .. } | BatchError::Length(_) => ResponseError::CorruptMessage,
            BatchError::Inflated(_) => ResponseError::MessageTooLarge,
            _ => ResponseError::InvalidRecord,
        };
        Self::new(error, cause.to_string())
    }
}

impl From<SequenceError> for Rejection {
    fn from(cause: SequenceError) -> Self {
        let error = match cause {
            SequenceError::StaleEpoch { .. } => ResponseError::InvalidProducerEpoch,
            SequenceError::OutOfOrder { .. } => ResponseError::OutOfOrderSequenceNumber,
            // A marker came in between, perhaps that of the transaction before. Producers retry
            // this error, and the coordinator is then asked afresh.
            SequenceError::NotCleared => ResponseError::NotEnoughReplicas,
            SequenceError::InTransaction => ResponseError::InvalidTxnState,
            SequenceError::StaleCoordinator { .. } => ResponseError::TransactionCoordinatorFenced,
        };
        Self::new(error, format!("the batch is out of turn: {cause}"))
    }
}
