//! Metrics, as a Prometheus exporter renders them.

use std::time::Duration;

use klamm::admin::NewTopic;
use klamm::processor::Retry;
use klamm_protocol::ResponseError;
use klamm_protocol::messages::*;
use klamm_tests::{Reaction, Testbed, eventually, unique, within};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::producer_faults::refuse;

/// The id of the client under test, which tells it from the testbed's own.
const CLIENT: &str = "measured";

struct Scene {
    bed: Testbed,
    kafka: klamm::Client,
    exporter: PrometheusHandle,
}

/// Runs `test`, and every task that it starts, on this thread and with a recorder of its own.
fn measure(test: impl AsyncFnOnce(&Scene)) {
    let recorder = PrometheusBuilder::new().build_recorder();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    ::metrics::with_local_recorder(&recorder, || {
        runtime.block_on(async {
            let bed = Testbed::start().await;
            let kafka = bed.proxied().client_id(CLIENT).connect().await.unwrap();
            within(test(&Scene { bed, kafka, exporter: recorder.handle() })).await;
        })
    });
    let manual = include_str!("../../docs/observability.md");
    for line in recorder.handle().render().lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = line.split(' ').next().unwrap();
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

impl Scene {
    /// The sum of the client's series of `name` that have all of `labels`.
    fn value(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = self.exporter.render();
        let series = page.lines().filter(|line| line.starts_with(&format!("{name}{{")));
        let matching = series.filter(|line| {
            let mut labels = labels.iter().chain(&[("client_id", CLIENT)]);
            labels.all(|(key, value)| line.contains(&format!("{key}=\"{value}\"")))
        });
        matching.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    async fn reaches(&self, name: &str, labels: &[(&str, &str)], value: f64) {
        eventually(async || self.value(name, labels) == value).await
    }
}

#[test]
fn records_and_bytes_that_go_in_come_out() {
    measure(async |scene| {
        let topic = scene.bed.topic(2).await;
        let producer = scene.kafka.producer().build().await.unwrap();
        for number in 0..100 {
            producer.enqueue(topic.keyless("value").partition(number % 2)).await.unwrap();
        }
        producer.close().await.unwrap();
        let mut consumer = scene.kafka.consumer().subscribe(&topic).build().await.unwrap();
        for _ in 0..100 {
            consumer.recv().await.unwrap();
        }

        let requests = scene.bed.proxy.requests::<ProduceRequest>();
        let partitions =
            requests.iter().flat_map(|r| &r.topic_data).flat_map(|t| &t.partition_data);
        let bytes = partitions.map(|data| data.records.as_ref().unwrap().len() as f64).sum();
        let of_topic = |name| scene.value(name, &[("topic", topic.name())]);
        assert_eq!(of_topic("klamm_producer_records_total"), 100.0);
        assert_eq!(of_topic("klamm_consumer_records_total"), 100.0);
        assert_eq!(of_topic("klamm_producer_bytes_total"), bytes);
        assert_eq!(of_topic("klamm_consumer_bytes_total"), bytes);

        let of_api = |name, api| scene.value(name, &[("api", api)]);
        assert_eq!(
            of_api("klamm_request_duration_seconds_count", "Produce"),
            requests.len() as f64
        );
        assert!(of_api("klamm_request_duration_seconds_sum", "Produce") > 0.0);
        assert!(of_api("klamm_request_bytes_total", "Produce") > bytes);
        assert!(of_api("klamm_response_bytes_total", "Fetch") > bytes);
    });
}

#[test]
fn retries_failures_and_throttling_are_counted() {
    measure(async |scene| {
        let (topic, proxy) = (scene.bed.topic(1).await, &scene.bed.proxy);
        let producer = scene.kafka.producer().build().await.unwrap();
        proxy.once::<ProduceRequest>(|_| Reaction::Cut);
        producer.send(topic.keyless("a")).await.unwrap();
        assert_eq!(scene.value("klamm_producer_retries_total", &[]), 1.0);
        assert_eq!(scene.value("klamm_request_failures_total", &[("api", "Produce")]), 1.0);

        proxy.once::<ProduceRequest>(|_| {
            Reaction::edit(|answer: &mut ProduceResponse| answer.throttle_time_ms = 125)
        });
        producer.send(topic.keyless("b")).await.unwrap();
        assert_eq!(scene.value("klamm_request_throttle_seconds_sum", &[]), 0.125);

        proxy.once(refuse(ResponseError::InvalidRecord));
        producer.send(topic.keyless("c")).await.unwrap_err();
        let invalid = [("error", "INVALID_RECORD")];
        assert_eq!(scene.value("klamm_producer_failed_records_total", &invalid), 1.0);
        assert_eq!(scene.value("klamm_producer_records_total", &[]), 2.0);
    });
}

#[test]
fn outage_shows_in_connections_lookups_and_fetches() {
    measure(async |scene| {
        let topic = scene.bed.topic(1).await;
        scene.bed.fill(&topic, 0, 0..1).await;
        let mut consumer = scene.kafka.consumer().subscribe(&topic).build().await.unwrap();
        consumer.recv().await.unwrap();
        scene.bed.proxy.take_down(None);
        let (admin, names) = (
            scene.kafka.admin(),
            [
                "klamm_connect_failures_total",
                "klamm_call_retries_total",
                "klamm_consumer_errors_total",
            ],
        );
        let (topics, ()) = tokio::join!(admin.list_topics(), async {
            eventually(async || names.iter().all(|name| scene.value(name, &[]) > 0.0)).await;
            scene.bed.proxy.heal();
        });
        topics.unwrap();
    });
}

#[test]
fn buffers_of_producers_add_up_and_go_with_them() {
    measure(async |scene| {
        let topic = scene.bed.topic(1).await;
        let start = || scene.kafka.producer().buffer_memory(1 << 20).build();
        let (first, second) = (start().await.unwrap(), start().await.unwrap());
        assert_eq!(scene.value("klamm_producer_buffer_limit_bytes", &[]), f64::from(2 << 20));

        let gate = scene.bed.proxy.hold_answer::<ProduceRequest>();
        first.enqueue(topic.keyless(&"x".repeat(5000))).await.unwrap();
        gate.reached().await;
        assert!(scene.value("klamm_producer_buffer_bytes", &[]) >= 5000.0);
        gate.open();
        scene.reaches("klamm_producer_buffer_bytes", &[], 0.0).await;
        drop(second);
        scene.reaches("klamm_producer_buffer_limit_bytes", &[], f64::from(1 << 20)).await;
    });
}

#[test]
fn member_reports_its_lag_commits_and_rebalances() {
    measure(async |scene| {
        let (topic, group) = (scene.bed.topic(2).await, unique("group"));
        scene.bed.fill(&topic, 1, 0..10).await;
        let consumer = scene.kafka.consumer().group(&group).subscribe(&topic).auto_commit(false);
        let mut consumer = consumer.build().await.unwrap();
        let partition = [("group", &*group), ("topic", topic.name()), ("partition", "1")];
        scene.reaches("klamm_consumer_lag", &partition, 10.0).await;
        assert!(scene.value("klamm_consumer_buffer_bytes", &[]) > 0.0);

        for _ in 0..3 {
            consumer.recv().await.unwrap();
        }
        consumer.commit().await.unwrap();
        assert_eq!(scene.value("klamm_consumer_commits_total", &[("outcome", "stored")]), 1.0);
        scene.reaches("klamm_consumer_lag", &partition, 7.0).await;

        consumer.unsubscribe().await.unwrap();
        scene.reaches("klamm_consumer_lag", &[], 0.0).await;
        for event in ["assigned", "revoked"] {
            assert_eq!(scene.value("klamm_consumer_rebalances_total", &[("event", event)]), 1.0);
        }
    });
}

#[test]
fn transactions_are_counted_by_outcome() {
    measure(async |scene| {
        let topic = scene.bed.topic(1).await;
        let producer = scene.kafka.producer().transactional_id(unique("id"));
        let mut producer = producer.build_transactional().await.unwrap();
        for commits in [true, false, true] {
            let transaction = producer.begin().await.unwrap();
            transaction.submit(topic.keyless("a")).await.unwrap().await.unwrap();
            if commits { transaction.commit().await } else { transaction.abort().await }.unwrap();
        }
        producer.close().await.unwrap();
        let count = |outcome| scene.value("klamm_transactions_total", &[("outcome", outcome)]);
        assert_eq!(["committed", "aborted", "failed"].map(count), [2.0, 1.0, 0.0]);
    });
}

#[test]
fn processor_counts_records_by_outcome_in_each_form() {
    for is_exactly_once in [false, true] {
        measure(async |scene| {
            let (topic, dead) = (scene.bed.topic(1).await, unique("dead"));
            scene.kafka.admin().create_topic(NewTopic::new(&dead)).await.unwrap();
            scene.bed.fill(&topic, 0, 0..10).await;
            let count =
                |outcome| scene.value("klamm_processor_records_total", &[("outcome", outcome)]);
            let retry = Retry::times(2).backoff(Duration::ZERO, Duration::ZERO);
            let processor = scene.kafka.processor(unique("group"), &topic).batch_size(1);
            let processor = processor.retry(retry).dead_letter(&dead);
            let judge = |offset| if offset == 4 { Err("no good".into()) } else { Ok(()) };
            let run = async {
                if is_exactly_once {
                    let processor = processor.exactly_once(unique("id"));
                    processor.run(async |batch, _| judge(batch[0].offset())).await
                } else {
                    processor.run(async |record| judge(record.offset())).await
                }
            };
            tokio::select! {
                outcome = run => panic!("the run ended with {outcome:?}"),
                () = eventually(async || count("handled") == 9.0) => {}
            }
            assert_eq!(["retried", "dead_lettered", "failed"].map(count), [2.0, 1.0, 0.0]);
        });
    }
}
