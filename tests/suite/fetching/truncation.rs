//! A new leader whose log may have been cut below the consumer's position.

use klamm::{Consumer, ErrorKind, OffsetReset};
use klamm_protocol::ResponseError;
use klamm_protocol::messages::*;
use klamm_tests::{Reaction, Testbed, Text, eventually, unique, within};

use super::{reader, ten_records};
use crate::consumer::take;

/// From now on the broker passes for the leader of epoch 1, and serves no fetch of epoch 0.
fn elect(bed: &Testbed) {
    bed.proxy.always::<MetadataRequest>(|_| {
        Reaction::edit(|answer: &mut MetadataResponse| {
            answer.topics.iter_mut().for_each(|topic| topic.partitions[0].leader_epoch = 1);
        })
    });
    bed.proxy.always::<FetchRequest>(|fetch| {
        for partition in fetch.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            if std::mem::take(&mut partition.current_leader_epoch) == 0 {
                return Reaction::Cut;
            }
        }
        Reaction::Pass
    });
    bed.proxy.once::<FetchRequest>(|_| Reaction::Cut);
}

/// Has the leader say that epoch 0 ends no later than `end`.
fn end_epoch_at(bed: &Testbed, end: i64) {
    bed.proxy.always::<OffsetForLeaderEpochRequest>(move |request| {
        request.topics[0].partitions[0].current_leader_epoch = 0;
        Reaction::edit(move |answer: &mut OffsetForLeaderEpochResponse| {
            let found = &mut answer.topics[0].partitions[0];
            found.end_offset = found.end_offset.min(end);
        })
    });
}

async fn read_to_10(reset: OffsetReset) -> (Testbed, Text, Consumer) {
    let (bed, topic) = ten_records().await;
    let consumer = reader(&bed.proxied_client().await, &topic).offset_reset(reset);
    let mut consumer = consumer.build().await.unwrap();
    consumer.seek(&topic.partition(0), 0).await.unwrap();
    // Under reset `none`, the lack of a position may have been reported before the seek.
    while within(consumer.recv()).await.map_or(true, |record| record.offset() < 9) {}
    (bed, topic, consumer)
}

async fn lost(consumer: &mut Consumer) -> std::ops::Range<i64> {
    let error = within(consumer.recv()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RecordsLost, "{error}");
    error.offsets().unwrap()
}

#[tokio::test]
async fn truncated_range_is_reported_and_reading_goes_on_at_the_divergence() {
    let (bed, _, mut consumer) = read_to_10(OffsetReset::Latest).await;
    end_epoch_at(&bed, 5);
    elect(&bed);
    assert_eq!(lost(&mut consumer).await, 5..10);
    assert_eq!(take(&mut consumer, 2).await, [5, 6]);
}

#[tokio::test]
async fn truncation_under_reset_none_waits_for_a_seek() {
    let (bed, topic, mut consumer) = read_to_10(OffsetReset::None).await;
    end_epoch_at(&bed, 5);
    elect(&bed);
    assert_eq!((lost(&mut consumer).await, lost(&mut consumer).await), (5..10, 5..10));
    consumer.seek(&topic.partition(0), 7).await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, [7]);
}

#[tokio::test]
async fn failed_validation_is_tried_again_and_an_intact_log_is_read_on() {
    let (bed, topic, mut consumer) = read_to_10(OffsetReset::Earliest).await;
    end_epoch_at(&bed, i64::MAX);
    bed.proxy.once::<OffsetForLeaderEpochRequest>(|_| Reaction::Cut);
    bed.proxy.once::<OffsetForLeaderEpochRequest>(|_| {
        Reaction::edit(|answer: &mut OffsetForLeaderEpochResponse| {
            answer.topics[0].partitions[0].error_code = ResponseError::UnknownLeaderEpoch.code();
        })
    });
    elect(&bed);
    let validations = || bed.proxy.requests::<OffsetForLeaderEpochRequest>().len();
    eventually(async || validations() == 3).await;
    bed.fill(&topic, 0, 10..12).await;
    assert_eq!((take(&mut consumer, 2).await, validations()), (vec![10, 11], 3));
}

#[tokio::test]
async fn committed_offset_is_validated_by_the_epoch_stored_with_it() {
    let (bed, topic) = ten_records().await;
    let group = unique("group");
    let mut first = reader(&bed.kafka, &topic).group(&group).build().await.unwrap();
    take(&mut first, 8).await;
    first.commit().await.unwrap();
    first.close().await.unwrap();

    end_epoch_at(&bed, 5);
    elect(&bed);
    let mut second =
        reader(&bed.proxied_client().await, &topic).group(&group).build().await.unwrap();
    assert_eq!(lost(&mut second).await, 5..8);
    second.close().await.unwrap();
    assert_eq!(bed.committed(&group, &topic.partition(0)).await, Some(5));
}

#[tokio::test]
async fn batch_without_an_epoch_is_committed_past() {
    const EPOCH_FIELD: std::ops::Range<usize> = 12..16;
    let (bed, topic) = ten_records().await;
    bed.proxy.once::<FetchRequest>(|_| {
        Reaction::edit(|answer: &mut FetchResponse| {
            let records = answer.responses[0].partitions[0].records.as_mut().unwrap();
            let mut bytes = records.to_vec();
            bytes[EPOCH_FIELD].fill(0xff);
            *records = bytes.into();
        })
    });
    let group = unique("group");
    let consumer = reader(&bed.proxied_client().await, &topic).group(&group);
    let mut consumer = consumer.build().await.unwrap();
    take(&mut consumer, 1).await;
    consumer.commit().await.unwrap();
    let committed = bed.kafka.admin().committed_offsets(&group).await.unwrap();
    let committed = &committed[&topic.partition(0)];
    assert_eq!((committed.offset, committed.leader_epoch), (1, None));
}
