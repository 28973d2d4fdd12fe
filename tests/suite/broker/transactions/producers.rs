//! Writing, ending and fencing.

use klamm_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};

use super::*;
use crate::broker::fixtures::{LATEST, connect, sequenced, start_with};

/// What ListOffsets finds in partition 0 for a `read_committed` consumer.
async fn stable_offset(scene: &Scene, timestamp: i64) -> i64 {
    let wanted = ListOffsetsPartition::default().with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(scene.topic.name.clone());
    let request = ListOffsetsRequest::default()
        .with_replica_id(BrokerId(-1))
        .with_isolation_level(1)
        .with_topics(vec![topic.with_partitions(vec![wanted])]);
    scene.call(&request, 7).await.topics[0].partitions[0].offset
}

#[tokio::test]
async fn read_committed_gets_what_was_committed_and_stops_at_what_is_open() {
    for dialect in [V1, V2] {
        let scene = Scene::start().await;
        let mut producer = scene.instance(dialect).await;
        scene.send(&mut producer, 0, 1).await.unwrap();
        assert_eq!([stable_offset(&scene, LATEST).await, stable_offset(&scene, 0).await], [0, -1]);
        for (value, ending) in [(2, COMMIT), (3, ABORT), (4, COMMIT)] {
            scene.send(&mut producer, 0, value).await.unwrap();
            scene.send(&mut producer, 1, value).await.unwrap();
            scene.end(&mut producer, ending).await.unwrap();
        }
        assert_eq!(scene.send(&mut producer, 0, 5).await, Ok(7));

        assert_eq!([scene.visible(0).await, scene.visible(1).await], [vec![1, 2, 4], vec![2, 4]]);
        assert_eq!([scene.ends(0).await, scene.ends(1).await], [(7, 8), (6, 6)]);
        assert_eq!([stable_offset(&scene, LATEST).await, stable_offset(&scene, 0).await], [7, 0]);
        assert_eq!(scene.topic.stored(0).await.len(), 8, "read_uncommitted gets it all");

        let request = scene.topic.fetch_request(&[(0, 7)], 1000).with_isolation_level(1);
        let waiting = request.with_min_bytes(1).with_max_wait_ms(120_000);
        let beside = connect(scene.topic.connection.address()).await;
        let woken = beside.call(&waiting, 18);
        scene.end(&mut producer, COMMIT).await.unwrap();
        assert_eq!(within(woken).await.unwrap().responses[0].partitions[0].last_stable_offset, 9);
    }
}

#[tokio::test]
async fn every_version_of_each_request_serves_a_transaction() {
    let scene = Scene::start().await;
    let old = (0..=4).map(|n: i16| Dialect {
        init: n,
        produce: 3 + 2 * n,
        end: n,
        commit: n,
        add: Some((n.min(3), n)),
    });
    for (value, dialect) in (0..).zip(old.chain([Dialect { produce: 12, commit: 5, ..V2 }, V2])) {
        let mut producer = scene.instance(dialect).await;
        scene.send(&mut producer, 0, value).await.unwrap();
        scene.send_offset(producer, value).await.unwrap();
        scene.end(&mut producer, COMMIT).await.unwrap();
        scene.completion().await;
        assert_eq!(scene.offset(true).await, Ok(value));
    }
    assert_eq!(scene.visible(0).await, [0, 1, 2, 3, 4, 5, 6]);
}

#[tokio::test]
async fn late_end_of_one_transaction_does_not_touch_the_next() {
    let scene = Scene::start().await;
    let mut producer = scene.instance(V2).await;
    scene.send(&mut producer, 0, 1).await.unwrap();
    let mut delayed = producer;
    scene.end(&mut producer, COMMIT).await.unwrap();
    assert_eq!((producer.id, producer.epoch), (delayed.id, delayed.epoch + 1));

    scene.send(&mut producer, 0, 2).await.unwrap();
    for ending in [COMMIT, ABORT] {
        assert_eq!(scene.end(&mut delayed, ending).await, Err(ProducerFenced));
    }
    scene.end(&mut producer, ABORT).await.unwrap();
    scene.completion().await;
    assert_eq!(scene.visible(0).await, [1]);
}

#[tokio::test]
async fn repeated_end_succeeds_and_the_opposite_one_fails() {
    for (dialect, ending) in [(V1, COMMIT), (V1, ABORT), (V2, COMMIT), (V2, ABORT)] {
        let scene = Scene::start().await;
        let mut producer = scene.instance(dialect).await;
        scene.send(&mut producer, 0, 1).await.unwrap();
        let (mut again, mut opposite) = (producer, producer);
        scene.end(&mut producer, ending).await.unwrap();

        assert_eq!(scene.end(&mut again, ending).await, Ok(()));
        assert_eq!(again, producer);
        let refused = scene.end(&mut opposite, !ending).await;
        assert_eq!(refused, Err(InvalidTxnState), "{dialect:?} {ending}");
        assert_eq!(scene.ends(0).await, (2, 2), "there is one marker");
    }
}

#[tokio::test]
async fn with_nothing_sent_only_the_second_protocol_can_abort() {
    let scene = Scene::start().await;
    let mut producer = scene.instance(V1).await;
    for ending in [COMMIT, ABORT] {
        assert_eq!(scene.end(&mut producer, ending).await, Err(InvalidTxnState));
    }
    producer.dialect = V2;
    assert_eq!(scene.end(&mut producer, COMMIT).await, Err(InvalidTxnState));
    assert_eq!((scene.end(&mut producer, ABORT).await, producer.epoch), (Ok(()), 1));
}

#[tokio::test]
async fn late_write_after_the_marker_opens_nothing() {
    let older = Dialect { produce: 10, commit: 3, ..V1 };
    for (dialect, error) in
        [(older, InvalidTxnState), (V1, TransactionAbortable), (V2, InvalidProducerEpoch)]
    {
        let scene = Scene::start().await;
        let mut producer = scene.instance(dialect).await;
        scene.send(&mut producer, 0, 1).await.unwrap();
        scene.send_offset(producer, 1).await.unwrap();
        let mut late = producer;
        scene.end(&mut producer, ABORT).await.unwrap();
        scene.completion().await;

        for partition in [0, 1] {
            assert_eq!(scene.produce(&mut late, partition, 2).await, Err(error));
        }
        assert_eq!(scene.commit(scene.commit_request(late, 2), dialect).await, Err(error));
        assert_eq!([scene.ends(0).await, scene.ends(1).await], [(2, 2), (0, 0)]);
        assert_eq!(scene.offset(true).await, Ok(-1));
    }
}

#[tokio::test]
async fn open_transaction_takes_a_resent_batch_once_and_no_batch_from_outside_it() {
    let scene = Scene::start().await;
    let mut producer = scene.instance(V2).await;
    for _ in 0..2 {
        producer.sequences[0] = 0;
        assert_eq!(scene.send(&mut producer, 0, 1).await, Ok(0));
    }
    let outside = sequenced(producer.id.0, producer.epoch, 1, 1);
    assert_eq!(scene.topic.produce(outside).await, Err(InvalidTxnState));
    producer.sequences[1] = 1;
    assert_eq!(scene.send(&mut producer, 1, 1).await, Err(OutOfOrderSequenceNumber));
}

#[tokio::test]
async fn second_instance_aborts_the_open_transaction_and_fences_the_first() {
    let oldest = Dialect { end: 1, add: Some((1, 1)), ..V1 };
    for (dialect, fenced) in
        [(oldest, InvalidProducerEpoch), (V1, ProducerFenced), (V2, ProducerFenced)]
    {
        let scene = Scene::start().await;
        let mut first = scene.instance(dialect).await;
        scene.send(&mut first, 0, 1).await.unwrap();

        let answer = scene.call(&scene.init_request(None), 5).await;
        assert_eq!(outcome(answer.error_code), Err(ConcurrentTransactions));
        let mut second = scene.instance(dialect).await;
        assert_eq!((second.id, second.epoch), (first.id, first.epoch + 2));

        assert_eq!(scene.produce(&mut first, 0, 2).await, Err(InvalidProducerEpoch));
        assert_eq!(scene.end(&mut first, COMMIT).await, Err(fenced));
        assert_eq!(scene.bump(first).await, Err(ProducerFenced));
        scene.send(&mut second, 0, 3).await.unwrap();
        scene.end(&mut second, COMMIT).await.unwrap();
        scene.completion().await;
        assert_eq!(scene.visible(0).await, [3]);
    }
}

#[tokio::test]
async fn repeated_bump_gives_the_same_epoch() {
    let scene = Scene::start().await;
    let first = scene.instance(V1).await;
    let bumped = scene.bump(first).await.unwrap();
    assert_eq!((bumped.epoch, scene.bump(first).await), (first.epoch + 1, Ok(bumped)));
    scene.bump(bumped).await.unwrap();
    assert_eq!(scene.bump(first).await, Err(ProducerFenced));
    let older = Instance { dialect: Dialect { init: 3, ..V1 }, ..first };
    assert_eq!(scene.bump(older).await, Err(InvalidProducerEpoch));
}

#[tokio::test]
async fn transaction_that_times_out_is_aborted_and_its_producer_can_go_on() {
    let scene = Scene::start().await;
    let request = scene.init_request(None).with_transaction_timeout_ms(100);
    let mut producer = scene.init(request, V2).await.unwrap();
    // On a slow machine the timeout may overtake the write.
    let written = scene.send(&mut producer, 0, 1).await;
    assert!(matches!(written, Ok(0) | Err(InvalidProducerEpoch)), "{written:?}");
    scene.completion().await;

    assert_eq!(scene.produce(&mut producer, 0, 2).await, Err(InvalidProducerEpoch));
    assert_eq!(scene.end(&mut producer, COMMIT).await, Err(InvalidTxnState));
    let mut producer = scene.bump(producer).await.unwrap();
    scene.send(&mut producer, 0, 3).await.unwrap();
    scene.end(&mut producer, COMMIT).await.unwrap();
    scene.completion().await;
    assert_eq!(scene.visible(0).await, [3]);
}

#[tokio::test]
async fn faulty_requests_get_kafkas_errors() {
    let scene = Scene::start().await;
    let init = || scene.init_request(None);
    for (request, error) in [
        (init().with_transaction_timeout_ms(0), InvalidTransactionTimeout),
        (init().with_transaction_timeout_ms(900_001), InvalidTransactionTimeout),
        (init().with_transactional_id(Some(TransactionalId::default())), InvalidRequest),
        (init().with_producer_epoch(0), InvalidRequest),
    ] {
        assert_eq!(scene.init(request, V1).await, Err(error));
    }
    let producer = scene.instance(V1).await;
    let mut stranger = Instance { id: ProducerId(producer.id.0 + 1), ..producer };
    assert_eq!(scene.send(&mut stranger, 0, 1).await, Err(InvalidProducerIdMapping));
    assert_eq!(scene.produce(&mut stranger, 0, 1).await, Err(InvalidProducerIdMapping));
    assert_eq!(scene.end(&mut stranger, ABORT).await, Err(InvalidProducerIdMapping));

    let answer = scene.call(&scene.add_request(producer, &[0, 9]), 3).await;
    let results = answer.results_by_topic_v3_and_below[0].results_by_partition.iter();
    let errors: BTreeSet<_> =
        results.map(|r| (r.partition_index, r.partition_error_code)).collect();
    assert_eq!(
        errors,
        [(0, OperationNotAttempted.code()), (9, UnknownTopicOrPartition.code())].into()
    );
}

#[tokio::test]
async fn transaction_ends_though_one_of_its_topics_is_gone() {
    let scene = Scene::start().await;
    let mut producer = scene.instance(V2).await;
    scene.send(&mut producer, 0, 1).await.unwrap();
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![scene.topic.name.clone()]);
    scene.ask(&delete.with_timeout_ms(30_000), 5, |a| a.responses[0].error_code).await.unwrap();
    scene.end(&mut producer, COMMIT).await.unwrap();
    scene.completion().await;
}

#[tokio::test]
async fn lower_transaction_version_is_advertised_beside_the_same_api_versions() {
    let request = ApiVersionsRequest::default()
        .with_client_software_name("test".into())
        .with_client_software_version("1".into());
    let lowered = |level| vec![("transaction.version", level)];
    for (settings, level) in [(vec![], Some(2)), (lowered("1"), Some(1)), (lowered("0"), None)] {
        let (_cluster, mut wire) = start_with(&settings).await;
        let answer = wire.call(&request, 4).await;
        let feature = answer.finalized_features.iter().find(|f| &*f.name == "transaction.version");
        assert_eq!(feature.map(|feature| feature.max_version_level), level);
        let end = answer.api_keys.iter().find(|api| api.api_key == ApiKey::EndTxn as i16);
        assert_eq!(end.unwrap().max_version, V2.end);
    }
}
