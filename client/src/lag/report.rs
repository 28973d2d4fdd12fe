//! What a reading of lag gives. Whatever is not known is `None`.

use std::fmt;
use std::time::Duration;

use crate::admin::{GroupState, MemberDescription};
use crate::error::Error;
use crate::topic::TopicPartition;

/// The lag of some groups at one moment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LagReport {
    /// The groups, worst first.
    pub groups: Vec<GroupLag>,
    /// Why whole groups may be missing.
    pub gaps: Vec<Error>,
}

impl LagReport {
    /// Whether every group and every partition could be read.
    pub fn is_complete(&self) -> bool {
        self.gaps.is_empty() && self.groups.iter().all(GroupLag::is_complete)
    }
}

/// How far one group is behind.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GroupLag {
    /// Its name.
    pub group: String,
    /// Its state.
    pub state: Option<GroupState>,
    /// Its members, which [`PartitionLag::owner`] points into.
    pub members: Option<Vec<MemberDescription>>,
    /// The sum of its partitions' lags, without those that are unknown or negative.
    pub lag: Option<i64>,
    /// The greatest age among its partitions.
    pub age: Option<Duration>,
    /// The gravest status among its partitions, not counting empty ones without a commit.
    pub status: LagStatus,
    /// Why the group itself could not be read.
    pub error: Option<Error>,
    /// Every partition of each topic that it has committed in or is assigned, worst first.
    pub partitions: Vec<PartitionLag>,
}

impl GroupLag {
    /// Whether the group and each of its partitions could be read. If not, its lag is too low.
    pub fn is_complete(&self) -> bool {
        self.status != LagStatus::Error
    }

    /// The member that `partition`, one of this group's, is assigned to.
    pub fn owner(&self, partition: &PartitionLag) -> Option<&MemberDescription> {
        self.members.as_ref()?.get(partition.owner?)
    }
}

/// How far one group is behind in one partition.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PartitionLag {
    /// Which partition this is.
    pub partition: TopicPartition,
    /// The offset of the oldest record that is kept.
    pub start: Option<i64>,
    /// The group's committed offset.
    pub committed: Option<i64>,
    /// The last stable offset, which is below the end while a transaction is open.
    pub stable_end: Option<i64>,
    /// The high watermark.
    pub end: Option<i64>,
    /// The offsets still to be read: 0 if they hold only transaction markers, and negative if the
    /// commit is past the end.
    pub lag: Option<i64>,
    /// Whether the topic is compacted, so that there may be fewer records than `lag`.
    pub is_upper_bound: bool,
    /// The offsets that were removed before the group read them. They are not part of `lag`.
    pub expired: Option<i64>,
    /// The time since the first unread record's timestamp, or zero if there is none.
    pub age: Option<Duration>,
    /// Why the age is unknown although the lag is known.
    pub age_error: Option<Error>,
    /// The id of the producer whose open transaction holds back `stable_end`.
    pub held_by_producer: Option<i64>,
    /// The place of its owner in [`GroupLag::members`].
    pub owner: Option<usize>,
    /// What the numbers mean.
    pub status: LagStatus,
    /// Why the partition could not be read.
    pub error: Option<Error>,
}

impl PartitionLag {
    /// The offsets from the start to the end, which is what a group with no commit has before it.
    pub fn available(&self) -> Option<i64> {
        Some(self.end?.saturating_sub(self.start?))
    }
}

/// What a lag means, from the plain to the grave. It displays in `snake_case`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum LagStatus {
    /// The lag is just what it seems, be it large or small.
    Ok,
    /// Only aborted records remain, so a `read_committed` group has nothing to read.
    AbortedOnly,
    /// The group has never committed here, so it has no lag.
    Uncommitted,
    /// A `read_committed` group can read no further until an open transaction ends.
    OpenTransaction,
    /// Records were removed before the group read them.
    Expired,
    /// The commit is past the end: the topic was made anew, or its log was cut.
    Ahead,
    /// It could not be read.
    Error,
}

impl fmt::Display for LagStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ok => "ok",
            Self::AbortedOnly => "aborted_only",
            Self::Uncommitted => "uncommitted",
            Self::OpenTransaction => "open_transaction",
            Self::Expired => "expired",
            Self::Ahead => "ahead",
            Self::Error => "error",
        })
    }
}
