//! The program's hooks before the serializer and after the acknowledgement.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use klamm_protocol::records::{Header, Headers};

use super::batch::{Draft, Interest};
use super::delivery::Stored;
use super::record::{Envelope, ProducerRecord, unserializable};
use super::scratch::HeaderList;
use crate::codec::{Erased, Field, Serializer};
use crate::error::{BoxError, Error, Result, contain_panic};
use crate::telemetry::spans::{SendSpan, Tracer};

/// Sees every record of a producer, whatever its topic. Interceptors run in the order added.
pub trait ProducerInterceptor: Send + Sync + 'static {
    /// Called on the caller's task before the record is serialized. It may change the record.
    fn on_send(&self, record: &mut InterceptedRecord<'_>) {
        let _ = record;
    }

    /// Called once a record is stored or has failed, usually on the sending task, so be quick.
    fn on_acknowledgement(&self, topic: &str, outcome: Result<&Stored, &Error>) {
        let _ = (topic, outcome);
    }
}

/// A record that is not yet serialized.
#[derive(Debug)]
pub struct InterceptedRecord<'a> {
    /// Where it goes. It keeps the codecs of the topic that it was made for.
    pub topic: Cow<'a, str>,
    /// Its partition, or `None` to leave that to the partitioner.
    pub partition: Option<i32>,
    /// Its time, in milliseconds since the Unix epoch.
    pub timestamp: i64,
    key: Slot<'a>,
    value: Slot<'a>,
    headers: HeaderList,
    span: SendSpan,
}

#[derive(Debug)]
enum Slot<'a> {
    Original(Option<Erased<'a>>),
    Replaced(Box<dyn Any + Send + Sync>),
}

impl InterceptedRecord<'_> {
    /// The key, if it is a `T`: the type that the topic's codec takes, such as `str`.
    pub fn key<T: Field + ?Sized>(&self) -> Option<&T> {
        self.key.erased().and_then(T::restore)
    }

    /// The value, if it is a `T`: the type that the topic's codec takes.
    pub fn value<T: Field + ?Sized>(&self) -> Option<&T> {
        self.value.erased().and_then(T::restore)
    }

    /// Replaces the key with one of the type that the codec takes: `String` for `str`, and
    /// `Vec<u8>` for `[u8]`. Any other type fails the send.
    pub fn set_key(&mut self, key: impl Field) {
        self.key = Slot::Replaced(Box::new(key));
    }

    /// Replaces the value, under the same rule as [`set_key`](Self::set_key).
    pub fn set_value(&mut self, value: impl Field) {
        self.value = Slot::Replaced(Box::new(value));
    }

    /// The headers so far.
    pub fn headers(&self) -> Headers<'_> {
        self.headers.view()
    }

    /// Adds a header.
    pub fn add_header(&mut self, key: &str, value: impl AsRef<[u8]>) {
        self.headers.push(Header { key: key.as_bytes(), value: Some(value.as_ref()) });
    }

    /// Removes every header with this key.
    pub fn remove_header(&mut self, key: &str) {
        self.headers = self.headers().filter(|header| header.key != key.as_bytes()).collect();
    }
}

impl Slot<'_> {
    fn erased(&self) -> Option<Erased<'_>> {
        match self {
            Self::Original(original) => *original,
            Self::Replaced(replacement) => Some(Erased::Sized(&**replacement)),
        }
    }

    fn restore<T: Field + ?Sized>(&self) -> Result<Option<&T>, BoxError> {
        let wrong = || {
            format!("an interceptor set it to something other than {}", std::any::type_name::<T>())
        };
        self.erased().map(|erased| T::restore(erased).ok_or_else(|| wrong().into())).transpose()
    }
}

impl ProducerInterceptor for Tracer {
    fn on_send(&self, record: &mut InterceptedRecord<'_>) {
        record.span = self.send(&record.topic, record.headers());
        record.span.inject(|header| record.headers.push(header));
    }
}

#[derive(Clone, Default)]
pub(super) struct Interceptors(Vec<Arc<dyn ProducerInterceptor>>);

impl Interceptors {
    pub(super) fn push(&mut self, interceptor: impl ProducerInterceptor) {
        self.0.push(Arc::new(interceptor));
    }

    /// Ends the chain with the one that makes spans, if they are wanted.
    pub(super) fn trace(&mut self, client_id: &str) {
        Tracer::new(client_id, None).into_iter().for_each(|tracer| self.push(tracer));
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Passes `record` down the chain, and hands what comes out, serialized, to `append`.
    pub(super) fn run<K: Serializer, V: Serializer, T>(
        &self,
        record: &ProducerRecord<'_, K, V>,
        now_ms: i64,
        interest: &mut Interest,
        append: impl FnOnce(&Draft<'_>, &mut Interest) -> Result<T>,
    ) -> Result<T> {
        let mut intercepted = InterceptedRecord {
            topic: record.envelope.topic.into(),
            partition: record.envelope.partition,
            timestamp: record.envelope.timestamp.unwrap_or(now_ms),
            key: Slot::Original(record.key.map(Field::erase)),
            value: Slot::Original(record.value.map(Field::erase)),
            headers: record.envelope.headers.view().collect(),
            span: SendSpan::default(),
        };
        self.0.iter().for_each(|interceptor| interceptor.on_send(&mut intercepted));

        let InterceptedRecord { topic, partition, timestamp, key, value, headers, span } =
            intercepted;
        interest.span = span;
        let serialize = || {
            let changed = ProducerRecord {
                topic: record.topic,
                key: key.restore().map_err(|cause| unserializable("key", &topic, cause))?,
                value: value.restore().map_err(|cause| unserializable("value", &topic, cause))?,
                envelope: Envelope { topic: &topic, partition, timestamp: None, headers },
            };
            changed.serialize(timestamp, |draft| append(draft, interest))
        };
        serialize().inspect_err(|error| {
            interest.take().span.end(|| Err(error.clone()));
            self.acknowledge(&topic, Err(error));
        })
    }

    pub(super) fn acknowledge(&self, topic: &str, outcome: Result<&Stored, &Error>) {
        for interceptor in &self.0 {
            contain_panic(|| interceptor.on_acknowledgement(topic, outcome));
        }
    }
}

impl fmt::Debug for Interceptors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} interceptors", self.0.len())
    }
}
