//! Produces and consumes from plain threads, with no async code but the admin calls' closures.

use std::time::Duration;

use klamm::admin::NewTopic;
use klamm::blocking::Client;
use klamm::{BoxError, Topic};
use klamm_broker::Cluster;

fn main() -> Result<(), BoxError> {
    // Only the embedded broker needs this runtime.
    let runtime = tokio::runtime::Runtime::new()?;
    let cluster = runtime.block_on(Cluster::start())?;

    let kafka = Client::connect(cluster.bootstrap_servers())?;
    let readings = Topic::<String, i64>::new("readings");
    kafka.admin(async |admin| admin.create_topic(NewTopic::new(&readings).partitions(2)).await)?;

    let producer = kafka.producer()?;
    for degrees in 0..100 {
        producer.enqueue(readings.record(&format!("sensor-{}", degrees % 5), &degrees))?;
    }
    producer.close()?;

    let mut consumer = kafka.consumer(|consumer| consumer.group("totals").subscribe(&readings))?;
    let mut total = 0;
    for _ in 0..100 {
        let record = consumer.recv_timeout(Duration::from_secs(30))?.ok_or("no record came")?;
        total += record.decode(&readings)?.value();
    }
    consumer.commit()?;
    consumer.close()?;
    println!("100 readings add up to {total}");
    Ok(())
}
