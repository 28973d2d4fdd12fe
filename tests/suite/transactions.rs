//! Transactions, each test under both protocols of KIP-890.

use std::time::Duration;

use futures_util::FutureExt;
use klamm::transaction::TransactionalProducer;
use klamm::{ClientBuilder, ErrorKind};
use klamm_protocol::ResponseError;
use klamm_protocol::messages::*;
use klamm_tests::{Reaction, Testbed, Text, eventually, unique, within};

use crate::consumer::take;
use crate::producer_faults::refuse;

/// A topic of two partitions, and a transactional id.
struct Scene {
    bed: Testbed,
    topic: Text,
    id: String,
    is_second_protocol: bool,
}

/// Has the cluster offer the new request versions with their new meaning turned off.
pub(crate) fn use_first_protocol(bed: &Testbed) {
    bed.proxy.always::<ApiVersionsRequest>(|_| {
        Reaction::edit(|answer: &mut ApiVersionsResponse| {
            answer.finalized_features.retain(|feature| &*feature.name != "transaction.version")
        })
    });
}

async fn under_both_protocols(test: impl AsyncFn(Scene)) {
    for is_second_protocol in [false, true] {
        let bed = Testbed::start().await;
        if !is_second_protocol {
            use_first_protocol(&bed);
        }
        within(test(Scene {
            topic: bed.topic(2).await,
            id: unique("id"),
            bed,
            is_second_protocol,
        }))
        .await;
    }
}

impl Scene {
    async fn producer_of(&self, client: ClientBuilder) -> TransactionalProducer {
        client
            .connect()
            .await
            .unwrap()
            .producer()
            .transactional_id(&self.id)
            .build_transactional()
            .await
            .unwrap()
    }

    async fn producer(&self) -> TransactionalProducer {
        self.producer_of(self.bed.proxied()).await
    }

    async fn commit(&self, producer: &mut TransactionalProducer, value: &str) -> klamm::Result<()> {
        let transaction = producer.begin().await?;
        transaction.enqueue(self.topic.keyless(value).partition(0)).await?;
        transaction.commit().await
    }

    /// Markers are written after a commit is answered, so the last of `expected` may take a moment.
    async fn holds(&self, expected: &[&str]) {
        eventually(async || {
            self.bed.values(&self.topic).await.last().map(String::as_str)
                == expected.last().copied()
        })
        .await;
        eventually(async || self.bed.values(&self.topic).await.len() >= expected.len()).await;
        assert_eq!(self.bed.values(&self.topic).await, expected);
    }

    fn sent(&self, key: ApiKey) -> Vec<i16> {
        self.bed
            .proxy
            .history()
            .into_iter()
            .filter(|(sent, _)| *sent == key)
            .map(|(_, version)| version)
            .collect()
    }
}

#[tokio::test]
async fn only_committed_transactions_show_and_each_protocol_uses_its_own_requests() {
    under_both_protocols(async |scene| {
        let mut producer = scene.producer().await;
        for fate in ["committed", "aborted", "dropped", "last"] {
            let transaction = producer.begin().await.unwrap();
            for partition in 0..2 {
                transaction
                    .submit(scene.topic.keyless(fate).partition(partition))
                    .await
                    .unwrap()
                    .await
                    .unwrap();
            }
            match fate {
                "aborted" => transaction.abort().await.unwrap(),
                "dropped" => drop(transaction),
                _ => transaction.commit().await.unwrap(),
            }
        }
        producer.close().await.unwrap();
        scene.holds(&["committed", "last", "committed", "last"]).await;

        assert_eq!(scene.sent(ApiKey::AddPartitionsToTxn).is_empty(), scene.is_second_protocol);
        assert!(
            scene
                .sent(ApiKey::Produce)
                .iter()
                .all(|version| (*version >= 12) == scene.is_second_protocol)
        );
        assert!(
            scene
                .sent(ApiKey::EndTxn)
                .iter()
                .all(|version| (*version >= 5) == scene.is_second_protocol)
        );
    })
    .await;
}

#[tokio::test]
async fn dropped_producer_aborts_its_transaction() {
    under_both_protocols(async |scene| {
        let mut producer = scene.producer().await;
        let transaction = producer.begin().await.unwrap();
        transaction
            .submit(scene.topic.keyless("dropped").partition(0))
            .await
            .unwrap()
            .await
            .unwrap();
        drop(transaction);
        drop(producer);
        scene.bed.fill(&scene.topic, 0, 7..8).await;
        scene.holds(&["7"]).await;
    })
    .await;
}

#[tokio::test]
async fn transaction_with_a_failed_send_cannot_commit() {
    under_both_protocols(async |scene| {
        let mut producer = scene.producer().await;
        let transaction = producer.begin().await.unwrap();
        let _unchecked = transaction.enqueue(scene.topic.keyless("v").timestamp(-1)).await;
        assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::Aborted);
        assert!(scene.sent(ApiKey::EndTxn).is_empty());

        scene.bed.proxy.once(refuse(ResponseError::InvalidRecord));
        let error = scene.commit(&mut producer, "refused").await.unwrap_err();
        assert!(error.kind() == ErrorKind::Aborted && !error.is_retriable(), "{error}");
        assert!(
            scene.bed.proxy.requests::<EndTxnRequest>().iter().map(|end| end.committed).eq([false])
        );

        scene.commit(&mut producer, "last").await.unwrap();
        scene.holds(&["last"]).await;
    })
    .await;
}

#[tokio::test]
async fn sequence_error_aborts_the_whole_transaction_before_any_new_epoch() {
    under_both_protocols(async |scene| {
        let mut producer = scene.producer().await;
        let transaction = producer.begin().await.unwrap();
        transaction
            .submit(scene.topic.keyless("first half").partition(0))
            .await
            .unwrap()
            .await
            .unwrap();
        let before = scene.bed.proxy.history().len();
        scene.bed.proxy.once(refuse(ResponseError::OutOfOrderSequenceNumber));
        transaction.enqueue(scene.topic.keyless("second half").partition(0)).await.unwrap();
        assert!(transaction.commit().await.unwrap_err().is_retriable());

        let after = scene.bed.proxy.history().into_iter().skip(before).map(|(key, _)| key);
        assert_eq!(
            after.into_iter().find(|key| matches!(key, ApiKey::EndTxn | ApiKey::InitProducerId)),
            Some(ApiKey::EndTxn)
        );
        scene.commit(&mut producer, "last").await.unwrap();
        scene.holds(&["last"]).await;
    })
    .await;
}

#[tokio::test]
async fn abort_waits_for_the_sends_in_flight_and_a_kept_writer_sends_no_more() {
    under_both_protocols(async |scene| {
        let mut producer = scene.producer().await;
        let transaction = producer.begin().await.unwrap();
        let (writer, gate) =
            (transaction.writer(), scene.bed.proxy.hold_requests::<ProduceRequest>());
        writer.enqueue(scene.topic.keyless("late").partition(0)).await.unwrap();
        gate.reached().await;
        drop(transaction);
        // A round trip, in which an abort that did not wait would leave.
        scene.bed.kafka.admin().list_topics().await.unwrap();
        assert!(scene.sent(ApiKey::EndTxn).is_empty());
        gate.open();

        let next = producer.begin().await.unwrap();
        next.enqueue(scene.topic.keyless("last").partition(0)).await.unwrap();
        assert_eq!(
            writer.enqueue(scene.topic.keyless("stray").partition(0)).await.unwrap_err().kind(),
            ErrorKind::Usage
        );
        next.commit().await.unwrap();
        scene.holds(&["last"]).await;
    })
    .await;
}

#[tokio::test]
async fn resent_commit_is_followed_by_a_new_epoch() {
    under_both_protocols(async |scene| {
        let mut producer = scene.producer().await;
        scene.bed.proxy.once::<EndTxnRequest>(|_| Reaction::LoseAnswer);
        scene.commit(&mut producer, "first").await.unwrap();
        scene.commit(&mut producer, "last").await.unwrap();
        scene.holds(&["first", "last"]).await;
        let ends = scene.bed.proxy.requests::<EndTxnRequest>();
        assert!(ends.last().unwrap().producer_epoch > ends[0].producer_epoch);
    })
    .await;
}

#[tokio::test]
async fn commit_of_unknown_outcome_is_no_success_and_is_only_ever_committed_again() {
    under_both_protocols(async |scene| {
        // Kafka creates its transaction log on first use, which may take longer than the limit below.
        drop(scene.producer().await);
        let mut producer =
            scene.producer_of(scene.bed.proxied().api_timeout(Duration::from_secs(2))).await;
        let unknown =
            EndTxnResponse::default().with_error_code(ResponseError::UnknownServerError.code());
        scene.bed.proxy.always::<EndTxnRequest>(move |_| Reaction::Answer(unknown.clone()));
        let error = scene.commit(&mut producer, "last").await.unwrap_err();
        assert!(error.may_be_stored() && !error.is_retriable(), "{error}");

        scene.bed.proxy.always::<EndTxnRequest>(|_| Reaction::Pass);
        producer.commit_again().await.unwrap();
        scene.holds(&["last"]).await;
        assert!(scene.bed.proxy.requests::<EndTxnRequest>().iter().all(|end| end.committed));
    })
    .await;
}

#[tokio::test]
async fn cancelled_commit_runs_on_and_its_failure_is_told_at_the_next_begin() {
    under_both_protocols(async |scene| {
        let mut producer = scene.producer().await;
        for value in ["last", "refused"] {
            let transaction = producer.begin().await.unwrap();
            if value == "refused" {
                scene.bed.proxy.once(refuse(ResponseError::InvalidRecord));
            }
            transaction.enqueue(scene.topic.keyless(value).partition(0)).await.unwrap();
            assert!(transaction.commit().now_or_never().is_none());
        }
        assert_eq!(producer.begin().await.unwrap_err().kind(), ErrorKind::Aborted);
        producer.begin().await.unwrap().commit().await.unwrap();
        scene.holds(&["last"]).await;
    })
    .await;
}

#[tokio::test]
async fn new_instance_aborts_the_old_one_s_transaction_and_fences_it_for_good() {
    under_both_protocols(async |scene| {
        let mut old = scene.producer().await;
        let transaction = old.begin().await.unwrap();
        transaction
            .submit(scene.topic.keyless("zombie").partition(0))
            .await
            .unwrap()
            .await
            .unwrap();
        let mut new = scene.producer().await;

        assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::Fenced);
        assert_eq!(old.begin().await.unwrap_err().kind(), ErrorKind::Fenced);
        scene.commit(&mut new, "last").await.unwrap();
        scene.holds(&["last"]).await;
    })
    .await;
}

#[tokio::test]
async fn offsets_commit_with_their_transaction_and_a_new_reader_waits_for_it() {
    under_both_protocols(async |scene| {
        let (group, partition) = (unique("group"), scene.topic.partition(1));
        scene.bed.fill(&scene.topic, 1, 0..10).await;
        let kafka = scene.bed.proxied_client().await;
        let reader = || {
            kafka.consumer().group(&group).auto_commit(false).assign([partition.clone()]).build()
        };
        let (consumer, mut producer) = (reader().await.unwrap(), scene.producer().await);

        let aborted = producer.begin().await.unwrap();
        aborted.add_offsets(&consumer, [(partition.clone(), 9)]).await.unwrap();
        aborted.abort().await.unwrap();
        let transaction = producer.begin().await.unwrap();
        transaction.add_offsets(&consumer, [(partition.clone(), 4)]).await.unwrap();
        drop(consumer);

        let asked = scene.sent(ApiKey::OffsetFetch).len();
        let mut successor = reader().await.unwrap();
        eventually(async || scene.sent(ApiKey::OffsetFetch).len() > asked + 3).await;
        transaction.commit().await.unwrap();
        assert_eq!(take(&mut successor, 1).await, [4]);
    })
    .await;
}

#[tokio::test]
async fn offsets_of_a_member_that_the_group_has_passed_by_abort_the_transaction() {
    under_both_protocols(async |scene| {
        scene.bed.fill(&scene.topic, 1, 0..1).await;
        let member = scene
            .bed
            .proxied_client()
            .await
            .consumer()
            .group(unique("group"))
            .auto_commit(false)
            .subscribe(&scene.topic);
        let (mut consumer, mut producer) = (member.build().await.unwrap(), scene.producer().await);
        take(&mut consumer, 1).await;
        scene.bed.proxy.once(|request: &mut TxnOffsetCommitRequest| {
            assert!(!request.member_id.is_empty());
            request.generation_id_or_member_epoch += 1;
            Reaction::Pass
        });

        let transaction = producer.begin().await.unwrap();
        transaction.enqueue(scene.topic.keyless("output").partition(0)).await.unwrap();
        let _unchecked = transaction.add_offsets(&consumer, [(scene.topic.partition(1), 1)]).await;
        let error = transaction.commit().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Aborted && error.is_retriable(), "{error}");
        scene.holds(&["0"]).await;
    })
    .await;
}

#[tokio::test]
async fn failed_commit_is_still_told_after_a_cancelled_begin() {
    under_both_protocols(async |scene| {
        let mut producer = scene.producer().await;
        let transaction = producer.begin().await.unwrap();
        transaction.enqueue(scene.topic.keyless("v").timestamp(-1)).await.unwrap_err();
        assert!(transaction.commit().now_or_never().is_none());
        assert!(producer.begin().now_or_never().is_none());
        assert_eq!(producer.commit_again().await.unwrap_err().kind(), ErrorKind::Aborted);
    })
    .await;
}

#[tokio::test]
async fn abort_waits_for_a_partition_that_is_being_added() {
    let bed = Testbed::start().await;
    use_first_protocol(&bed);
    let scene =
        Scene { topic: bed.topic(1).await, id: unique("id"), bed, is_second_protocol: false };
    let (mut producer, gate) =
        (scene.producer().await, scene.bed.proxy.hold_requests::<AddPartitionsToTxnRequest>());
    let transaction = producer.begin().await.unwrap();
    transaction.enqueue(scene.topic.keyless("aborted")).await.unwrap();
    gate.reached().await;
    within(async { tokio::join!(biased; transaction.abort(), async { gate.open() }) })
        .await
        .0
        .unwrap();
    scene.commit(&mut producer, "last").await.unwrap();
    scene.holds(&["last"]).await;
}
