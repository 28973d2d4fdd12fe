//! Every setting, with its default. Typed builders and Kafka's property names both end up here.

mod properties;

use std::time::Duration;

use klamm_protocol::Address;
use klamm_protocol::connection::Options;
use klamm_protocol::records::Compression;
pub(crate) use properties::{Scope, addresses};

use crate::error::{Error, ErrorKind, Result};

/// Kafka's fields hold milliseconds in 32 bits, and no timer needs more.
const LONGEST_WAIT: Duration = Duration::from_millis(i32::MAX as u64);
/// Brokers remember this many batches of each producer, to recognize one that is sent again.
pub(crate) const IDEMPOTENT_WINDOW: usize = 5;

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub(crate) cluster: ClusterSettings,
    pub(crate) producer: ProducerSettings,
    pub(crate) consumer: ConsumerSettings,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Security {
    Plaintext,
}

#[derive(Debug, Clone)]
pub(crate) struct ClusterSettings {
    pub(crate) bootstrap: Vec<Address>,
    pub(crate) security: Security,
    pub(crate) connection: Options,
    pub(crate) api_timeout: Duration,
    pub(crate) metadata_max_age: Duration,
    /// How long a topic may be unknown to the brokers before it is taken not to exist.
    pub(crate) topic_grace: Duration,
    pub(crate) retry_backoff: Duration,
    pub(crate) max_retry_backoff: Duration,
    pub(crate) reconnect_backoff: Duration,
    pub(crate) max_reconnect_backoff: Duration,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            bootstrap: Vec::new(),
            security: Security::Plaintext,
            connection: Options::default(),
            api_timeout: Duration::from_secs(30),
            metadata_max_age: Duration::from_secs(30),
            topic_grace: Duration::from_secs(3),
            retry_backoff: Duration::from_millis(20),
            max_retry_backoff: Duration::from_secs(1),
            reconnect_backoff: Duration::from_millis(50),
            max_reconnect_backoff: Duration::from_secs(1),
        }
    }
}

impl ClusterSettings {
    pub(crate) fn check(&self) -> Result<()> {
        require(!self.bootstrap.is_empty(), "bootstrap.servers must name at least one broker")?;
        require_waits(&[
            ("request.timeout.ms", self.connection.request_timeout),
            ("socket.connection.setup.timeout.ms", self.connection.setup_timeout),
            ("default.api.timeout.ms", self.api_timeout),
            ("metadata.max.age.ms", self.metadata_max_age),
        ])?;
        require(!self.connection.max_idle.is_zero(), "connections.max.idle.ms must not be 0")
    }
}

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

/// Which records of transactions a consumer sees.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Isolation {
    /// All, even of transactions that are open or aborted.
    ReadUncommitted = 0,
    /// Those of committed transactions, and those written outside any.
    #[default]
    ReadCommitted = 1,
}

/// Where a consumer starts in a partition that has no committed offset, or whose offset is gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum OffsetReset {
    /// At the oldest record.
    #[default]
    Earliest,
    /// After the newest record. A partition added since subscribing is read from its start.
    Latest,
    /// At the first record whose timestamp is at most this old, or else after the newest record.
    ByDuration(Duration),
    /// Nowhere: the consumer gives an error until the program seeks.
    None,
}

/// How the members of a group agree on who reads what.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum GroupProtocol {
    /// All members join in rounds, and one of them assigns.
    #[default]
    Classic,
    /// The coordinator assigns, and a change holds up only the partitions that move (KIP-848).
    /// It needs Kafka 4.0 or later.
    Consumer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AssignorName {
    Range,
    RoundRobin,
    Sticky,
    CooperativeSticky,
}

#[derive(Debug, Clone)]
pub(crate) struct ConsumerSettings {
    pub(crate) group: Option<String>,
    pub(crate) protocol: GroupProtocol,
    pub(crate) instance_id: Option<String>,
    pub(crate) rack: Option<String>,
    /// `None` offers what Java does.
    pub(crate) assignors: Option<Vec<AssignorName>>,
    pub(crate) remote_assignor: Option<String>,
    pub(crate) offset_reset: OffsetReset,
    pub(crate) isolation: Isolation,
    pub(crate) check_crcs: bool,
    pub(crate) auto_commit: bool,
    pub(crate) auto_commit_interval: Duration,
    /// `None` is Kafka's default under both protocols.
    pub(crate) session_timeout: Option<Duration>,
    /// `None` follows the session timeout.
    pub(crate) heartbeat_interval: Option<Duration>,
    pub(crate) max_poll_interval: Duration,
    pub(crate) close_timeout: Duration,
    pub(crate) max_poll_records: usize,
    pub(crate) max_unfinished_records: usize,
    pub(crate) fetch_min_bytes: usize,
    pub(crate) fetch_max_bytes: usize,
    pub(crate) fetch_max_wait: Duration,
    pub(crate) max_partition_fetch_bytes: usize,
    /// `None` makes room for two fetches.
    pub(crate) fetch_buffer_bytes: Option<usize>,
    pub(crate) max_inflated_batch_bytes: usize,
    pub(crate) exclude_internal_topics: bool,
    /// Copies each batch out of its response, for a reader that may keep a few records for long.
    pub(crate) detaches_batches: bool,
}

impl Default for ConsumerSettings {
    fn default() -> Self {
        Self {
            group: None,
            protocol: GroupProtocol::Classic,
            instance_id: None,
            rack: None,
            assignors: None,
            remote_assignor: None,
            offset_reset: OffsetReset::Earliest,
            isolation: Isolation::ReadCommitted,
            check_crcs: true,
            auto_commit: true,
            auto_commit_interval: Duration::from_secs(5),
            session_timeout: None,
            heartbeat_interval: None,
            max_poll_interval: Duration::from_secs(300),
            close_timeout: Duration::from_secs(10),
            max_poll_records: 500,
            max_unfinished_records: 1_000_000,
            fetch_min_bytes: 1,
            fetch_max_bytes: 8 << 20,
            fetch_max_wait: Duration::from_millis(500),
            max_partition_fetch_bytes: 1 << 20,
            fetch_buffer_bytes: None,
            max_inflated_batch_bytes: 256 << 20,
            exclude_internal_topics: true,
            detaches_batches: false,
        }
    }
}

impl ConsumerSettings {
    pub(crate) fn fetch_buffer_bytes_or_default(&self) -> usize {
        self.fetch_buffer_bytes.unwrap_or(self.fetch_max_bytes.saturating_mul(2))
    }

    pub(crate) fn assignors_or_default(&self) -> &[AssignorName] {
        self.assignors.as_deref().unwrap_or(&[AssignorName::Range, AssignorName::CooperativeSticky])
    }

    pub(crate) fn session_timeout_or_default(&self) -> Duration {
        self.session_timeout.unwrap_or(Duration::from_secs(45))
    }

    pub(crate) fn heartbeat_interval_or_default(&self) -> Duration {
        self.heartbeat_interval
            .unwrap_or((self.session_timeout_or_default() / 3).min(Duration::from_secs(1)))
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.check_group()?;
        require_waits(&[
            ("auto.commit.interval.ms", self.auto_commit_interval),
            ("session.timeout.ms", self.session_timeout_or_default()),
            ("heartbeat.interval.ms", self.heartbeat_interval_or_default()),
            ("max.poll.interval.ms", self.max_poll_interval),
            ("close.timeout.ms", self.close_timeout),
        ])?;
        require(self.fetch_max_wait <= LONGEST_WAIT, "fetch.max.wait.ms must be under 24 days")?;
        require(
            self.heartbeat_interval_or_default() < self.session_timeout_or_default(),
            "heartbeat.interval.ms must be less than session.timeout.ms",
        )?;
        require(self.fetch_buffer_bytes != Some(0), "fetch.buffer.bytes must not be 0")?;
        require(
            self.fetch_min_bytes
                <= self.fetch_max_bytes.min(self.fetch_buffer_bytes_or_default().div_ceil(2)),
            "fetch.min.bytes must be within fetch.max.bytes, and within half of fetch.buffer.bytes",
        )?;
        require_sizes(&[
            ("max.poll.records", self.max_poll_records),
            ("max.unfinished.records", self.max_unfinished_records),
            ("fetch.max.bytes", self.fetch_max_bytes),
            ("max.partition.fetch.bytes", self.max_partition_fetch_bytes),
            ("max.inflated.batch.bytes", self.max_inflated_batch_bytes),
        ])
    }

    fn check_group(&self) -> Result<()> {
        use GroupProtocol::*;
        for (name, value) in [
            ("group.id", &self.group),
            ("group.instance.id", &self.instance_id),
            ("group.remote.assignor", &self.remote_assignor),
        ] {
            require(value.as_deref() != Some(""), format!("{name} must not be empty"))?;
        }
        require(
            self.group.is_some() || self.instance_id.is_none(),
            "group.instance.id needs a group",
        )?;
        let (protocol, foreign): (_, &[_]) = match self.protocol {
            Classic => (
                "classic",
                &[(
                    self.remote_assignor.is_some(),
                    "group.remote.assignor",
                    "partition.assignment.strategy",
                )],
            ),
            Consumer => (
                "consumer",
                &[
                    (
                        self.assignors.is_some(),
                        "partition.assignment.strategy",
                        "group.remote.assignor",
                    ),
                    (
                        self.session_timeout.is_some(),
                        "session.timeout.ms",
                        "the broker's group.consumer.session.timeout.ms",
                    ),
                    (
                        self.heartbeat_interval.is_some(),
                        "heartbeat.interval.ms",
                        "the broker's group.consumer.heartbeat.interval.ms",
                    ),
                ],
            ),
        };
        foreign.iter().try_for_each(|(is_set, name, instead)| {
            let rule =
                format!("{name} has no effect under group.protocol={protocol}; use {instead}");
            require(!is_set, rule)
        })
    }
}

/// `duration` as Kafka's fields hold it.
pub(crate) fn wire_ms(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

/// `size` as Kafka's fields hold it.
pub(crate) fn wire_size(size: usize) -> i32 {
    size.try_into().unwrap_or(i32::MAX)
}

fn require(condition: bool, rule: impl Into<String>) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::new(ErrorKind::Setting, rule)) }
}

fn require_waits(waits: &[(&str, Duration)]) -> Result<()> {
    waits.iter().try_for_each(|(name, wait)| {
        let sane = (Duration::from_millis(1)..=LONGEST_WAIT).contains(wait);
        require(sane, format!("{name} must be from 1 ms to 24 days"))
    })
}

fn require_sizes(sizes: &[(&str, usize)]) -> Result<()> {
    sizes.iter().try_for_each(|(name, size)| {
        require(
            (1..=i32::MAX as usize).contains(size),
            format!("{name} must be from 1 to {}", i32::MAX),
        )
    })
}

/// Builder methods that each store their argument in one field of `self.settings`.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($type:ty) => $($field:ident).+;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.settings.$($field).+ = $name.into();
            self
        }
    )*};
}

pub(crate) use setters;
