//! A record on its way to a producer.

use std::fmt;

use klamm_protocol::records::Header;

use super::batch::Draft;
use super::scratch::{self, HeaderList};
use crate::codec::Serializer;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::topic::Topic;

/// A record to be sent, which borrows its key and value. [`Topic::record`] makes one.
#[must_use = "a record does nothing until a producer sends it"]
pub struct ProducerRecord<'a, K: Serializer, V: Serializer> {
    pub(super) topic: &'a Topic<K, V>,
    pub(super) key: Option<&'a K::Input>,
    pub(super) value: Option<&'a V::Input>,
    pub(super) envelope: Envelope<'a>,
}

/// What a record has besides its key and value.
#[derive(Debug)]
pub(super) struct Envelope<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: Option<i64>,
    pub(super) headers: HeaderList,
}

impl<K: Serializer, V: Serializer> Topic<K, V> {
    /// A record with a key and a value.
    #[inline]
    pub fn record<'a>(
        &'a self,
        key: &'a K::Input,
        value: &'a V::Input,
    ) -> ProducerRecord<'a, K, V> {
        ProducerRecord::new(self, Some(key), Some(value))
    }

    /// A record with a null key.
    #[inline]
    pub fn keyless<'a>(&'a self, value: &'a V::Input) -> ProducerRecord<'a, K, V> {
        ProducerRecord::new(self, None, Some(value))
    }

    /// A record with a null value, which deletes `key` from a compacted topic.
    #[inline]
    pub fn tombstone<'a>(&'a self, key: &'a K::Input) -> ProducerRecord<'a, K, V> {
        ProducerRecord::new(self, Some(key), None)
    }
}

impl<'a, K: Serializer, V: Serializer> ProducerRecord<'a, K, V> {
    /// A record whose key and value may each be null.
    #[inline]
    pub fn new(
        topic: &'a Topic<K, V>,
        key: Option<&'a K::Input>,
        value: Option<&'a V::Input>,
    ) -> Self {
        let envelope = Envelope {
            topic: topic.name(),
            partition: None,
            timestamp: None,
            headers: HeaderList::default(),
        };
        Self { topic, key, value, envelope }
    }

    /// Sends it to this partition, whatever the partitioner would choose.
    #[inline]
    pub fn partition(mut self, partition: i32) -> Self {
        self.envelope.partition = Some(partition);
        self
    }

    /// Dates it, in milliseconds since the Unix epoch. The default is the time of sending.
    #[inline]
    pub fn timestamp(mut self, timestamp: i64) -> Self {
        self.envelope.timestamp = Some(timestamp);
        self
    }

    /// Adds a header. Keys may repeat.
    #[inline]
    pub fn header(self, key: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers([Header { key: key.as_bytes(), value: Some(value.as_ref()) }])
    }

    /// Adds headers, such as those of a consumed record. Their values may be null.
    #[inline]
    pub fn headers<'h>(mut self, headers: impl IntoIterator<Item = Header<'h>>) -> Self {
        headers.into_iter().for_each(|header| self.envelope.headers.push(header));
        self
    }

    /// Hands the serialized record to `append`.
    #[inline]
    pub(super) fn serialize<T>(
        &self,
        now_ms: i64,
        append: impl FnOnce(&Draft<'_>) -> Result<T>,
    ) -> Result<T> {
        let Envelope { topic, partition, timestamp, ref headers } = self.envelope;
        scratch::with_buffers(|[key_buffer, value_buffer]| {
            let key =
                self.key.map_or(Ok(None), |key| self.topic.key_codec.serialize(key, key_buffer));
            let key = key.map_err(|cause| unserializable("key", topic, cause))?;
            let value =
                self.value.map_or(Ok(None), |v| self.topic.value_codec.serialize(v, value_buffer));
            let value = value.map_err(|cause| unserializable("value", topic, cause))?;
            let timestamp = timestamp.unwrap_or(now_ms);
            append(&Draft { topic, partition, timestamp, key, value, headers: headers.view() })
        })
    }
}

impl<K: Serializer, V: Serializer> fmt::Debug for ProducerRecord<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerRecord")
            .field("topic", &self.envelope.topic)
            .field("partition", &self.envelope.partition)
            .finish_non_exhaustive()
    }
}

#[cold]
pub(super) fn unserializable(field: &str, topic: &str, cause: BoxError) -> Error {
    let message = format!("cannot serialize the {field} of a record for topic {topic:?}");
    Error::new(ErrorKind::Serialization, message).caused_by(cause)
}
