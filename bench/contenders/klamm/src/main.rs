//! Klamm as a program would first use it: default settings, on the runtime of `#[tokio::main]`.

use std::time::Instant;

use anyhow::Result;
use bench_job::{Dataset, Outcome, Pass, Tally};
use klamm::{Bytes, Client, Topic};

fn main() -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    bench_job::contend(
        |pass, dataset| runtime.block_on(produce(pass, dataset)),
        |pass| runtime.block_on(consume(pass)),
    )
}

async fn produce(pass: &Pass<'_>, dataset: &Dataset) -> Result<Outcome> {
    let kafka = Client::connect(pass.bootstrap).await?;
    let producer = kafka.producer().set("compression.type", pass.codec).build().await?;
    let topic = Topic::<Bytes, Bytes>::new(pass.topic);

    let mut records = dataset.records(pass.records);
    if let Some((key, value)) = records.next() {
        producer.send(topic.record(key, value)).await?;
    }
    let started = Instant::now();
    for (key, value) in records {
        producer.enqueue(topic.record(key, value)).await?;
    }
    producer.flush().await?;
    let outcome = Outcome::produced(started);
    producer.close().await?;
    Ok(outcome)
}

async fn consume(pass: &Pass<'_>) -> Result<Outcome> {
    let kafka = Client::connect(pass.bootstrap).await?;
    let mut consumer = kafka.consumer().group(&pass.group).subscribe(pass.topic).build().await?;

    let mut started = None;
    let mut read = Tally::default();
    while read.records < pass.records {
        let records = consumer.poll().await?;
        started.get_or_insert_with(Instant::now);
        for record in records {
            let (key, value) = (record.key(), record.value());
            read.add(record.partition() as u32, key.unwrap_or_default(), value.unwrap_or_default());
        }
    }
    consumer.commit().await?;
    let outcome = Outcome::consumed(started, read);
    consumer.close().await?;
    Ok(outcome)
}
