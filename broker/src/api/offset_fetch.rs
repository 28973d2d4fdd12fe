//! OffsetFetch: read groups' positions. Older versions are served as a batch of one group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use klamm_protocol::messages::offset_fetch_request::*;
use klamm_protocol::messages::offset_fetch_response::*;
use klamm_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use klamm_protocol::{ResponseError, StrBytes};

use super::Services;
use crate::group::{Committed, Offsets, Shard};
use crate::metadata::Image;
use crate::server::{Call, Reply};

const FIRST_VERSION_WITH_GROUP_ERROR: i16 = 2;
const FIRST_BATCHED_VERSION: i16 = 8;
const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 10;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: OffsetFetchRequest,
) -> Reply {
    let (version, require_stable) = (call.version, request.require_stable);
    let mut groups = if version >= FIRST_BATCHED_VERSION { request.groups } else { batch(request) };
    drop_repeats(&mut groups);

    let fetch = |group: &OffsetFetchRequestGroup, shard: &mut Shard, image: &Image| {
        shard.admit_fetch(&group.group_id, group.member_id.as_ref(), group.member_epoch)?;
        let none = Offsets::default();
        let offsets = shard.offsets(&group.group_id).unwrap_or(&none);
        let view = View { offsets, require_stable };
        Ok(match &group.topics {
            Some(topics) => topics.iter().map(|t| fetch_topic(t, view, image, version)).collect(),
            None => fetch_all(view),
        })
    };
    let pending = services.groups.apply_each(&groups, |group| &group.group_id, fetch).await;
    Reply::later(async move {
        let mut answers = Vec::with_capacity(groups.len());
        for (group, pending) in groups.into_iter().zip(pending) {
            let answer = match pending.durable().await.flatten() {
                Ok(topics) => OffsetFetchResponseGroup::default().with_topics(topics),
                Err(error) => refused(&group, error, version),
            };
            answers.push(answer.with_group_id(group.group_id));
        }
        call.reply(&match answers.pop_if(|_| version < FIRST_BATCHED_VERSION) {
            Some(only) => unbatch(only),
            None => OffsetFetchResponse::default().with_groups(answers),
        })
    })
}

/// A group's offsets as one request wants them.
#[derive(Clone, Copy)]
struct View<'a> {
    offsets: &'a Offsets,
    /// Whether an offset that an open transaction may yet replace is refused.
    require_stable: bool,
}

impl View<'_> {
    fn answer(self, topic: &StrBytes, index: i32) -> OffsetFetchResponsePartitions {
        if self.require_stable && self.offsets.is_pending(topic, index) {
            return failed(index, ResponseError::UnstableOffsetCommit);
        }
        position(index, self.offsets.get(topic, index))
    }
}

/// Repeats would let a short request ask for an answer of any size.
fn drop_repeats(groups: &mut Vec<OffsetFetchRequestGroup>) {
    let mut whole = BTreeSet::new();
    groups.retain(|group| group.topics.is_some() || whole.insert(group.group_id.clone()));

    let mut asked = BTreeMap::<_, BTreeSet<i32>>::new();
    for OffsetFetchRequestGroup { group_id, topics, .. } in groups {
        for OffsetFetchRequestTopics { name, topic_id, partition_indexes, .. } in
            topics.iter_mut().flatten()
        {
            let asked = asked.entry((&*group_id, &*name, *topic_id)).or_default();
            partition_indexes.retain(|&index| asked.insert(index));
        }
    }
}

fn fetch_topic(
    asked: &OffsetFetchRequestTopics,
    view: View<'_>,
    image: &Image,
    version: i16,
) -> OffsetFetchResponseTopics {
    let name: &StrBytes = match image.topic_by_id(asked.topic_id) {
        _ if version < FIRST_VERSION_WITH_TOPIC_IDS => &asked.name,
        Some(topic) => &topic.name,
        None => return answer_topic(asked, |index| failed(index, ResponseError::UnknownTopicId)),
    };
    answer_topic(asked, |index| view.answer(name, index))
}

fn fetch_all(view: View<'_>) -> Vec<OffsetFetchResponseTopics> {
    let topics = view.offsets.by_topic().iter().map(|(name, partitions)| {
        OffsetFetchResponseTopics::default()
            .with_name(TopicName(name.clone()))
            .with_topic_id(partitions.values().next().map(|c| c.topic_id).unwrap_or_default())
            .with_partitions(partitions.keys().map(|&index| view.answer(name, index)).collect())
    });
    topics.collect()
}

fn answer_topic(
    asked: &OffsetFetchRequestTopics,
    answer: impl Fn(i32) -> OffsetFetchResponsePartitions,
) -> OffsetFetchResponseTopics {
    OffsetFetchResponseTopics::default()
        .with_name(asked.name.clone())
        .with_topic_id(asked.topic_id)
        .with_partitions(asked.partition_indexes.iter().copied().map(answer).collect())
}

/// The schema allows null metadata, but some clients fail on it.
fn position(index: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.map_or(-1, |committed| committed.offset))
        .with_committed_leader_epoch(committed.map_or(-1, |committed| committed.leader_epoch))
        .with_metadata(Some(committed.map(|c| c.metadata.clone()).unwrap_or_default()))
}

fn failed(index: i32, error: ResponseError) -> OffsetFetchResponsePartitions {
    position(index, None).with_error_code(error.code())
}

fn refused(
    group: &OffsetFetchRequestGroup,
    error: ResponseError,
    version: i16,
) -> OffsetFetchResponseGroup {
    let answer = OffsetFetchResponseGroup::default();
    if version >= FIRST_VERSION_WITH_GROUP_ERROR {
        return answer.with_error_code(error.code());
    }
    let topics = group.topics.iter().flatten();
    answer.with_topics(topics.map(|t| answer_topic(t, |index| failed(index, error))).collect())
}

fn batch(request: OffsetFetchRequest) -> Vec<OffsetFetchRequestGroup> {
    let topic = |topic: OffsetFetchRequestTopic| {
        OffsetFetchRequestTopics::default()
            .with_name(topic.name)
            .with_partition_indexes(topic.partition_indexes)
    };
    let topics = request.topics.map(|topics| topics.into_iter().map(topic).collect());
    vec![OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics)]
}

fn unbatch(group: OffsetFetchResponseGroup) -> OffsetFetchResponse {
    let partition = |partition: OffsetFetchResponsePartitions| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    };
    let topic = |topic: OffsetFetchResponseTopics| {
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(topic.partitions.into_iter().map(partition).collect())
    };
    OffsetFetchResponse::default()
        .with_error_code(group.error_code)
        .with_topics(group.topics.into_iter().map(topic).collect())
}
