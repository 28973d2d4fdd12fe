//! What the broker takes and refuses. Tests on [`RawTopic::start`] hold on Apache Kafka too.

use bytes::Bytes;
use klamm_broker::Cluster;
use klamm_protocol::Environment;
use klamm_protocol::ResponseError::*;
use klamm_protocol::Uuid;
use klamm_protocol::messages::{FindCoordinatorRequest, InitProducerIdRequest, ProduceRequest};
use klamm_protocol::records::{Attributes, BatchHeader, Compression, Headers, Record};
use klamm_tests::eventually;

use super::fixtures::{LATEST, RawTopic, outcome, plain, records, sequenced, versions};

fn with_header(change: impl FnOnce(&mut BatchHeader)) -> Bytes {
    let mut batch = records(&[1, 2], 10);
    change(&mut batch.header);
    plain(&batch)
}

fn with_flag(flag: Attributes) -> Bytes {
    with_header(|header| header.attributes = flag)
}

#[tokio::test]
async fn every_version_appends_and_zstd_needs_version_seven() {
    let topic = RawTopic::start(1, &[]).await;
    let mut stored = Vec::new();
    for version in versions::<ProduceRequest>() {
        for codec in Compression::ALL {
            let batch = records(&[1, 2], 100).finish(codec).unwrap().into();
            let answer = topic.send(&topic.produce_request([(0, batch)]), version).await;
            if codec == Compression::Zstd && version < 7 {
                assert_eq!(outcome(answer.error_code), Err(UnsupportedCompressionType));
            } else {
                assert_eq!((answer.error_code, answer.base_offset), (0, stored.len() as i64 * 2));
                assert_eq!(answer.log_append_time_ms, -1);
                stored.push(codec);
            }
        }
    }
    let codecs = topic.stored(0).await.into_iter().map(|b| b.attributes.compression().unwrap());
    assert_eq!(codecs.collect::<Vec<_>>(), stored);
}

#[tokio::test]
async fn faulty_batches_are_refused_and_nothing_is_stored() {
    let topic = RawTopic::start(1, &[("max.message.bytes", "1000")]).await;
    let good = plain(&records(&[1], 10));
    let changed = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat().into();
    let next_year = Environment::default().now_ms() + 365 * 86_400_000;
    for (fault, batch, error) in [
        ("too large", plain(&records(&[1], 1000)), MessageTooLarge),
        ("checksum", changed(75, 0), CorruptMessage),
        ("old format", changed(16, 1), InvalidRecord),
        ("no batch", Bytes::new(), InvalidRecord),
        ("part of a batch", good.slice(..70), InvalidRecord),
        ("two batches", [&good[..], &good[..]].concat().into(), InvalidRecord),
        ("no records", plain(&records(&[], 0)), InvalidRecord),
        ("base offset", with_header(|h| h.base_offset = 5), InvalidRecord),
        ("last offset", with_header(|h| h.last_offset_delta = 5), InvalidRecord),
        ("fewer", with_header(|h| (h.record_count, h.last_offset_delta) = (3, 2)), InvalidRecord),
        ("more", with_header(|h| (h.record_count, h.last_offset_delta) = (1, 0)), InvalidRecord),
        ("control", with_flag(Attributes::CONTROL), InvalidRecord),
        ("no sequence", sequenced(1, 0, -1, 1), InvalidRecord),
        ("far future", plain(&records(&[next_year], 10)), InvalidTimestamp),
    ] {
        assert_eq!(topic.produce(batch).await, Err(error), "{fault}");
    }
    assert_eq!(topic.produce(good).await, Ok(0));
}

#[tokio::test]
async fn compacted_topic_names_the_records_without_a_key() {
    let topic = RawTopic::start(1, &[("cleanup.policy", "compact")]).await;
    let mut batch = records(&[1], 10);
    batch.push(1, None, Some(b"keyless"), Headers::default());
    let answer = topic.send(&topic.produce_request([(0, plain(&batch))]), 13).await;
    assert_eq!((outcome(answer.error_code), answer.base_offset), (Err(InvalidRecord), -1));
    assert_eq!(answer.record_errors.iter().map(|e| e.batch_index).collect::<Vec<_>>(), [1]);
    assert_eq!(topic.produce(plain(&records(&[1], 10))).await, Ok(0));
}

#[tokio::test]
async fn requests_for_no_partition_or_with_odd_acks_are_refused() {
    let topic = RawTopic::start(1, &[]).await;
    let to = |partition| topic.produce_request([(partition, plain(&records(&[1], 10)))]);
    let mut unknown = to(0);
    unknown.topic_data[0].name.0 = "no-such-topic".into();
    unknown.topic_data[0].topic_id = Uuid::from_u128(77);
    for (request, version, error) in [
        (to(1), 13, UnknownTopicOrPartition),
        (to(-1), 12, UnknownTopicOrPartition),
        (unknown.clone(), 12, UnknownTopicOrPartition),
        (unknown, 13, UnknownTopicId),
        (to(0).with_acks(2), 13, InvalidRequiredAcks),
    ] {
        assert_eq!(outcome(topic.send(&request, version).await.error_code), Err(error));
    }
}

#[tokio::test]
async fn header_gets_the_true_latest_time_or_the_brokers() {
    let batch = || with_header(|header| header.max_timestamp = -1);
    let topic = RawTopic::start(1, &[]).await;
    topic.produce(batch()).await.unwrap();
    assert_eq!(topic.stored(0).await[0].max_timestamp, 2);

    let topic = RawTopic::start(1, &[("message.timestamp.type", "LogAppendTime")]).await;
    let before = Environment::default().now_ms();
    let time = topic.send(&topic.produce_request([(0, batch())]), 13).await.log_append_time_ms;
    assert!(time >= before);
    assert_eq!(topic.stored(0).await[0].timestamp_of(0), time);
}

#[tokio::test]
async fn topic_with_a_codec_stores_every_batch_in_it() {
    for (name, wanted) in [("lz4", Compression::Lz4), ("uncompressed", Compression::None)] {
        let topic = RawTopic::start(1, &[("compression.type", name)]).await;
        for codec in Compression::ALL {
            topic.produce(records(&[1, 2], 500).finish(codec).unwrap().into()).await.unwrap();
        }
        let stored = topic.stored(0).await;
        assert_eq!(stored.len(), Compression::ALL.len());
        assert!(stored.iter().all(|batch| batch.attributes.compression() == Ok(wanted)));
        assert_eq!(topic.list_offset(0, 2, 7).await.offset, 1);
    }
}

#[tokio::test]
async fn acks_zero_gets_no_answer_and_its_failure_closes_the_connection() {
    let topic = RawTopic::start(1, &[("max.message.bytes", "1000")]).await;
    let send = |size| {
        let request = topic.produce_request([(0, Bytes::new())]).with_acks(0);
        topic.connection.produce(request, 13, vec![[plain(&records(&[1], size)), Bytes::new()]])
    };
    assert!(send(10).await.unwrap().is_none());
    assert_eq!(topic.produce(plain(&records(&[1], 10))).await, Ok(1));

    send(1000).await.unwrap();
    assert!(topic.connection.call(&topic.fetch_request(&[(0, 0)], 1), 18).await.is_err());
}

#[tokio::test]
async fn pipelined_batches_are_stored_in_order_and_seen_by_what_follows() {
    let topic = RawTopic::start(1, &[]).await;
    let sent: Vec<_> =
        (0..40).map(|sequence| topic.produce(sequenced(1, 0, sequence, 1))).collect();
    assert_eq!(topic.list_offset(0, LATEST, 7).await.offset, 40);
    for (offset, answer) in (0..).zip(sent) {
        assert_eq!(answer.await, Ok(offset));
    }
}

#[tokio::test]
async fn sequences_are_checked_across_resends_epochs_and_the_wrap() {
    let topic = RawTopic::start(1, &[]).await;
    topic.produce(plain(&records(&[1], 10))).await.unwrap();
    for (epoch, sequence, count, expected) in [
        (0, i32::MAX - 2, 2, Ok(1)),
        (0, i32::MAX, 3, Ok(3)),
        (0, 3, 1, Err(OutOfOrderSequenceNumber)),
        (0, 2, 1, Ok(6)),
        (0, i32::MAX, 3, Ok(3)),
        (1, 3, 1, Err(OutOfOrderSequenceNumber)),
        (1, 0, 1, Ok(7)),
        (0, 3, 1, Err(InvalidProducerEpoch)),
    ] {
        let answer = topic.produce(sequenced(1, epoch, sequence, count)).await;
        assert_eq!(answer, expected, "epoch {epoch}, sequence {sequence}");
    }
}

#[tokio::test]
async fn every_version_gives_a_new_producer_id() {
    let topic = RawTopic::start(1, &[]).await;
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    eventually(async || topic.connection.call(&request, 0).await.unwrap().error_code == 0).await;
    let mut ids = Vec::new();
    for version in versions::<InitProducerIdRequest>() {
        let answer = topic.connection.call(&request, version).await.unwrap();
        assert_eq!((answer.error_code, answer.producer_epoch), (0, 0));
        assert!(!ids.contains(&answer.producer_id));
        ids.push(answer.producer_id);
    }
}

#[tokio::test]
async fn batch_that_overtakes_the_first_of_an_empty_partition_is_refused() {
    let cluster = Cluster::start().await.unwrap();
    let topic = RawTopic::create(cluster.node(1).address(), "t", 1, &[]).await;
    assert_eq!(topic.produce(sequenced(1, 0, 2, 2)).await, Err(OutOfOrderSequenceNumber));
    assert_eq!(topic.produce(sequenced(1, 0, 0, 2)).await, Ok(0));
    assert_eq!(topic.produce(sequenced(1, 0, 2, 2)).await, Ok(2));
}

#[tokio::test]
async fn batches_that_would_trouble_consumers_are_refused() {
    let cluster =
        Cluster::builder().set("socket.request.max.bytes", 100_000).start().await.unwrap();
    let topic = RawTopic::create(cluster.node(1).address(), "t", 1, &[]).await;
    let inflating = records(&[1], 200_000).finish(Compression::Gzip).unwrap();
    assert_eq!(topic.produce(inflating.into()).await, Err(MessageTooLarge));

    let mut body = Vec::new();
    (0..2).for_each(|_| Record::default().encode(&mut body));
    let same_offsets = [&records(&[1, 1], 0).header.seal(&body)[..], &body].concat();
    assert_eq!(topic.produce(same_offsets.into()).await, Err(InvalidRecord));
    assert_eq!(topic.produce(with_flag(Attributes::LOG_APPEND_TIME)).await, Err(InvalidTimestamp));
}

#[tokio::test]
async fn transactional_batch_without_a_producer_and_writes_to_internal_topics_are_refused() {
    let cluster = Cluster::start().await.unwrap();
    let topic = RawTopic::create(cluster.node(1).address(), "t", 1, &[]).await;
    assert_eq!(topic.produce(with_flag(Attributes::TRANSACTIONAL)).await, Err(InvalidRecord));

    let find = FindCoordinatorRequest::default().with_key("g".into());
    topic.connection.call(&find, 3).await.unwrap();
    let mut request = topic.produce_request([(0, plain(&records(&[1], 10)))]);
    request.topic_data[0].name.0 = "__consumer_offsets".into();
    assert_eq!(outcome(topic.send(&request, 12).await.error_code), Err(InvalidTopicException));
}
