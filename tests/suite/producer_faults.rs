//! Producing while connections break and brokers refuse.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use klamm::producer::{Delivery, ProducerBuilder};
use klamm::{Compression, ErrorKind, Producer};
use klamm_protocol::ResponseError;
use klamm_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use klamm_protocol::messages::*;
use klamm_protocol::records::BatchHeader;
use klamm_tests::{Gate, Reaction, Testbed, Text, eventually, within};

use crate::producer::numbers;

/// A topic of one partition, and a proxied producer that has stored record 0 in it.
async fn warmed(
    bed: &Testbed,
    settings: impl FnOnce(ProducerBuilder) -> ProducerBuilder,
) -> (Text, Producer) {
    let topic = bed.topic(1).await;
    let producer = settings(bed.proxied_client().await.producer()).build().await.unwrap();
    producer.send(topic.keyless("0")).await.unwrap();
    (topic, producer)
}

async fn submit(producer: &Producer, topic: &Text, values: std::ops::Range<i64>) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    for value in numbers(values) {
        deliveries.push(producer.submit(topic.keyless(&value)).await.unwrap());
    }
    deliveries
}

/// Answers for every partition with `error`, in the broker's place.
pub(crate) fn refuse(
    error: ResponseError,
) -> impl FnMut(&mut ProduceRequest) -> Reaction<ProduceRequest> {
    move |request| {
        let topics = request.topic_data.iter().map(|topic| {
            let partitions = topic.partition_data.iter().map(|partition| {
                let response = PartitionProduceResponse::default().with_index(partition.index);
                response.with_error_code(error.code()).with_base_offset(-1)
            });
            let response = TopicProduceResponse::default().with_name(topic.name.clone());
            response.with_topic_id(topic.topic_id).with_partition_responses(partitions.collect())
        });
        Reaction::Answer(ProduceResponse::default().with_responses(topics.collect()))
    }
}

/// The header of each batch that was sent, with its partition.
fn sent_batches(bed: &Testbed) -> Vec<(i32, BatchHeader)> {
    let topics =
        bed.proxy.requests::<ProduceRequest>().into_iter().flat_map(|request| request.topic_data);
    let partitions = topics.flat_map(|topic| topic.partition_data);
    partitions
        .map(|data| (data.index, BatchHeader::parse(&data.records.unwrap()).unwrap().unwrap()))
        .collect()
}

#[tokio::test]
async fn refused_first_batch_is_not_overtaken() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let producer = bed.proxied_client().await.producer().batch_size(0).build().await.unwrap();
    bed.proxy.once(refuse(ResponseError::NotLeaderOrFollower));
    within(join_all(submit(&producer, &topic, 0..10).await)).await;
    assert_eq!(bed.values(&topic).await, numbers(0..10));
    assert!(sent_batches(&bed).iter().take(3).map(|(_, batch)| batch.base_sequence).eq([0, 0, 1]));
}

#[tokio::test]
async fn five_requests_are_in_flight_and_no_more() {
    let bed = Testbed::start().await;
    let (topic, producer) = warmed(&bed, |producer| producer.batch_size(0)).await;
    let gate = bed.proxy.hold_answer::<ProduceRequest>();
    let deliveries = submit(&producer, &topic, 1..20).await;
    eventually(async || bed.values(&topic).await.len() >= 6).await;
    assert_eq!(sent_batches(&bed).len(), 6);
    gate.open();
    assert!(within(join_all(deliveries)).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn records_are_stored_once_and_in_order_through_cuts_and_lost_answers() {
    let bed = Testbed::start().await;
    let (topic, producer) = warmed(&bed, |producer| producer.batch_size(200)).await;
    let mut random = fastrand::Rng::with_seed(1);
    bed.proxy.always::<ProduceRequest>(move |request| match random.u8(..12) {
        0 => Reaction::Cut,
        1 => Reaction::LoseAnswer,
        2 => refuse(ResponseError::NotEnoughReplicas)(request),
        _ => Reaction::Pass,
    });
    let outcomes = within(join_all(submit(&producer, &topic, 1..600).await)).await;
    assert!(outcomes.into_iter().map(|outcome| outcome.unwrap().offset.unwrap()).eq(1..600));
    assert_eq!(bed.values(&topic).await, numbers(0..600));
}

#[tokio::test]
async fn retries_keep_their_order_without_idempotence() {
    let bed = Testbed::start().await;
    let (topic, producer) =
        warmed(&bed, |producer| producer.idempotence(false).batch_size(0)).await;
    bed.proxy.once(refuse(ResponseError::NotLeaderOrFollower));
    within(join_all(submit(&producer, &topic, 1..10).await)).await;
    assert_eq!(bed.values(&topic).await, numbers(0..10));
}

#[tokio::test]
async fn record_after_one_of_unknown_outcome_is_not_taken_for_its_duplicate() {
    let bed = Testbed::start().await;
    let (topic, producer) = warmed(&bed, |producer| producer.retries(1)).await;
    bed.proxy.always::<ProduceRequest>(|_| Reaction::LoseAnswer);
    let error = producer.send(topic.keyless("1")).await.unwrap_err();
    assert!(error.may_be_stored() && !error.is_retriable(), "{error}");

    bed.proxy.heal();
    assert_eq!(producer.send(topic.keyless("2")).await.unwrap().offset, Some(2));
    assert_eq!(bed.values(&topic).await, numbers(0..3));
}

#[tokio::test]
async fn delivery_timeout_tells_what_was_in_the_way_and_whether_the_record_left() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let producer = bed
        .proxied_client()
        .await
        .producer()
        .delivery_timeout(Duration::from_secs(1))
        .build()
        .await
        .unwrap();
    bed.proxy.hold_requests::<ProduceRequest>();
    let sent = within(producer.send(topic.keyless("v"))).await.unwrap_err();
    assert_eq!(
        (sent.kind(), sent.may_be_stored()),
        (ErrorKind::TimedOut, !sent_batches(&bed).is_empty())
    );

    let cut_off = bed
        .proxied_client()
        .await
        .producer()
        .delivery_timeout(Duration::from_secs(1))
        .build()
        .await
        .unwrap();
    bed.proxy.always::<MetadataRequest>(|_| {
        Reaction::edit(|answer: &mut MetadataResponse| {
            answer.topics[0].partitions[0].leader_id = (-1).into()
        })
    });
    let unsent = within(cut_off.send(topic.keyless("v"))).await.unwrap_err();
    assert!(unsent.is_retriable() && unsent.to_string().contains("has no leader"), "{unsent}");
}

#[tokio::test]
async fn topic_that_is_briefly_unknown_keeps_its_numbering() {
    let bed = Testbed::start().await;
    let (topic, producer) = warmed(&bed, |producer| producer).await;
    bed.proxy.once(refuse(ResponseError::UnknownTopicOrPartition));
    bed.proxy.once::<MetadataRequest>(|_| {
        Reaction::edit(|answer: &mut MetadataResponse| {
            answer.topics[0].error_code = ResponseError::UnknownTopicOrPartition.code();
            answer.topics[0].partitions.clear();
        })
    });
    let lookups = bed.proxy.requests::<MetadataRequest>().len();
    producer.send(topic.keyless("1")).await.unwrap();
    eventually(async || bed.proxy.requests::<MetadataRequest>().len() >= lookups + 2).await;
    producer.send(topic.keyless("2")).await.unwrap();
    assert_eq!(bed.values(&topic).await, numbers(0..3));
    assert_eq!(sent_batches(&bed).last().unwrap().1.base_sequence, 2);
}

#[tokio::test]
async fn deleted_topic_fails_its_records_by_name_and_is_not_brought_back() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let kafka =
        bed.proxied().set("topic.metadata.propagation.max.ms", 300).connect().await.unwrap();
    let producer = kafka.producer().build().await.unwrap();
    producer.send(topic.keyless("0")).await.unwrap();
    bed.kafka.admin().delete_topic(&topic).await.unwrap();
    eventually(async || bed.kafka.admin().describe_topic(&topic).await.is_err()).await;

    let error = within(producer.send(topic.keyless("1"))).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::UnknownTopic && error.to_string().contains(topic.name()),
        "{error}"
    );
    assert!(bed.kafka.admin().describe_topic(&topic).await.is_err());
}

#[tokio::test]
async fn failure_in_one_partition_moves_every_partition_to_the_next_epoch() {
    let bed = Testbed::start().await;
    let topic = bed.topic_with(2, &[("cleanup.policy", "compact")]).await;
    let producer = bed.proxied_client().await.producer().build().await.unwrap();
    for partition in 0..2 {
        producer.send(topic.record("a", "0").partition(partition)).await.unwrap();
    }
    producer.send(topic.keyless("refused").partition(0)).await.unwrap_err();
    for partition in 0..2 {
        assert_eq!(
            producer.send(topic.record("b", "1").partition(partition)).await.unwrap().offset,
            Some(1)
        );
    }
    let last_two = sent_batches(&bed)
        .into_iter()
        .skip(3)
        .map(|(p, batch)| (p, batch.producer_epoch, batch.base_sequence));
    assert_eq!(Vec::from_iter(last_two), [(0, 1, 0), (1, 1, 0)]);
}

#[tokio::test]
async fn producer_takes_a_new_id_when_its_epochs_run_out() {
    let bed = Testbed::start().await;
    bed.proxy.always::<InitProducerIdRequest>(|_| {
        Reaction::edit(|answer: &mut InitProducerIdResponse| answer.producer_epoch = 32766)
    });
    let (topic, producer) = warmed(&bed, |producer| producer).await;
    bed.proxy.heal();
    bed.proxy.once(refuse(ResponseError::InvalidRecord));
    producer.send(topic.keyless("refused")).await.unwrap_err();
    producer.send(topic.keyless("1")).await.unwrap();

    let [(_, first), _, (_, last)] = sent_batches(&bed).try_into().unwrap();
    assert!(
        last.producer_id != first.producer_id
            && (last.producer_epoch, last.base_sequence) == (0, 0)
    );
    assert_eq!(bed.values(&topic).await, numbers(0..2));
}

#[tokio::test]
async fn oversized_batch_is_split_and_only_the_oversized_record_fails() {
    let bed = Testbed::start().await;
    for compression in [Compression::None, Compression::Lz4] {
        let topic = bed.topic_with(1, &[("max.message.bytes", "2000")]).await;
        let hour = Duration::from_secs(3600);
        let settings =
            bed.kafka.producer().compression(compression).linger(hour).delivery_timeout(2 * hour);
        let producer = settings.build().await.unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut deliveries = Vec::new();
        for number in 0..300 {
            let value: String = (0..if number == 123 { 5000 } else { 100 })
                .map(|_| random.alphanumeric())
                .collect();
            let record = topic.keyless(&value).header("n", number.to_string()).timestamp(number);
            deliveries.push(producer.submit(record).await.unwrap());
        }
        within(producer.flush()).await.unwrap();

        let mut outcomes: Vec<_> =
            deliveries.into_iter().map(|delivery| delivery.now_or_never().unwrap()).collect();
        assert_eq!(outcomes.remove(123).unwrap_err().kind(), ErrorKind::RecordTooLarge);
        assert!(outcomes.into_iter().map(|outcome| outcome.unwrap().offset.unwrap()).eq(0..299));
        let records = bed.records(&topic).await;
        assert!(
            records
                .iter()
                .map(|record| record.timestamp().unwrap())
                .eq((0..300).filter(|n| *n != 123))
        );
        assert!(
            records
                .iter()
                .all(|r| r.header("n") == Some(r.timestamp().unwrap().to_string().as_bytes()))
        );
    }
}

/// A producer whose buffer is full of record 1, which the broker does not get until the gate opens.
async fn stuck(bed: &Testbed, max_block: Duration) -> (Text, Producer, Gate) {
    let (topic, producer) =
        warmed(bed, |producer| producer.buffer_memory(1024).max_block(max_block)).await;
    let gate = bed.proxy.hold_requests::<ProduceRequest>();
    producer.enqueue(topic.keyless("1")).await.unwrap();
    gate.reached().await;
    (topic, producer, gate)
}

#[tokio::test]
async fn full_buffer_admits_in_order_of_arrival_whoever_gives_up() {
    let bed = Testbed::start().await;
    let (topic, producer, gate) = stuck(&bed, Duration::from_secs(60)).await;
    assert!(producer.enqueue(topic.keyless("cancelled")).now_or_never().is_none());

    // Every third record takes a whole buffer, so the small ones would fit before it.
    let (topic, producer) = (&topic, &producer);
    let sends = stream::iter(2..200).map(|number| async move {
        let padding = vec![0; if number % 3 == 0 { 850 } else { 0 }];
        producer
            .enqueue(topic.keyless(&number.to_string()).header("padding", padding))
            .await
            .unwrap();
    });
    within(async { tokio::join!(sends.buffered(20).count(), async { gate.open() }) }).await;
    producer.flush().await.unwrap();
    assert_eq!(bed.values(topic).await, numbers(0..200));
}

#[tokio::test]
async fn wait_for_a_full_buffer_ends_at_its_limit_or_at_close() {
    let bed = Testbed::start().await;
    let (topic, producer, gate) = stuck(&bed, Duration::from_secs(1)).await;
    let error = producer.enqueue(topic.keyless("late")).await.unwrap_err();
    assert!(
        error.is_retriable() && error.to_string().contains("buffer of 1024 bytes stayed full"),
        "{error}"
    );

    let waiting = async {
        assert_eq!(
            producer.enqueue(topic.keyless("closed")).await.unwrap_err().kind(),
            ErrorKind::Closed
        );
        gate.open();
    };
    within(async { tokio::join!(biased; waiting, producer.clone().close()) }).await.1.unwrap();
    assert_eq!(bed.values(&topic).await, numbers(0..2));
}

#[tokio::test]
async fn full_buffer_ends_lingering() {
    let bed = Testbed::start().await;
    let (topic, hour) = (bed.topic(3).await, Duration::from_secs(3600));
    let settings = bed.kafka.producer().buffer_memory(2048).linger(hour).delivery_timeout(2 * hour);
    let producer = settings.build().await.unwrap();
    for partition in 0..3 {
        within(producer.enqueue(topic.keyless("v").partition(partition))).await.unwrap();
    }
    assert!(!bed.records(&topic).await.is_empty());
}

#[tokio::test]
async fn duplicate_is_a_success_with_an_unknown_offset() {
    let bed = Testbed::start().await;
    let (topic, producer) = warmed(&bed, |producer| producer).await;
    bed.proxy.once(refuse(ResponseError::DuplicateSequenceNumber));
    assert_eq!(producer.send(topic.keyless("1")).await.unwrap().offset, None);
}

#[tokio::test]
async fn panicking_callback_does_not_stop_the_producer() {
    let bed = Testbed::start().await;
    let (topic, producer) = warmed(&bed, |producer| producer).await;
    producer.enqueue_with(topic.keyless("1"), |_| panic!("on purpose")).await.unwrap();
    assert_eq!(within(producer.send(topic.keyless("2"))).await.unwrap().offset, Some(2));
}

#[tokio::test]
async fn connection_that_closes_under_acks_0_makes_the_producer_look_for_the_leader() {
    let bed = Testbed::start().await;
    let (topic, producer) = warmed(&bed, |producer| producer.acks(klamm::Acks::None)).await;
    let lookups = bed.proxy.requests::<MetadataRequest>().len();
    bed.proxy.once::<ProduceRequest>(|_| Reaction::Cut);
    let _ = producer.send(topic.keyless("dropped")).await;
    eventually(async || {
        producer.send(topic.keyless("v")).await.unwrap();
        bed.proxy.requests::<MetadataRequest>().len() > lookups
    })
    .await;
}
