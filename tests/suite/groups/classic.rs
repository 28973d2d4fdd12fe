//! What only the classic protocol has: rounds, generations and a leader that assigns.

use klamm::assignor::{self, Assignor, Member, Topics};
use klamm_tests::Gate;

use super::*;

#[tokio::test]
async fn eager_member_gives_up_everything_and_a_cooperative_one_only_what_moves() {
    for (assignor, revoked) in [("range", 4), ("cooperative-sticky", 2)] {
        let (scene, diary) = (Scene::new(4).await, Diary::default());
        let member = || scene.member().set("partition.assignment.strategy", assignor);
        let first = member().listener(diary.clone()).build().await.unwrap();
        diary.reads(&["+0,1,2,3"]).await;
        let second = member().build().await.unwrap();
        until_shares_are(&[&first, &second], &[2, 2]).await;
        assert_eq!(diary.0.lock()[1].split(',').count(), revoked);
        second.close().await.unwrap();
        until_shares_are(&[&first], &[4]).await;
    }
}

#[derive(Debug)]
struct AllToOne;

impl Assignor for AllToOne {
    fn name(&self) -> &str {
        "all-to-one"
    }

    fn assign(&self, topics: &Topics, members: &[Member]) -> Vec<Vec<TopicPartition>> {
        let mut shares = vec![Vec::new(); members.len()];
        shares[0].extend(
            topics.partition_counts().map(|(topic, _)| TopicPartition::new(topic.clone(), 2)),
        );
        shares
    }
}

#[tokio::test]
async fn program_s_own_assignor_decides_and_one_that_nobody_shares_is_an_error() {
    let scene = Scene::new(3).await;
    let own = scene.member().assignor(AllToOne).build().await.unwrap();
    eventually(async || own.assignment() == [scene.topic.partition(2)]).await;
    let mut other = scene.member().build().await.unwrap();
    let error = within(other.recv()).await.unwrap_err();
    assert!(error.to_string().contains("INCONSISTENT_GROUP_PROTOCOL"), "{error}");
}

#[tokio::test]
async fn revocation_waits_for_the_lent_record_and_delivers_none_after_it() {
    let (scene, diary) = (Scene::new(1).await, Diary::default());
    scene.bed.fill(&scene.topic, 0, 0..10).await;
    let mut first = scene.proxied_member().await.listener(diary.clone()).build().await.unwrap();
    take(&mut first, 3).await;

    let second = scene.member().build().await.unwrap();
    eventually(async || scene.member_count().await == 2).await;
    scene.await_heartbeats().await;
    assert_eq!((scene.committed(0).await, diary.0.lock().len()), (None, 1));

    drop(second);
    assert_eq!(take(&mut first, 1).await, [3]);
    diary.reads(&["+0", "-0", "+0"]).await;
    assert_eq!(scene.committed(0).await, Some(3));
}

#[tokio::test]
async fn commit_that_meets_a_revocation_s_own_succeeds() {
    let scene = Scene::new(1).await;
    scene.bed.fill(&scene.topic, 0, 0..5).await;
    let mut first = scene.proxied_member().await.build().await.unwrap();
    take(&mut first, 2).await;
    first.commit().await.unwrap();

    let gate = scene.bed.proxy.hold_answer::<OffsetCommitRequest>();
    let _second = scene.member().build().await.unwrap();
    gate.reached().await;
    within(async { tokio::join!(biased; first.commit(), async { gate.open() }) }).await.0.unwrap();
}

#[tokio::test]
async fn member_that_closes_in_mid_rebalance_still_commits() {
    let scene = Scene::new(1).await;
    scene.bed.fill(&scene.topic, 0, 0..5).await;
    let mut first =
        scene.proxied_member().await.assignor(assignor::CooperativeSticky).build().await.unwrap();
    take(&mut first, 4).await;

    let gate = scene.bed.proxy.hold_answer::<JoinGroupRequest>();
    let _second = scene.member().assignor(assignor::CooperativeSticky).build().await.unwrap();
    gate.reached().await;
    within(async { tokio::join!(biased; first.close(), async { gate.open() }) }).await.0.unwrap();
    assert_eq!(scene.committed(0).await, Some(3));
}

#[tokio::test]
async fn member_that_cannot_reach_its_coordinator_stops_at_the_session_timeout() {
    let (scene, diary) = (Scene::new(1).await, Diary::default());
    let builder = scene.proxied_member().await.session_timeout(Duration::from_secs(1));
    let consumer = builder.listener(diary.clone()).build().await.unwrap();
    diary.reads(&["+0"]).await;
    scene.bed.proxy.take_down(None);
    diary.reads(&["+0", "!0"]).await;
    assert_eq!(consumer.assignment(), []);
    scene.bed.proxy.heal();
    diary.reads(&["+0", "!0", "+0"]).await;
}

#[tokio::test]
async fn commit_from_a_generation_that_has_passed_means_the_partitions_are_lost() {
    let (scene, diary) = (Scene::new(1).await, Diary::default());
    scene.bed.fill(&scene.topic, 0, 0..1).await;
    let mut consumer = scene.proxied_member().await.listener(diary.clone()).build().await.unwrap();
    take(&mut consumer, 1).await;
    scene.bed.proxy.once(|request: &mut OffsetCommitRequest| {
        request.generation_id_or_member_epoch += 7;
        Reaction::Pass
    });
    assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::NotAssigned);
    diary.reads(&["+0", "!0", "+0"]).await;
    assert_eq!(take(&mut consumer, 1).await, [0]);
}

#[tokio::test]
async fn commit_during_a_cooperative_rebalance_waits_for_it_and_loses_nothing() {
    let (scene, diary) = (Scene::new(1).await, Diary::default());
    scene.bed.fill(&scene.topic, 0, 0..5).await;
    let builder = scene.proxied_member().await.assignor(assignor::CooperativeSticky);
    let mut first = builder.listener(diary.clone()).build().await.unwrap();
    take(&mut first, 1).await;

    let gate = scene.bed.proxy.hold_answer::<JoinGroupRequest>();
    let _second = scene.member().assignor(assignor::CooperativeSticky).build().await.unwrap();
    gate.reached().await;
    assert_eq!(take(&mut first, 2).await, [1, 2], "records flow during the rebalance");
    within(async { tokio::join!(biased; first.commit(), async { gate.open() }) }).await.0.unwrap();

    let is_of_interest =
        |key: &ApiKey| matches!(key, ApiKey::JoinGroup | ApiKey::SyncGroup | ApiKey::OffsetCommit);
    let history: Vec<_> =
        scene.bed.proxy.history().into_iter().map(|(key, _)| key).filter(is_of_interest).collect();
    assert!(
        history.ends_with(&[ApiKey::JoinGroup, ApiKey::SyncGroup, ApiKey::OffsetCommit]),
        "{history:?}"
    );
    assert_eq!((scene.committed(0).await, diary.0.lock().len()), (Some(3), 1));
}

#[tokio::test]
async fn offsets_that_arrive_after_another_rebalance_still_start_their_partitions() {
    let scene = Scene::new(1).await;
    scene.bed.fill(&scene.topic, 0, 0..1).await;
    let proxy = &scene.bed.proxy;
    let loading = ResponseError::CoordinatorLoadInProgress.code();
    proxy.always::<OffsetFetchRequest>(move |_| {
        Reaction::edit(move |answer: &mut OffsetFetchResponse| {
            answer.groups[0].error_code = loading
        })
    });
    let builder =
        scene.member_of(&scene.bed.proxied_client().await).assignor(assignor::CooperativeSticky);
    let mut first = builder.build().await.unwrap();
    eventually(async || !proxy.requests::<OffsetFetchRequest>().is_empty()).await;

    let _second = scene.member().assignor(assignor::CooperativeSticky).build().await.unwrap();
    let turns = || {
        proxy
            .history()
            .into_iter()
            .map(|(key, _)| key)
            .filter(|key| matches!(key, ApiKey::SyncGroup | ApiKey::Heartbeat))
            .collect::<Vec<_>>()
    };
    eventually(async || {
        proxy.requests::<SyncGroupRequest>().len() >= 2
            && turns().ends_with(&[ApiKey::Heartbeat; 3])
    })
    .await;
    proxy.heal();
    assert_eq!(take(&mut first, 1).await, [0]);
}

#[tokio::test]
async fn join_that_is_held_past_the_request_timeout_leaves_no_ghost() {
    let scene = Scene::new(1).await;
    let kafka =
        scene.bed.proxied().request_timeout(Duration::from_secs(1)).connect().await.unwrap();
    let gate = Gate::default();
    let held = gate.clone();
    scene.bed.proxy.always(move |request: &mut JoinGroupRequest| {
        match request.member_id.is_empty() {
            true => Reaction::Pass,
            false => Reaction::HoldAnswer(held.clone()),
        }
    });
    let consumer = scene.member_of(&kafka).build().await.unwrap();
    gate.reached().await;
    let joins = scene.bed.proxy.requests::<JoinGroupRequest>().len();

    // An ordinary request that is held as long is given up and sent again.
    scene.bed.proxy.hold_answer::<ListGroupsRequest>();
    kafka.admin().list_groups().await.unwrap();
    assert!(scene.bed.proxy.requests::<ListGroupsRequest>().len() > 1);
    gate.open();
    until_shares_are(&[&consumer], &[1]).await;
    assert_eq!(
        (scene.bed.proxy.requests::<JoinGroupRequest>().len(), scene.member_count().await),
        (joins, 1)
    );
}

#[tokio::test]
async fn close_does_not_wait_for_a_join_that_is_held() {
    let scene = Scene::new(1).await;
    scene.bed.fill(&scene.topic, 0, 0..1).await;
    let mut busy = scene.member().build().await.unwrap();
    take(&mut busy, 1).await;
    let joining = scene.member().close_timeout(Duration::from_secs(3600)).build().await.unwrap();
    eventually(async || scene.member_count().await == 2).await;
    within(joining.close()).await.unwrap();
    assert_eq!(scene.member_count().await, 1);
}

#[tokio::test]
async fn members_get_the_partitions_that_have_a_replica_in_their_racks() {
    for assignor in ["range", "sticky", "cooperative-sticky"] {
        let scene = Scene::new(4).await;
        scene.bed.proxy.always::<MetadataRequest>(|_| Reaction::edit(place_in_racks));
        let member = async |rack| {
            let member = scene.proxied_member().await.set("client.rack", rack);
            member.set("partition.assignment.strategy", assignor).build().await.unwrap()
        };
        let east = member("east").await;
        until_shares_are(&[&east], &[4]).await;
        let west = member("west").await;
        until_shares_are(&[&east, &west], &[2, 2]).await;
        assert_eq!(east.assignment(), [0, 3].map(|n| scene.topic.partition(n)), "{assignor}");
    }
}

/// Puts the replicas of partitions 0 and 3 in the east, and the others in the west.
fn place_in_racks(metadata: &mut MetadataResponse) {
    for (id, rack) in [(100, "east"), (101, "west")] {
        let broker = metadata.brokers[0].clone().with_node_id(BrokerId(id));
        metadata.brokers.push(broker.with_rack(Some(rack.into())));
    }
    for partition in metadata.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        let is_in_the_west = partition.partition_index % 3 != 0;
        partition.replica_nodes = vec![BrokerId(100 + i32::from(is_in_the_west))];
    }
}
