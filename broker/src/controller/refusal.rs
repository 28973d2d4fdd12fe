//! The controller's way of saying no.

use klamm_protocol::{ResponseError, StrBytes};

/// Why a change was not made: Kafka's error, and a sentence for whoever asked.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    pub(crate) error: ResponseError,
    pub(crate) message: StrBytes,
}

/// A message may quote a request, and must still fit the protocol's shortest kind of string.
const MAX_MESSAGE_BYTES: usize = 1024;

impl Refusal {
    pub(crate) fn new(error: ResponseError, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { error, message: message.into() }
    }

    pub(crate) fn unknown_topic() -> Self {
        Self::new(ResponseError::UnknownTopicOrPartition, "This topic does not exist.")
    }

    /// The error code and message that report `outcome`.
    pub(crate) fn report<T>(outcome: &Result<T, Self>) -> (i16, Option<StrBytes>) {
        match outcome {
            Ok(_) => (0, None),
            Err(refusal) => (refusal.error.code(), Some(refusal.message.clone())),
        }
    }
}

impl From<ResponseError> for Refusal {
    fn from(error: ResponseError) -> Self {
        Self::new(error, error.to_string())
    }
}

/// Returns a [`Refusal`] with this error and formatted message.
macro_rules! refuse {
    ($error:ident, $($message:tt)*) => {
        return Err(Refusal::new(klamm_protocol::ResponseError::$error, format!($($message)*)))
    };
}

pub(crate) use refuse;
