//! Handles records concurrently and in order by key, with retries and a dead-letter topic.

use std::time::Duration;

use klamm::admin::NewTopic;
use klamm::processor::{HandlerError, HandlerResult, OrderedBy, Record, Retry};
use klamm::{BoxError, Topic};
use klamm_broker::Cluster;

async fn charge(payment: Record<String, i64>) -> HandlerResult {
    tokio::time::sleep(Duration::from_millis(10)).await;
    match payment.value() {
        0 => Err(HandlerError::permanent("there is nothing to charge")),
        13 if payment.attempt() == 1 => Err("the bank is busy".into()),
        _ => Ok(()),
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cluster = Cluster::start().await?;
    let kafka = cluster.client().await?;
    let (payments, failed) = (Topic::<String, i64>::new("payments"), "payments.failed");
    kafka.admin().create_topic(NewTopic::new(&payments)).await?;
    kafka.admin().create_topic(NewTopic::new(failed)).await?;
    let producer = kafka.producer().build().await?;
    for cents in 0..1000 {
        producer.enqueue(payments.record(&format!("customer-{}", cents % 100), &cents)).await?;
    }
    producer.close().await?;

    // A service would use `shutdown_on_signal()`.
    kafka
        .processor("billing", &payments)
        .concurrency(64)
        .ordered_by(OrderedBy::Key)
        .retry(Retry::times(3))
        .dead_letter(failed)
        .shutdown_on(tokio::time::sleep(Duration::from_secs(2)))
        .run(charge)
        .await?;

    for (partition, committed) in kafka.admin().committed_offsets("billing").await? {
        println!("{partition} is handled up to offset {}", committed.offset);
    }
    let mut letters = kafka.consumer().subscribe(failed).build().await?;
    for header in letters.recv().await?.headers() {
        println!(
            "{} = {}",
            header.key.escape_ascii(),
            header.value.unwrap_or_default().escape_ascii()
        );
    }
    Ok(())
}
