//! Records decoded by their topic's codecs.

use std::fmt;

use super::record::{RawRecord, RecordRef, record_methods};
use crate::codec::Deserializer;
use crate::error::{BoxError, Error, ErrorKind};
use crate::topic::Topic;

/// The outcome of decoding an `R` with the codecs `K` and `V`.
type Decoded<K, V, R> =
    Result<Record<<K as Deserializer>::Output, <V as Deserializer>::Output, R>, DecodeError>;

/// A record with its key and value decoded. It is owned, unless `R` is a lent [`RecordRef`].
#[derive(Debug, Clone)]
pub struct Record<K, V, R = RawRecord> {
    key: K,
    value: V,
    raw: R,
}

impl<K, V, R> Record<K, V, R> {
    /// Its key.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// Its value.
    pub fn value(&self) -> &V {
        &self.value
    }

    /// Its value alone, which keeps no fetched memory alive unless its codec shares it.
    pub fn into_value(self) -> V {
        self.value
    }

    /// Its key, its value, and the record as it was fetched.
    pub fn into_parts(self) -> (K, V, R) {
        (self.key, self.value, self.raw)
    }
}

impl<K, V> Record<K, V> {
    record_methods!();

    /// The record as it was fetched.
    pub fn view(&self) -> RecordRef<'_> {
        self.raw.view()
    }

    /// Marks it finished, so that commits may pass it. Dropping it does not.
    pub fn done(self) {
        self.raw.done();
    }
}

impl<'a, K, V> Record<K, V, RecordRef<'a>> {
    record_methods!();

    /// The record as it was fetched.
    pub fn view(&self) -> RecordRef<'a> {
        self.raw
    }
}

impl RecordRef<'_> {
    /// Decodes its key and value with `topic`'s codecs.
    #[inline]
    pub fn decode<K: Deserializer, V: Deserializer>(
        self,
        topic: &Topic<K, V>,
    ) -> Decoded<K, V, Self> {
        let key = topic.key_codec.deserialize_shared(self.key(), self.buffer());
        let key = key.map_err(|cause| DecodeError::new(self.to_raw(), "key", cause))?;
        let value = topic.value_codec.deserialize_shared(self.value(), self.buffer());
        let value = value.map_err(|cause| DecodeError::new(self.to_raw(), "value", cause))?;
        Ok(Record { key, value, raw: self })
    }
}

impl RawRecord {
    /// Decodes its key and value with `topic`'s codecs.
    #[inline]
    pub fn decode<K: Deserializer, V: Deserializer>(
        self,
        topic: &Topic<K, V>,
    ) -> Decoded<K, V, Self> {
        let (key, value, _) = self.view().decode(topic)?.into_parts();
        Ok(Record { key, value, raw: self })
    }
}

/// A record that could not be decoded, with its bytes and its place.
#[derive(Debug, Clone)]
pub struct DecodeError {
    record: RawRecord,
    error: Error,
}

impl DecodeError {
    #[cold]
    pub(crate) fn new(record: RawRecord, field: &str, cause: BoxError) -> Self {
        let (partition, offset) = (record.view().topic_partition(), record.offset());
        let message = format!("cannot decode the {field} at offset {offset} of {partition}");
        let error = Error::new(ErrorKind::Deserialization, message).caused_by(cause);
        let error = error.in_partition(partition).at_offsets(offset..offset + 1);
        Self { record, error }
    }

    /// The record as it was fetched.
    pub fn record(&self) -> &RawRecord {
        &self.record
    }

    /// The record, to keep or to mark [`done`](RawRecord::done).
    pub fn into_record(self) -> RawRecord {
        self.record
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for DecodeError {}

impl From<DecodeError> for Error {
    fn from(failure: DecodeError) -> Self {
        failure.error
    }
}
