//! Kafka's error codes.

use std::fmt::{self, Write};

use klamm_protocol::ResponseError;

/// An error code of the Kafka protocol. It displays as Kafka's name for it, such as
/// `TOPIC_ALREADY_EXISTS`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ErrorCode(i16);

macro_rules! named_codes {
    ($($(#[$doc:meta])* $name:ident = $variant:ident,)*) => {
        impl ErrorCode {
            $($(#[$doc])* pub const $name: Self = Self(ResponseError::$variant.code());)*
        }
    };
}

named_codes! {
    /// The topic or partition does not exist.
    UNKNOWN_TOPIC_OR_PARTITION = UnknownTopicOrPartition,
    /// The batch is larger than the topic allows.
    MESSAGE_TOO_LARGE = MessageTooLarge,
    /// Too few replicas are in sync to take the write.
    NOT_ENOUGH_REPLICAS = NotEnoughReplicas,
    /// The client may not use the topic.
    TOPIC_AUTHORIZATION_FAILED = TopicAuthorizationFailed,
    /// The client may not use the group.
    GROUP_AUTHORIZATION_FAILED = GroupAuthorizationFailed,
    /// A topic of that name exists.
    TOPIC_ALREADY_EXISTS = TopicAlreadyExists,
    /// The number of partitions is not allowed.
    INVALID_PARTITIONS = InvalidPartitions,
    /// The cluster cannot give that many replicas.
    INVALID_REPLICATION_FACTOR = InvalidReplicationFactor,
    /// A topic or broker setting is not valid.
    INVALID_CONFIG = InvalidConfig,
    /// The group does not exist.
    GROUP_ID_NOT_FOUND = GroupIdNotFound,
    /// A record breaks a rule of its topic.
    INVALID_RECORD = InvalidRecord,
}

impl ErrorCode {
    /// The code's number on the wire.
    pub fn number(self) -> i16 {
        self.0
    }

    pub(super) fn of(error: ResponseError) -> Self {
        Self(error.code())
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = ResponseError::try_from_code(self.0);
        let Some(error) = known.filter(|error| !matches!(error, ResponseError::Unknown(_))) else {
            return write!(f, "error code {}", self.0);
        };
        for (index, letter) in error.to_string().chars().enumerate() {
            if index > 0 && letter.is_ascii_uppercase() {
                f.write_char('_')?;
            }
            f.write_char(letter.to_ascii_uppercase())?;
        }
        Ok(())
    }
}

impl fmt::Debug for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
