//! What a health check returns.

use std::fmt;
use std::time::Duration;

use crate::error::Error;
use crate::topic::TopicPartition;

/// A consumer at one moment. It displays as a line for the whole and one for each partition.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HealthSnapshot {
    /// What holds up the consumer as a whole, or else the most pressing status of a partition.
    pub status: Status,
    /// The partitions that it has, in order.
    pub partitions: Vec<PartitionHealth>,
}

/// One partition of a [`HealthSnapshot`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartitionHealth {
    /// Which one it is.
    pub partition: TopicPartition,
    /// Why it is or is not moving.
    pub status: Status,
    /// The offset of the first record that is not finished, which is what a commit would store.
    pub position: Option<i64>,
    /// The end of its replicated log. While the leader answers, that is at most seconds old.
    pub high_watermark: Option<i64>,
    /// The offsets from the position to the high watermark.
    pub lag: Option<i64>,
    /// How long it has neither moved nor been caught up, to within a second.
    pub stalled_for: Duration,
}

/// Why a consumer or a partition is or is not moving.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Status {
    /// The consumer has not started, or has closed.
    Stopped,
    /// It has no subscription and no partitions.
    NotSubscribed,
    /// It is joining its group, or the partition is changing hands.
    Joining,
    /// It is subscribed, and has been given no partition.
    Unassigned,
    /// The last attempt to read the partition, or to reach the group, failed.
    Failing(Error),
    /// The cluster names no leader for the partition.
    NoLeader,
    /// The program has gone on to later records without finishing this one, so commits stop here.
    Held {
        /// The offset of the unfinished record.
        offset: i64,
    },
    /// The position has moved within the last second or two.
    Moving,
    /// The program is busy with a record, or is not asking for those that are there.
    WaitingForProgram,
    /// All that is committed has been read, and the rest lies behind a transaction that is open.
    BehindTransaction {
        /// Where that transaction begins.
        offset: i64,
    },
    /// It is waiting for a broker to give a position or records.
    Fetching,
    /// The program has paused the partition.
    Paused,
    /// Every record is finished.
    CaughtUp,
}

impl HealthSnapshot {
    /// The lag of all its partitions together, unless one is unknown.
    pub fn lag(&self) -> Option<i64> {
        self.partitions.iter().try_fold(0, |sum: i64, row| Some(sum.saturating_add(row.lag?)))
    }
}

impl fmt::Display for HealthSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.status)?;
        self.partitions.iter().try_for_each(|partition| write!(f, "\n  {partition}"))
    }
}

impl fmt::Display for PartitionHealth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [position, end, lag] = [self.position, self.high_watermark, self.lag]
            .map(|number| number.map_or("unknown".to_owned(), |number| number.to_string()));
        let Self { partition, status, .. } = self;
        write!(f, "{partition}: {status} (position {position}, high watermark {end}, lag {lag})")
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped => f.write_str("stopped"),
            Self::NotSubscribed => f.write_str("not subscribed"),
            Self::Joining => f.write_str("joining"),
            Self::Unassigned => f.write_str("assigned no partitions"),
            Self::Failing(error) => write!(f, "failing: {error}"),
            Self::NoLeader => f.write_str("no leader"),
            Self::Held { offset } => write!(f, "held by the unfinished record at offset {offset}"),
            Self::Moving => f.write_str("moving"),
            Self::WaitingForProgram => f.write_str("waiting for the program"),
            Self::BehindTransaction { offset } => {
                write!(f, "behind a transaction that is open since offset {offset}")
            }
            Self::Fetching => f.write_str("fetching"),
            Self::Paused => f.write_str("paused"),
            Self::CaughtUp => f.write_str("caught up"),
        }
    }
}
