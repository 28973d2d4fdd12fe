//! Committing, fetching and deleting offsets.

use super::*;

#[tokio::test]
async fn offset_committed_in_any_version_is_fetched_in_every_version() {
    let testbed = Testbed::start().await;
    let group = Group::new(&testbed.bootstrap_servers).await;
    for written in versions::<OffsetCommitRequest>() {
        let request = group.commit_request(&[(0, written.into(), Some("note"))]);
        assert_eq!(commit_errors(&group.call(request, written).await), [0]);
        for read in versions::<OffsetFetchRequest>() {
            let epoch = if written >= 6 && read >= 5 { 0 } else { -1 };
            let expected = [(written.into(), epoch, Some("note".into()), 0)];
            assert_eq!(group.fetch(Some(&[0]), read).await, expected);
            if read >= 2 {
                assert_eq!(group.fetch(None, read).await, expected);
            }
        }
    }
}

#[tokio::test]
async fn fetched_metadata_is_never_null() {
    let testbed = Testbed::start().await;
    let group = Group::new(&testbed.bootstrap_servers).await;
    for version in versions::<OffsetFetchRequest>() {
        assert_eq!(group.fetch(Some(&[0, 9]), version).await, [UNCOMMITTED; 2]);
    }
    group.commit(5).await;
    assert_eq!(group.fetch(Some(&[0, 1]), 10).await, [(5, 0, Some("".into()), 0), UNCOMMITTED]);
}

#[tokio::test]
async fn each_partition_of_a_commit_is_judged_alone() {
    let testbed = Testbed::start().await;
    let mut group = Group::new(&testbed.bootstrap_servers).await;
    let (longest, too_long) = ("é".repeat(4096), "m".repeat(4097));
    let request =
        group.commit_request(&[(0, 1, Some(&longest)), (1, 1, Some(&too_long)), (2, 1, None)]);
    let (too_large, unknown) = (OffsetMetadataTooLarge.code(), UnknownTopicOrPartition.code());
    assert_eq!(commit_errors(&group.call(request, 10).await), [0, too_large, unknown]);
    assert_eq!(group.fetch(None, 10).await, [(1, 0, Some(longest.into()), 0)]);

    (group.topic, group.topic_id) = (TopicName("groups-missing".into()), Uuid::from_u128(77));
    for (version, error) in [(9, unknown), (10, UnknownTopicId.code())] {
        let answer = group.call(group.commit_request(&[(0, 1, None)]), version).await;
        assert_eq!(commit_errors(&answer), [error]);
    }
    assert_eq!(group.fetch(Some(&[0]), 9).await, [UNCOMMITTED]);
    assert_eq!(
        group.fetch(Some(&[0]), 10).await,
        [(-1, -1, Some("".into()), UnknownTopicId.code())]
    );
}

#[tokio::test]
async fn commit_must_come_from_the_current_generation() {
    let testbed = Testbed::start().await;
    let group = Group::new(&testbed.bootstrap_servers).await;
    let commit = async |member: &StrBytes, generation, version| {
        let request = group.commit_request(&[(0, 1, None)]).with_member_id(member.clone());
        commit_errors(
            &group.call(request.with_generation_id_or_member_epoch(generation), version).await,
        )
    };
    assert_eq!(commit(&"made-up".into(), 1, 8).await, [IllegalGeneration.code()]);
    assert_eq!(commit(&"made-up".into(), 1, 9).await, [GroupIdNotFound.code()]);

    let member = group.join_alone().await.member_id;
    assert_eq!(commit(&StrBytes::new(), -1, 9).await, [UnknownMemberId.code()]);
    assert_eq!(commit(&member, 2, 9).await, [IllegalGeneration.code()]);
    assert_eq!(commit(&member, 1, 9).await, [0]);
}

#[tokio::test]
async fn pipelined_commits_apply_in_order() {
    let testbed = Testbed::start().await;
    let group = Group::new(&testbed.bootstrap_servers).await;
    let send = |offset| group.coordinator.call(&group.commit_request(&[(0, offset, None)]), 9);
    let commits: Vec<_> = (1..=100).rev().map(send).collect();
    assert_eq!(group.offset().await, 1);
    for commit in commits {
        assert_eq!(commit_errors(&commit.await.unwrap()), [0]);
    }
}

#[tokio::test]
async fn group_and_offsets_can_be_deleted_once_the_members_have_left() {
    let testbed = Testbed::start().await;
    let group = Group::new(&testbed.bootstrap_servers).await;
    assert_eq!(group.delete_offset(0).await, GroupIdNotFound.code());
    group.commit(1).await;
    let member = group.join_alone().await.member_id;
    assert_eq!(group.delete_offset(0).await, GroupSubscribedToTopic.code());
    assert_eq!(group.delete(3).await, NonEmptyGroup.code());

    group.leave(&member, 5).await;
    assert_eq!(group.delete_offset(2).await, UnknownTopicOrPartition.code());
    assert_eq!((group.delete_offset(0).await, group.offset().await), (0, -1));
    for version in versions::<DeleteGroupsRequest>() {
        group.commit(2).await;
        assert_eq!((group.delete(version).await, group.offset().await), (0, -1));
        assert_eq!(group.delete(version).await, GroupIdNotFound.code());
    }
}

#[tokio::test]
async fn topic_that_is_created_again_has_no_offsets() {
    let testbed = Testbed::start().await;
    let mut group = Group::new(&testbed.bootstrap_servers).await;
    group.commit(7).await;
    let request = DeleteTopicsRequest::default().with_topic_names(vec![group.topic.clone()]);
    assert_eq!(group.call(request.with_timeout_ms(30_000), 5).await.responses[0].error_code, 0);
    group.create_topic().await;
    eventually(async || group.fetch(None, 9).await.is_empty()).await;
}
