//! Consumers that share a group.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use klamm::admin::NewTopic;
use klamm::assignor::{self, Assignor, Member, Topics};
use klamm::consumer::{ConsumerBuilder, Rebalance, RebalanceListener};
use klamm::{BoxError, Client, Consumer, ErrorKind, OffsetReset, TopicPartition};
use klamm_protocol::ResponseError;
use klamm_protocol::messages::*;
use klamm_tests::{Gate, Reaction, Testbed, Text, eventually, unique, within};
use parking_lot::Mutex;

use crate::consumer::take;

const SOON: Duration = Duration::from_millis(20);

/// A topic, and a group that reads it.
pub(crate) struct Scene {
    pub(crate) bed: Testbed,
    pub(crate) topic: Text,
    pub(crate) group: String,
}

impl Scene {
    pub(crate) async fn new(partitions: i32) -> Self {
        let bed = Testbed::start().await;
        Self { topic: bed.topic(partitions).await, group: unique("group"), bed }
    }

    fn member_of(&self, kafka: &Client) -> ConsumerBuilder {
        kafka
            .consumer()
            .group(&self.group)
            .subscribe(&self.topic)
            .heartbeat_interval(SOON)
            .fetch_max_wait(SOON)
    }

    pub(crate) fn member(&self) -> ConsumerBuilder {
        self.member_of(&self.bed.kafka)
    }

    async fn proxied_member(&self) -> ConsumerBuilder {
        self.member_of(&self.bed.proxied().metadata_max_age(SOON).connect().await.unwrap())
    }

    async fn committed(&self, partition: i32) -> Option<i64> {
        self.bed.committed(&self.group, &self.topic.partition(partition)).await
    }

    async fn member_count(&self) -> usize {
        self.bed
            .kafka
            .admin()
            .describe_group(&self.group)
            .await
            .map_or(0, |group| group.members.len())
    }
}

/// A listener that writes down what it hears, as in `+0,1` for assigned, `-0` and `!0` for lost.
#[derive(Clone, Default)]
struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    fn note(&self, sign: char, rebalance: &Rebalance) -> Result<(), BoxError> {
        let numbers: Vec<_> =
            rebalance.partitions().iter().map(|p| p.partition.to_string()).collect();
        self.0.lock().extend((!numbers.is_empty()).then(|| format!("{sign}{}", numbers.join(","))));
        Ok(())
    }

    async fn reads(&self, expected: &[&str]) {
        eventually(async || self.0.lock().len() >= expected.len()).await;
        assert_eq!(self.0.lock()[..expected.len()], *expected);
    }
}

#[klamm::async_trait]
impl RebalanceListener for Diary {
    async fn assigned(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        self.note('+', rebalance)
    }

    async fn revoked(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        self.note('-', rebalance)
    }

    async fn lost(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        self.note('!', rebalance)
    }
}

async fn until_shares_are(members: &[&Consumer], sizes: &[usize]) {
    eventually(async || {
        let shares: Vec<_> = members.iter().map(|member| member.assignment()).collect();
        let owned: BTreeSet<_> = shares.iter().flatten().collect();
        shares.iter().map(Vec::len).eq(sizes.iter().copied())
            && owned.len() == sizes.iter().sum::<usize>()
    })
    .await;
}

#[tokio::test]
async fn members_that_come_and_go_get_each_record_once_under_every_assignor() {
    for assignor in ["range", "roundrobin", "sticky", "cooperative-sticky"] {
        let scene = Scene::new(6).await;
        for partition in 0..6 {
            scene.bed.fill(&scene.topic, partition, 0..50).await;
        }
        let seen = Mutex::new(Vec::new());
        // Each member joins once the group has got so far, and leaves after so many records.
        let member = async |join_at: usize, quota: usize| {
            eventually(async || seen.lock().len() >= join_at).await;
            let mut consumer = scene
                .member()
                .set("partition.assignment.strategy", assignor)
                .build()
                .await
                .unwrap();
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
    let beats = scene.bed.proxy.requests::<HeartbeatRequest>().len();
    eventually(async || scene.bed.proxy.requests::<HeartbeatRequest>().len() > beats + 3).await;
    assert_eq!((scene.committed(0).await, diary.0.lock().len()), (None, 1));

    drop(second);
    assert_eq!(take(&mut first, 1).await, [3]);
    diary.reads(&["+0", "-0", "+0"]).await;
    assert_eq!(scene.committed(0).await, Some(3));
}

#[tokio::test]
async fn member_that_has_committed_does_not_hold_up_a_rebalance() {
    let scene = Scene::new(2).await;
    scene.bed.fill(&scene.topic, 0, 0..10).await;
    let mut first = scene.member().build().await.unwrap();
    take(&mut first, 3).await;
    first.commit().await.unwrap();
    let second = scene.member().build().await.unwrap();
    until_shares_are(&[&first, &second], &[1, 1]).await;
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
async fn stalled_member_loses_its_partitions_and_returns_without_its_old_offsets() {
    let (scene, diary) = (Scene::new(1).await, Diary::default());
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
    let gate = scene.bed.proxy.hold_answer::<OffsetFetchRequest>();
    let builder =
        scene.member_of(&scene.bed.proxied_client().await).assignor(assignor::CooperativeSticky);
    let mut first = builder.build().await.unwrap();
    gate.reached().await;

    let _second = scene.member().assignor(assignor::CooperativeSticky).build().await.unwrap();
    eventually(async || scene.bed.proxy.requests::<JoinGroupRequest>().len() >= 3).await;
    gate.open();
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
async fn member_follows_its_coordinator_without_a_rebalance() {
    let (scene, diary) = (Scene::new(1).await, Diary::default());
    let _consumer = scene.proxied_member().await.listener(diary.clone()).build().await.unwrap();
    diary.reads(&["+0"]).await;
    let proxy = &scene.bed.proxy;
    let (lookups, beats) = (
        proxy.requests::<FindCoordinatorRequest>().len(),
        proxy.requests::<HeartbeatRequest>().len(),
    );
    proxy.once::<HeartbeatRequest>(|_| {
        Reaction::Answer(
            HeartbeatResponse::default().with_error_code(ResponseError::NotCoordinator.code()),
        )
    });
    eventually(async || proxy.requests::<HeartbeatRequest>().len() > beats + 3).await;
    assert!(
        proxy.requests::<FindCoordinatorRequest>().len() > lookups && diary.0.lock().len() == 1
    );
}

#[tokio::test]
async fn partition_added_under_a_live_group_is_read_from_its_start_even_with_latest() {
    let scene = Scene::new(1).await;
    let mut consumer =
        scene.proxied_member().await.offset_reset(OffsetReset::Latest).build().await.unwrap();
    within(consumer.poll_progress()).await.unwrap();
    let gate = scene.bed.proxy.hold_requests::<JoinGroupRequest>();
    scene.bed.kafka.admin().grow_topic(&scene.topic, 2).await.unwrap();
    scene.bed.fill(&scene.topic, 1, 0..2).await;
    gate.open();
    assert_eq!(take(&mut consumer, 2).await, [0, 1]);
}

#[tokio::test]
async fn pattern_takes_in_topics_that_appear_later() {
    let bed = Testbed::start().await;
    let kafka = bed.proxied().metadata_max_age(SOON).connect().await.unwrap();
    for group in [Some(unique("group")), None] {
        let prefix = unique("pattern");
        let builder =
            kafka.consumer().subscribe_matching(format!("{prefix}-[ab]")).fetch_max_wait(SOON);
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

#[tokio::test]
async fn unsubscribing_leaves_the_group_and_the_consumer_can_start_again() {
    let scene = Scene::new(1).await;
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

#[tokio::test]
async fn cancelled_unsubscribe_ends_before_the_next_assignment_begins() {
    let scene = Scene::new(1).await;
    scene.bed.fill(&scene.topic, 0, 0..5).await;
    let mut consumer = scene.member().build().await.unwrap();
    take(&mut consumer, 3).await;
    assert!(futures_util::FutureExt::now_or_never(consumer.unsubscribe()).is_none());
    consumer.assign([scene.topic.partition(0)]).await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, [2]);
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

#[tokio::test]
async fn listener_seeks_before_anything_is_fetched_and_commits_before_letting_go() {
    let scene = Scene::new(1).await;
    scene.bed.fill(&scene.topic, 0, 0..10).await;
    let mut consumer =
        scene.member().auto_commit(false).listener(OwnOffsets(Some(6))).build().await.unwrap();
    assert_eq!(take(&mut consumer, 3).await, [6, 7, 8]);
    consumer.close().await.unwrap();
    assert_eq!(scene.committed(0).await, Some(8));
}

#[tokio::test]
async fn failing_listener_is_reported_and_its_partitions_stay_paused() {
    let scene = Scene::new(1).await;
    scene.bed.fill(&scene.topic, 0, 0..1).await;
    let mut consumer = scene.member().listener(OwnOffsets(None)).build().await.unwrap();
    let error = within(consumer.recv()).await.unwrap_err();
    assert_eq!(error.to_string(), "the rebalance listener failed: the database is down");
    eventually(async || consumer.paused() == [scene.topic.partition(0)]).await;
}
