//! What can go wrong between a client and one broker.

use std::fmt;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;

use crate::Address;
use crate::frame::{CodecError, ReadError};

/// A connection that could not be made, or a request that got no usable response.
#[derive(Debug, Clone)]
pub struct ConnectionError {
    address: Address,
    request: Option<ApiKey>,
    fault: Fault,
    sent: bool,
}

impl ConnectionError {
    pub(super) fn connecting(address: &Address, fault: Fault) -> Self {
        Self { address: address.clone(), request: None, fault, sent: false }
    }

    pub(super) fn calling(address: &Address, request: ApiKey, fault: Fault, sent: bool) -> Self {
        Self { address: address.clone(), request: Some(request), fault, sent }
    }

    /// What went wrong.
    pub fn fault(&self) -> &Fault {
        &self.fault
    }

    /// Whether the broker may have received the request, and so may have acted on it.
    pub fn may_have_arrived(&self) -> bool {
        self.sent
    }
}

impl fmt::Display for ConnectionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, fault, .. } = self;
        match (self.request, fault) {
            (Some(request), _) => write!(f, "{request:?} request to {address} failed: {fault}"),
            (None, Fault::Closed | Fault::Malformed(_)) => {
                write!(
                    f,
                    "cannot connect to {address}: {fault}; is this a plaintext Kafka listener?"
                )
            }
            (None, _) => write!(f, "cannot connect to {address}: {fault}"),
        }
    }
}

impl std::error::Error for ConnectionError {}

/// The cause of a [`ConnectionError`].
#[derive(Debug, Clone, thiserror::Error)]
pub enum Fault {
    /// The network or the resolver failed.
    #[error("{0}")]
    Io(Arc<io::Error>),
    /// The connection ended.
    #[error("it closed the connection")]
    Closed,
    /// The broker was silent for too long, and the connection was closed.
    #[error("it did not answer within {0:?}")]
    TimedOut(Duration),
    /// The broker sent something other than the response that was due.
    #[error("its answer cannot be read: {0}")]
    Malformed(String),
    /// The broker speaks no version of the request that would do.
    #[error("{}", describe_versions(.needed, .offered.as_ref()))]
    Unsupported {
        /// The versions that would do.
        needed: RangeInclusive<i16>,
        /// The versions that the broker speaks, if any.
        offered: Option<RangeInclusive<i16>>,
    },
    /// The request holds something that the chosen version cannot express.
    #[error("it cannot be encoded: {0}")]
    Unencodable(CodecError),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Self::Closed,
            _ => Self::Io(Arc::new(error)),
        }
    }
}

impl From<ReadError> for Fault {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Io(error) => error.into(),
            ReadError::Truncated => Self::Closed,
            ReadError::TooLarge { .. } => Self::Malformed(error.to_string()),
        }
    }
}

fn describe_versions(
    needed: &RangeInclusive<i16>,
    offered: Option<&RangeInclusive<i16>>,
) -> String {
    let span = |range: &RangeInclusive<i16>| format!("{} to {}", range.start(), range.end());
    match offered {
        Some(offered) => {
            format!("it speaks versions {}, and {} are needed", span(offered), span(needed))
        }
        None => "it does not serve this request".to_owned(),
    }
}
