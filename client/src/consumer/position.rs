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
    let (mut offsets, mut queries) = (BTreeMap::new(), BTreeMap::new());
    for (partition, position) in positions {
        match position {
            Position::Offset(offset @ 0..) => _ = offsets.insert(partition, offset),
            Position::Offset(offset) => {
                return Err(Error::new(
                    ErrorKind::Usage,
                    format!("cannot seek to offset {offset} of {partition}"),
                ));
            }
            Position::Start => _ = queries.insert(partition, OffsetQuery::Earliest),
            Position::End => _ = queries.insert(partition, OffsetQuery::Latest),
            Position::Timestamp(ms) => _ = queries.insert(partition, OffsetQuery::Timestamp(ms)),
        }
    }
    let limit = cluster.settings().cluster.api_timeout;
    for (partition, offset) in cluster.find_offsets(queries, isolation, limit).await {
        offsets.insert(partition, offset?);
    }
    Ok(offsets)
}
