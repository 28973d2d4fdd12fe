//! How records get from brokers to the consumer. The proxy stages here what takes several brokers,
//! and `three_nodes` repeats it on a real cluster.

mod replicas;
mod sessions;
mod streams;
mod three_nodes;
mod truncation;

use std::time::Duration;

use klamm::consumer::ConsumerBuilder;
use klamm::{Client, Environment, OffsetReset};
use klamm_tests::{Testbed, Text, eventually};

use crate::consumer::take;

/// A consumer of partition 0 whose fetches come back soon.
fn reader(kafka: &Client, topic: &Text) -> ConsumerBuilder {
    kafka.consumer().assign([topic.partition(0)]).fetch_max_wait(Duration::from_millis(20))
}

/// A topic of one partition that holds records 0 to 9, in two batches or more.
async fn ten_records() -> (Testbed, Text) {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    bed.fill(&topic, 0, 0..5).await;
    bed.fill(&topic, 0, 5..10).await;
    (bed, topic)
}

#[tokio::test]
async fn reset_by_duration_starts_at_the_first_recent_record_or_else_at_the_end() {
    const HOUR_MS: i64 = 3_600_000;
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let producer = bed.kafka.producer().build().await.unwrap();
    for hours in [9, 7, 3, 2] {
        let timestamp = Environment::default().now_ms() - hours * HOUR_MS;
        producer.send(topic.keyless("").timestamp(timestamp)).await.unwrap();
    }

    let consumer = reader(&bed.kafka, &topic).set("auto.offset.reset", "by_duration:PT5H");
    assert_eq!(take(&mut consumer.build().await.unwrap(), 2).await, [2, 3]);

    let last_hour = OffsetReset::ByDuration(Duration::from_secs(3600));
    let consumer = reader(&bed.kafka, &topic).offset_reset(last_hour).build().await.unwrap();
    let position = || consumer.position(&topic.partition(0)).unwrap();
    eventually(async || position().is_some()).await;
    assert_eq!(position(), Some(4));
}
