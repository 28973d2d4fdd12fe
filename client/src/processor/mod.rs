//! Processing: a handler that is called for each record or batch of a topic, concurrently, with
//! only finished records committed, or with its outputs stored exactly once.
//!
//! ```no_run
//! # use klamm::processor::{OrderedBy, Retry};
//! # use klamm::{Client, Topic};
//! # async fn charge(order: &String) -> std::io::Result<()> { Ok(()) }
//! # async fn bill(kafka: Client, orders: Topic<String, String>) -> klamm::Result<()> {
//! kafka
//!     .processor("billing", &orders)
//!     .concurrency(64)
//!     .ordered_by(OrderedBy::Key)
//!     .retry(Retry::times(5))
//!     .dead_letter("orders.failed")
//!     .run(async |record| Ok(charge(record.value()).await?))
//!     .await
//! # }
//! ```

mod backlog;
mod dead_letter;
mod engine;
mod exactly_once;
mod handler;
mod job;
mod record;
mod round;
mod scheduler;
mod session;
mod shutdown;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use dead_letter::DeadLetters;
use engine::Engine;
pub use exactly_once::ExactlyOnce;
pub use handler::{HandlerError, HandlerResult, Retry};
use job::Worker;
pub use record::Record;
use record::RecordOf;
pub use round::Round;
use scheduler::Limits;
pub use scheduler::OrderedBy;
pub use session::Session;
use shutdown::Shutdown;
pub use streams::{PartitionStream, PartitionStreams};
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::Cluster;
use crate::codec::Deserializer;
use crate::consumer::{ConsumerBuilder, Health};
use crate::error::{Error, ErrorKind, Result};
use crate::producer::ProducerBuilder;
use crate::telemetry::ProcessorMeters;
use crate::telemetry::spans::Tracer;
use crate::topic::Topic;

const DEFAULT_CONCURRENCY: usize = 16;
/// How many records of a lane one job takes in turn, which spreads a job's cost over them.
const RECORDS_PER_TURN: usize = 32;

/// Settings for processing a topic in a group. A mistake in any is reported when it is run.
///
/// By default a record that fails stops the run, and nothing is skipped.
#[derive(Debug)]
#[must_use]
pub struct Processor<K, V> {
    cluster: Cluster,
    group: Arc<str>,
    topic: Topic<K, V>,
    consumer: ConsumerBuilder,
    producer: ProducerBuilder,
    concurrency: Option<usize>,
    order: Option<OrderedBy>,
    batch_size: usize,
    buffer_bytes: usize,
    retry: Retry,
    timeout: Option<Duration>,
    dead_letter: Option<Topic>,
    shutdown: Shutdown,
    drain_timeout: Duration,
}

impl<K: Deserializer, V: Deserializer> Processor<K, V> {
    pub(crate) fn new(cluster: &Cluster, group: &str, topic: Topic<K, V>) -> Self {
        Self {
            consumer: ConsumerBuilder::new(cluster).for_processor().group(group).subscribe(&topic),
            producer: ProducerBuilder::new(cluster),
            cluster: cluster.clone(),
            group: group.into(),
            topic,
            concurrency: None,
            order: None,
            batch_size: 1000,
            buffer_bytes: 32 << 20,
            retry: Retry::default(),
            timeout: None,
            dead_letter: None,
            shutdown: Shutdown::default(),
            drain_timeout: Duration::from_secs(30),
        }
    }

    /// How many handlers may run at once. Default: 16.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency: Some(concurrency), ..self }
    }

    /// Which records are handled one after another. Default: those of a partition.
    pub fn ordered_by(self, order: OrderedBy) -> Self {
        Self { order: Some(order), ..self }
    }

    /// The most records in a batch, for the forms that handle batches. Default: 1,000.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// How far to read past the oldest unfinished records. While one partition is held up, the
    /// others may take as much again. Default: 32 MiB.
    pub fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self { buffer_bytes, ..self }
    }

    /// How often a handler that fails, panics or times out is tried again. Default: never.
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// How long one attempt may take before it is dropped as failed. Default: no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// A topic, which must exist, for records that won't decode or have failed for good. They keep
    /// their key, value and headers, and gain `klamm.dead.*` headers with their origin and error.
    pub fn dead_letter(self, topic: impl AsRef<str>) -> Self {
        Self { dead_letter: Some(Topic::new(topic.as_ref())), ..self }
    }

    /// Shuts down gracefully once `trigger`, such as a cancellation token's future, is ready.
    pub fn shutdown_on(mut self, trigger: impl Future + Send + 'static) -> Self {
        self.shutdown.add(trigger);
        self
    }

    /// Shuts down gracefully on Ctrl-C or SIGTERM.
    #[cfg(feature = "signal")]
    pub fn shutdown_on_signal(self) -> Self {
        self.shutdown_on(shutdown::signal())
    }

    /// How long running handlers may go on at a shutdown or revocation. They are then dropped, and
    /// their records are not committed. Default: 30 s.
    pub fn drain_timeout(self, drain_timeout: Duration) -> Self {
        Self { drain_timeout, ..self }
    }

    /// Makes `health`, and its clones, tell of this processor's consumer while it runs.
    pub fn health(self, health: &Health) -> Self {
        self.consumer(|consumer| consumer.health(health))
    }

    /// Changes the consumer beneath: its timeouts, its assignor, further topics of the same types,
    /// or a rebalance listener, whose `revoked` is called once the handlers have drained.
    pub fn consumer(self, change: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder) -> Self {
        Self { consumer: change(self.consumer), ..self }
    }

    /// Changes the producer of dead letters and transactions.
    pub fn producer(self, change: impl FnOnce(ProducerBuilder) -> ProducerBuilder) -> Self {
        Self { producer: change(self.producer), ..self }
    }

    /// Stores the handler's outputs exactly once, in transactions. Each instance that runs at the
    /// same time needs a `transactional_id` of its own, and keeps it across restarts.
    pub fn exactly_once(self, transactional_id: impl Into<String>) -> ExactlyOnce<K, V> {
        ExactlyOnce {
            processor: self.producer(|producer| producer.transactional_id(transactional_id)),
        }
    }

    /// Calls `handler` for each record, at least once, until the shutdown or a failure that it
    /// can't get past. The handlers share the calling task, so they may borrow from it.
    pub async fn run<F>(self, handler: impl Fn(RecordOf<K, V>) -> F) -> Result<()>
    where
        F: Future<Output = HandlerResult>,
    {
        let limits = self.limits_for_records();
        let (engine, worker) = Box::pin(self.start(limits, handler)).await?;
        engine.run(|records, stop| worker.clone().each(records, stop)).await
    }

    /// Like [`run`](Self::run), with handlers on tasks of their own, and so on every core.
    pub async fn run_parallel<F>(
        self,
        handler: impl Fn(RecordOf<K, V>) -> F + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output = HandlerResult> + Send + 'static,
        K: Deserializer<Output: Send> + 'static,
        V: Deserializer<Output: Send> + 'static,
    {
        let limits = self.limits_for_records();
        let (engine, worker) = Box::pin(self.start(limits, handler)).await?;
        engine
            .run(|records, stop| {
                let task = AbortOnDropHandle::new(tokio::spawn(worker.clone().each(records, stop)));
                async {
                    task.await.map_err(|cause| Error::new(ErrorKind::Handler, cause.to_string()))?
                }
            })
            .await
    }

    /// Like [`run`](Self::run), with the records that are waiting as one batch, all of one
    /// partition. A batch succeeds, is retried or is set aside as a whole.
    pub async fn run_batches<F>(self, handler: impl Fn(Vec<RecordOf<K, V>>) -> F) -> Result<()>
    where
        F: Future<Output = HandlerResult>,
    {
        // A lane for each key would make batches of one.
        let limits = self.limits_for_records();
        let limits = Limits {
            job_size: self.batch_size,
            lanes_per_partition: limits.concurrency as u64,
            ..limits
        };
        let (engine, worker) = Box::pin(self.start(limits, handler)).await?;
        engine.run(|records, stop| worker.clone().together(records, stop)).await
    }

    fn limits_for_records(&self) -> Limits {
        let order = self.order.unwrap_or_default();
        Limits {
            order,
            concurrency: self.concurrency.unwrap_or(DEFAULT_CONCURRENCY),
            job_size: if order == OrderedBy::Nothing { 1 } else { RECORDS_PER_TURN },
            lanes_per_partition: u64::MAX,
            buffer_bytes: self.buffer_bytes,
        }
    }

    /// Callers box this, so that a program's own futures don't carry its size.
    async fn start<H>(self, limits: Limits, handler: H) -> Result<(Engine, Arc<Worker<K, V, H>>)> {
        let dead_letters = match self.check().await? {
            Some(dead_letters) => Some((dead_letters, self.producer.build().await?)),
            None => None,
        };
        let (consumer, notices) = self.consumer.build_with_notices().await?;
        let Self { topic, retry, timeout, shutdown, drain_timeout, cluster, group, .. } = self;
        let worker = Worker {
            topic,
            handler,
            retry,
            timeout,
            dead_letters,
            environment: cluster.environment().clone(),
            meters: ProcessorMeters::new(cluster.client_id(), &group),
            tracer: Tracer::new(cluster.client_id(), Some(&group)),
        };
        Ok((Engine::new(consumer, notices, limits, shutdown, drain_timeout), Arc::new(worker)))
    }

    /// Checks the settings, and that the dead-letter topic exists before the first record needs it.
    async fn check(&self) -> Result<Option<DeadLetters>> {
        let refuse = |mistake| Err(Error::new(ErrorKind::Setting, mistake));
        self.producer.checked()?;
        if self.concurrency == Some(0) || self.batch_size == 0 || self.buffer_bytes == 0 {
            return refuse("a processor's concurrency, batch size and buffer must not be 0");
        }
        let Some(topic) = self.dead_letter.clone() else { return Ok(None) };
        if self.consumer.subscribes_to(topic.name()) {
            return refuse("a processor must not read its own dead-letter topic");
        }
        self.cluster
            .partition_counts(vec![topic.name.clone()])
            .await
            .map_err(|error| error.context("cannot use the dead-letter topic"))?;
        Ok(Some(DeadLetters { topic, group: self.group.clone() }))
    }
}
