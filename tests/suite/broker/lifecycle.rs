//! Starting, ending and restarting a broker, in memory and on a real disk.

use std::sync::Arc;

use klamm_broker::{Cluster, Environment, Error};
use klamm_protocol::environment::Workers;
use klamm_protocol::messages::FindCoordinatorRequest;
use klamm_tests::eventually;

use super::fixtures::{Wire, fetch, metadata, new_topic, produce, start_on_disk};

/// Does blocking work at once, on the thread that asks for it.
#[derive(Debug)]
struct Inline;

impl Workers for Inline {
    fn spawn(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}

async fn until_no_task_is_left() {
    let runtime = tokio::runtime::Handle::current().metrics();
    eventually(async || runtime.num_alive_tasks() == 0).await;
}

/// A connection with a held fetch, to a node whose coordinator is running.
async fn keep_busy(cluster: &Cluster) -> Wire {
    let mut wire = Wire::to(cluster.node(1).address()).await;
    wire.create(new_topic("t")).await;
    wire.call(&FindCoordinatorRequest::default().with_key("group".into()), 1).await;
    wire.send(&fetch("t", i32::MAX), 12).await;
    wire
}

#[tokio::test]
async fn ids_and_records_outlast_every_kind_of_restart_and_the_leader_epoch_grows() {
    let cluster = Cluster::start().await.unwrap();
    let node = cluster.node(1);
    let mut wire = Wire::to(node.address()).await;
    let topic_id = wire.create(new_topic("t")).await.topic_id;
    let cluster_id = wire.call(&metadata(&[]), 12).await.cluster_id;

    let ways = ["power", "kill", "stop", "restart"];
    for (epoch, way) in (1..).zip(ways) {
        wire.call(&produce("t", way), 9).await;
        match way {
            "power" => node.cut_power().await,
            "kill" => node.kill().await,
            "stop" => node.stop().await.unwrap(),
            _ => {}
        }
        node.restart().await.unwrap();
        assert_eq!(wire.read().await, None);

        wire = Wire::to(node.address()).await;
        let response = wire.call(&metadata(&["t"]), 12).await;
        assert_eq!((&response.cluster_id, response.topics[0].topic_id), (&cluster_id, topic_id));
        assert_eq!(response.topics[0].partitions[0].leader_epoch, epoch);
    }
    assert_eq!(wire.values("t").await, ways);
}

#[tokio::test]
async fn write_that_was_not_synced_outlasts_a_kill_but_not_a_power_cut() {
    for (cut_power, left) in [(false, 2), (true, 1)] {
        let mut environment = Environment::default();
        environment.workers = Arc::new(Inline);
        let builder = Cluster::builder().environment(environment);
        let cluster = builder.set("log.durability", "page-cache").start().await.unwrap();
        let node = cluster.node(1);
        let mut wire = Wire::to(node.address()).await;
        wire.create(new_topic("t")).await;
        // A segment's first write is synced in the background. Inline, that is over by the next.
        wire.call(&produce("t", "on the disk"), 9).await;
        wire.call(&produce("t", "in the page cache"), 9).await;

        if cut_power {
            node.cut_power().await
        } else {
            node.kill().await
        }
        node.restart().await.unwrap();
        assert_eq!(Wire::to(node.address()).await.values("t").await.len(), left);
    }
}

#[tokio::test]
async fn killing_a_node_ends_its_tasks_and_sockets() {
    let cluster = Cluster::start().await.unwrap();
    let mut wire = keep_busy(&cluster).await;
    cluster.node(1).kill().await;
    assert_eq!(wire.read().await, None);
    until_no_task_is_left().await;
}

#[tokio::test]
async fn dropping_a_cluster_ends_its_tasks_and_sockets() {
    let cluster = Cluster::start().await.unwrap();
    let mut wire = keep_busy(&cluster).await;
    drop(cluster);
    assert_eq!(wire.read().await, None);
    until_no_task_is_left().await;
}

#[tokio::test]
async fn start_that_cannot_be_honoured_says_why() {
    let taken = Cluster::start().await.unwrap();
    let taken = format!("PLAINTEXT://{}", taken.node(1).address());
    for (builder, reason) in [
        (Cluster::builder().nodes(3), "cluster of one"),
        (Cluster::builder().set("num.partitions", "many"), "num.partitions"),
        (Cluster::builder().set("listeners", "PLAINTEXT://0.0.0.0:0"), "beyond loopback"),
        (Cluster::builder().set("listeners", taken), "cannot listen on 127.0.0.1"),
    ] {
        let error = tokio::spawn(builder.start()).await.unwrap().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[tokio::test]
async fn data_directory_serves_one_broker_at_a_time() {
    let (directory, large) = (tempfile::tempdir().unwrap(), "x".repeat(500_000));
    let first = start_on_disk(directory.path()).await.unwrap();
    let mut wire = Wire::to(first.address()).await;
    wire.create(new_topic("t")).await;
    wire.call(&produce("t", &large), 9).await;
    let error = start_on_disk(directory.path()).await.unwrap_err().to_string();
    assert!(error.contains("another broker"), "{error}");

    first.kill().await;
    let second = start_on_disk(directory.path()).await.unwrap();
    assert!(Wire::to(second.address()).await.values("t").await == [large]);
    second.stop().await.unwrap();
}

#[tokio::test]
async fn directory_that_has_lost_its_metadata_is_refused_and_its_records_are_kept() {
    let directory = tempfile::tempdir().unwrap();
    let broker = start_on_disk(directory.path()).await.unwrap();
    let mut wire = Wire::to(broker.address()).await;
    wire.create(new_topic("t")).await;
    wire.call(&produce("t", "precious"), 9).await;
    broker.stop().await.unwrap();

    let (journal, backup) = (directory.path().join("metadata/journal"), directory.path().join("b"));
    std::fs::rename(&journal, &backup).unwrap();
    for _ in 0..2 {
        let error = start_on_disk(directory.path()).await.unwrap_err();
        assert!(matches!(error, Error::Metadata { .. }), "{error}");
    }
    std::fs::rename(&backup, &journal).unwrap();
    let broker = start_on_disk(directory.path()).await.unwrap();
    assert_eq!(Wire::to(broker.address()).await.values("t").await, ["precious"]);
    broker.kill().await;
}
