//! Keeps offsets in the program's own database, beside its results, so that both move together.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use klamm::admin::NewTopic;
use klamm::consumer::{Position, Rebalance, RebalanceListener};
use klamm::{BoxError, Topic, TopicPartition};
use klamm_broker::Cluster;
use tokio::sync::Mutex;

/// Stands for a database: for each partition, the sum so far and the next offset.
#[derive(Debug, Clone, Default)]
struct Database(Arc<Mutex<BTreeMap<TopicPartition, (i64, i64)>>>);

#[klamm::async_trait]
impl RebalanceListener for Database {
    async fn assigned(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        let rows = self.0.lock().await;
        let start =
            |partition| rows.get(partition).map_or(Position::Start, |row| Position::Offset(row.1));
        let starts: Vec<_> = rebalance.partitions().iter().map(|p| (p.clone(), start(p))).collect();
        Ok(rebalance.seek_each(starts).await?)
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cluster = Cluster::start().await?;
    let kafka = cluster.client().await?;
    let (sales, database) = (Topic::<(), i64>::new("sales"), Database::default());
    kafka.admin().create_topic(NewTopic::new(&sales)).await?;
    let producer = kafka.producer().build().await?;

    // The second run starts where the database says that the first one ended.
    for run in 1..=2 {
        producer.send(sales.keyless(&100)).await?;
        kafka
            .processor("accounts", &sales)
            .consumer(|consumer| consumer.auto_commit(false).listener(database.clone()))
            .shutdown_on(tokio::time::sleep(Duration::from_secs(1)))
            .run(async |sale| {
                let mut rows = database.0.lock().await;
                let row = rows.entry(sale.view().topic_partition().clone()).or_default();
                *row = (row.0 + sale.value(), sale.offset() + 1);
                Ok(())
            })
            .await?;
        for (partition, (sum, offset)) in database.0.lock().await.iter() {
            println!("after run {run}, {partition} adds up to {sum} before offset {offset}");
        }
    }
    Ok(producer.close().await?)
}
