//! The program under test.

use std::time::Duration;

use klamm::processor::OrderedBy;
use klamm::{Client, Topic};
use serde::{Deserialize, Serialize};

pub(crate) const SESSION_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) type Numbers = Topic<String, String>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) is_exactly_once: bool,
    pub(crate) bootstrap_servers: String,
    pub(crate) group: String,
    pub(crate) input: String,
    pub(crate) output: String,
}

impl Job {
    /// Each handler takes a while, so that the copy lasts and most harm strikes in mid-work.
    pub(crate) async fn run(&self, instance: &str) -> klamm::Result<()> {
        let kafka = Client::connect(&self.bootstrap_servers).await?;
        let (input, output) = (Numbers::new(&*self.input), Numbers::new(&*self.output));
        let processor =
            kafka.processor(&self.group, &input).shutdown_on_signal().consumer(|consumer| {
                consumer
                    .session_timeout(SESSION_TIMEOUT)
                    .auto_commit_interval(Duration::from_millis(200))
            });

        if self.is_exactly_once {
            let processor = processor.exactly_once(format!("{}-{instance}", self.group));
            return processor
                .run(async |batch, transaction| {
                    for record in batch {
                        transaction.enqueue(output.record(record.key(), record.value())).await?;
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    Ok(())
                })
                .await;
        }
        let producer = kafka.producer().build().await?;
        let processor = processor.concurrency(256).ordered_by(OrderedBy::Key).buffer_bytes(1 << 20);
        processor
            .run(async |record| {
                tokio::time::sleep(Duration::from_millis(10)).await;
                producer.send(output.record(record.key(), record.value())).await?;
                Ok(())
            })
            .await
    }
}
