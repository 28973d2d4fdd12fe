//! Frames: a length, a header and a message. Record payloads pass through by reference in both
//! directions, and no frame can make its reader use memory beyond a stated limit.

mod decode;
mod encode;
mod reader;

pub use decode::{decode, decode_request_header, decode_response};
pub use encode::{Chunk, Frame, Payload, encode_request, encode_response};
pub use reader::{FrameReader, ReadError};

/// Bytes that are not the message they should be, or a message that its version can't express.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct CodecError(String);

impl CodecError {
    /// An error that reads as `cause` does.
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string().trim_end().to_owned())
    }
}
