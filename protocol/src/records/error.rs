//! Why bytes are not a usable record batch.

use super::Compression;

/// A batch that is damaged, malformed or beyond a limit.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The length field is too small for a header.
    #[error("the batch gives its length as {0}, which is less than its header")]
    Length(i32),
    /// The batch is in another format than 2.
    #[error("the batch is in record format {0}; only format 2, from Kafka 0.11 on, is supported")]
    Format(i8),
    /// The checksum does not match.
    #[error("the batch's checksum is {stored:#010x}, but its bytes sum to {computed:#010x}")]
    Checksum {
        /// The sum in the header.
        stored: u32,
        /// The sum of the bytes.
        computed: u32,
    },
    /// The codec's number is not one that Kafka defines.
    #[error("the batch uses unknown compression codec {0}")]
    UnknownCodec(i16),
    /// The codec is not part of this build.
    #[error("{0} compression needs the `{0}` feature")]
    CodecDisabled(Compression),
    /// The codec refused the data.
    #[error("the batch's {codec} data is damaged: {cause}")]
    Codec {
        /// The batch's codec.
        codec: Compression,
        /// What the codec said.
        cause: String,
    },
    /// The records are larger, once decompressed, than the reader allows.
    #[error("the batch inflates to more than the limit of {0} bytes")]
    Inflated(usize),
    /// A field contradicts the format or the rest of the batch.
    #[error("the batch is malformed: {0}")]
    Malformed(&'static str),
}
