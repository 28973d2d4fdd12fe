//! Spans, as an OpenTelemetry exporter gets them.

use klamm::processor::HandlerError;
use klamm_protocol::ResponseError;
use klamm_tests::{Testbed, eventually, unique, within};
use opentelemetry::trace::{SpanId, SpanKind, Status, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Instrument, Level, info_span};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::producer_faults::refuse;

const FOREIGN_PARENT: &str = "00-0123456789abcdef0123456789abcdef-00000000000000ff-01";

/// The spans that end on this thread while it lives.
struct Spans {
    exporter: InMemorySpanExporter,
    _default: DefaultGuard,
    /// While there is just one, `tracing` lets another test's thread disable a span for all.
    _second_subscriber: Dispatch,
}

impl Spans {
    fn capture() -> Self {
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
        let targets = ["klamm::messaging", module_path!()].map(|target| (target, Level::INFO));
        let subscriber = tracing_subscriber::registry()
            .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("test")))
            .with(Targets::from_iter(targets));
        Self {
            _second_subscriber: Dispatch::new(NoSubscriber::default()),
            _default: tracing::subscriber::set_default(subscriber),
            exporter,
        }
    }

    /// Those whose names start with `operation`, in the order of their ends.
    fn all(&self, operation: &str) -> Vec<SpanData> {
        let spans = self.exporter.get_finished_spans().unwrap().into_iter();
        spans.filter(|span| span.name.starts_with(operation)).collect()
    }

    #[track_caller]
    fn only(&self, operation: &str) -> SpanData {
        let [span] = self.all(operation).try_into().unwrap();
        span
    }
}

fn attribute(span: &SpanData, key: &str) -> Option<String> {
    span.attributes.iter().find(|pair| pair.key.as_str() == key).map(|pair| pair.value.to_string())
}

fn id(span: &SpanData) -> SpanId {
    span.span_context.span_id()
}

fn links(span: &SpanData) -> Vec<SpanId> {
    span.links.iter().map(|link| link.span_context.span_id()).collect()
}

#[tokio::test]
async fn one_trace_leads_from_the_send_into_the_handler() {
    let (spans, bed) = (Spans::capture(), Testbed::start().await);
    let (topic, group) = (bed.topic(1).await, unique("group"));
    let producer = bed.kafka.producer().build().await.unwrap();
    producer.enqueue(topic.keyless("a")).instrument(info_span!("checkout")).await.unwrap();
    producer.close().await.unwrap();
    let run = bed.kafka.processor(&group, &topic).run(async |_| {
        tokio::task::yield_now().await;
        info_span!("charge").in_scope(|| Ok(()))
    });
    tokio::select! {
        outcome = run => panic!("the run ended with {outcome:?}"),
        () = eventually(async || !spans.all("process").is_empty()) => {}
    }

    let chain = ["checkout", "send", "process", "charge"].map(|name| spans.only(name));
    for [parent, child] in chain.array_windows() {
        assert_eq!(child.parent_span_id, id(parent), "the parent of {}", child.name);
        assert_eq!(child.span_context.trace_id(), parent.span_context.trace_id());
    }
    let ([_, send, process, _], poll) = (&chain, &spans.only("poll"));
    assert_eq!([links(poll), links(process)], [[id(send)]; 2]);
    for (span, name, operation, kind, offset, group) in [
        (send, "send", "send", SpanKind::Producer, Some("0"), None),
        (poll, "poll", "receive", SpanKind::Client, None, Some(&*group)),
        (process, "process", "process", SpanKind::Consumer, Some("0"), Some(&*group)),
    ] {
        assert_eq!(span.name, format!("{name} {}", topic.name()));
        assert_eq!((&span.span_kind, &span.status), (&kind, &Status::Unset));
        for (key, value) in [
            ("messaging.system", Some("kafka")),
            ("messaging.operation.name", Some(name)),
            ("messaging.operation.type", Some(operation)),
            ("messaging.destination.name", Some(topic.name())),
            ("messaging.destination.partition.id", Some("0")),
            ("messaging.kafka.offset", offset),
            ("messaging.client.id", Some("klamm")),
            ("messaging.consumer.group.name", group),
        ] {
            assert_eq!(attribute(span, key).as_deref(), value, "{key} of {name}");
        }
    }
}

#[tokio::test]
async fn header_is_in_w3c_form_and_a_plain_consumer_goes_on_from_it() {
    let (spans, bed) = (Spans::capture(), Testbed::start().await);
    let topic = bed.topic(1).await;
    bed.fill(&topic, 0, 0..1).await;
    let [record] = bed.records(&topic).await.try_into().unwrap();
    let send = spans.only("send");
    let expected = format!("00-{}-{}-01", send.span_context.trace_id(), id(&send));
    assert_eq!(record.header("traceparent"), Some(expected.as_bytes()));
    assert_eq!(record.headers().count(), 1);

    drop(record.view().span());
    assert_eq!(spans.only("process").parent_span_id, id(&send));
}

#[tokio::test]
async fn context_of_the_programs_own_is_kept_and_a_malformed_one_is_replaced() {
    let (spans, bed) = (Spans::capture(), Testbed::start().await);
    let topic = bed.topic(1).await;
    let producer = bed.kafka.producer().build().await.unwrap();
    for parent in [FOREIGN_PARENT.as_bytes(), b"00-\xff-nonsense", b""] {
        producer.send(topic.keyless("a").header("traceparent", parent)).await.unwrap();
    }
    let records = bed.records(&topic).await;
    assert_eq!(records[0].header("traceparent"), Some(FOREIGN_PARENT.as_bytes()));
    records.iter().for_each(|record| drop(record.view().span()));

    let (sends, foreign) = (spans.all("send"), SpanId::from(0xff));
    assert_eq!((links(&sends[0]), &sends[0].span_kind), (vec![foreign], &SpanKind::Client));
    let parents: Vec<_> = spans.all("process").iter().map(|span| span.parent_span_id).collect();
    assert_eq!(parents, [foreign, id(&sends[1]), id(&sends[2])]);
}

#[tokio::test]
async fn failed_sends_and_handlers_mark_their_spans() {
    let (spans, bed) = (Spans::capture(), Testbed::start().await);
    let topic = bed.topic(1).await;
    let producer = bed.proxied_client().await.producer().max_request_size(1 << 20);
    let producer = producer.build().await.unwrap();
    producer.send(topic.keyless("a")).await.unwrap();
    bed.proxy.once(refuse(ResponseError::InvalidRecord));
    producer.send(topic.keyless("b")).await.unwrap_err();
    producer.send(topic.keyless(&"c".repeat(2 << 20))).await.unwrap_err();
    let errors: Vec<_> =
        spans.all("send").iter().map(|span| attribute(span, "error.type")).collect();
    assert_eq!(errors, [None, Some("INVALID_RECORD".into()), Some("RecordTooLarge".into())]);

    let processor = bed.kafka.processor(unique("group"), &topic);
    within(processor.run(async |_| Err(HandlerError::permanent("no stock")))).await.unwrap_err();
    assert_eq!(spans.only("process").status, Status::error("no stock"));
}

#[tokio::test]
async fn batch_links_to_each_send_and_its_outputs_are_its_children() {
    let (spans, bed) = (Spans::capture(), Testbed::start().await);
    let (input, output) = (bed.topic(1).await, bed.topic(1).await);
    bed.fill(&input, 0, 0..3).await;
    let inputs: Vec<_> = spans.all("send").iter().map(id).collect();
    let processor = bed.kafka.processor(unique("group"), &input).exactly_once(unique("id"));
    let run = processor.run(async |_, writer| Ok(writer.enqueue(output.keyless("sum")).await?));
    let send = format!("send {}", output.name());
    tokio::select! {
        outcome = run => panic!("the run ended with {outcome:?}"),
        () = eventually(async || !spans.all("process").is_empty()) => {}
    }
    let process = spans.only("process");
    assert_eq!(links(&process), inputs);
    assert_eq!(attribute(&process, "messaging.batch.message_count").as_deref(), Some("3"));
    assert_eq!(spans.only(&send).parent_span_id, id(&process));
}

#[tokio::test]
async fn records_gain_no_header_without_a_subscriber() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    bed.fill(&topic, 0, 0..1).await;
    assert_eq!(bed.records(&topic).await[0].headers().count(), 0);
}
