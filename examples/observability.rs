//! Follows orders from their senders into a handler as traces, asks why the processor stands
//! still, and prints the metrics as Prometheus would scrape them.

use std::time::Duration;

use klamm::admin::NewTopic;
use klamm::consumer::{Health, Status};
use klamm::{BoxError, Topic};
use klamm_broker::Cluster;
use metrics_exporter_prometheus::PrometheusBuilder;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use tracing::{Instrument, Level, info_span};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // Both come before the client, which looks for them when it starts.
    let metrics = PrometheusBuilder::new().install_recorder()?;
    let spans = export_spans()?;

    let cluster = Cluster::start().await?;
    let kafka = cluster.client().await?;
    let orders = Topic::<(), String>::new("orders");
    kafka.admin().create_topic(NewTopic::new(&orders).partitions(1)).await?;

    let producer = kafka.producer().build().await?;
    for item in ["tea", "piano", "milk"] {
        producer.send(orders.keyless(item)).instrument(info_span!("checkout", item)).await?;
    }

    let health = Health::default();
    kafka
        .processor("shipping", &orders)
        .health(&health)
        .shutdown_on(report_when_stuck(health.clone()))
        .drain_timeout(Duration::ZERO)
        .run(async |order| {
            if order.value() == "piano" {
                std::future::pending::<()>().await;
            }
            Ok(())
        })
        .await?;

    let mut spans = spans.get_finished_spans()?;
    spans.sort_by_key(|span| (span.span_context.trace_id().to_bytes(), span.start_time));
    for span in spans {
        println!("trace {}: {}", span.span_context.trace_id(), span.name);
    }
    for line in metrics.render().lines().filter(|line| line.contains("_records_total{")) {
        println!("{line}");
    }
    Ok(())
}

/// A real program would give the provider an OTLP exporter instead.
fn export_spans() -> Result<InMemorySpanExporter, BoxError> {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let targets = ["klamm::messaging", "observability"].map(|target| (target, Level::INFO));
    let subscriber = tracing_subscriber::registry()
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer("shop")))
        .with(Targets::from_iter(targets));
    tracing::subscriber::set_global_default(subscriber)?;
    Ok(exporter)
}

/// An HTTP probe would take a snapshot for each request.
async fn report_when_stuck(health: Health) {
    loop {
        let snapshot = health.snapshot();
        if let Status::Held { .. } = snapshot.status {
            return println!("{snapshot}");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
