//! What operators and other brokers can ask about transactions.

use klamm_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use klamm_protocol::messages::describe_producers_request::TopicRequest;

use super::*;
use crate::broker::fixtures::Wire;

#[tokio::test]
async fn transaction_is_described_in_each_state() {
    let scene = Scene::start().await;
    assert_eq!(scene.describe().await.err(), Some(TransactionalIdNotFound));
    let summary = async || {
        let TransactionState { transaction_state, producer_epoch, topics, .. } =
            scene.describe().await.unwrap();
        let partitions: Vec<_> = topics.into_iter().flat_map(|topic| topic.partitions).collect();
        format!("{transaction_state} {producer_epoch} {partitions:?}")
    };
    let mut producer = scene.instance(V2).await;
    assert_eq!(summary().await, "Empty 0 []");
    scene.send(&mut producer, 1, 1).await.unwrap();
    assert_eq!(summary().await, "Ongoing 0 [1]");
    scene.end(&mut producer, COMMIT).await.unwrap();
    scene.completion().await;
    assert_eq!(summary().await, "CompleteCommit 1 []");

    let described = scene.describe().await.unwrap();
    assert_eq!((described.producer_id, described.transaction_timeout_ms), (producer.id, 120_000));
    assert!(described.transaction_start_time_ms > 0);
}

#[tokio::test]
async fn transactions_are_listed_by_each_filter() {
    let scene = Scene::start().await;
    let mut producer = scene.instance(V2).await;
    scene.send(&mut producer, 0, 1).await.unwrap();
    let lists = async |request: ListTransactionsRequest, version| {
        let answer = scene.ask(&request, version, |answer| answer.error_code).await?;
        Ok(answer.transaction_states.iter().any(|state| state.transactional_id == scene.id))
    };
    let all = ListTransactionsRequest::default;
    for version in versions::<ListTransactionsRequest>() {
        assert_eq!(lists(all(), version).await, Ok(true));
    }
    let matching =
        |pattern: &'static str| all().with_transactional_id_pattern(Some(pattern.into()));
    for (request, expected) in [
        (all().with_state_filters(vec!["Ongoing".into()]), Ok(true)),
        (all().with_state_filters(vec!["Empty".into()]), Ok(false)),
        (all().with_producer_id_filters(vec![producer.id]), Ok(true)),
        (all().with_producer_id_filters(vec![ProducerId(producer.id.0 + 1)]), Ok(false)),
        (all().with_duration_filter(3_600_000), Ok(false)),
        (matching("transactor-.*"), Ok(true)),
        (matching("transactor"), Ok(false)),
        (matching("a)(b"), Err(InvalidRegularExpression)),
    ] {
        assert_eq!(lists(request.clone(), 2).await, expected, "{request:?}");
    }
    let odd = all().with_state_filters(vec!["ongoing".into(), "Dead".into()]);
    let answer = scene.call(&odd, 2).await;
    assert_eq!(
        (answer.unknown_state_filters, answer.transaction_states),
        (vec!["ongoing".into()], vec![])
    );
}

#[tokio::test]
async fn partition_tells_where_its_open_transaction_starts() {
    let scene = Scene::start().await;
    let mut producer = scene.instance(V2).await;
    scene.send(&mut producer, 1, 1).await.unwrap();
    scene.end(&mut producer, COMMIT).await.unwrap();
    for value in [2, 3] {
        scene.send(&mut producer, 0, value).await.unwrap();
    }

    let topic = TopicRequest::default().with_name(scene.topic.name.clone());
    let request = DescribeProducersRequest::default()
        .with_topics(vec![topic.with_partition_indexes(vec![0, 1, 2])]);
    let mut wire = Wire::to(scene.topic.connection.address()).await;
    let partitions = wire.call(&request, 0).await.topics.remove(0).partitions;
    let summary = |index: usize| {
        let [state] = &partitions[index].active_producers[..] else { panic!("{partitions:?}") };
        assert_eq!((state.producer_id, state.producer_epoch), (producer.id, 1));
        (state.last_sequence, state.current_txn_start_offset, state.coordinator_epoch >= 0)
    };
    assert_eq!([0, 1].map(summary), [(1, 0, false), (-1, -1, true)]);
    assert_eq!(outcome(partitions[2].error_code), Err(UnknownTopicOrPartition));
}

#[tokio::test]
async fn broker_can_add_a_partition_or_only_ask_about_it() {
    for version in [4, 5] {
        let scene = Scene::start().await;
        let producer = scene.instance(V2).await;
        let ask = async |partition, verify_only| {
            let transaction = AddPartitionsToTxnTransaction::default()
                .with_transactional_id(scene.id.clone())
                .with_producer_id(producer.id)
                .with_producer_epoch(producer.epoch)
                .with_verify_only(verify_only)
                .with_topics(scene.add_request(producer, &[partition]).v3_and_below_topics);
            let request = AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]);
            let code = |answer: &AddPartitionsToTxnResponse| {
                let topic = &answer.results_by_transaction[0].topic_results[0];
                topic.results_by_partition[0].partition_error_code
            };
            scene.ask(&request, version, code).await.map(drop)
        };
        assert_eq!(ask(0, false).await, Ok(()));
        assert_eq!([ask(0, true).await, ask(1, true).await], [Ok(()), Err(TransactionAbortable)]);
    }
}
