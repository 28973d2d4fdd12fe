//! Fetches and offset lookups. Every test here holds on Apache Kafka too.

use klamm_protocol::ResponseError::*;
use klamm_protocol::Uuid;
use klamm_protocol::messages::fetch_response::PartitionData;
use klamm_protocol::messages::{FetchRequest, ListOffsetsRequest};
use klamm_protocol::records::Compression;

use super::fixtures::{LATEST, RawTopic, headers, outcome, plain, records, versions};

/// Far longer than a call may take, so a fetch that waits this out fails its test.
const FOREVER_MS: i32 = 600_000;

fn offsets(data: &PartitionData) -> Vec<i64> {
    headers(data).iter().map(|batch| batch.base_offset).collect()
}

#[tokio::test]
async fn every_version_reads_from_the_batch_that_holds_the_offset() {
    let topic = RawTopic::start(1, &[]).await;
    for codec in [Compression::None, Compression::Gzip, Compression::Zstd] {
        topic.produce(records(&[1, 2], 10).finish(codec).unwrap().into()).await.unwrap();
    }
    for version in versions::<FetchRequest>() {
        for isolation in [0, 1] {
            let request = topic.fetch_request(&[(0, 3)], 10_000).with_isolation_level(isolation);
            let data = topic.fetch(&request, version).await.remove(0);
            assert_eq!(offsets(&data), [2, 4], "v{version}");
            assert_eq!((data.error_code, data.high_watermark, data.last_stable_offset), (0, 6, 6));
            assert_eq!(data.aborted_transactions, (isolation == 1).then(Vec::new));
        }
    }
}

#[tokio::test]
async fn empty_and_failed_partitions_have_empty_records_and_not_null() {
    let topic = RawTopic::start(3, &[]).await;
    for version in versions::<FetchRequest>() {
        let request = topic.fetch_request(&[(0, 0), (1, 1), (2, -1), (3, 0)], 10_000);
        let answers = topic.fetch(&request, version).await;
        assert_eq!(
            answers.iter().map(|data| outcome(data.error_code)).collect::<Vec<_>>(),
            [Ok(()), Err(OffsetOutOfRange), Err(OffsetOutOfRange), Err(UnknownTopicOrPartition)]
        );
        assert!(answers.iter().all(|data| data.records.as_deref() == Some(&[])), "v{version}");
    }
}

#[tokio::test]
async fn only_the_first_batch_of_an_answer_may_exceed_its_limits() {
    let topic = RawTopic::start(3, &[]).await;
    let batch = plain(&records(&[1], 1000));
    for _ in 0..3 {
        topic.send(&topic.produce_request([(1, batch.clone()), (2, batch.clone())]), 13).await;
    }
    let size = batch.len() as i32;
    for (partition_limit, total_limit, expected) in [
        (1, i32::MAX, [0, 1, 0]),
        (i32::MAX, 1, [0, 1, 0]),
        (0, 0, [0, 1, 0]),
        (size * 2 + 500, i32::MAX, [0, 2, 2]),
        (i32::MAX, size * 4, [0, 3, 1]),
    ] {
        let request = topic.fetch_request(&[(0, 0), (1, 0), (2, 0)], partition_limit);
        let answers = topic.fetch(&request.with_max_bytes(total_limit), 18).await;
        assert_eq!(answers.iter().map(|data| headers(data).len()).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn waiting_fetch_is_answered_when_enough_has_come() {
    let mut topic = RawTopic::start(2, &[]).await;
    let request = topic.fetch_request(&[(1, 0), (0, 0)], 10_000).with_min_bytes(1500);
    let waiting = topic.fetch(&request.with_max_wait_ms(FOREVER_MS), 18);
    topic.reconnect().await;
    for _ in 0..2 {
        topic.produce(plain(&records(&[1], 1000))).await.unwrap();
    }
    assert_eq!(offsets(&waiting.await[1]), [0, 1]);
}

#[tokio::test]
async fn fetch_gives_what_there_is_once_its_wait_is_over() {
    let topic = RawTopic::start(1, &[]).await;
    topic.produce(plain(&records(&[1], 10))).await.unwrap();
    let request = topic.fetch_request(&[(0, 0)], 10_000).with_min_bytes(5000).with_max_wait_ms(20);
    assert_eq!(offsets(&topic.fetch(&request, 18).await[0]), [0]);
}

#[tokio::test]
async fn errors_and_divergence_are_answered_without_waiting() {
    let topic = RawTopic::start(1, &[]).await;
    topic.produce(plain(&records(&[1], 10))).await.unwrap();
    let fetch = async |change: fn(&mut FetchRequest)| {
        let mut request = topic.fetch_request(&[(0, 9)], 10_000);
        change(&mut request);
        topic.fetch(&request.with_min_bytes(1).with_max_wait_ms(FOREVER_MS), 18).await.remove(0)
    };
    let data = fetch(|request| request.topics[0].topic_id = Uuid::from_u128(77)).await;
    assert_eq!(outcome(data.error_code), Err(UnknownTopicId));
    let data = fetch(|request| request.topics[0].partitions[0].current_leader_epoch = 5).await;
    assert_eq!(outcome(data.error_code), Err(UnknownLeaderEpoch));
    let data = fetch(|request| request.topics[0].partitions[0].last_fetched_epoch = 0).await;
    let end = data.diverging_epoch;
    assert_eq!((data.error_code, end.epoch, end.end_offset), (0, 0, 1));
}

#[tokio::test]
async fn unknown_fetch_session_is_refused() {
    let topic = RawTopic::start(1, &[]).await;
    let request = topic.fetch_request(&[(0, 0)], 1).with_session_id(77).with_session_epoch(1);
    let response = topic.connection.call(&request, 18).await.unwrap();
    assert_eq!(
        (outcome(response.error_code), response.session_id),
        (Err(FetchSessionIdNotFound), 0)
    );
}

#[tokio::test]
async fn offsets_are_listed_by_time_and_by_each_special_timestamp() {
    let topic = RawTopic::start(2, &[]).await;
    for timestamps in [[100, 300, 200], [250, 900, 900], [400, 500, 600]] {
        let batch = records(&timestamps, 10).finish(Compression::Lz4).unwrap();
        topic.produce(batch.into()).await.unwrap();
    }
    let none = (-1, -1);
    for version in versions::<ListOffsetsRequest>() {
        for (timestamp, since, full, empty) in [
            (0, 1, (0, 100), none),
            (150, 1, (1, 300), none),
            (301, 1, (4, 900), none),
            (901, 1, none, none),
            (LATEST, 1, (9, -1), (0, -1)),
            (-2, 1, (0, -1), (0, -1)),
            (-3, 7, (4, 900), none),
            (-4, 8, (0, -1), (0, -1)),
            (-5, 9, none, none),
            (-6, 11, none, none),
            (-7, i16::MAX, none, none),
        ] {
            for (partition, expected) in [(0, full), (1, empty)] {
                let answer = topic.list_offset(partition, timestamp, version).await;
                let found = outcome(answer.error_code).map(|()| (answer.offset, answer.timestamp));
                let expected =
                    if version >= since { Ok(expected) } else { Err(UnsupportedVersion) };
                assert_eq!(found, expected, "{timestamp} in partition {partition}, v{version}");
                let has_epoch = version >= 4 && answer.offset >= 0;
                assert_eq!(answer.leader_epoch, if has_epoch { 0 } else { -1 });
            }
        }
    }
}
