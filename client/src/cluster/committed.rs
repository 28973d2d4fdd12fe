//! Reads the offsets that groups have committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join_all;
use klamm_protocol::connection::Connection;
use klamm_protocol::messages::offset_fetch_request::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use klamm_protocol::{ResponseError, StrBytes, Uuid};

use crate::error::{Error, ErrorKind, Result};
use crate::topic::{TopicPartition, by_topic, wire_name, wire_text};

const FIRST_VERSION_WITH_STABLE_OFFSETS: i16 = 7;
const FIRST_BATCHED_VERSION: i16 = 8;
/// Later versions name topics by id, which a deleted topic no longer has.
const LAST_VERSION_WITH_NAMES: i16 = 9;

/// A group's place in a partition: the offset of the next record that it will read.
#[derive(Debug, Clone, Eq)]
#[non_exhaustive]
pub struct CommittedOffset {
    /// The next offset to read.
    pub offset: i64,
    /// The leader epoch of the record before it, if known.
    pub leader_epoch: Option<i32>,
    /// The committer's own note.
    pub metadata: String,
    /// The topic that it was reached in, of those that have had the name. Nil if unknown.
    pub(crate) topic_id: Uuid,
}

impl CommittedOffset {
    /// `offset`, with a note that is stored beside it.
    pub fn with_metadata(offset: i64, metadata: impl Into<String>) -> Self {
        Self { offset, leader_epoch: None, metadata: metadata.into(), topic_id: Uuid::nil() }
    }
}

impl PartialEq for CommittedOffset {
    fn eq(&self, other: &Self) -> bool {
        (self.offset, self.leader_epoch, &self.metadata)
            == (other.offset, other.leader_epoch, &other.metadata)
    }
}

impl From<i64> for CommittedOffset {
    fn from(offset: i64) -> Self {
        Self::with_metadata(offset, "")
    }
}

/// `None` only where the coordinator says that nothing is committed.
pub(crate) type CommittedOffsets = BTreeMap<TopicPartition, Option<CommittedOffset>>;

/// Asks one coordinator for the offsets of `groups`, and answers in the same order.
///
/// With `partitions`, the answer has each of them, and waits for transactions that are about to
/// move them. Without, it has every partition that the group has committed in.
pub(crate) async fn fetch_committed(
    connection: &Connection,
    groups: &[&str],
    partitions: Option<&[TopicPartition]>,
) -> Result<Vec<Result<CommittedOffsets>>> {
    let version = connection.version::<OffsetFetchRequest>(2..=LAST_VERSION_WITH_NAMES)?;
    let stable = partitions.is_some() && version >= FIRST_VERSION_WITH_STABLE_OFFSETS;
    let request = OffsetFetchRequest::default().with_require_stable(stable);

    // The two forms of the request have the same fields in different types.
    macro_rules! topics {
        ($topic:ty) => {
            partitions.map(|partitions| {
                let topics =
                    by_topic(partitions.iter().map(|p| (&p.topic, p.partition))).into_iter();
                let topic = |(name, numbers): (&Arc<str>, _)| {
                    <$topic>::default().with_name(wire_name(name)).with_partition_indexes(numbers)
                };
                topics.map(topic).collect()
            })
        };
    }
    macro_rules! offsets {
        ($answer:expr) => {{
            let rows = $answer.topics.iter().flat_map(|topic| {
                let name = Arc::<str>::from(topic.name.as_str());
                topic.partitions.iter().map(move |p| {
                    let offset =
                        committed(p.committed_offset, p.committed_leader_epoch, &p.metadata);
                    (TopicPartition::new(name.clone(), p.partition_index), p.error_code, offset)
                })
            });
            gather($answer.error_code, rows, partitions.unwrap_or_default())
        }};
    }

    if version < FIRST_BATCHED_VERSION {
        let calls = groups.iter().map(|group| {
            let request = request.clone().with_group_id(wire_text(group).into());
            connection.call(&request.with_topics(topics!(OffsetFetchRequestTopic)), version)
        });
        return Ok(try_join_all(calls).await?.iter().map(|answer| offsets!(answer)).collect());
    }
    let asked = groups.iter().map(|group| {
        let asked = OffsetFetchRequestGroup::default().with_group_id(wire_text(group).into());
        asked.with_topics(topics!(OffsetFetchRequestTopics))
    });
    let response = connection.call(&request.with_groups(asked.collect()), version).await?;
    let answers: BTreeMap<_, _> =
        response.groups.iter().map(|g| (g.group_id.as_str(), g)).collect();
    let ordered = groups.iter().map(|group| {
        let answer = answers.get(group).ok_or_else(|| left_out("the group"))?;
        offsets!(answer)
    });
    Ok(ordered.collect())
}

fn committed(
    offset: i64,
    leader_epoch: i32,
    metadata: &Option<StrBytes>,
) -> Option<CommittedOffset> {
    (offset >= 0).then(|| CommittedOffset {
        offset,
        leader_epoch: Some(leader_epoch).filter(|epoch| *epoch >= 0),
        metadata: metadata.as_deref().unwrap_or_default().to_owned(),
        topic_id: Uuid::nil(),
    })
}

/// An error or a gap in the answer must never read as "nothing committed".
fn gather(
    group_code: i16,
    rows: impl Iterator<Item = (TopicPartition, i16, Option<CommittedOffset>)>,
    required: &[TopicPartition],
) -> Result<CommittedOffsets> {
    if group_code == ResponseError::GroupIdNotFound.code() {
        return Ok(required.iter().map(|partition| (partition.clone(), None)).collect());
    }
    Error::check(group_code)?;
    let offsets = rows
        .map(|(partition, code, offset)| {
            Error::check(code).map_err(|error| error.context(&partition))?;
            Ok((partition, offset))
        })
        .collect::<Result<CommittedOffsets>>()?;
    match required.iter().find(|partition| !offsets.contains_key(partition)) {
        Some(partition) => Err(left_out(partition)),
        None => Ok(offsets),
    }
}

fn left_out(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Connection, format!("the coordinator left {what} out of its answer"))
}
