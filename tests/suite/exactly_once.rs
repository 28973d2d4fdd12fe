//! The exactly-once processor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use klamm::ErrorKind;
use klamm::processor::{HandlerResult, Record, Retry};
use klamm::transaction::TransactionWriter;
use klamm_protocol::ResponseError;
use klamm_protocol::messages::*;
use klamm_tests::{Reaction, Text, eventually, unique, within};

use crate::processor::{Scene, quickly};
use crate::producer::numbers;
use crate::producer_faults::refuse;
use crate::transactions::use_first_protocol;

async fn copy(
    batch: &[Record<Option<String>, String>],
    transaction: &TransactionWriter,
    output: &Text,
) -> HandlerResult {
    for record in batch {
        transaction.enqueue(output.keyless(record.value()).partition(record.partition())).await?;
    }
    Ok(())
}

async fn until_it_holds(scene: &Scene, output: &Text, count: usize) {
    eventually(async || scene.bed.records(output).await.len() >= count).await;
}

#[tokio::test]
async fn each_record_is_copied_once_through_aborts_lost_answers_and_rebalances() {
    for is_first_protocol in [true, false] {
        let scene = Scene::new(3, 200).await;
        let (output, proxy) = (scene.bed.topic(3).await, &scene.bed.proxy);
        if is_first_protocol {
            use_first_protocol(&scene.bed);
        }
        let mut random = fastrand::Rng::with_seed(1);
        let mut other = random.fork();
        proxy.always::<ProduceRequest>(move |request| match random.u8(..10) {
            0 => Reaction::LoseAnswer,
            1 => refuse(ResponseError::OutOfOrderSequenceNumber)(request),
            _ => Reaction::Pass,
        });
        proxy.always::<EndTxnRequest>(move |_| {
            if other.u8(..6) == 0 { Reaction::LoseAnswer } else { Reaction::Pass }
        });

        let kafka = scene.bed.proxied_client().await;
        let instance = async |starts_at: usize| {
            until_it_holds(&scene, &output, starts_at).await;
            let processor =
                scene.processor_of(&kafka, &scene.topic).batch_size(20).exactly_once(unique("id"));
            processor
                .run(async |batch, transaction| copy(&batch, &transaction, &output).await)
                .await
        };
        let run = async { tokio::try_join!(instance(0), instance(100)).map(drop) };
        scene.run_during(run, until_it_holds(&scene, &output, 600)).await;
        assert_eq!(
            scene.bed.values(&output).await,
            [numbers(0..200), numbers(0..200), numbers(0..200)].concat()
        );
        eventually(async || scene.committed(2).await == Some(200)).await;
    }
}

#[tokio::test]
async fn failing_batch_is_retried_whole_and_then_only_its_bad_record_is_set_aside() {
    let scene = Scene::new(1, 6).await;
    let (output, failed, whole) =
        (scene.bed.topic(1).await, scene.bed.topic(1).await, AtomicUsize::new(0));
    let processor = scene
        .processor()
        .retry(quickly(Retry::times(1)))
        .dead_letter(&failed)
        .exactly_once(unique("id"));
    let run = processor.run(async |batch, transaction| {
        copy(&batch, &transaction, &output).await?;
        let has_poison = batch.iter().any(|record| record.offset() == 3);
        whole.fetch_add(usize::from(has_poison && batch.len() > 1), SeqCst);
        if has_poison { Err("poison".into()) } else { Ok(()) }
    });
    scene.run_during(run, until_it_holds(&scene, &output, 5)).await;
    assert_eq!(scene.bed.values(&output).await, ["0", "1", "2", "4", "5"]);
    assert_eq!((scene.bed.values(&failed).await, whole.into_inner()), (numbers(3..4), 2));
}

#[tokio::test]
async fn failure_stops_the_run_by_default_with_nothing_of_its_batch_stored() {
    let scene = Scene::new(1, 3).await;
    let output = scene.bed.topic(1).await;
    let kept = output.clone();
    let run = scene.processor().exactly_once(unique("id")).run(move |batch, transaction| {
        let output = kept.clone();
        async move {
            transaction.submit(output.keyless(batch[0].value())).await?.await?;
            Err("no".into())
        }
    });
    assert_eq!(within(tokio::spawn(run)).await.unwrap().unwrap_err().kind(), ErrorKind::Handler);
    scene.bed.fill(&output, 0, 7..8).await;
    until_it_holds(&scene, &output, 1).await;
    assert_eq!((scene.bed.values(&output).await, scene.committed(0).await), (numbers(7..8), None));
}

#[tokio::test]
async fn plain_loop_gets_a_batch_again_until_its_round_commits() {
    let scene = Scene::new(1, 4).await;
    let (output, kafka) = (scene.bed.topic(1).await, scene.bed.proxied_client().await);
    let processor =
        scene.processor_of(&kafka, &scene.topic).batch_size(2).exactly_once(unique("id"));
    let mut session = processor.start().await.unwrap();
    // Every try of a round is made stale, since a busy coordinator may ask for a second one.
    let is_stale = Arc::new(AtomicBool::new(false));
    let makes_stale = is_stale.clone();
    scene.bed.proxy.always::<TxnOffsetCommitRequest>(move |request| {
        request.generation_id_or_member_epoch += i32::from(makes_stale.load(SeqCst));
        Reaction::Pass
    });
    let mut rounds = Vec::new();
    while let Some((batch, round)) = within(session.next()).await.unwrap() {
        is_stale.store(rounds.len() == 1, SeqCst);
        copy(&batch, &round.writer(), &output).await.unwrap();
        let is_committed = !rounds.is_empty() && round.commit().await.unwrap();
        rounds.push((batch[0].offset(), is_committed));
        if rounds.len() == 4 {
            scene.stop();
        }
    }
    session.close().await.unwrap();
    assert_eq!(rounds, [(0, false), (0, false), (0, true), (2, true)]);
    until_it_holds(&scene, &output, 4).await;
    assert_eq!(scene.bed.values(&output).await, numbers(0..4));
}

#[tokio::test]
async fn instance_that_is_replaced_stops_for_good() {
    let scene = Scene::new(1, 1).await;
    let (output, id) = (scene.bed.topic(1).await, unique("id"));
    let run = scene.processor().exactly_once(&id).run(async |batch, transaction| {
        scene.bed.kafka.producer().transactional_id(&id).build_transactional().await?;
        copy(&batch, &transaction, &output).await
    });
    assert_eq!(within(run).await.unwrap_err().kind(), ErrorKind::Fenced);
    assert!(scene.bed.records(&output).await.is_empty());
}

#[tokio::test]
async fn batch_that_outlasts_the_transaction_timeout_is_taken_again_in_halves() {
    let scene = Scene::new(1, 4).await;
    let output = scene.bed.topic(1).await;
    let processor =
        scene.processor().producer(|producer| producer.transaction_timeout(Duration::from_secs(1)));
    let run = processor.exactly_once(unique("id")).run(async |batch, transaction| {
        // A large batch sends until the coordinator has given its transaction up.
        while batch.len() > 2 {
            transaction.submit(output.keyless("too slow")).await?.await?;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        copy(&batch, &transaction, &output).await
    });
    scene.run_during(run, until_it_holds(&scene, &output, 4)).await;
    assert_eq!(scene.bed.values(&output).await, numbers(0..4));
}

#[tokio::test]
async fn cluster_s_refusal_stops_the_run_and_sets_no_record_aside() {
    let scene = Scene::new(1, 1).await;
    let (output, failed) = (scene.bed.topic(1).await, scene.bed.topic(1).await);
    scene.bed.proxy.once(refuse(ResponseError::TopicAuthorizationFailed));
    let processor =
        scene.processor_of(&scene.bed.proxied_client().await, &scene.topic).dead_letter(&failed);
    let run = processor
        .exactly_once(unique("id"))
        .run(async |batch, transaction| copy(&batch, &transaction, &output).await);
    assert_eq!(
        within(run).await.unwrap_err().code(),
        Some(klamm::ErrorCode::TOPIC_AUTHORIZATION_FAILED)
    );
    assert_eq!((scene.bed.records(&failed).await.len(), scene.committed(0).await), (0, None));
}

#[tokio::test]
async fn stuck_handler_is_dropped_at_a_revocation_s_deadline_and_at_a_shutdown_s() {
    let scene = Scene::new(1, 1).await;
    let (kafka, calls) = (scene.bed.proxied_client().await, AtomicUsize::new(0));
    let processor =
        scene.processor_of(&kafka, &scene.topic).drain_timeout(Duration::from_millis(20));
    let run = processor.exactly_once(unique("id")).run(async |_, _| {
        calls.fetch_add(1, SeqCst);
        std::future::pending().await
    });
    let test = async {
        eventually(async || calls.load(SeqCst) == 1).await;
        let rebalancing =
            HeartbeatResponse::default().with_error_code(ResponseError::RebalanceInProgress.code());
        scene.bed.proxy.once::<HeartbeatRequest>(|_| Reaction::Answer(rebalancing));
        eventually(async || calls.load(SeqCst) == 2).await;
    };
    scene.run_during(run, test).await;
}

#[tokio::test]
async fn reading_uncommitted_records_is_refused() {
    let scene = Scene::new(1, 0).await;
    let processor = scene
        .processor()
        .consumer(|consumer| consumer.isolation(klamm::Isolation::ReadUncommitted));
    assert_eq!(
        processor.exactly_once(unique("id")).start().await.unwrap_err().kind(),
        ErrorKind::Setting
    );
}
