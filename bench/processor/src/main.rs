//! How near a processor comes to the ideal rate when its handlers wait: one partition, many keys.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use klamm::admin::NewTopic;
use klamm::processor::OrderedBy;
use klamm::{Client, Topic};
use tokio::sync::oneshot;

const RECORDS: usize = 200_000;
const KEYS: usize = 10_000;
const CONCURRENCY: usize = 256;
const HANDLER_TIME: Duration = Duration::from_millis(10);

#[tokio::main]
async fn main() -> Result<()> {
    let kafka =
        Client::connect(std::env::var("KLAMM_TEST_KAFKA").context("KLAMM_TEST_KAFKA")?).await?;
    let topic = Topic::<String, String>::new(format!("processor-{}", std::process::id()));
    kafka.admin().create_topic(NewTopic::new(&topic).partitions(1)).await?;
    let (producer, value) = (kafka.producer().build().await?, "x".repeat(100));
    for number in 0..RECORDS {
        producer.enqueue(topic.record(&format!("key-{}", number % KEYS), &value)).await?;
    }
    producer.close().await?;

    let (done, all_handled) = oneshot::channel();
    let (started, handled, done) =
        (OnceLock::new(), AtomicUsize::new(0), std::cell::Cell::new(Some(done)));
    let processor = kafka.processor(topic.name(), &topic).shutdown_on(all_handled);
    let run = processor.concurrency(CONCURRENCY).ordered_by(OrderedBy::Key).run(async |_| {
        started.get_or_init(Instant::now);
        tokio::time::sleep(HANDLER_TIME).await;
        if handled.fetch_add(1, Ordering::Relaxed) + 1 == RECORDS {
            done.take().map(|done| done.send(()));
        }
        Ok(())
    });
    run.await?;

    let rate =
        RECORDS as f64 / started.get().context("nothing was handled")?.elapsed().as_secs_f64();
    let ideal = CONCURRENCY as f64 / HANDLER_TIME.as_secs_f64();
    println!(
        "{rate:.0} records a second, which is {:.0}% of the ideal {ideal:.0}",
        100.0 * rate / ideal
    );
    Ok(kafka.admin().delete_topic(&topic).await?)
}
