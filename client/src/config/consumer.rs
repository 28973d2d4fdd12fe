//! A consumer's settings.

use std::time::Duration;

use super::rules::{LONGEST_WAIT, require, require_sizes, require_waits};
use crate::error::Result;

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
