//! Gives each partition a task of its own, in a group that rebalances by KIP-848.

use futures_util::StreamExt;
use klamm::admin::NewTopic;
use klamm::{BoxError, GroupProtocol, Topic};
use klamm_broker::Cluster;
use tokio::task::JoinSet;

const PARTITIONS: i32 = 3;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cluster = Cluster::start().await?;
    let kafka = cluster.client().await?;
    let readings = Topic::<(), i64>::new("readings");
    kafka.admin().create_topic(NewTopic::new(&readings).partitions(PARTITIONS)).await?;
    let producer = kafka.producer().build().await?;
    for partition in 0..PARTITIONS {
        for reading in 0..100 {
            producer.enqueue(readings.keyless(&reading).partition(partition)).await?;
        }
    }
    producer.close().await?;

    let member = kafka.consumer().group("meters").protocol(GroupProtocol::Consumer);
    let mut streams = member.subscribe(&readings).build_streams().await?;
    let mut tasks = JoinSet::new();
    // A service would go on receiving streams, and read each until it ends at a revocation.
    for _ in 0..PARTITIONS {
        let (stream, readings) = (streams.recv().await?, readings.clone());
        tasks.spawn(async move {
            let (partition, mut sum) = (stream.topic_partition().clone(), 0);
            let mut stream = stream.take(100);
            while let Some(record) = stream.next().await {
                let reading = record.decode(&readings)?;
                sum += reading.value();
                reading.done();
            }
            println!("{partition} adds up to {sum}");
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect::<klamm::Result<()>>()?;
    Ok(streams.close().await?)
}
