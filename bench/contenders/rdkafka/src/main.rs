//! librdkafka through the `rdkafka` crate's lowest layer, which has no futures and no channels.
//! Its queues are short, which takes much less CPU than the defaults.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use bench_job::{Dataset, Outcome, Pass, Tally};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};

fn main() -> Result<()> {
    bench_job::contend(produce, consume)
}

fn produce(pass: &Pass, dataset: &Dataset) -> Result<Outcome> {
    let producer: BaseProducer<FirstFailure> = ClientConfig::new()
        .set("bootstrap.servers", pass.bootstrap)
        .set("acks", "all")
        .set("enable.idempotence", "true")
        .set("partitioner", "murmur2_random")
        .set("compression.type", pass.codec)
        .set("linger.ms", "10")
        .set("queue.buffering.max.messages", "20000")
        .set("delivery.report.only.error", "true")
        .set("enable.metrics.push", "false")
        .create_with_context(FirstFailure::default())?;
    let send = |(key, value): (&[u8], &[u8])| loop {
        match producer.send(BaseRecord::to(pass.topic).key(key).payload(value)) {
            Ok(()) => return Ok(()),
            Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                pause(&producer)?;
            }
            Err((error, _)) => return Err(error),
        }
    };

    let mut records = dataset.records(pass.records);
    records.by_ref().take(1).try_for_each(send)?;
    flush(&producer)?;
    let started = Instant::now();
    records.try_for_each(send)?;
    flush(&producer)?;
    Ok(Outcome::produced(started))
}

/// The crate's own `flush` looks only every 100 ms.
fn flush(producer: &BaseProducer<FirstFailure>) -> Result<(), KafkaError> {
    while producer.in_flight_count() > 0 {
        pause(producer)?;
    }
    Ok(())
}

/// Sleeps here, because `poll` with a timeout spins through its last millisecond.
fn pause(producer: &BaseProducer<FirstFailure>) -> Result<(), KafkaError> {
    std::thread::sleep(Duration::from_millis(1));
    producer.poll(Duration::ZERO);
    producer.context().0.get().cloned().map_or(Ok(()), Err)
}

#[derive(Default)]
struct FirstFailure(OnceLock<KafkaError>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.clone());
        }
    }
}

fn consume(pass: &Pass) -> Result<Outcome> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", pass.bootstrap)
        .set("group.id", &pass.group)
        .set("auto.offset.reset", "earliest")
        .set("isolation.level", "read_committed")
        .set("check.crcs", "true")
        .set("queued.min.messages", "2000")
        .set("fetch.max.bytes", "1048576")
        .set("fetch.queue.backoff.ms", "1")
        .set("enable.metrics.push", "false")
        .create()?;
    consumer.subscribe(&[pass.topic])?;

    let mut started = None;
    let mut read = Tally::default();
    for message in consumer.iter().take(pass.records.try_into()?) {
        let message = message?;
        started.get_or_insert_with(Instant::now);
        let (key, value) = (message.key(), message.payload());
        read.add(message.partition() as u32, key.unwrap_or_default(), value.unwrap_or_default());
    }
    consumer.commit_consumer_state(CommitMode::Sync)?;
    Ok(Outcome::consumed(started, read))
}
