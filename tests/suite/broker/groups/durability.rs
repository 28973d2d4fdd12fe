//! What groups keep when their broker or its disk fails.

use std::sync::Arc;

use klamm_broker::{Broker, Cluster, MemoryDisk, Settings};
use klamm_protocol::environment::Workers;
use klamm_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use parking_lot::Mutex;

use super::*;

/// Blocking work that a test can hold up, as a stalled disk would.
#[derive(Default)]
struct Stall {
    held: Mutex<Option<Vec<Work>>>,
}

type Work = Box<dyn FnOnce() + Send>;

impl Stall {
    fn begin(&self) {
        *self.held.lock() = Some(Vec::new());
    }

    fn end(&self) {
        let held = self.held.lock().take();
        held.into_iter().flatten().for_each(|work| self.spawn(work));
    }
}

impl Workers for Stall {
    fn spawn(&self, work: Work) {
        match &mut *self.held.lock() {
            Some(held) => held.push(work),
            None => Environment::default().workers.spawn(work),
        }
    }
}

impl std::fmt::Debug for Stall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Stall")
    }
}

/// A broker that soon gives up waiting for its disk.
async fn impatient_broker(disk: &MemoryDisk, workers: Arc<dyn Workers>) -> Broker {
    let mut settings = Settings::default();
    settings.set("listeners", "PLAINTEXT://127.0.0.1:0").unwrap();
    settings.set("offsets.commit.timeout.ms", "100").unwrap();
    let mut environment = Environment::default();
    (environment.disk, environment.workers) = (Arc::new(disk.clone()), workers);
    Broker::start(settings, environment).await.unwrap()
}

impl Group {
    async fn reconnect(&mut self, bootstrap: &str) {
        self.coordinator = find_coordinator(bootstrap, &self.id).await;
    }

    /// The first partition's offset, if the coordinator tells it.
    async fn try_offset(&self) -> Result<i64, i16> {
        let request = OffsetFetchRequest::default().with_group_id(self.id.clone());
        let answer = self.call(request.with_topics(None), 7).await;
        let offset = answer.topics.first().map_or(-1, |topic| topic.partitions[0].committed_offset);
        if answer.error_code == 0 { Ok(offset) } else { Err(answer.error_code) }
    }
}

#[tokio::test]
async fn members_offsets_and_deletions_hold_after_a_power_cut() {
    let cluster = Cluster::start().await.unwrap();
    let bootstrap = cluster.bootstrap_servers();
    let (mut kept, mut deleted) = (Group::new(&bootstrap).await, Group::new(&bootstrap).await);
    deleted.commit(1).await;
    assert_eq!(deleted.delete(2).await, 0);
    let member = kept.join_alone().await;
    let described = kept.describe(6).await;

    for offset in 1..=3 {
        let request = kept.commit_request(&[(0, offset, Some("note"))]);
        let request = request.with_member_id(member.member_id.clone());
        let answer = kept.call(request.with_generation_id_or_member_epoch(1), 10).await;
        assert_eq!(commit_errors(&answer), [0]);

        cluster.node(1).cut_power().await;
        cluster.node(1).restart().await.unwrap();
        kept.reconnect(&bootstrap).await;
        assert_eq!(kept.fetch(None, 10).await, [(offset, 0, Some("note".into()), 0)]);
        assert_eq!(kept.describe(6).await, described);
        assert_eq!(kept.heartbeat(&member, 4).await, 0);
    }
    deleted.reconnect(&bootstrap).await;
    assert_eq!((deleted.delete(2).await, deleted.offset().await), (GroupIdNotFound.code(), -1));
}

#[tokio::test]
async fn nothing_is_answered_or_shown_while_its_record_waits_for_the_disk() {
    let (disk, stall) = (MemoryDisk::new(), Arc::new(Stall::default()));
    let broker = impatient_broker(&disk, stall.clone()).await;
    let group = Group::new(&broker.address().to_string()).await;
    let joined = group.call(group.join_request(&group.new_member_id().await), 9).await;
    let unavailable = CoordinatorNotAvailable.code();

    stall.begin();
    assert_eq!(group.call(group.sync_request(&joined), 5).await.error_code, unavailable);
    assert_eq!(group.describe(6).await.error_code, unavailable);
    let commit = group.commit_request(&[(0, 7, None)]).with_member_id(joined.member_id.clone());
    let answer = group.call(commit.with_generation_id_or_member_epoch(1), 9).await;
    assert_eq!(commit_errors(&answer), [unavailable]);
    assert_eq!(group.try_offset().await, Err(unavailable));

    stall.end();
    eventually(async || group.try_offset().await == Ok(7)).await;
    assert_eq!(&*group.describe(6).await.group_state, "Stable");
}

#[tokio::test]
async fn commits_that_gather_during_a_write_share_one_sync() {
    let (disk, stall) = (MemoryDisk::new(), Arc::new(Stall::default()));
    let broker = impatient_broker(&disk, stall.clone()).await;
    let group = Group::new(&broker.address().to_string()).await;
    let send = |offset| group.coordinator.call(&group.commit_request(&[(0, offset, None)]), 9);
    send(0).await.unwrap();
    eventually(async || group.try_offset().await == Ok(0)).await;

    let syncs = disk.syncs();
    stall.begin();
    for commit in (1..=50).map(send).collect::<Vec<_>>() {
        commit.await.unwrap();
    }
    stall.end();
    eventually(async || group.try_offset().await == Ok(50)).await;
    assert!(disk.syncs() - syncs <= 2, "{} syncs", disk.syncs() - syncs);
}

#[tokio::test]
async fn acknowledged_commit_holds_wherever_the_disk_fails() {
    for operations in 0..100 {
        let (disk, workers) = (MemoryDisk::new(), Environment::default().workers);
        let broker = impatient_broker(&disk, workers.clone()).await;
        let mut group = Group::new(&broker.address().to_string()).await;
        disk.fail_after(operations);
        let answer = group.coordinator.call(&group.commit_request(&[(0, 7, None)]), 9).await;
        let acknowledged = answer.is_ok_and(|answer| commit_errors(&answer) == [0]);

        broker.kill().await;
        let broker = impatient_broker(&disk.lose_power(None), workers).await;
        group.reconnect(&broker.address().to_string()).await;
        if acknowledged {
            assert_eq!(group.offset().await, 7);
            assert!(operations > 0);
            return;
        }
    }
    panic!("no commit was acknowledged");
}

#[tokio::test]
async fn group_is_stored_in_the_partition_that_kafka_would_pick() {
    let cluster = Cluster::start().await.unwrap();
    let mut group = Group::new(&cluster.bootstrap_servers()).await;
    group.id = GroupId("billing".into());
    group.commit(1).await;

    let partition = |index| FetchPartition::default().with_partition(index);
    let topic = FetchTopic::default().with_topic(TopicName("__consumer_offsets".into()));
    let topic = topic.with_partitions((0..50).map(partition).collect());
    let fetched = group.call(FetchRequest::default().with_topics(vec![topic]), 12).await;
    let partitions = &fetched.responses[0].partitions;
    assert!(partitions.iter().all(|partition| partition.error_code == 0));
    let used = partitions.iter().filter(|partition| partition.high_watermark > 0);
    assert_eq!(used.map(|partition| partition.partition_index).collect::<Vec<_>>(), [9]);
}
