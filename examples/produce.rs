//! The ways to send a record: waiting for it, not waiting, and in a transaction.

use klamm::admin::NewTopic;
use klamm::{BoxError, Compression, Topic};
use klamm_broker::Cluster;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cluster = Cluster::start().await?;
    let kafka = cluster.client().await?;
    let ledger = Topic::<String, i64>::new("ledger");
    kafka.admin().create_topic(NewTopic::new(&ledger).partitions(3)).await?;

    let producer = kafka.producer().compression(Compression::Lz4).build().await?;
    let stored = producer.send(ledger.record("checking", &500).header("source", "payroll")).await?;
    println!("stored in partition {} at offset {:?}", stored.partition, stored.offset);

    // These wait only for room in the buffer. If one fails, a later call says so.
    for cents in 1..=1000 {
        producer.enqueue(ledger.record("savings", &cents)).await?;
    }
    producer.close().await?;
    println!("stored 1000 more");

    let mut producer = kafka.producer().transactional_id("teller-0").build_transactional().await?;
    let transfer = producer.begin().await?;
    transfer.enqueue(ledger.record("checking", &-100)).await?;
    transfer.enqueue(ledger.record("savings", &100)).await?;
    transfer.commit().await?;
    println!("stored both halves of a transfer");
    Ok(producer.close().await?)
}
