//! The library's one error type.

mod code;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use code::ErrorCode;
use klamm_protocol::ResponseError;
use klamm_protocol::connection::{ConnectionError, Fault};

use crate::topic::TopicPartition;

const PERHAPS_STORED: &str = "; it may have been stored";

/// The result of most calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error of the program's own, as codecs and listeners return it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What failed and where, whether trying again can help, and whether a record may be stored.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    code: Option<ErrorCode>,
    retriable: bool,
    may_be_stored: bool,
    partition: Option<TopicPartition>,
    offsets: Option<Range<i64>>,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The kinds of [`Error`], by who is at fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is unknown, malformed or at odds with another.
    Setting,
    /// A call's arguments make no sense, or the call does not fit the client's state.
    Usage,
    /// The producer or consumer is closed.
    Closed,
    /// A key or value could not be serialized.
    Serialization,
    /// A key or value could not be deserialized.
    Deserialization,
    /// A rebalance listener or an assignor of the program's own failed.
    Callback,
    /// A record is larger than the client or the topic allows.
    RecordTooLarge,
    /// The topic or partition does not exist.
    UnknownTopic,
    /// The partition is not, or is no longer, assigned to this consumer.
    NotAssigned,
    /// A partition has no usable offset, and the consumer is set not to choose one.
    NoOffset,
    /// Records were removed before the consumer read them. It carries on after them.
    RecordsLost,
    /// Stored records are damaged or beyond a limit. The consumer stays before them.
    CorruptRecords,
    /// The transaction has been aborted, or can only be. If the error is retriable, so is its work.
    Aborted,
    /// Another instance has taken over this one's transactional id or group instance id, or its
    /// transaction has timed out. It can do nothing more.
    Fenced,
    /// A processor's handler failed, and the record could neither be retried nor set aside.
    Handler,
    /// A broker could not be reached, or its answer could not be read.
    Connection,
    /// The time allowed ran out.
    TimedOut,
    /// The broker is too old for what was asked.
    Unsupported,
    /// The broker refused. [`Error::code`] tells why.
    Refused,
}

impl Error {
    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The broker's error code, if the failure began with one.
    pub fn code(&self) -> Option<ErrorCode> {
        self.0.code
    }

    /// Whether the same call may succeed later, and making it again can duplicate nothing.
    pub fn is_retriable(&self) -> bool {
        self.0.retriable && !self.0.may_be_stored
    }

    /// Whether a record whose send failed may be in the log all the same, or a transaction whose
    /// commit failed may be committed.
    pub fn may_be_stored(&self) -> bool {
        self.0.may_be_stored
    }

    /// The topic and partition concerned, if there is one.
    pub fn partition(&self) -> Option<&TopicPartition> {
        self.0.partition.as_ref()
    }

    /// The offsets that were lost, or that cannot be read.
    pub fn offsets(&self) -> Option<Range<i64>> {
        self.0.offsets.clone()
    }

    /// The error of the program's own codec or listener that caused this one.
    pub fn cause(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.0.cause.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner {
            kind,
            message: message.into(),
            code: None,
            retriable: matches!(kind, ErrorKind::Connection | ErrorKind::TimedOut),
            may_be_stored: false,
            partition: None,
            offsets: None,
            cause: None,
        }))
    }

    /// The error that a response's `code` stands for, with the broker's own words if it gave any.
    pub(crate) fn refused(error: ResponseError, detail: Option<&str>) -> Self {
        let kind = match error {
            ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId => {
                ErrorKind::UnknownTopic
            }
            ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge => {
                ErrorKind::RecordTooLarge
            }
            ResponseError::ProducerFenced => ErrorKind::Fenced,
            _ => ErrorKind::Refused,
        };
        let code = ErrorCode::of(error);
        let message = match detail.filter(|detail| !detail.is_empty()) {
            Some(detail) => format!("{} ({code})", detail.replace(char::is_control, " ")),
            None => format!("the broker answered {code}"),
        };
        Self::new(kind, message).edit(|inner| {
            inner.code = Some(code);
            inner.retriable =
                error.is_retriable() || error == ResponseError::ConcurrentTransactions;
        })
    }

    /// Turns a response's error code into a result.
    pub(crate) fn check(code: i16) -> Result<()> {
        ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(Self::refused(error, None)))
    }

    pub(crate) fn unknown_topic(topic: &str) -> Self {
        Self::new(ErrorKind::UnknownTopic, format!("topic {topic:?} does not exist"))
            .edit(|inner| inner.code = Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION))
    }

    pub(crate) fn unknown_partition(topic: &Arc<str>, partition: i32, count: usize) -> Self {
        let message =
            format!("topic {topic:?} has no partition {partition}; it has {count}, from 0");
        Self::new(ErrorKind::UnknownTopic, message)
            .in_partition(&TopicPartition::new(topic.clone(), partition))
    }

    pub(crate) fn not_assigned(partition: &TopicPartition) -> Self {
        Self::new(ErrorKind::NotAssigned, format!("{partition} is not assigned to this consumer"))
            .in_partition(partition)
    }

    pub(crate) fn response_error(&self) -> Option<ResponseError> {
        self.code().and_then(|code| ResponseError::try_from_code(code.number()))
    }

    /// One of a few names for what went wrong, fit for a label: the broker's code, or the kind.
    pub(crate) fn class(&self) -> String {
        let is_known = |error| !matches!(error, ResponseError::Unknown(_));
        match self.code().filter(|_| self.response_error().is_some_and(is_known)) {
            Some(code) => code.to_string(),
            None => format!("{:?}", self.kind()),
        }
    }

    /// Says what was being done, before the cause.
    pub(crate) fn context(self, doing: impl fmt::Display) -> Self {
        self.edit(|inner| inner.message = format!("{doing}: {}", inner.message))
    }

    pub(crate) fn preceded_by(self, earlier: &Self) -> Self {
        self.edit(|inner| inner.message = format!("{earlier}; {}", inner.message))
    }

    /// Makes this, the last of several failed attempts, the reason for a timeout.
    pub(crate) fn gave_up(self, after: std::time::Duration) -> Self {
        self.context(format_args!("gave up after {after:?}")).of_kind(ErrorKind::TimedOut)
    }

    pub(crate) fn of_kind(self, kind: ErrorKind) -> Self {
        self.edit(|inner| inner.kind = kind)
    }

    pub(crate) fn retriable(self, retriable: bool) -> Self {
        self.edit(|inner| inner.retriable = retriable)
    }

    /// Makes this failure the reason for an abort, after which nothing counts as stored.
    pub(crate) fn aborting(self, is_worth_repeating: bool) -> Self {
        self.context("the transaction is aborted").edit(|inner| {
            (inner.kind, inner.retriable, inner.may_be_stored) =
                (ErrorKind::Aborted, is_worth_repeating, false);
            inner.message = inner.message.replace(PERHAPS_STORED, "");
        })
    }

    pub(crate) fn perhaps_stored(self) -> Self {
        self.edit(|inner| {
            inner.may_be_stored = true;
            inner.message.push_str(PERHAPS_STORED);
        })
    }

    pub(crate) fn in_partition(self, partition: &TopicPartition) -> Self {
        self.edit(|inner| inner.partition = Some(partition.clone()))
    }

    pub(crate) fn at_offsets(self, offsets: Range<i64>) -> Self {
        self.edit(|inner| inner.offsets = Some(offsets))
    }

    pub(crate) fn caused_by(self, cause: BoxError) -> Self {
        self.edit(|inner| {
            inner.message = format!("{}: {cause}", inner.message);
            inner.cause = Some(cause.into());
        })
    }

    fn edit(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl From<ConnectionError> for Error {
    fn from(error: ConnectionError) -> Self {
        let kind = match error.fault() {
            Fault::Unsupported { .. } => ErrorKind::Unsupported,
            Fault::Unencodable(_) => ErrorKind::Usage,
            _ => ErrorKind::Connection,
        };
        Self::new(kind, error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// This is what `main` and `unwrap` print, so it reads as a message too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// Runs the program's code on one of the library's tasks, which must outlive a panic in it.
pub(crate) fn contain_panic<T>(code: impl FnOnce() -> T) -> Option<T> {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(code));
    outcome.inspect_err(|_| tracing::error!("a callback panicked")).ok()
}
