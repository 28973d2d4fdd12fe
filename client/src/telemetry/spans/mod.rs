//! Spans by OpenTelemetry's conventions for messaging. A record's `send` span is its creation
//! context: its headers carry that to the `poll` and `process` spans of whoever reads it.

mod carrier;

use std::sync::Arc;

use klamm_protocol::records::{Header, Headers};
use opentelemetry::trace::TraceContextExt;
use tracing::field::Empty;
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::error::Error;
use crate::topic::TopicPartition;

const TARGET: &str = "klamm::messaging";

/// OpenTelemetry's default limit, past which links are dropped anyway.
const MAX_LINKS: usize = 128;

/// A span with every attribute that some operation has, since `tracing` takes no others later.
macro_rules! messaging_span {
    ($name:literal, $type:literal, $kind:expr, $topic:expr) => {
        tracing::info_span!(
            target: TARGET,
            $name,
            otel.name = format!(concat!($name, " {}"), $topic),
            otel.kind = $kind,
            otel.status_description = Empty,
            error.type = Empty,
            messaging.system = "kafka",
            messaging.operation.name = $name,
            messaging.operation.type = $type,
            messaging.destination.name = $topic,
            messaging.destination.partition.id = Empty,
            messaging.kafka.offset = Empty,
            messaging.batch.message_count = Empty,
            messaging.client.id = Empty,
            messaging.consumer.group.name = Empty,
        )
    };
}

/// Makes the spans of one producer or consumer.
#[derive(Debug, Clone)]
pub(crate) struct Tracer {
    client_id: Arc<str>,
    group: Option<Arc<str>>,
}

/// A record's span from the call that sends it to its outcome. It is never entered, which would
/// end it early. It is boxed since untraced records carry an empty one.
#[derive(Debug, Default)]
pub(crate) struct SendSpan(Option<Box<Sending>>);

#[derive(Debug)]
struct Sending {
    span: Span,
    is_creation_context: bool,
}

impl Tracer {
    /// `None` unless a subscriber wants these spans now, so that nothing is asked per record.
    pub(crate) fn new(client_id: &str, group: Option<&str>) -> Option<Self> {
        tracing::span_enabled!(target: TARGET, Level::INFO)
            .then(|| Self { client_id: client_id.into(), group: group.map(Arc::from) })
    }

    /// A record that already has a context keeps it, and the span links to that.
    pub(crate) fn send(&self, topic: &str, headers: Headers<'_>) -> SendSpan {
        let given = carrier::extract(headers);
        let is_creation_context = given.is_none();
        let kind = if is_creation_context { "producer" } else { "client" };
        let span = messaging_span!("send", "send", kind, topic);
        self.sign(&span);
        if let Some(context) = given {
            span.add_link(context.span().span_context().clone());
        }
        SendSpan(Some(Box::new(Sending { span, is_creation_context })))
    }

    /// Marks the moment at which a run of records goes to the program.
    pub(crate) fn receive<'a>(
        &self,
        partition: &TopicPartition,
        records: impl ExactSizeIterator<Item = Headers<'a>>,
    ) {
        if records.len() > 0 {
            let span = messaging_span!("poll", "receive", "client", &*partition.topic);
            self.sign(&span);
            cover(&span, partition, records);
        }
    }

    fn sign(&self, span: &Span) {
        span.record("messaging.client.id", &*self.client_id);
        span.record("messaging.consumer.group.name", self.group.as_deref());
    }
}

impl SendSpan {
    /// Gives `add` the headers that carry this span's context, if the record is to have it.
    pub(crate) fn inject(&self, add: impl FnMut(Header<'_>)) {
        if let Some(sending) = self.0.as_ref().filter(|sending| sending.is_creation_context) {
            carrier::inject(&sending.span.context(), add);
        }
    }

    /// `outcome` gives the record's partition and offset.
    pub(crate) fn end(self, outcome: impl FnOnce() -> Result<(i32, Option<i64>), Error>) {
        let Some(sending) = self.0 else { return };
        match outcome() {
            Ok((partition, offset)) => place(&sending.span, partition, offset),
            Err(error) => fail(&sending.span, &error.class(), &error.to_string()),
        }
    }
}

/// A span for handling one record, in the trace that sent it.
pub(crate) fn process(partition: &TopicPartition, offset: i64, headers: Headers<'_>) -> Span {
    let span = messaging_span!("process", "process", "consumer", &*partition.topic);
    place(&span, partition.partition, Some(offset));
    if !span.is_disabled()
        && let Some(context) = carrier::extract(headers)
    {
        span.add_link(context.span().span_context().clone());
        // This fails only if the subscriber has no OpenTelemetry layer.
        let _ = span.set_parent(context);
    }
    span
}

fn cover<'a>(
    span: &Span,
    partition: &TopicPartition,
    records: impl ExactSizeIterator<Item = Headers<'a>>,
) {
    place(span, partition.partition, None);
    span.record("messaging.batch.message_count", records.len() as i64);
    for context in records.filter_map(carrier::extract).take(MAX_LINKS) {
        span.add_link(context.span().span_context().clone());
    }
}

fn place(span: &Span, partition: i32, offset: Option<i64>) {
    span.record("messaging.destination.partition.id", partition.to_string());
    span.record("messaging.kafka.offset", offset);
}

fn fail(span: &Span, class: &str, message: &str) {
    span.record("error.type", class);
    span.record("otel.status_description", message);
}
