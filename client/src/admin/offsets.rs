//! Offsets: where partitions start and end, and how far groups have read.

use std::collections::BTreeMap;

use klamm_protocol::connection::Connection;

use super::{Admin, PerName, explained, only, owned};
use crate::cluster::{CommittedOffset, CommittedOffsets, OffsetQuery, fetch_committed};
use crate::config::Isolation;
use crate::error::Result;
use crate::topic::TopicPartition;

/// A place in a partition whose offset is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetAt {
    /// The oldest record that is kept.
    Start,
    /// After the newest record: the high watermark.
    End,
    /// The first record of the oldest open transaction, or else the end: the last stable offset.
    StableEnd,
    /// The first record at or after this many milliseconds since the Unix epoch, or else the end.
    Time(i64),
}

impl Admin {
    /// The offset `at` a place in each of `partitions`, with one request to each leader.
    pub async fn offsets(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        at: OffsetAt,
    ) -> BTreeMap<TopicPartition, Result<i64>> {
        let (query, isolation) = match at {
            OffsetAt::Start => (OffsetQuery::Earliest, Isolation::ReadUncommitted),
            OffsetAt::End => (OffsetQuery::Latest, Isolation::ReadUncommitted),
            OffsetAt::StableEnd => (OffsetQuery::Latest, Isolation::ReadCommitted),
            OffsetAt::Time(ms) => (OffsetQuery::Timestamp(ms), Isolation::ReadUncommitted),
        };
        let queries = partitions.into_iter().map(|partition| (partition, query)).collect();
        self.cluster.find_offsets(queries, isolation, self.limit).await
    }

    /// Where a group has committed. A group that has not, or does not exist, has no entries.
    pub async fn committed_offsets(
        &self,
        group: impl AsRef<str>,
    ) -> Result<BTreeMap<TopicPartition, CommittedOffset>> {
        only(self.committed_offsets_of([group]).await)
    }

    /// The committed offsets of several groups, with one request to each coordinator.
    pub async fn committed_offsets_of(
        &self,
        groups: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> PerName<BTreeMap<TopicPartition, CommittedOffset>> {
        let offsets = self.cluster.ask_coordinators(owned(groups), self.limit, ask_committed).await;
        explained(offsets, "read the offsets of group")
    }
}

async fn ask_committed(
    connection: Connection,
    groups: Vec<String>,
) -> Result<PerName<BTreeMap<TopicPartition, CommittedOffset>>> {
    let names: Vec<_> = groups.iter().map(String::as_str).collect();
    let answers = fetch_committed(&connection, &names, None).await?;
    let present = |offsets: CommittedOffsets| {
        offsets.into_iter().filter_map(|(partition, offset)| Some((partition, offset?))).collect()
    };
    Ok(groups.into_iter().zip(answers.into_iter().map(|answer| answer.map(present))).collect())
}
