//! What our broker keeps through restarts, crashes and changes of its metadata.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_broker::Cluster;
use klamm_protocol::ResponseError::*;
use klamm_protocol::environment::{Disk, Environment, MemoryDisk};
use klamm_protocol::messages::offset_for_leader_epoch_request::*;
use klamm_protocol::messages::{DeleteTopicsRequest, InitProducerIdRequest};
use klamm_tests::within;

use super::fixtures::{
    LATEST, RawTopic, outcome, plain, records, sequenced, start_in_memory, start_on, versions,
};

fn partition_directories(disk: &MemoryDisk) -> Vec<String> {
    disk.list("data".as_ref()).unwrap().into_iter().filter(|name| name.starts_with('t')).collect()
}

async fn delete_topic(topic: &RawTopic) {
    let request = DeleteTopicsRequest::default().with_topic_names(vec![topic.name.clone()]);
    assert_eq!(topic.connection.call(&request, 5).await.unwrap().responses[0].error_code, 0);
}

#[tokio::test]
async fn last_five_batches_resent_after_any_restart_get_their_first_offsets() {
    let cluster = Cluster::start().await.unwrap();
    let node = cluster.node(1);
    let mut topic = RawTopic::create(node.address(), "t", 1, &[]).await;
    for (round, first) in [0, 12, 24].into_iter().enumerate() {
        let sequences = (first..first + 12).step_by(2);
        for sequence in sequences.clone() {
            topic.produce(sequenced(1, 0, sequence, 2)).await.unwrap();
        }
        match round {
            0 => node.cut_power().await,
            1 => node.kill().await,
            _ => node.stop().await.unwrap(),
        }
        node.restart().await.unwrap();
        topic.reconnect().await;
        assert_eq!(topic.produce(sequenced(1, 0, first, 2)).await, Err(OutOfOrderSequenceNumber));
        for sequence in sequences.skip(1) {
            assert_eq!(topic.produce(sequenced(1, 0, sequence, 2)).await, Ok(sequence.into()));
        }
    }
    assert_eq!(topic.stored(0).await.len(), 18);
}

#[tokio::test]
async fn producer_ids_never_repeat_after_power_loss() {
    let cluster = Cluster::start().await.unwrap();
    let mut topic = RawTopic::create(cluster.node(1).address(), "t", 1, &[]).await;
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let mut ids = BTreeSet::new();
    for count in [1, 1100, 1] {
        for _ in 0..count {
            let id = topic.connection.call(&request, 5).await.unwrap().producer_id;
            assert!(id.0 >= 0 && ids.insert(id));
        }
        cluster.node(1).cut_power().await;
        cluster.node(1).restart().await.unwrap();
        topic.reconnect().await;
    }
}

#[tokio::test]
async fn restart_begins_a_leader_epoch_that_fences_the_old_one() {
    let cluster = Cluster::start().await.unwrap();
    let mut topic = RawTopic::create(cluster.node(1).address(), "t", 1, &[]).await;
    for _ in 0..2 {
        topic.produce(plain(&records(&[1, 2], 10))).await.unwrap();
        cluster.node(1).restart().await.unwrap();
        topic.reconnect().await;
    }
    assert_eq!(topic.stored(0).await.iter().map(|b| b.leader_epoch).collect::<Vec<_>>(), [0, 1]);

    for version in versions::<OffsetForLeaderEpochRequest>() {
        for (current, asked, expected) in [
            (2, 0, Ok((0, 2))),
            (-1, 1, Ok((1, 4))),
            (2, 2, Ok((2, 4))),
            (2, 3, Ok((-1, -1))),
            (1, 0, Err(FencedLeaderEpoch)),
            (3, 0, Err(UnknownLeaderEpoch)),
        ] {
            let wanted = OffsetForLeaderPartition::default()
                .with_current_leader_epoch(current)
                .with_leader_epoch(asked);
            let named = OffsetForLeaderTopic::default().with_topic(topic.name.clone());
            let request = OffsetForLeaderEpochRequest::default()
                .with_topics(vec![named.with_partitions(vec![wanted])]);
            let end =
                &topic.connection.call(&request, version).await.unwrap().topics[0].partitions[0];
            assert_eq!(
                outcome(end.error_code).map(|()| (end.leader_epoch, end.end_offset)),
                expected
            );
        }
    }
}

#[tokio::test]
async fn real_files_serve_many_partitions_and_segments_after_a_kill() {
    let (directory, disk) = (tempfile::tempdir().unwrap(), Environment::default().disk);
    let broker = start_on(disk.clone(), directory.path()).await.unwrap();
    let mut topic =
        RawTopic::create(broker.address(), "t", 100, &[("segment.bytes", "1048576")]).await;
    let batch = plain(&records(&[1, 2], 20_000));
    topic
        .send(&topic.produce_request((0..100).map(|partition| (partition, batch.clone()))), 13)
        .await;
    for _ in 0..60 {
        topic.produce(batch.clone()).await.unwrap();
    }
    broker.kill().await;

    let broker = start_on(disk.clone(), directory.path()).await.unwrap();
    topic.move_to(broker.address()).await;
    assert_eq!(topic.stored(0).await.len(), 61);
    let all: Vec<_> = (0..100).map(|partition| (partition, 0)).collect();
    for data in topic.fetch(&topic.fetch_request(&all, 1 + batch.len() as i32), 18).await {
        assert_eq!(data.records.unwrap()[16..], batch[16..]);
    }
    let names = disk.list(&directory.path().join("t-0")).unwrap();
    assert_eq!(names.iter().filter(|name| name.ends_with(".log")).count(), 3);
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn thousand_partitions_are_created_with_few_syncs_and_no_files() {
    let disk = MemoryDisk::new();
    let broker = start_in_memory(&disk).await;
    let before = disk.syncs();
    RawTopic::create(broker.address(), "t", 1000, &[]).await;
    assert!(disk.syncs() - before < 10);
    assert_eq!(partition_directories(&disk), [""; 0]);
}

#[tokio::test]
async fn deleted_topic_wakes_its_fetches_and_leaves_nothing_to_its_namesake() {
    let disk = MemoryDisk::new();
    let broker = start_in_memory(&disk).await;
    let mut old = RawTopic::create(broker.address(), "t", 2, &[]).await;
    let batch = sequenced(1, 0, 0, 3);
    old.send(&old.produce_request([(0, batch.clone()), (1, batch)]), 13).await;
    let request = old.fetch_request(&[(0, 3)], 1000).with_min_bytes(1).with_max_wait_ms(600_000);
    let waiting = old.fetch(&request, 18);
    old.reconnect().await;
    delete_topic(&old).await;
    assert_ne!(waiting.await[0].error_code, 0);

    let new = RawTopic::create(broker.address(), "t", 1, &[]).await;
    assert_eq!(new.produce(sequenced(1, 0, 0, 1)).await, Ok(0));
    assert_eq!(new.list_offset(0, LATEST, 7).await.offset, 1);
    assert_eq!(old.produce(sequenced(1, 0, 3, 1)).await, Err(UnknownTopicId));
    broker.stop().await.unwrap();
    assert_eq!(partition_directories(&disk), ["t-0"]);
}

#[tokio::test]
async fn start_removes_data_whose_deletion_is_recorded_and_sets_aside_unknown_data() {
    let disk = MemoryDisk::new();
    let broker = start_in_memory(&disk).await;
    let topic = RawTopic::create(broker.address(), "t", 1, &[]).await;
    topic.produce(plain(&records(&[1], 10))).await.unwrap();
    disk.rename("data/t-0".as_ref(), "saved".as_ref()).unwrap();
    delete_topic(&topic).await;
    broker.stop().await.unwrap();

    disk.rename("saved".as_ref(), "data/t-0".as_ref()).unwrap();
    disk.create_directory("data/theirs-0".as_ref()).unwrap();
    let metadata = "version: 0\ntopic_id: AAAAAAAAAAAAAAAAAAAATQ";
    disk.replace("data/theirs-0/partition.metadata".as_ref(), metadata.into()).unwrap();
    start_in_memory(&disk).await.stop().await.unwrap();
    let left = partition_directories(&disk);
    assert!(
        matches!(&left[..], [name] if name.starts_with("theirs-0.") && name.ends_with("-stray"))
    );
}

#[tokio::test]
async fn failing_disk_gives_storage_errors_and_loses_nothing_acknowledged() {
    let disk = MemoryDisk::new();
    let broker = start_in_memory(&disk).await;
    let mut topic = RawTopic::create(broker.address(), "t", 2, &[]).await;
    topic.produce(sequenced(1, 0, 0, 1)).await.unwrap();
    disk.fail_after(1);
    assert_eq!(topic.produce(sequenced(1, 0, 1, 1)).await, Err(KafkaStorageError));
    for (version, error) in [(5, NotLeaderOrFollower), (6, KafkaStorageError)] {
        let answers = topic.fetch(&topic.fetch_request(&[(1, 0)], 1000), version).await;
        assert_eq!(outcome(answers[0].error_code), Err(error));
    }
    let failure = within(broker.failed()).await.to_string();
    assert!(failure.contains("offline") && failure.contains("cannot sync data/t-0/"), "{failure}");
    assert!(broker.stop().await.is_err());

    let broker = start_in_memory(&disk.lose_power(None)).await;
    topic.move_to(broker.address()).await;
    assert_eq!(topic.stored(0).await.len(), 1);
}

#[tokio::test]
async fn damage_in_synced_data_stops_the_start_and_names_the_file() {
    let disk = MemoryDisk::new();
    let broker = start_in_memory(&disk).await;
    let topic = RawTopic::create(broker.address(), "t", 1, &[]).await;
    topic.produce(plain(&records(&[1], 10))).await.unwrap();
    broker.kill().await;

    let segment = "data/t-0/00000000000000000000.log";
    disk.open(segment.as_ref()).unwrap().write_at(72, &["rot".into()]).unwrap();
    let error = start_on(Arc::new(disk.crash()), "data".as_ref()).await.unwrap_err();
    assert!(error.to_string().contains(&format!("{segment} is damaged: at byte 0")), "{error}");
}
