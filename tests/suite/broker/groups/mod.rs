//! The group coordinator, as raw requests see it. The tests that break no broker also run
//! against Apache Kafka.

mod consumer;
mod durability;
mod membership;
mod offsets;

use klamm_protocol::ResponseError::*;
use klamm_protocol::connection::Connection;
use klamm_protocol::messages::create_topics_request::CreatableTopic;
use klamm_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use klamm_protocol::messages::leave_group_request::MemberIdentity;
use klamm_protocol::messages::metadata_request::MetadataRequestTopic;
use klamm_protocol::messages::offset_commit_request::*;
use klamm_protocol::messages::offset_delete_request::*;
use klamm_protocol::messages::offset_fetch_request::*;
use klamm_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use klamm_protocol::messages::*;
use klamm_protocol::{Address, Api, Environment, StrBytes, Uuid};
use klamm_tests::{Testbed, eventually, unique};

use super::fixtures::{connect, versions};

/// A group of its own, a topic of two partitions, and a connection to the group's coordinator.
struct Group {
    id: GroupId,
    topic: TopicName,
    topic_id: Uuid,
    coordinator: Connection,
}

/// What OffsetFetch says of one partition: offset, leader epoch, metadata and error.
type Position = (i64, i32, Option<StrBytes>, i16);

const UNCOMMITTED: Position = (-1, -1, Some(StrBytes::new()), 0);

impl Group {
    async fn new(bootstrap: &str) -> Self {
        let name = StrBytes::from(unique("group"));
        let id = GroupId(name.clone());
        let coordinator = find_coordinator(bootstrap, &id).await;
        let mut group = Self { id, topic: TopicName(name), topic_id: Uuid::nil(), coordinator };
        group.create_topic().await;
        group
    }

    async fn call<R: Api>(&self, request: R, version: i16) -> R::Response {
        self.coordinator.call(&request, version).await.unwrap()
    }

    async fn create_topic(&mut self) {
        let topic = CreatableTopic::default().with_name(self.topic.clone());
        let topic = topic.with_num_partitions(2).with_replication_factor(-1);
        let created = self.call(CreateTopicsRequest::default().with_topics(vec![topic]), 7).await;
        assert_eq!(created.topics[0].error_code, 0);
        self.topic_id = created.topics[0].topic_id;

        let topic = MetadataRequestTopic::default().with_name(Some(self.topic.clone()));
        let request = MetadataRequest::default().with_topics(Some(vec![topic]));
        let request = request.with_allow_auto_topic_creation(false);
        eventually(async || {
            self.call(request.clone(), 12).await.topics[0].topic_id == self.topic_id
        })
        .await;
    }

    fn join_request(&self, member: &StrBytes) -> JoinGroupRequest {
        let topic = self.topic.as_bytes();
        let subscription = [b"\0\0\0\0\0\x01\0", &[topic.len() as u8][..], topic, &[0xff; 4]];
        let protocol = JoinGroupRequestProtocol::default().with_name("range".into());
        JoinGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(member.clone())
            .with_session_timeout_ms(60_000)
            .with_rebalance_timeout_ms(60_000)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol.with_metadata(subscription.concat().into())])
    }

    fn sync_request(&self, joined: &JoinGroupResponse) -> SyncGroupRequest {
        let share = |member: &join_group_response::JoinGroupResponseMember| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(member.member_id.clone().into_bytes())
        };
        SyncGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id)
            .with_protocol_type(Some("consumer".into()))
            .with_protocol_name(Some("range".into()))
            .with_assignments(joined.members.iter().map(share).collect())
    }

    async fn new_member_id(&self) -> StrBytes {
        let answer = self.call(self.join_request(&StrBytes::new()), 9).await;
        assert_eq!(answer.error_code, MemberIdRequired.code());
        answer.member_id
    }

    /// Makes the group stable with one member.
    async fn join_alone(&self) -> JoinGroupResponse {
        let joined = self.call(self.join_request(&self.new_member_id().await), 9).await;
        assert_eq!(self.call(self.sync_request(&joined), 5).await.error_code, 0);
        joined
    }

    async fn heartbeat(&self, member: &JoinGroupResponse, version: i16) -> i16 {
        let request = HeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(member.member_id.clone())
            .with_generation_id(member.generation_id);
        self.call(request, version).await.error_code
    }

    async fn leave(&self, member: &StrBytes, version: i16) -> i16 {
        let mut request = LeaveGroupRequest::default().with_group_id(self.id.clone());
        match version {
            0..=2 => request.member_id = member.clone(),
            _ => request.members = vec![MemberIdentity::default().with_member_id(member.clone())],
        }
        let answer = self.call(request, version).await;
        answer.members.first().map_or(answer.error_code, |member| member.error_code)
    }

    /// A commit from outside the group, of an offset and metadata for each partition.
    fn commit_request(&self, offsets: &[(i32, i64, Option<&str>)]) -> OffsetCommitRequest {
        let partition = |&(index, offset, metadata): &(i32, i64, Option<&str>)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
                .with_committed_leader_epoch(0)
                .with_committed_metadata(metadata.map(|text| text.to_owned().into()))
        };
        let topic = OffsetCommitRequestTopic::default()
            .with_name(self.topic.clone())
            .with_topic_id(self.topic_id)
            .with_partitions(offsets.iter().map(partition).collect());
        OffsetCommitRequest::default().with_group_id(self.id.clone()).with_topics(vec![topic])
    }

    async fn commit(&self, offset: i64) {
        let answer = self.call(self.commit_request(&[(0, offset, None)]), 10).await;
        assert_eq!(commit_errors(&answer), [0]);
    }

    /// The positions in `partitions` of the topic, or with `None` all that the group has.
    async fn fetch(&self, partitions: Option<&[i32]>, version: i16) -> Vec<Position> {
        macro_rules! positions {
            ($answer:expr) => {{
                assert_eq!($answer.error_code, 0);
                let all = $answer.topics.iter().flat_map(|topic| topic.partitions.clone());
                all.map(|p| {
                    (p.committed_offset, p.committed_leader_epoch, p.metadata, p.error_code)
                })
                .collect()
            }};
        }
        if version < 8 {
            let topic = OffsetFetchRequestTopic::default().with_name(self.topic.clone());
            let topics = partitions.map(|list| vec![topic.with_partition_indexes(list.into())]);
            let request = OffsetFetchRequest::default().with_group_id(self.id.clone());
            let answer = self.call(request.with_topics(topics), version).await;
            return positions!(answer);
        }
        let topic = OffsetFetchRequestTopics::default().with_name(self.topic.clone());
        let topic = topic.with_topic_id(self.topic_id);
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(self.id.clone())
            .with_topics(partitions.map(|list| vec![topic.with_partition_indexes(list.into())]));
        let answer =
            self.call(OffsetFetchRequest::default().with_groups(vec![group]), version).await;
        positions!(answer.groups[0])
    }

    async fn offset(&self) -> i64 {
        self.fetch(Some(&[0]), 9).await[0].0
    }

    async fn describe(&self, version: i16) -> describe_groups_response::DescribedGroup {
        let request = DescribeGroupsRequest::default().with_groups(vec![self.id.clone()]);
        let request = request.with_include_authorized_operations(version >= 3);
        self.call(request, version).await.groups.remove(0)
    }

    async fn delete(&self, version: i16) -> i16 {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.id.clone()]);
        self.call(request, version).await.results[0].error_code
    }

    /// The error of the request, or else of its one partition.
    async fn delete_offset(&self, partition: i32) -> i16 {
        let partition = OffsetDeleteRequestPartition::default().with_partition_index(partition);
        let topic = OffsetDeleteRequestTopic::default().with_name(self.topic.clone());
        let request = OffsetDeleteRequest::default().with_group_id(self.id.clone());
        let answer =
            self.call(request.with_topics(vec![topic.with_partitions(vec![partition])]), 0).await;
        answer.topics.first().map_or(answer.error_code, |topic| topic.partitions[0].error_code)
    }
}

/// Connects to the coordinator of `group`, once that is ready.
async fn find_coordinator(bootstrap: &str, group: &GroupId) -> Connection {
    let any = connect(&bootstrap.split(',').next().unwrap().parse().unwrap()).await;
    let request = FindCoordinatorRequest::default().with_key(group.0.clone());
    eventually(async || any.call(&request, 3).await.unwrap().error_code == 0).await;
    let found = any.call(&request, 3).await.unwrap();
    let coordinator = connect(&Address::new(&*found.host, found.port as u16)).await;
    let request = OffsetFetchRequest::default().with_group_id(group.clone());
    eventually(async || coordinator.call(&request, 7).await.unwrap().error_code == 0).await;
    coordinator
}

fn commit_errors(answer: &OffsetCommitResponse) -> Vec<i16> {
    let mut partitions: Vec<_> = answer.topics.iter().flat_map(|t| &t.partitions).collect();
    partitions.sort_by_key(|partition| partition.partition_index);
    partitions.iter().map(|partition| partition.error_code).collect()
}
