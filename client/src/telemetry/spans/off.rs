//! What stands in for spans without the `opentelemetry` feature.

use klamm_protocol::records::{Header, Headers};

use crate::error::Error;
use crate::topic::TopicPartition;

/// There can be none, so the code that would use one is compiled away.
#[derive(Debug, Clone)]
pub(crate) enum Tracer {}

#[derive(Debug, Default)]
pub(crate) struct SendSpan {}

impl Tracer {
    pub(crate) fn new(_client_id: &str, _group: Option<&str>) -> Option<Self> {
        None
    }

    pub(crate) fn send(&self, _topic: &str, _headers: Headers<'_>) -> SendSpan {
        match *self {}
    }

    pub(crate) fn receive<'a>(
        &self,
        _partition: &TopicPartition,
        _records: impl ExactSizeIterator<Item = Headers<'a>>,
    ) {
        match *self {}
    }
}

impl SendSpan {
    pub(crate) fn inject(&self, _add: impl FnMut(Header<'_>)) {}

    pub(crate) fn end(self, _outcome: impl FnOnce() -> Result<(i32, Option<i64>), Error>) {}
}
