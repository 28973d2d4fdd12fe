//! Places in a partition that a consumer can seek to.

use std::collections::BTreeMap;

use crate::cluster::{Cluster, OffsetQuery};
use crate::config::Isolation;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// A place in a partition. An `i64` converts to an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest record.
    Start,
    /// After the newest record that the consumer may see.
    End,
    /// This offset.
    Offset(i64),
    /// The first record at or after this many milliseconds since the Unix epoch, or else the end.
    Timestamp(i64),
}

impl From<i64> for Position {
    fn from(offset: i64) -> Self {
        Self::Offset(offset)
    }
}

/// The offset of each position.
pub(super) async fn resolve(
    cluster: &Cluster,
    isolation: Isolation,
    positions: BTreeMap<TopicPartition, Position>,
) -> Result<BTreeMap<TopicPartition, i64>> {
    let (mut offsets, mut bounds, mut times) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for (partition, position) in positions {
        match position {
            Position::Offset(offset @ 0..) => _ = offsets.insert(partition, offset),
            Position::Offset(offset) => {
                return Err(Error::new(
                    ErrorKind::Usage,
                    format!("cannot seek to offset {offset} of {partition}"),
                ));
            }
            Position::Start => _ = bounds.insert(partition, OffsetQuery::Earliest),
            Position::End => _ = bounds.insert(partition, OffsetQuery::Latest),
            // The end is read first, so that a record which arrives between the two is not skipped.
            Position::Timestamp(ms) => {
                bounds.insert(partition.clone(), OffsetQuery::Latest);
                times.insert(partition, OffsetQuery::Timestamp(ms));
            }
        }
    }
    for queries in [bounds, times] {
        for (partition, offset) in
            cluster.list_offsets(&queries, isolation, cluster.settings().cluster.api_timeout).await
        {
            match offset? {
                Some(offset) => _ = offsets.insert(partition, offset),
                None if offsets.contains_key(&partition) => {}
                None => {
                    return Err(Error::new(
                        ErrorKind::Connection,
                        format!("the leader of {partition} gave no offset"),
                    ));
                }
            }
        }
    }
    Ok(offsets)
}
