//! How keys and values become bytes and back. A [`Topic`](crate::Topic) names a codec for each.
//!
//! | Codec | Writes | Reads | On the wire |
//! |---|---|---|---|
//! | `Bytes`, `Vec<u8>` | `[u8]` | itself | as it is |
//! | `String` | `str` | `String` | UTF-8 |
//! | `i16`, `i32`, `i64`, `f32`, `f64` | itself | itself | big-endian, as Java writes them |
//! | `Json<T>` | `T` | `T` | JSON |
//! | `()` | `()` | `()` | null; anything is accepted when reading |
//! | `Option<C>` | as `C` | `None` for null | as `C` |
//!
//! Null is an error for a reader unless the codec is `()` or an `Option`.

mod field;
#[cfg(feature = "json")]
mod json;
mod standard;

use bytes::Bytes;
pub(crate) use field::Erased;
pub use field::Field;
#[cfg(feature = "json")]
pub use json::Json;

use crate::error::BoxError;

/// Turns keys or values into bytes.
pub trait Serializer: Send + Sync {
    /// What it takes.
    type Input: Field + ?Sized;

    /// The bytes of `input`, or `None` for null. They may be borrowed from `input`, or written to
    /// `scratch`, which starts empty and whose memory is used again for the next record.
    fn serialize<'a>(
        &self,
        input: &'a Self::Input,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<&'a [u8]>, BoxError>;
}

/// Turns bytes into keys or values.
pub trait Deserializer: Send + Sync {
    /// What it gives.
    type Output;

    /// Reads `bytes`, which are `None` for null.
    fn deserialize(&self, bytes: Option<&[u8]>) -> Result<Self::Output, BoxError>;

    /// Reads `bytes` that lie within `buffer`. Override it to keep a share of `buffer` rather
    /// than a copy.
    fn deserialize_shared(
        &self,
        bytes: Option<&[u8]>,
        buffer: &Bytes,
    ) -> Result<Self::Output, BoxError> {
        let _ = buffer;
        self.deserialize(bytes)
    }
}

/// The bytes of a field that must not be null.
fn required(bytes: Option<&[u8]>) -> Result<&[u8], BoxError> {
    bytes.ok_or_else(|| "it is null; wrap the topic's codec in `Option` to accept that".into())
}
