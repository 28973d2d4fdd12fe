//! What holds under both protocols. Each test runs once under each.

use klamm::OffsetReset;

use super::*;

macro_rules! under_each_protocol {
    ($($test:ident,)*) => {$(
        mod $test {
            #[tokio::test]
            async fn classic() {
                super::$test(klamm::GroupProtocol::Classic).await;
            }

            #[tokio::test]
            async fn consumer() {
                super::$test(klamm::GroupProtocol::Consumer).await;
            }
        }
    )*};
}

under_each_protocol! {
    members_that_come_and_go_get_each_record_once_under_every_assignor,
    member_that_has_committed_does_not_hold_up_a_rebalance,
    stalled_member_loses_its_partitions_and_returns_without_its_old_offsets,
    member_follows_its_coordinator_without_a_rebalance,
    partition_added_under_a_live_group_is_read_from_its_start_even_with_latest,
    pattern_takes_in_topics_that_appear_later,
    unsubscribing_leaves_the_group_and_the_consumer_can_start_again,
    cancelled_unsubscribe_ends_before_the_next_assignment_begins,
    listener_seeks_before_anything_is_fetched_and_commits_before_letting_go,
    failing_listener_is_reported_and_its_partitions_stay_paused,
    static_member_that_restarts_gets_its_partitions_back_and_disturbs_nobody,
    of_two_members_with_one_instance_id_one_stops_for_good,
    static_member_that_stalled_does_not_take_its_place_back_from_a_successor,
    new_id_of_a_static_member_outlasts_a_crash_of_our_broker,
}

async fn members_that_come_and_go_get_each_record_once_under_every_assignor(
    protocol: GroupProtocol,
) {
    for assignor in assignors(protocol) {
        let scene = Scene::under(protocol, 6).await;
        for partition in 0..6 {
            scene.bed.fill(&scene.topic, partition, 0..50).await;
        }
        let seen = Mutex::new(Vec::new());
        // Each member joins once the group has got so far, and leaves after so many records.
        let member = async |join_at: usize, quota: usize| {
            eventually(async || seen.lock().len() >= join_at).await;
            let mut consumer = scene.member_asking_for(assignor).build().await.unwrap();
            let mut taken = 0;
            while taken < quota && seen.lock().len() < 300 {
                if let Ok(record) = tokio::time::timeout(SOON, consumer.recv()).await {
                    let record = record.unwrap();
                    seen.lock().push((record.partition(), record.offset()));
                    taken += 1;
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            }
            consumer.commit().await.unwrap();
            consumer.close().await.unwrap();
        };
        within(async { tokio::join!(member(0, 300), member(10, 30), member(60, 300)) }).await;

        let mut seen = seen.into_inner();
        seen.sort();
        assert!(
            seen.into_iter().eq((0..6).flat_map(|p| (0..50).map(move |offset| (p, offset)))),
            "{assignor}"
        );
    }
}

async fn member_that_has_committed_does_not_hold_up_a_rebalance(protocol: GroupProtocol) {
    let scene = Scene::under(protocol, 2).await;
    scene.bed.fill(&scene.topic, 0, 0..10).await;
    let mut first = scene.member().build().await.unwrap();
    take(&mut first, 3).await;
    first.commit().await.unwrap();
    let second = scene.member().build().await.unwrap();
    until_shares_are(&[&first, &second], &[1, 1]).await;
    assert_eq!(scene.committed(0).await, Some(3));
}

async fn stalled_member_loses_its_partitions_and_returns_without_its_old_offsets(
    protocol: GroupProtocol,
) {
    let (scene, diary) = (Scene::under(protocol, 1).await, Diary::default());
    scene.bed.fill(&scene.topic, 0, 0..10).await;
    let builder = scene.member().max_poll_interval(Duration::from_secs(1)).listener(diary.clone());
    let mut stalled = builder.build().await.unwrap();
    take(&mut stalled, 2).await;
    diary.reads(&["+0", "!0"]).await;

    let mut successor = scene.member().build().await.unwrap();
    take(&mut successor, 7).await;
    successor.commit().await.unwrap();
    successor.close().await.unwrap();

    assert_eq!(stalled.commit().await.unwrap_err().kind(), ErrorKind::NotAssigned);
    assert_eq!((take(&mut stalled, 1).await, scene.committed(0).await), (vec![7], Some(7)));
}

async fn member_follows_its_coordinator_without_a_rebalance(protocol: GroupProtocol) {
    let (scene, diary) = (Scene::under(protocol, 1).await, Diary::default());
    let _consumer = scene.proxied_member().await.listener(diary.clone()).build().await.unwrap();
    diary.reads(&["+0"]).await;
    let proxy = &scene.bed.proxy;
    let (lookups, moved) =
        (proxy.requests::<FindCoordinatorRequest>().len(), ResponseError::NotCoordinator.code());
    proxy.once::<HeartbeatRequest>(move |_| {
        Reaction::Answer(HeartbeatResponse::default().with_error_code(moved))
    });
    proxy.once::<ConsumerGroupHeartbeatRequest>(move |_| {
        Reaction::Answer(ConsumerGroupHeartbeatResponse::default().with_error_code(moved))
    });
    scene.await_heartbeats().await;
    assert!(
        proxy.requests::<FindCoordinatorRequest>().len() > lookups && diary.0.lock().len() == 1
    );
}

async fn partition_added_under_a_live_group_is_read_from_its_start_even_with_latest(
    protocol: GroupProtocol,
) {
    let scene = Scene::under(protocol, 1).await;
    let mut consumer =
        scene.proxied_member().await.offset_reset(OffsetReset::Latest).build().await.unwrap();
    within(consumer.poll_progress()).await.unwrap();
    let gate = match protocol {
        GroupProtocol::Classic => scene.bed.proxy.hold_requests::<JoinGroupRequest>(),
        GroupProtocol::Consumer => scene.bed.proxy.hold_requests::<ConsumerGroupHeartbeatRequest>(),
    };
    scene.bed.kafka.admin().grow_topic(&scene.topic, 2).await.unwrap();
    scene.bed.fill(&scene.topic, 1, 0..2).await;
    gate.open();
    assert_eq!(take(&mut consumer, 2).await, [0, 1]);
}

async fn pattern_takes_in_topics_that_appear_later(protocol: GroupProtocol) {
    let bed = Testbed::start().await;
    let kafka = bed.proxied().metadata_max_age(SOON).connect().await.unwrap();
    for group in [Some(unique("group")), None] {
        let prefix = unique("pattern");
        let builder = kafka
            .consumer()
            .protocol(protocol)
            .subscribe_matching(format!("{prefix}-[ab]"))
            .fetch_max_wait(SOON);
        let mut consumer =
            group.into_iter().fold(builder, ConsumerBuilder::group).build().await.unwrap();
        for (suffix, is_matched) in [("ab", false), ("a", true), ("b", true)] {
            let topic = Text::new(format!("{prefix}-{suffix}"));
            bed.kafka.admin().create_topic(NewTopic::new(&topic)).await.unwrap();
            bed.fill(&topic, 0, 0..1).await;
            assert!(!is_matched || within(consumer.recv()).await.unwrap().is_from(&topic));
        }
    }
}

async fn unsubscribing_leaves_the_group_and_the_consumer_can_start_again(protocol: GroupProtocol) {
    let scene = Scene::under(protocol, 1).await;
    scene.bed.fill(&scene.topic, 0, 0..5).await;
    let mut consumer = scene.member().build().await.unwrap();
    take(&mut consumer, 3).await;
    assert_eq!(
        consumer.assign([scene.topic.partition(0)]).await.unwrap_err().kind(),
        ErrorKind::Usage
    );
    consumer.unsubscribe().await.unwrap();
    assert_eq!((consumer.assignment(), scene.member_count().await), (vec![], 0));

    consumer.subscribe([&scene.topic]).await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, [2]);
}

async fn cancelled_unsubscribe_ends_before_the_next_assignment_begins(protocol: GroupProtocol) {
    let scene = Scene::under(protocol, 1).await;
    scene.bed.fill(&scene.topic, 0, 0..5).await;
    let mut consumer = scene.member().build().await.unwrap();
    take(&mut consumer, 3).await;
    assert!(futures_util::FutureExt::now_or_never(consumer.unsubscribe()).is_none());
    consumer.assign([scene.topic.partition(0)]).await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, [2]);
}

/// Keeps offsets of its own, or fails to find them.
struct OwnOffsets(Option<i64>);

#[klamm::async_trait]
impl RebalanceListener for OwnOffsets {
    async fn assigned(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        for partition in rebalance.partitions() {
            rebalance.seek(partition, self.0.ok_or("the database is down")?).await?;
        }
        Ok(())
    }

    async fn revoked(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        Ok(rebalance.commit().await?)
    }
}

async fn listener_seeks_before_anything_is_fetched_and_commits_before_letting_go(
    protocol: GroupProtocol,
) {
    let scene = Scene::under(protocol, 1).await;
    scene.bed.fill(&scene.topic, 0, 0..10).await;
    let mut consumer =
        scene.member().auto_commit(false).listener(OwnOffsets(Some(6))).build().await.unwrap();
    assert_eq!(take(&mut consumer, 3).await, [6, 7, 8]);
    consumer.close().await.unwrap();
    assert_eq!(scene.committed(0).await, Some(8));
}

async fn failing_listener_is_reported_and_its_partitions_stay_paused(protocol: GroupProtocol) {
    let scene = Scene::under(protocol, 1).await;
    scene.bed.fill(&scene.topic, 0, 0..1).await;
    let mut consumer = scene.member().listener(OwnOffsets(None)).build().await.unwrap();
    let error = within(consumer.recv()).await.unwrap_err();
    assert_eq!(error.to_string(), "the rebalance listener failed: the database is down");
    eventually(async || consumer.paused() == [scene.topic.partition(0)]).await;
}

async fn static_member_that_restarts_gets_its_partitions_back_and_disturbs_nobody(
    protocol: GroupProtocol,
) {
    let (scene, diary) = (Scene::under(protocol, 2).await, Diary::default());
    let mut fixed = scene.member().instance_id("fixed").build().await.unwrap();
    until_shares_are(&[&fixed], &[2]).await;
    let other = scene.proxied_member().await.listener(diary.clone()).build().await.unwrap();
    until_shares_are(&[&fixed, &other], &[1, 1]).await;
    let share = fixed.assignment();
    scene.bed.fill(&scene.topic, share[0].partition, 0..5).await;
    scene.await_heartbeats().await;
    let before = (scene.heartbeats().pop(), diary.0.lock().clone());

    for offset in 0..2 {
        assert_eq!(take(&mut fixed, 1).await, [offset]);
        fixed.commit().await.unwrap();
        fixed.close().await.unwrap();
        scene.await_heartbeats().await;
        fixed = scene.member().instance_id("fixed").build().await.unwrap();
        eventually(async || fixed.assignment() == share).await;
    }
    scene.await_heartbeats().await;
    assert_eq!((scene.heartbeats().pop(), diary.0.lock().clone()), before);
}

async fn of_two_members_with_one_instance_id_one_stops_for_good(protocol: GroupProtocol) {
    let scene = Scene::under(protocol, 1).await;
    let first = scene.member().instance_id("twin").build().await.unwrap();
    until_shares_are(&[&first], &[1]).await;
    let second = scene.member().instance_id("twin").build().await.unwrap();
    let (mut fenced, mut survivor) = match protocol {
        GroupProtocol::Classic => (first, second),
        GroupProtocol::Consumer => (second, first),
    };
    let error = within(fenced.recv()).await.unwrap_err();
    assert!(error.to_string().contains("another has group.instance.id \"twin\""), "{error}");

    let _ = fenced.subscribe([&scene.topic]).await;
    scene.bed.fill(&scene.topic, 0, 0..1).await;
    assert_eq!(take(&mut survivor, 1).await, [0]);
    assert_eq!(within(fenced.recv()).await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(fenced.close().await.unwrap_err().kind(), ErrorKind::Fenced);
    survivor.commit().await.unwrap();
}

async fn static_member_that_stalled_does_not_take_its_place_back_from_a_successor(
    protocol: GroupProtocol,
) {
    let (scene, diary) = (Scene::under(protocol, 1).await, Diary::default());
    let member = || scene.member().instance_id("twin");
    let stalling = member().max_poll_interval(Duration::from_secs(1)).listener(diary.clone());
    let mut stalled = stalling.build().await.unwrap();
    diary.reads(&["+0", "!0"]).await;
    let successor = loop {
        // Under the consumer protocol, one that comes before the other's leave is itself fenced.
        let mut successor = member().build().await.unwrap();
        if within(successor.poll_progress()).await.is_ok() {
            break successor;
        }
    };
    assert_eq!(within(stalled.recv()).await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(successor.assignment(), [scene.topic.partition(0)]);
}

async fn new_id_of_a_static_member_outlasts_a_crash_of_our_broker(protocol: GroupProtocol) {
    let ((cluster, kafka), diary) = (own_cluster().await, Diary::default());
    let member = kafka.consumer().group("g").protocol(protocol).subscribe("t");
    let member = member.instance_id("fixed").listener(diary.clone());
    let first = member.clone().build().await.unwrap();
    diary.reads(&["+0"]).await;
    first.close().await.unwrap();
    let mut again = member.build().await.unwrap();
    diary.reads(&["+0", "-0", "+0"]).await;

    cluster.node(1).kill().await;
    cluster.node(1).restart().await.unwrap();
    again.commit_offsets([(TopicPartition::new("t", 0), 0)]).await.unwrap();
    assert_eq!(diary.0.lock().len(), 3);
}
