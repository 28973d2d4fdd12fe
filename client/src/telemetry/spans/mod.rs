//! Spans by OpenTelemetry's conventions for messaging. A record's `send` span is its creation
//! context: its headers carry that to the `poll` and `process` spans of whoever reads it.

mod carrier;

use std::fmt::Display;
use std::sync::Arc;

use klamm_protocol::records::{Header, Headers};
use opentelemetry::trace::TraceContextExt;
use tracing::field::Empty;
use tracing::{Instrument, Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::Origin;
use crate::error::Error;

const TARGET: &str = "klamm::messaging";

/// OpenTelemetry's default limit, past which links are dropped anyway.
const MAX_LINKS: usize = 128;

/// A span with every attribute that some operation has, since `tracing` takes no others later.
macro_rules! messaging_span {
    ($name:literal, $type:literal, $kind:expr) => {
        tracing::info_span!(
            target: TARGET,
            $name,
            otel.name = Empty,
            otel.kind = $kind,
            otel.status_description = Empty,
            error.type = Empty,
            messaging.system = "kafka",
            messaging.operation.name = $name,
            messaging.operation.type = $type,
            messaging.destination.name = Empty,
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

/// One attempt of a handler.
#[derive(Debug)]
pub(crate) struct ProcessSpan(Span);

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
        let span = messaging_span!("send", "send", kind);
        name(&span, "send", topic);
        self.sign(&span);
        if let Some(context) = given {
            span.add_link(context.span().span_context().clone());
        }
        SendSpan(Some(Box::new(Sending { span, is_creation_context })))
    }

    /// Marks the moment at which a run of records goes to the program.
    pub(crate) fn receive<'a>(&self, records: impl ExactSizeIterator<Item = Origin<'a>> + Clone) {
        if records.len() > 0 {
            self.sign(&cover(messaging_span!("poll", "receive", "client"), "poll", records));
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

impl ProcessSpan {
    /// A lone record's span is in the trace that sent it. A batch's links to its records' traces.
    pub(crate) fn start<'a>(
        tracer: Option<&Tracer>,
        records: impl ExactSizeIterator<Item = Origin<'a>> + Clone,
    ) -> Self {
        let Some((tracer, first)) =
            tracer.and_then(|tracer| Some((tracer, records.clone().next()?)))
        else {
            return Self(Span::none());
        };
        let span = match records.len() {
            1 => process(first),
            _ => cover(messaging_span!("process", "process", "consumer"), "process", records),
        };
        tracer.sign(&span);
        Self(span)
    }

    /// Runs `work` inside the span, and notes its failure.
    pub(crate) async fn around<E: Display>(
        self,
        work: impl Future<Output = Result<(), E>>,
    ) -> Result<(), E> {
        let outcome = work.instrument(self.0.clone()).await;
        outcome.inspect_err(|error| fail(&self.0, "Handler", &error.to_string()))
    }
}

/// A span for handling one record, in the trace that sent it.
pub(crate) fn process((partition, offset, headers): Origin<'_>) -> Span {
    let span = messaging_span!("process", "process", "consumer");
    if span.is_disabled() {
        return span;
    }
    name(&span, "process", &partition.topic);
    place(&span, partition.partition, Some(offset));
    if let Some(context) = carrier::extract(headers) {
        span.add_link(context.span().span_context().clone());
        // This fails only if the subscriber has no OpenTelemetry layer.
        let _ = span.set_parent(context);
    }
    span
}

/// Makes `span` that of a batch. It has a topic or a partition only if all the records share it.
fn cover<'a>(
    span: Span,
    operation: &str,
    records: impl ExactSizeIterator<Item = Origin<'a>> + Clone,
) -> Span {
    let mut partitions = records.clone().map(|(partition, ..)| partition);
    if let Some(first) = partitions.next() {
        if partitions.clone().all(|partition| partition.topic == first.topic) {
            name(&span, operation, &first.topic);
        }
        if partitions.all(|partition| partition == first) {
            place(&span, first.partition, None);
        }
    }
    span.record("messaging.batch.message_count", records.len() as i64);
    for context in records.filter_map(|(.., headers)| carrier::extract(headers)).take(MAX_LINKS) {
        span.add_link(context.span().span_context().clone());
    }
    span
}

fn name(span: &Span, operation: &str, topic: &str) {
    span.record("otel.name", format!("{operation} {topic}"));
    span.record("messaging.destination.name", topic);
}

fn place(span: &Span, partition: i32, offset: Option<i64>) {
    span.record("messaging.destination.partition.id", partition.to_string());
    span.record("messaging.kafka.offset", offset);
}

fn fail(span: &Span, class: &str, message: &str) {
    span.record("error.type", class);
    span.record("otel.status_description", message);
}
