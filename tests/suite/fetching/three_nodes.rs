//! What takes several brokers, on three Apache Kafka nodes in racks `rack-1` to `rack-3`. One test
//! suspends nodes, so they run one at a time on a cluster of their own.

use std::process::Command;

use klamm::ErrorKind;
use klamm_protocol::messages::alter_partition_reassignments_request::*;
use klamm_protocol::messages::create_topics_request::*;
use klamm_protocol::messages::metadata_request::MetadataRequestTopic;
use klamm_protocol::messages::*;
use klamm_protocol::{Address, StrBytes};
use klamm_tests::{Testbed, Text, eventually, unique, within};

use super::reader;
use crate::consumer::take;

/// A topic of one partition, on nodes 1 and 2 and led by node 1, that holds records 0 to 4.
struct Scene {
    bed: Testbed,
    topic: Text,
}

impl Scene {
    async fn new() -> Self {
        let scene = Self { bed: Testbed::start().await, topic: Text::new(unique("topic")) };
        assert_eq!(scene.bed.bootstrap_servers.split(',').count(), 3, "three nodes are needed");
        let unclean = CreatableTopicConfig::default()
            .with_name("unclean.leader.election.enable".into())
            .with_value(Some("true".into()));
        let replicas = vec![BrokerId(1), BrokerId(2)];
        let topic = CreatableTopic::default()
            .with_name(scene.name())
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(vec![CreatableReplicaAssignment::default().with_broker_ids(replicas)])
            .with_configs(vec![unclean]);
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        let created = scene.bed.kafka.admin().raw_request(Some(3), &request, 5..=7).await.unwrap();
        assert_eq!(created.topics[0].error_code, 0);
        scene.await_in_sync(&[1, 2, 3], &[1, 2]).await;
        scene.bed.fill(&scene.topic, 0, 0..5).await;
        scene
    }

    fn name(&self) -> TopicName {
        TopicName(StrBytes::from_string(self.topic.name().to_owned()))
    }

    fn address(&self, node: usize) -> Address {
        self.bed.bootstrap_servers.split(',').nth(node - 1).unwrap().parse().unwrap()
    }

    /// Waits until each of `witnesses` knows that just `replicas` are in sync, and the first leads.
    async fn await_in_sync(&self, witnesses: &[i32], replicas: &[i32]) {
        let topic = MetadataRequestTopic::default().with_name(Some(self.name()));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![topic]))
            .with_allow_auto_topic_creation(false);
        let admin = self.bed.kafka.admin();
        for &node in witnesses {
            eventually(async || {
                let answer = admin.raw_request(Some(node), &request, 9..=12).await.unwrap();
                let mut partitions = answer.topics[0].partitions.iter();
                partitions.any(|p| p.leader_id == replicas[0] && p.isr_nodes == replicas)
            })
            .await;
        }
    }

    /// Stores `numbers` by way of the proxy, which can keep a client from a suspended node.
    async fn fill(&self, numbers: std::ops::Range<i64>) {
        let producer = self.bed.proxied_client().await.producer().build().await.unwrap();
        for number in numbers {
            within(producer.send(self.topic.keyless(&number.to_string()))).await.unwrap();
        }
    }
}

/// A node that does nothing until this is dropped.
struct Suspended(String);

impl Suspended {
    fn new(node: usize) -> Self {
        let pids = std::env::var("KLAMM_TEST_KAFKA_PIDS").unwrap();
        let suspended = Self(pids.split(',').nth(node - 1).unwrap().to_owned());
        suspended.signal("-STOP");
        suspended
    }

    fn signal(&self, signal: &str) {
        assert!(Command::new("kill").args([signal, &self.0]).status().unwrap().success());
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        self.signal("-CONT");
    }
}

#[tokio::test]
#[ignore = "needs three Kafka nodes: run tests/interop/three-nodes"]
async fn consumer_reads_from_the_follower_in_its_rack_and_falls_back_to_the_leader() {
    let scene = Scene::new().await;
    let (proxy, kafka) = (&scene.bed.proxy, scene.bed.proxied_client().await);
    let mut consumer = reader(&kafka, &scene.topic).rack("rack-2").build().await.unwrap();
    assert_eq!(take(&mut consumer, 5).await, [0, 1, 2, 3, 4]);

    // Only the follower can give these.
    proxy.take_down(Some(scene.address(1)));
    scene.bed.fill(&scene.topic, 0, 5..7).await;
    assert_eq!(take(&mut consumer, 2).await, [5, 6]);

    // The follower stays in sync, so the leader would name it again.
    proxy.heal();
    proxy.take_down(Some(scene.address(2)));
    scene.bed.fill(&scene.topic, 0, 7..9).await;
    assert_eq!(take(&mut consumer, 2).await, [7, 8]);
}

#[tokio::test]
#[ignore = "needs three Kafka nodes: run tests/interop/three-nodes"]
async fn producer_and_consumer_follow_a_new_leader_by_its_hint_alone() {
    let scene = Scene::new().await;
    let Scene { bed, topic } = &scene;
    let producer = bed.proxied_client().await.producer().build().await.unwrap();
    let mut consumer = reader(&bed.proxied_client().await, topic).build().await.unwrap();
    producer.send(topic.keyless("5")).await.unwrap();
    take(&mut consumer, 6).await;
    let fetches = bed.proxy.hold_requests::<FetchRequest>();
    fetches.reached().await;

    let partition = ReassignablePartition::default().with_replicas(Some(vec![BrokerId(2)]));
    let moved = ReassignableTopic::default().with_name(scene.name());
    let request = AlterPartitionReassignmentsRequest::default()
        .with_topics(vec![moved.with_partitions(vec![partition])]);
    bed.kafka.admin().raw_request(Some(3), &request, 0..=0).await.unwrap();
    scene.await_in_sync(&[1, 2], &[2]).await;

    // A lookup that is held would also hold the validation behind it.
    bed.proxy.always::<MetadataRequest>(|_| klamm_tests::Reaction::Answer(Default::default()));
    let stored = within(producer.send(topic.keyless("6"))).await;
    fetches.open();
    stored.unwrap();
    assert_eq!(take(&mut consumer, 1).await, [6]);
    assert!(!bed.proxy.requests::<OffsetForLeaderEpochRequest>().is_empty());
}

#[tokio::test]
#[ignore = "needs three Kafka nodes: run tests/interop/three-nodes"]
async fn unclean_election_is_reported_though_the_log_has_grown_past_the_position() {
    let scene = Scene::new().await;
    let proxy = &scene.bed.proxy;
    let mut consumer =
        reader(&scene.bed.proxied_client().await, &scene.topic).build().await.unwrap();
    proxy.take_down(Some(scene.address(2)));
    let follower = Suspended::new(2);
    scene.await_in_sync(&[3, 1], &[1]).await;
    scene.fill(5..10).await;
    assert_eq!(take(&mut consumer, 10).await, Vec::from_iter(0..10));
    consumer.pause(&[scene.topic.partition(0)]).unwrap();

    proxy.heal();
    proxy.take_down(Some(scene.address(1)));
    let _leader = Suspended::new(1);
    drop(follower);
    scene.await_in_sync(&[3, 2], &[2]).await;
    scene.fill(105..112).await;

    consumer.resume(&[scene.topic.partition(0)]).unwrap();
    let error = loop {
        match within(consumer.recv()).await.unwrap_err() {
            error if error.is_retriable() => {}
            error => break error,
        }
    };
    assert_eq!((error.kind(), error.offsets()), (ErrorKind::RecordsLost, Some(5..10)));
    let record = within(consumer.recv()).await.unwrap();
    assert_eq!((record.offset(), record.value()), (5, Some(&b"105"[..])));
}
