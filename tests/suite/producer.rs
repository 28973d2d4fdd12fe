//! Producing, when nothing goes wrong or the mistake is the program's.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use klamm::codec::{Deserializer, Serializer};
use klamm::producer::{
    Crc32, InterceptedRecord, Partitioner, Partitions, ProducerInterceptor, ProducerRecord,
    RoundRobin, Stored,
};
use klamm::{Acks, BoxError, Compression, Error, ErrorKind, Header, Json, Topic};
use klamm_protocol::messages::ProduceRequest;
use klamm_tests::{Testbed, Text, unique, within};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn numbers(range: std::ops::Range<i64>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

#[tokio::test]
async fn records_come_back_whole_in_every_codec() {
    let bed = Testbed::start().await;
    for compression in Compression::ALL {
        let topic: Topic = Topic::new(bed.topic(1).await.name());
        let producer = bed.kafka.producer().compression(compression).build().await.unwrap();
        let large = "a line of text\n".repeat(20_000);
        let null = Header { key: b"h", value: None };
        let first = topic
            .record(b"key", large.as_bytes())
            .timestamp(1_000)
            .header("h", "1")
            .header("h", "")
            .headers([null]);
        producer.enqueue(first).await.unwrap();
        producer.enqueue(topic.tombstone(b"").timestamp(1_700_000_000_000)).await.unwrap();
        producer.enqueue(ProducerRecord::new(&topic, None, Some(b"")).timestamp(5)).await.unwrap();
        producer.close().await.unwrap();

        let records = bed.records(&topic).await;
        let seen: Vec<_> = records
            .iter()
            .map(|r| (r.key(), r.value().map(<[u8]>::len), r.timestamp().unwrap()))
            .collect();
        assert_eq!(
            seen,
            [
                (Some(&b"key"[..]), Some(large.len()), 1_000),
                (Some(b""), None, 1_700_000_000_000),
                (None, Some(0), 5)
            ]
        );
        assert!(records[0].value() == Some(large.as_bytes()));
        assert!(records[0].headers().map(|header| header.value).eq([
            Some(&b"1"[..]),
            Some(b""),
            None
        ]));
    }
}

#[tokio::test]
async fn each_form_of_send_tells_where_its_record_is() {
    let bed = Testbed::start().await;
    let (topic, producer) = (bed.topic(2).await, bed.kafka.producer().build().await.unwrap());
    let record = |value| topic.keyless(value).partition(1).timestamp(77);
    let place = |stored: Stored| (stored.partition, stored.offset, stored.timestamp);

    assert_eq!(place(producer.send(record("0")).await.unwrap()), (1, Some(0), 77));
    producer.enqueue(record("1")).await.unwrap();
    let delivery = producer.submit(record("2")).await.unwrap();
    let (sender, called) = tokio::sync::oneshot::channel();
    producer.enqueue_with(record("3"), |outcome| sender.send(outcome).unwrap()).await.unwrap();

    assert_eq!(place(delivery.await.unwrap()), (1, Some(2), 77));
    assert_eq!(place(called.await.unwrap().unwrap()), (1, Some(3), 77));
    assert_eq!(bed.values(&topic).await, numbers(0..4));
}

#[tokio::test]
async fn log_append_time_replaces_the_producer_s_own() {
    let bed = Testbed::start().await;
    let topic = bed.topic_with(1, &[("message.timestamp.type", "LogAppendTime")]).await;
    let producer = bed.kafka.producer().build().await.unwrap();
    let stored = producer.send(topic.keyless("v").timestamp(5)).await.unwrap();

    let record = &bed.records(&topic).await[0];
    assert!(stored.timestamp > 5 && record.view().has_log_append_time());
    assert_eq!(record.timestamp(), Some(stored.timestamp));
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Order {
    cents: u32,
}

/// A codec with state of its own.
struct Mask(u8);

impl Serializer for Mask {
    type Input = u8;

    fn serialize<'a>(
        &self,
        input: &'a u8,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<&'a [u8]>, BoxError> {
        scratch.push(input.checked_add(self.0).ok_or("too large")?);
        Ok(Some(scratch))
    }
}

impl Deserializer for Mask {
    type Output = u8;

    fn deserialize(&self, bytes: Option<&[u8]>) -> Result<u8, BoxError> {
        Ok(bytes.and_then(<[u8]>::first).ok_or("no byte")? - self.0)
    }
}

#[tokio::test]
async fn typed_records_use_their_topic_s_codecs() {
    let bed = Testbed::start().await;
    let orders = Topic::with_codecs(bed.topic(1).await.name(), Mask(10), Json::<Order>::default());
    let producer = bed.kafka.producer().build().await.unwrap();
    producer.send(orders.record(&1, &Order { cents: 99 })).await.unwrap();
    let refused = producer.send(orders.record(&250, &Order { cents: 0 })).await.unwrap_err();
    assert_eq!(
        (refused.kind(), refused.cause().unwrap().to_string()),
        (ErrorKind::Serialization, "too large".into())
    );

    let [raw] = bed.records(&orders).await.try_into().unwrap();
    assert_eq!((raw.key(), raw.value()), (Some(&[11][..]), Some(&br#"{"cents":99}"#[..])));
    let order = raw.decode(&orders).unwrap();
    assert_eq!((order.key(), order.value()), (&1, &Order { cents: 99 }));
}

#[derive(Debug)]
struct ByValueLength;

impl Partitioner for ByValueLength {
    fn partition(
        &self,
        _: &str,
        _: Option<&[u8]>,
        value: Option<&[u8]>,
        partitions: &Partitions,
    ) -> Option<i32> {
        Some(value?.len() as i32 % partitions.count())
    }
}

async fn placements(
    bed: &Testbed,
    topic: &Text,
    partitioner: impl Partitioner,
    texts: &[&str],
) -> Vec<i32> {
    let producer = bed.kafka.producer().partitioner(partitioner).build().await.unwrap();
    let mut partitions = Vec::new();
    for text in texts {
        partitions.push(producer.send(topic.record(text, text)).await.unwrap().partition);
    }
    partitions
}

#[tokio::test]
async fn partitioners_place_records_by_their_rules() {
    let bed = Testbed::start().await;
    let topic = bed.topic(7).await;
    // 0xcbf43926 is CRC-32's published check value.
    assert_eq!(
        placements(&bed, &topic, Crc32, &["123456789"]).await,
        [(0xcbf4_3926_u32 % 7) as i32]
    );
    assert_eq!(placements(&bed, &topic, ByValueLength, &["ab", "abcdefgh"]).await, [2, 1]);
    let dealt = placements(&bed, &topic, RoundRobin, &["same"; 7]).await;
    assert_eq!(BTreeSet::from_iter(dealt).len(), 7);
}

#[tokio::test]
async fn keyless_records_fill_one_batch_and_then_move_on() {
    let bed = Testbed::start().await;
    let topic = bed.topic(3).await;
    let producer =
        bed.kafka.producer().linger(HOUR).delivery_timeout(2 * HOUR).build().await.unwrap();
    for _batch in 0..3 {
        for value in numbers(0..10) {
            producer.enqueue(topic.keyless(&value)).await.unwrap();
        }
        producer.flush().await.unwrap();
    }
    assert_eq!(bed.values(&topic).await, [numbers(0..10), numbers(0..10), numbers(0..10)].concat());
    assert_eq!(bed.records(&topic).await[29].partition(), 2);
}

struct Stamp(&'static str, Arc<Mutex<Vec<String>>>);

impl ProducerInterceptor for Stamp {
    fn on_send(&self, record: &mut InterceptedRecord<'_>) {
        record.add_header("by", self.0);
        if let Some(order) = record.value::<Order>() {
            record.set_value(Order { cents: order.cents * 2 });
        }
        if let Some(key) = record.key::<str>() {
            record.set_key(format!("{key}{}", self.0));
        }
    }

    fn on_acknowledgement(&self, _: &str, outcome: Result<&Stored, &Error>) {
        let outcome = outcome.map(|stored| stored.offset).map_err(Error::kind);
        self.1.lock().push(format!("{} {outcome:?}", self.0));
    }
}

#[tokio::test]
async fn interceptors_change_records_before_the_serializer_and_hear_each_outcome() {
    let bed = Testbed::start().await;
    let orders = Topic::<String, Json<Order>>::new(bed.topic(1).await.name());
    let heard = Arc::new(Mutex::new(Vec::new()));
    let chain = bed
        .kafka
        .producer()
        .interceptor(Stamp("a", heard.clone()))
        .interceptor(Stamp("b", heard.clone()));
    let producer = chain.build().await.unwrap();
    producer.enqueue(orders.record("k", &Order { cents: 1 })).await.unwrap();
    producer.flush().await.unwrap();
    producer.enqueue(orders.record("k", &Order { cents: 1 }).timestamp(-1)).await.unwrap_err();

    let order = bed.records(&orders).await.remove(0).decode(&orders).unwrap();
    assert_eq!((&**order.key(), order.value().cents, order.headers().len()), ("kab", 4, 2));
    assert_eq!(*heard.lock(), ["a Ok(Some(0))", "b Ok(Some(0))", "a Err(Usage)", "b Err(Usage)"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn many_tasks_on_a_small_buffer_each_keep_their_order() {
    let bed = Testbed::start().await;
    let topic = bed.topic(4).await;
    let producer =
        bed.kafka.producer().buffer_memory(16 * 1024).batch_size(2048).build().await.unwrap();
    let tasks = (0..16).map(|task| {
        let (producer, topic) = (producer.clone(), topic.clone());
        tokio::spawn(async move {
            for value in numbers(0..500) {
                producer.enqueue(topic.record(&task.to_string(), &value)).await.unwrap();
            }
        })
    });
    within(futures_util::future::try_join_all(tasks)).await.unwrap();
    producer.close().await.unwrap();

    let records: Vec<_> =
        bed.records(&topic).await.into_iter().map(|raw| raw.decode(&topic).unwrap()).collect();
    for task in numbers(0..16) {
        let values = records.iter().filter(|record| record.key().as_ref() == Some(&task));
        assert!(values.map(|record| record.value()).eq(&numbers(0..500)), "task {task}");
    }
}

#[tokio::test]
async fn explicit_linger_holds_even_an_awaited_record_until_a_flush() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let producer = bed
        .proxied_client()
        .await
        .producer()
        .linger(HOUR)
        .delivery_timeout(2 * HOUR)
        .build()
        .await
        .unwrap();
    let mut delivery = producer.submit(topic.keyless("0")).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(50), &mut delivery).await.is_err());
    producer.enqueue(topic.keyless("1")).await.unwrap();
    producer.flush().await.unwrap();
    assert_eq!(
        (delivery.await.unwrap().offset, bed.proxy.requests::<ProduceRequest>().len()),
        (Some(0), 1)
    );
}

#[tokio::test]
async fn weaker_acks_store_in_order_and_acks_0_knows_no_offset() {
    let bed = Testbed::start().await;
    for (acks, offset) in [(Acks::None, None), (Acks::Leader, Some(200))] {
        let topic = bed.topic(1).await;
        let producer = bed.kafka.producer().acks(acks).batch_size(200).build().await.unwrap();
        for value in numbers(0..200) {
            producer.enqueue(topic.keyless(&value)).await.unwrap();
        }
        assert_eq!(within(producer.send(topic.keyless("200"))).await.unwrap().offset, offset);
        producer.close().await.unwrap();
        klamm_tests::eventually(async || bed.values(&topic).await == numbers(0..201)).await;
    }
}

#[tokio::test]
async fn missing_topic_is_created_if_the_broker_would_and_is_otherwise_named() {
    let bed = Testbed::start().await;
    let (created, missing) = (Text::new(unique("created")), Text::new(unique("missing")));
    let patient =
        bed.proxied().set("topic.metadata.propagation.max.ms", 60_000).connect().await.unwrap();
    let stored =
        patient.producer().build().await.unwrap().send(created.keyless("v")).await.unwrap();
    assert_eq!(stored.offset, Some(0));

    let kafka = bed.proxied().set("topic.metadata.propagation.max.ms", 50).connect().await.unwrap();
    let producer = kafka.producer().auto_create_topics(false).build().await.unwrap();
    let error = producer.send(missing.keyless("v")).await.unwrap_err();
    assert_eq!(error.to_string(), format!("topic {:?} does not exist", missing.name()));
    let error = producer.send(created.keyless("v").partition(9)).await.unwrap_err();
    assert!(error.to_string().contains("has no partition 9"), "{error}");
}

#[tokio::test]
async fn partition_that_was_just_added_is_found() {
    let bed = Testbed::start().await;
    let (topic, producer) = (bed.topic(1).await, bed.kafka.producer().build().await.unwrap());
    producer.send(topic.keyless("v")).await.unwrap();
    bed.kafka.admin().grow_topic(&topic, 2).await.unwrap();
    assert_eq!(producer.send(topic.keyless("v").partition(1)).await.unwrap().offset, Some(0));
}

#[tokio::test]
async fn record_that_can_never_be_sent_is_refused_at_once() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let producer = bed.kafka.producer().max_request_size(1000).build().await.unwrap();
    let error = producer.enqueue(topic.keyless(&"x".repeat(1000))).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::RecordTooLarge
            && error.to_string().contains("max.request.size is 1000")
    );
    assert_eq!(
        producer.enqueue(topic.keyless("v").partition(-1)).await.unwrap_err().kind(),
        ErrorKind::Usage
    );
    let error = producer.enqueue(Text::new("no spaces").keyless("v")).await.unwrap_err();
    assert!(error.to_string().contains("\"no spaces\""), "{error}");

    producer.clone().close().await.unwrap();
    assert_eq!(producer.enqueue(topic.keyless("v")).await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn failure_that_nobody_awaits_fails_the_next_call_once() {
    let bed = Testbed::start().await;
    let compacted = bed.topic_with(1, &[("cleanup.policy", "compact")]).await;
    let producer = bed.kafka.producer().build().await.unwrap();

    producer.enqueue(compacted.keyless("needs a key")).await.unwrap();
    let error = producer.flush().await.unwrap_err();
    assert_eq!((error.partition(), error.may_be_stored()), (Some(&compacted.partition(0)), false));
    producer.flush().await.unwrap();

    let unawaited = producer.submit(compacted.keyless("needs a key")).await.unwrap();
    producer.flush().await.unwrap();
    drop(unawaited);
    producer.enqueue(compacted.record("k", "refused")).await.unwrap_err();

    producer.send(compacted.keyless("needs a key")).await.unwrap_err();
    producer.enqueue(compacted.record("k", "stored")).await.unwrap();
    producer.close().await.unwrap();
    assert_eq!(bed.values(&compacted).await, ["stored"]);
}

#[tokio::test]
async fn dropped_producer_still_sends_what_it_holds() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let producer =
        bed.kafka.producer().linger(HOUR).delivery_timeout(2 * HOUR).build().await.unwrap();
    let delivery = producer.submit(topic.keyless("v")).await.unwrap();
    drop(producer);
    assert_eq!(within(delivery).await.unwrap().offset, Some(0));
}
