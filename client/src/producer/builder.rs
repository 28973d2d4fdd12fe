//! Settings for a producer, and its start.

use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::records::Compression;

use super::accumulator::Accumulator;
use super::interceptor::Interceptors;
use super::sender::Sender;
use super::sequence::Identity;
use super::{
    Crc32, Handle, Murmur2, Partitioner, Producer, ProducerInterceptor, RoundRobin, request,
};
use crate::cluster::Cluster;
use crate::config::{Acks, PartitionerName, ProducerSettings, Scope, Settings, setters};
use crate::error::{Error, ErrorKind, Result};
use crate::telemetry::ProducerMeters;

/// Settings for a [`Producer`]. A mistake in any of them is reported by [`build`](Self::build).
#[derive(Debug, Clone)]
#[must_use]
pub struct ProducerBuilder {
    cluster: Cluster,
    settings: Box<Settings>,
    partitioner: Option<Arc<dyn Partitioner>>,
    interceptors: Interceptors,
    mistake: Option<Error>,
}

impl ProducerBuilder {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            settings: Box::new(cluster.settings().clone()),
            partitioner: None,
            interceptors: Interceptors::default(),
            mistake: None,
        }
    }

    setters! {
        /// How many replicas must hold a record (`acks`). Default: all that are in sync.
        acks(Acks) => producer.acks;
        /// Whether brokers discard the copies that retries make (`enable.idempotence`).
        /// Default: on, unless `acks` or `retries` rule it out.
        idempotence(bool) => producer.idempotence;
        /// How batches are compressed (`compression.type`). Default: not at all.
        compression(Compression) => producer.compression;
        /// The most bytes in a batch, before compression (`batch.size`). Default: 256 KiB.
        batch_size(usize) => producer.batch_size;
        /// How long a batch waits for more records (`linger.ms`). By default a record that is
        /// awaited leaves at once if its broker is idle, and others wait up to 5 ms.
        linger(Duration) => producer.linger;
        /// The most bytes held for unacknowledged records (`buffer.memory`). Default: 32 MiB.
        buffer_memory(usize) => producer.buffer_memory;
        /// The most bytes of records in a request, and so in a record (`max.request.size`).
        /// Default: 4 MiB.
        max_request_size(usize) => producer.max_request_size;
        /// How long a send waits for room in the buffer (`max.block.ms`). Default: 60 s.
        max_block(Duration) => producer.max_block;
        /// How long a buffered record may take to be stored (`delivery.timeout.ms`).
        /// Default: 120 s.
        delivery_timeout(Duration) => producer.delivery_timeout;
        /// How often a batch is sent again (`retries`). Default: until the delivery timeout.
        retries(u32) => producer.retries;
        /// How many requests a broker may have to answer
        /// (`max.in.flight.requests.per.connection`). Default: 5.
        max_in_flight(usize) => producer.max_in_flight;
        /// Whether a broker that creates topics on first use may do so for this producer
        /// (`allow.auto.create.topics`). Default: yes.
        auto_create_topics(bool) => producer.auto_create_topics;
        /// How long a transaction may stay open before its coordinator aborts it
        /// (`transaction.timeout.ms`). Default: 60 s.
        transaction_timeout(Duration) => producer.transaction_timeout;
    }

    /// The name that a producer of transactions keeps across restarts (`transactional.id`). Such
    /// a producer is made by [`build_transactional`](Self::build_transactional).
    pub fn transactional_id(mut self, id: impl Into<String>) -> Self {
        self.settings.producer.transactional_id = Some(id.into());
        self
    }

    /// How records without a partition of their own get one. Default: [`Murmur2`], as in Java.
    pub fn partitioner(mut self, partitioner: impl Partitioner) -> Self {
        self.partitioner = Some(Arc::new(partitioner));
        self
    }

    /// Adds an interceptor after those added before.
    pub fn interceptor(mut self, interceptor: impl ProducerInterceptor) -> Self {
        self.interceptors.push(interceptor);
        self
    }

    /// Sets a producer property by its Kafka name.
    pub fn set(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        let outcome = self.settings.set(Scope::Producer, name.as_ref(), &value.to_string());
        self.mistake = self.mistake.or(outcome.err());
        self
    }

    /// Checks the settings, gets a producer id if one is needed, and starts the sending task.
    pub async fn build(self) -> Result<Producer> {
        let (cluster, settings) = self.checked()?;
        if settings.transactional_id.is_some() {
            return Err(Error::new(
                ErrorKind::Setting,
                "transactional.id is set, so use `build_transactional`",
            ));
        }
        let identity = match settings.is_idempotent() {
            true => Some(request::new_identity(cluster).await?),
            false => None,
        };
        Ok(self.start(identity))
    }

    pub(crate) fn checked(&self) -> Result<(&Cluster, &ProducerSettings)> {
        self.mistake.clone().map_or_else(|| self.settings.producer.check(), Err)?;
        Ok((&self.cluster, &self.settings.producer))
    }

    pub(crate) fn start(self, identity: Option<Identity>) -> Producer {
        let Self { cluster, settings, partitioner, mut interceptors, .. } = self;
        let settings = settings.producer;
        let partitioner = partitioner.unwrap_or_else(|| match settings.partitioner {
            PartitionerName::Murmur2 => Arc::new(Murmur2),
            PartitionerName::Crc32 => Arc::new(Crc32),
            PartitionerName::RoundRobin => Arc::new(RoundRobin),
        });
        interceptors.trace(cluster.client_id());
        let meters = ProducerMeters::new(cluster.client_id(), settings.buffer_memory);
        let environment = cluster.environment().clone();
        let accumulator =
            Arc::new(Accumulator::new(settings, environment, partitioner, interceptors, meters));
        tokio::spawn(Sender::new(cluster, accumulator.clone(), identity).run());
        Producer(Arc::new(Handle(accumulator)))
    }
}
