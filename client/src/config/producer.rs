//! A producer's settings.

use std::time::Duration;

use klamm_protocol::records::Compression;

use super::rules::{LONGEST_WAIT, require, require_sizes, require_waits};
use crate::error::{Error, ErrorKind, Result};

/// Brokers remember this many batches of each producer, to recognize one that is sent again.
pub(crate) const IDEMPOTENT_WINDOW: usize = 5;

/// How many replicas must hold a record before its send succeeds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Acks {
    /// None: a send succeeds once it is written to the socket, and its offset is unknown.
    None = 0,
    /// The leader alone. The record is lost if the leader fails before its followers copy it.
    Leader = 1,
    /// Every replica that is in sync.
    #[default]
    All = -1,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PartitionerName {
    Murmur2,
    Crc32,
    RoundRobin,
}

#[derive(Debug, Clone)]
pub(crate) struct ProducerSettings {
    pub(crate) acks: Acks,
    /// `None` turns it on wherever the other settings allow.
    pub(crate) idempotence: Option<bool>,
    pub(crate) compression: Compression,
    pub(crate) partitioner: PartitionerName,
    pub(crate) batch_size: usize,
    /// `None` lingers only while no caller waits, or while the broker is busy anyway.
    pub(crate) linger: Option<Duration>,
    pub(crate) buffer_memory: usize,
    pub(crate) max_request_size: usize,
    pub(crate) max_block: Duration,
    pub(crate) delivery_timeout: Duration,
    pub(crate) retries: u32,
    pub(crate) max_in_flight: usize,
    pub(crate) auto_create_topics: bool,
    pub(crate) transactional_id: Option<String>,
    pub(crate) transaction_timeout: Duration,
}

impl Default for ProducerSettings {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            idempotence: None,
            compression: Compression::None,
            partitioner: PartitionerName::Murmur2,
            batch_size: 256 << 10,
            linger: None,
            buffer_memory: 32 << 20,
            max_request_size: 4 << 20,
            max_block: Duration::from_secs(60),
            delivery_timeout: Duration::from_secs(120),
            retries: u32::MAX,
            max_in_flight: IDEMPOTENT_WINDOW,
            auto_create_topics: true,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
        }
    }
}

impl ProducerSettings {
    pub(crate) fn is_idempotent(&self) -> bool {
        self.idempotence.unwrap_or(self.acks == Acks::All && self.retries > 0)
    }

    pub(crate) fn linger_or_default(&self) -> Duration {
        self.linger.unwrap_or(Duration::from_millis(5))
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_idempotent() {
            require(self.acks == Acks::All, "enable.idempotence needs acks=all")?;
            require(self.retries > 0, "enable.idempotence needs retries above 0")?;
        }
        if let Some(id) = &self.transactional_id {
            require(!id.is_empty(), "transactional.id must not be empty")?;
            require(
                self.is_idempotent(),
                "transactional.id needs idempotence, acks=all and retries",
            )?;
            require_waits(&[("transaction.timeout.ms", self.transaction_timeout)])?;
        }
        require(self.max_in_flight > 0, "max.in.flight.requests.per.connection must not be 0")?;
        require(self.buffer_memory >= 1024, "buffer.memory must be at least 1024")?;
        require_sizes(&[("max.request.size", self.max_request_size)])?;
        require(self.max_block <= LONGEST_WAIT, "max.block.ms must be under 24 days")?;
        require_waits(&[("delivery.timeout.ms", self.delivery_timeout)])?;
        require(
            self.linger_or_default() < self.delivery_timeout,
            "delivery.timeout.ms must be more than linger.ms",
        )?;
        self.compression.check().map_err(|error| Error::new(ErrorKind::Setting, error.to_string()))
    }
}
