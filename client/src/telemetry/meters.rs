//! The metrics of each part of the client, as the events that it reports.

use std::collections::BTreeMap;
use std::time::Duration;

use klamm_protocol::connection::Observer;
use klamm_protocol::messages::ApiKey;
use metrics::{Counter, Histogram};
use parking_lot::Mutex;

use super::catalog::*;
use super::instruments::{Counters, Labels, Level};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// One for all the connections of a client.
#[derive(Debug)]
pub(crate) struct RequestMeters {
    labels: Labels,
    by_api: Mutex<BTreeMap<i16, ApiMeters>>,
    connect_failures: Counter,
    retries: Counter,
}

#[derive(Debug)]
struct ApiMeters {
    duration: Histogram,
    sent_bytes: Counter,
    received_bytes: Counter,
    failures: Counter,
    throttle: Histogram,
}

impl RequestMeters {
    pub(crate) fn new(client_id: &str) -> Self {
        let labels = Labels::of_client(client_id);
        Self {
            by_api: Mutex::default(),
            connect_failures: CONNECT_FAILURES.counter(&labels),
            retries: CALL_RETRIES.counter(&labels),
            labels,
        }
    }

    pub(crate) fn on_connect_failure(&self) {
        self.connect_failures.increment(1);
    }

    pub(crate) fn on_retry(&self) {
        self.retries.increment(1);
    }

    fn update(&self, api: ApiKey, update: impl FnOnce(&ApiMeters)) {
        update(self.by_api.lock().entry(api as i16).or_insert_with(|| {
            let labels = self.labels.with("api", format_args!("{api:?}"));
            ApiMeters {
                duration: REQUEST_DURATION.histogram(&labels),
                sent_bytes: REQUEST_BYTES.counter(&labels),
                received_bytes: RESPONSE_BYTES.counter(&labels),
                failures: REQUEST_FAILURES.counter(&labels),
                throttle: THROTTLE.histogram(&labels),
            }
        }));
    }
}

impl Observer for RequestMeters {
    fn on_answer(&self, api: ApiKey, latency: Duration, sent_bytes: usize, received_bytes: usize) {
        self.update(api, |meters| {
            meters.duration.record(latency);
            meters.sent_bytes.increment(sent_bytes as u64);
            meters.received_bytes.increment(received_bytes as u64);
        });
    }

    fn on_failure(&self, api: ApiKey) {
        self.update(api, |meters| meters.failures.increment(1));
    }

    fn on_throttle(&self, api: ApiKey, pause: Duration) {
        self.update(api, |meters| meters.throttle.record(pause));
    }
}

#[derive(Debug)]
pub(crate) struct ProducerMeters {
    records: Counters,
    bytes: Counters,
    retries: Counters,
    failed_records: Counters,
    buffer: Mutex<Level>,
    _buffer_limit: Level,
}

impl ProducerMeters {
    pub(crate) fn new(client_id: &str, buffer_memory: usize) -> Self {
        let labels = Labels::of_client(client_id);
        let mut buffer_limit = PRODUCER_BUFFER_LIMIT.level(&labels);
        buffer_limit.set(buffer_memory as f64);
        Self {
            records: PRODUCED_RECORDS.counters(&labels, "topic"),
            bytes: PRODUCED_BYTES.counters(&labels, "topic"),
            retries: PRODUCER_RETRIES.counters(&labels, "topic"),
            failed_records: FAILED_RECORDS.counters(&labels, "error"),
            buffer: PRODUCER_BUFFER.level(&labels).into(),
            _buffer_limit: buffer_limit,
        }
    }

    pub(crate) fn on_stored(&self, topic: &str, records: usize, bytes: usize) {
        self.records.add(topic, records);
        self.bytes.add(topic, bytes);
    }

    pub(crate) fn on_failed(&self, error: &Error, records: usize) {
        self.failed_records.add(&error.class(), records);
    }

    pub(crate) fn on_retry(&self, topic: &str) {
        self.retries.add(topic, 1);
    }

    pub(crate) fn set_buffer(&self, bytes: usize) {
        self.buffer.lock().set(bytes as f64);
    }
}

#[derive(Debug)]
pub(crate) struct ConsumerMeters {
    labels: Labels,
    records: Counters,
    bytes: Counters,
    errors: Counters,
    commits: Counters,
    rebalances: Counters,
}

impl ConsumerMeters {
    pub(crate) fn new(client_id: &str, group: Option<&str>) -> Self {
        let labels = Labels::of_client(client_id).with("group", group.unwrap_or_default());
        Self {
            records: CONSUMED_RECORDS.counters(&labels, "topic"),
            bytes: FETCHED_BYTES.counters(&labels, "topic"),
            errors: CONSUMER_ERRORS.counters(&labels, "error"),
            commits: COMMITS.counters(&labels, "outcome"),
            rebalances: REBALANCES.counters(&labels, "event"),
            labels,
        }
    }

    pub(crate) fn on_fetched(&self, topic: &str, bytes: usize) {
        self.bytes.add(topic, bytes);
    }

    pub(crate) fn on_decoded(&self, topic: &str, records: usize) {
        self.records.add(topic, records);
    }

    pub(crate) fn on_error(&self, error: &Error) {
        self.errors.add(&error.class(), 1);
    }

    pub(crate) fn on_commit(&self, answer: &Result<()>) {
        self.commits.add(if answer.is_ok() { "stored" } else { "failed" }, 1);
    }

    pub(crate) fn on_handover(&self, event: &str) {
        self.rebalances.add(event, 1);
    }

    pub(crate) fn buffer(&self) -> Level {
        CONSUMER_BUFFER.level(&self.labels)
    }

    pub(crate) fn lag(&self, TopicPartition { topic, partition }: &TopicPartition) -> Level {
        LAG.level(&self.labels.with("topic", topic).with("partition", partition))
    }
}

#[derive(Debug)]
pub(crate) struct ProcessorMeters {
    pub(crate) handled: Counter,
    pub(crate) retried: Counter,
    pub(crate) dead_lettered: Counter,
    pub(crate) failed: Counter,
}

/// Counts handled records, and reports them together when it is dropped.
#[derive(Debug)]
pub(crate) struct Tally<'a> {
    counter: &'a Counter,
    pub(crate) handled: u64,
}

impl ProcessorMeters {
    pub(crate) fn new(client_id: &str, group: &str) -> Self {
        let labels = Labels::of_client(client_id).with("group", group);
        let [handled, retried, dead_lettered, failed] =
            ["handled", "retried", "dead_lettered", "failed"]
                .map(|outcome| PROCESSED_RECORDS.counter(&labels.with("outcome", outcome)));
        Self { handled, retried, dead_lettered, failed }
    }

    pub(crate) fn tally(&self) -> Tally<'_> {
        Tally { counter: &self.handled, handled: 0 }
    }
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.counter.increment(self.handled);
    }
}

#[derive(Debug)]
pub(crate) struct TransactionMeters(Counters);

impl TransactionMeters {
    pub(crate) fn new(client_id: &str) -> Self {
        Self(TRANSACTIONS.counters(&Labels::of_client(client_id), "outcome"))
    }

    pub(crate) fn on_end(&self, outcome: &Result<()>) {
        let outcome = match outcome {
            Ok(()) => "committed",
            Err(error) if error.kind() == ErrorKind::Aborted => "aborted",
            Err(_) => "failed",
        };
        self.0.add(outcome, 1);
    }
}
