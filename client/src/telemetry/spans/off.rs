//! What stands in for spans without the `opentelemetry` feature.

use klamm_protocol::records::{Header, Headers};

use super::Origin;
use crate::error::Error;

/// There can be none, so the code that would use one is compiled away.
#[derive(Debug, Clone)]
pub(crate) enum Tracer {}

#[derive(Debug, Default)]
pub(crate) struct SendSpan {}

#[derive(Debug)]
pub(crate) struct ProcessSpan {}

impl Tracer {
    pub(crate) fn new(_client_id: &str, _group: Option<&str>) -> Option<Self> {
        None
    }

    pub(crate) fn send(&self, _topic: &str, _headers: Headers<'_>) -> SendSpan {
        match *self {}
    }

    pub(crate) fn receive<'a>(&self, _records: impl Iterator<Item = Origin<'a>>) {
        match *self {}
    }
}

impl SendSpan {
    pub(crate) fn inject(&self, _add: impl FnMut(Header<'_>)) {}

    pub(crate) fn end(self, _outcome: impl FnOnce() -> Result<(i32, Option<i64>), Error>) {}
}

impl ProcessSpan {
    #[inline]
    pub(crate) fn start<'a>(
        _: Option<&Tracer>,
        _records: impl Iterator<Item = Origin<'a>>,
    ) -> Self {
        Self {}
    }

    #[inline]
    pub(crate) fn around<F>(self, work: F) -> F {
        work
    }
}
