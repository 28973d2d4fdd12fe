//! A record as a handler gets it.

use std::sync::Arc;

use klamm_protocol::records::Header;

use crate::codec::Deserializer;
use crate::consumer::{DecodeError, RawRecord, RecordRef, record_methods};
use crate::error::contain_panic;
use crate::topic::{Topic, TopicPartition};

/// The record that a handler of a topic with the codecs `K` and `V` gets.
pub(super) type RecordOf<K, V> = Record<<K as Deserializer>::Output, <V as Deserializer>::Output>;

/// A decoded record. It is finished when its handler succeeds.
#[derive(Debug, Clone)]
pub struct Record<K, V> {
    key: K,
    value: V,
    raw: RawRecord,
    attempt: u32,
}

impl<K, V> Record<K, V> {
    /// Its key.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// Its value.
    pub fn value(&self) -> &V {
        &self.value
    }

    /// Its key and its value.
    pub fn into_parts(self) -> (K, V) {
        (self.key, self.value)
    }

    /// Which attempt at it this is, from 1. The count starts again in another process.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    record_methods!();

    /// The record as it was fetched.
    pub fn view(&self) -> RecordRef<'_> {
        self.raw.view()
    }

    /// A record for testing a handler: at offset 0 of `test-0`, with no headers. Its
    /// [`view`](Self::view) has no key or value.
    ///
    /// ```
    /// # use klamm::processor::Record;
    /// let record = Record::new("order-7", 1999).at("orders", 2, 42).with_header("tenant", "a");
    /// assert_eq!((record.value(), record.offset()), (&1999, 42));
    /// assert_eq!(record.header("tenant"), Some(&b"a"[..]));
    /// ```
    pub fn new(key: K, value: V) -> Self {
        Self {
            key,
            value,
            raw: RawRecord::made_up(TopicPartition::new("test", 0), 0, 0, []),
            attempt: 1,
        }
    }

    /// The same record in another place.
    #[must_use]
    pub fn at(self, topic: impl Into<Arc<str>>, partition: i32, offset: i64) -> Self {
        let raw = RawRecord::made_up(
            TopicPartition::new(topic, partition),
            offset,
            self.timestamp().unwrap_or(-1),
            self.headers(),
        );
        Self { raw, ..self }
    }

    /// The same record at another time, in milliseconds since the Unix epoch.
    #[must_use]
    pub fn with_timestamp(self, timestamp: i64) -> Self {
        let raw = RawRecord::made_up(
            self.view().topic_partition().clone(),
            self.offset(),
            timestamp,
            self.headers(),
        );
        Self { raw, ..self }
    }

    /// The same record with one more header.
    #[must_use]
    pub fn with_header(self, key: &str, value: impl AsRef<[u8]>) -> Self {
        let headers =
            self.headers().chain([Header { key: key.as_bytes(), value: Some(value.as_ref()) }]);
        let raw = RawRecord::made_up(
            self.view().topic_partition().clone(),
            self.offset(),
            self.timestamp().unwrap_or(-1),
            headers,
        );
        Self { raw, ..self }
    }

    /// The same record on another attempt.
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }
}

pub(super) fn decode<K: Deserializer, V: Deserializer>(
    raw: &RawRecord,
    topic: &Topic<K, V>,
    attempt: u32,
) -> Result<RecordOf<K, V>, DecodeError> {
    let panicked = || DecodeError::new(raw.clone(), "key or value", "its codec panicked".into());
    let (key, value, raw) =
        contain_panic(|| raw.clone().decode(topic)).ok_or_else(panicked)??.into_parts();
    Ok(Record { key, value, raw, attempt })
}

/// Decodes `records` up to the first that won't, which is an error only if it is the first of all.
pub(super) fn decode_run<'a, K: Deserializer, V: Deserializer>(
    records: impl IntoIterator<Item = &'a RawRecord>,
    topic: &Topic<K, V>,
    attempt: u32,
) -> Result<Vec<RecordOf<K, V>>, DecodeError> {
    let mut decoded = records.into_iter().map(|raw| decode(raw, topic, attempt));
    let first = decoded.next().transpose()?;
    Ok(first.into_iter().chain(decoded.map_while(Result::ok)).collect())
}
