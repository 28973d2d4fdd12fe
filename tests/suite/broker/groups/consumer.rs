//! The consumer protocol's answers, which are Kafka's.

use klamm_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;

use super::*;

type Beat = ConsumerGroupHeartbeatRequest;

impl Group {
    fn beat(&self, member: &'static str, epoch: i32, owned: &[i32]) -> Beat {
        let topic = TopicPartitions::default().with_topic_id(self.topic_id);
        let owned = (!owned.is_empty()).then(|| topic.with_partitions(owned.to_vec()));
        Beat::default()
            .with_group_id(self.id.clone())
            .with_member_id(member.into())
            .with_member_epoch(epoch)
            .with_rebalance_timeout_ms(60_000)
            .with_subscribed_topic_names(Some(vec![self.topic.clone()]))
            .with_server_assignor(Some("range".into()))
            .with_topic_partitions(Some(owned.into_iter().collect()))
    }

    /// Repeats a member's heartbeat, at the epochs that it is given, until it has `partitions`.
    async fn beat_until(&self, mut beat: Beat, partitions: &[i32]) -> i32 {
        eventually(async || {
            let answer = self.call(beat.clone(), 1).await;
            assert_eq!(answer.error_code, 0, "{answer:?}");
            beat.member_epoch = answer.member_epoch;
            let topics = answer.assignment.unwrap().topic_partitions.into_iter();
            let mut assigned: Vec<_> = topics.flat_map(|topic| topic.partitions).collect();
            assigned.sort_unstable();
            assigned == partitions
        })
        .await;
        beat.member_epoch
    }

    async fn described(&self) -> consumer_group_describe_response::DescribedGroup {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![self.id.clone()]);
        self.call(request, 1).await.groups.remove(0)
    }

    async fn commit_code(&self, member: &'static str, epoch: i32, index: i32, version: i16) -> i16 {
        let partition = OffsetCommitRequestPartition::default().with_partition_index(index);
        let topic = OffsetCommitRequestTopic::default().with_name(self.topic.clone());
        let request = OffsetCommitRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(member.into())
            .with_generation_id_or_member_epoch(epoch)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        self.call(request, version).await.topics[0].partitions[0].error_code
    }

    async fn fetch_code(&self, member: Option<&'static str>, epoch: i32) -> i16 {
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(self.id.clone())
            .with_member_id(member.map(StrBytes::from))
            .with_member_epoch(epoch);
        let request = OffsetFetchRequest::default().with_groups(vec![group]);
        self.call(request, 9).await.groups[0].error_code
    }
}

#[tokio::test]
async fn epochs_follow_a_partition_from_one_member_to_another_and_fence_offsets() {
    let bed = Testbed::start().await;
    let group = Group::new(&bed.bootstrap_servers).await;
    assert_eq!(group.described().await.error_code, GroupIdNotFound.code());
    // Kafka's coordinator may hear of the new topic only after the join, which takes an epoch more.
    let old = group.beat_until(group.beat("a", 0, &[]), &[0, 1]).await;
    let (new, waiting) = (old + 1, group.beat_until(group.beat("b", 0, &[]), &[]).await);
    assert_eq!(group.beat_until(group.beat("a", old, &[0, 1]), &[0]).await, old);
    let described = group.described().await;
    assert_eq!((&*described.group_state, &*described.assignor_name), ("Reconciling", "range"));
    assert_eq!(group.beat_until(group.beat("a", old, &[0]), &[0]).await, new);
    assert_eq!(group.beat_until(group.beat("b", waiting, &[]), &[1]).await, new);
    let described = group.described().await;
    assert_eq!((&*described.group_state, described.group_epoch), ("Stable", new));

    let stale = StaleMemberEpoch.code();
    for (member, epoch, partition, version, code) in [
        ("a", new, 1, 9, 0),
        ("a", old, 0, 9, 0),
        ("a", old, 1, 9, stale),
        ("a", new + 1, 0, 9, stale),
        ("a", new, 0, 8, UnsupportedVersion.code()),
        ("c", new, 0, 9, UnknownMemberId.code()),
        ("", -1, 0, 9, UnknownMemberId.code()),
    ] {
        let answer = group.commit_code(member, epoch, partition, version).await;
        assert_eq!(answer, code, "{member} at epoch {epoch}, partition {partition}, v{version}");
    }
    assert_eq!((group.fetch_code(None, -1).await, group.fetch_code(Some("a"), new).await), (0, 0));
    assert_eq!(group.fetch_code(Some("a"), old).await, stale);
    assert_eq!(group.fetch_code(Some("c"), new).await, UnknownMemberId.code());
}

#[tokio::test]
async fn faulty_heartbeat_is_refused() {
    let bed = Testbed::start().await;
    let group = Group::new(&bed.bootstrap_servers).await;
    let fixed = |member, epoch| group.beat(member, epoch, &[]).with_instance_id(Some("i".into()));
    assert_eq!(group.call(fixed("a", 1), 1).await.error_code, GroupIdNotFound.code());
    let epoch = group.beat_until(fixed("a", 0), &[0, 1]).await;

    let join = || group.beat("b", 0, &[]);
    for (beat, error) in [
        (group.beat("", 0, &[]), InvalidRequest),
        (group.beat("b", 0, &[0]), InvalidRequest),
        (group.beat("b", -2, &[]), InvalidRequest),
        (group.beat("b", -3, &[]), InvalidRequest),
        (join().with_rebalance_timeout_ms(-1), InvalidRequest),
        (join().with_rack_id(Some("".into())), InvalidRequest),
        (join().with_server_assignor(Some("sticky".into())), UnsupportedAssignor),
        (join().with_subscribed_topic_regex(Some("(".into())), InvalidRegularExpression),
        (group.beat("b", epoch, &[]), UnknownMemberId),
        (group.beat("b", -1, &[]), UnknownMemberId),
        (fixed("a", epoch + 1), FencedMemberEpoch),
        (fixed("a", 0), UnreleasedInstanceId),
        (fixed("b", 0), UnreleasedInstanceId),
        (fixed("b", -2), FencedInstanceId),
    ] {
        assert_eq!(group.call(beat.clone(), 1).await.error_code, error.code(), "{beat:?}");
    }
}

#[tokio::test]
async fn group_is_listed_by_its_type_and_deleted_once_it_is_empty() {
    let bed = Testbed::start().await;
    let group = Group::new(&bed.bootstrap_servers).await;
    // The first version leaves it to the broker to make the id.
    let id = group.call(group.beat("", 0, &[]), 0).await.member_id.unwrap();
    let list = ListGroupsRequest::default().with_types_filter(vec!["Consumer".into()]);
    let listed = group.call(list, 5).await.groups.into_iter().find(|g| g.group_id == group.id);
    assert_eq!(listed.unwrap().protocol_type, *"consumer");

    let delete = DeleteGroupsRequest::default().with_groups_names(vec![group.id.clone()]);
    assert_eq!(group.call(delete.clone(), 2).await.results[0].error_code, NonEmptyGroup.code());
    let left = group.call(group.beat("", -1, &[]).with_member_id(id), 0).await;
    assert_eq!((left.error_code, left.member_epoch), (0, -1));
    assert_eq!(group.described().await.group_state, *"Empty");
    assert_eq!(group.call(delete, 2).await.results[0].error_code, 0);
    assert_eq!(group.described().await.error_code, GroupIdNotFound.code());
}
