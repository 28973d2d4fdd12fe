//! What a handler is told about a request, and the ways in which it can answer.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use klamm_protocol::frame::{self, CodecError, Frame};
use klamm_protocol::messages::ApiKey;
use klamm_protocol::{Encodable, HeaderVersion, StrBytes};

use crate::log::Extent;

/// Gives requests their meaning.
pub(crate) trait Service: Send + Sync + 'static {
    fn apply(&self, key: ApiKey, call: Call, body: Bytes) -> impl Future<Output = Reply> + Send;
}

/// One request's header, and where it came from.
#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub(crate) version: i16,
    pub(crate) correlation_id: i32,
    /// Empty if the client gave none.
    pub(crate) client_id: StrBytes,
    pub(crate) peer: SocketAddr,
    /// The name of the listener, which decides the addresses that the client is told.
    pub(crate) listener: Arc<str>,
}

impl Call {
    /// Tools expect the slash, which is how Java prints an address that has no host name.
    pub(crate) fn client_host(&self) -> StrBytes {
        format!("/{}", self.peer.ip().to_canonical()).into()
    }

    /// Answers with `response`.
    pub(crate) fn reply<M: Encodable + HeaderVersion>(&self, response: &M) -> Reply {
        frame::encode_response(response, self.version, self.correlation_id).map(Frame::from).into()
    }
}

/// The outcome of applying a request.
pub(crate) enum Reply {
    Frame(Frame<Extent>),
    /// The client expects no answer.
    Nothing,
    /// Closes the connection once earlier replies are out, and logs the reason.
    Close(String),
    Later(BoxFuture<'static, Reply>),
}

impl Reply {
    /// An answer that takes a wait, during which the connection applies the requests that follow.
    ///
    /// `reply` is first polled when earlier replies are out, and is dropped if the peer goes. So it
    /// must only wait and report: start the work, and fix any deadline, before making it.
    pub(crate) fn later(reply: impl Future<Output = Self> + Send + 'static) -> Self {
        Self::Later(Box::pin(reply))
    }
}

impl From<Result<Frame<Extent>, CodecError>> for Reply {
    fn from(encoded: Result<Frame<Extent>, CodecError>) -> Self {
        match encoded {
            Ok(frame) => Self::Frame(frame),
            Err(error) => Self::Close(format!("cannot encode the response: {error}")),
        }
    }
}
