//! Consuming assigned partitions: positions, limits, errors and what gets committed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use klamm::admin::NewTopic;
use klamm::consumer::{ConsumerBuilder, ConsumerInterceptor, Position, RecordRef, Verdict};
use klamm::{CommittedOffset, Consumer, ErrorKind, OffsetReset, Topic, TopicPartition};
use klamm_protocol::ResponseError;
use klamm_protocol::messages::*;
use klamm_tests::{Reaction, Testbed, Text, eventually, unique, within};
use parking_lot::Mutex;

/// A topic of one partition that holds records 0 to 9, a group, and ways to read it.
struct Scene {
    bed: Testbed,
    topic: Text,
    partition: TopicPartition,
    group: String,
}

impl Scene {
    async fn new() -> Self {
        let bed = Testbed::start().await;
        let topic = bed.topic(1).await;
        bed.fill(&topic, 0, 0..5).await;
        bed.fill(&topic, 0, 5..10).await;
        Self { partition: topic.partition(0), bed, topic, group: unique("group") }
    }

    async fn consumer_with(
        &self,
        settings: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder,
    ) -> Consumer {
        let builder = self
            .bed
            .proxied_client()
            .await
            .consumer()
            .group(&self.group)
            .assign([self.partition.clone()]);
        settings(builder.fetch_max_wait(Duration::from_millis(20))).build().await.unwrap()
    }

    async fn consumer(&self) -> Consumer {
        self.consumer_with(|builder| builder).await
    }

    /// Commits for the group, past the proxy.
    async fn commit(&self, offset: i64) {
        let builder = self.bed.kafka.consumer().group(&self.group).auto_commit(false);
        let mut consumer = builder.assign([self.partition.clone()]).build().await.unwrap();
        consumer.commit_offsets([(self.partition.clone(), offset)]).await.unwrap();
    }

    async fn committed(&self) -> Option<i64> {
        self.bed.committed(&self.group, &self.partition).await
    }

    fn edit_next_fetch(
        &self,
        change: impl FnOnce(&mut fetch_response::PartitionData) + Send + 'static,
    ) {
        self.bed.proxy.once::<FetchRequest>(|_| {
            Reaction::edit(|answer: &mut FetchResponse| {
                change(&mut answer.responses[0].partitions[0])
            })
        });
    }
}

pub(crate) async fn take(consumer: &mut Consumer, count: usize) -> Vec<i64> {
    let mut offsets = Vec::new();
    while offsets.len() < count {
        offsets.push(within(consumer.recv()).await.unwrap().offset());
    }
    offsets
}

#[tokio::test]
async fn lent_record_is_finished_by_asking_for_the_next_or_by_a_commit() {
    let scene = Scene::new().await;
    let mut consumer = scene.consumer().await;
    take(&mut consumer, 3).await;
    consumer.close().await.unwrap();
    assert_eq!(scene.committed().await, Some(2));

    let mut consumer = scene.consumer().await;
    assert_eq!(take(&mut consumer, 2).await, [2, 3]);
    consumer.commit().await.unwrap();
    assert_eq!((scene.committed().await, take(&mut consumer, 1).await), (Some(4), vec![4]));
}

#[tokio::test]
async fn automatic_and_background_commits_land_by_themselves() {
    let scene = Scene::new().await;
    let mut automatic =
        scene.consumer_with(|c| c.auto_commit_interval(Duration::from_millis(10))).await;
    take(&mut automatic, 3).await;
    eventually(async || scene.committed().await == Some(2)).await;
    automatic.close().await.unwrap();

    let mut manual = scene.consumer_with(|c| c.auto_commit(false)).await;
    take(&mut manual, 3).await;
    manual.commit_in_background().unwrap();
    take(&mut manual, 3).await;
    manual.close().await.unwrap();
    assert_eq!(scene.committed().await, Some(5));
}

#[tokio::test]
async fn dropped_consumer_commits_what_is_finished_without_blocking() {
    let scene = Scene::new().await;
    let mut consumer = scene.consumer().await;
    take(&mut consumer, 4).await;
    drop(consumer);
    eventually(async || scene.committed().await == Some(3)).await;
}

#[tokio::test]
async fn owned_records_commit_only_their_finished_prefix() {
    let scene = Scene::new().await;
    let mut consumer = scene.consumer().await;
    let mut records: Vec<_> =
        within(consumer.stream().take(10).map(Result::unwrap).collect()).await;
    let straggler = records.remove(3);
    drop(records.remove(6));
    records.into_iter().for_each(|record| record.done());
    consumer.commit().await.unwrap();
    assert_eq!(scene.committed().await, Some(3));
    straggler.done();
    consumer.commit().await.unwrap();
    assert_eq!(scene.committed().await, Some(7));
}

#[tokio::test]
async fn too_many_unfinished_records_are_an_error_until_they_are_done() {
    let scene = Scene::new().await;
    let mut consumer =
        scene.consumer_with(|c| c.max_unfinished_records(2).max_poll_records(1)).await;
    let first = within(consumer.recv_owned()).await.unwrap();
    consumer.recv_owned().await.unwrap().done();
    let error = within(consumer.recv_owned()).await.unwrap_err();
    assert!(error.to_string().contains("the one at offset 0 is not finished"), "{error}");
    first.done();
    assert_eq!(take(&mut consumer, 1).await, [2]);
}

#[tokio::test]
async fn explicit_offsets_keep_their_metadata_and_need_the_partition() {
    let scene = Scene::new().await;
    let mut consumer = scene.consumer_with(|c| c.auto_commit(false)).await;
    let noted = CommittedOffset::with_metadata(7, "note");
    consumer.commit_offsets([(scene.partition.clone(), noted.clone())]).await.unwrap();
    let partitions = [scene.partition.clone()];
    assert_eq!(consumer.committed(&partitions).await.unwrap()[&scene.partition], Some(noted));
    let error = consumer.commit_offsets([(scene.topic.partition(1), 0)]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotAssigned);
}

#[tokio::test]
async fn retried_commit_does_not_land_after_a_later_one() {
    let scene = Scene::new().await;
    let mut consumer = scene.consumer().await;
    take(&mut consumer, 2).await;
    scene.bed.proxy.once::<OffsetCommitRequest>(|_| Reaction::Cut);
    consumer.commit_in_background().unwrap();
    eventually(async || !scene.bed.proxy.requests::<OffsetCommitRequest>().is_empty()).await;
    take(&mut consumer, 5).await;
    consumer.commit().await.unwrap();
    consumer.close().await.unwrap();

    let sent = scene.bed.proxy.requests::<OffsetCommitRequest>();
    assert!(
        sent.iter().map(|request| request.topics[0].partitions[0].committed_offset).is_sorted()
    );
    assert_eq!(scene.committed().await, Some(7));
}

#[tokio::test]
async fn cancelled_commit_runs_on_and_a_failed_background_one_is_reported() {
    let scene = Scene::new().await;
    let mut consumer = scene.consumer_with(|c| c.auto_commit(false)).await;
    take(&mut consumer, 2).await;
    assert!(consumer.commit().now_or_never().is_none());
    eventually(async || scene.committed().await == Some(2)).await;

    scene.bed.proxy.once::<OffsetCommitRequest>(|_| {
        Reaction::edit(|answer: &mut OffsetCommitResponse| {
            answer.topics[0].partitions[0].error_code =
                ResponseError::GroupAuthorizationFailed.code();
        })
    });
    consumer.commit_in_background().unwrap();
    assert_eq!(
        consumer.close().await.unwrap_err().code(),
        Some(klamm::ErrorCode::GROUP_AUTHORIZATION_FAILED)
    );
}

#[tokio::test]
async fn close_ends_at_its_deadline_when_the_brokers_are_down() {
    let scene = Scene::new().await;
    let mut consumer = scene.consumer_with(|c| c.close_timeout(Duration::from_millis(50))).await;
    take(&mut consumer, 2).await;
    scene.bed.proxy.take_down(None);
    assert_eq!(within(consumer.close()).await.unwrap_err().kind(), ErrorKind::TimedOut);
}

#[tokio::test]
async fn cancelled_receives_lose_nothing() {
    let scene = Scene::new().await;
    let mut consumer = scene.consumer_with(|c| c.max_poll_records(3)).await;
    let mut offsets = Vec::new();
    eventually(async || {
        offsets.extend(consumer.recv().now_or_never().map(|record| record.unwrap().offset()));
        offsets.len() == 10
    })
    .await;
    assert_eq!(offsets, Vec::from_iter(0..10));
}

#[tokio::test]
async fn poll_is_bounded_and_position_follows_delivery() {
    let scene = Scene::new().await;
    let mut consumer = scene.consumer_with(|c| c.max_poll_records(4)).await;
    assert_eq!(within(consumer.poll()).await.unwrap().len(), 4);
    take(&mut consumer, 1).await;
    assert_eq!(consumer.position(&scene.partition).unwrap(), Some(5));
    assert!(consumer.poll().await.unwrap().map(|record| record.offset()).eq(5..8));
}

#[tokio::test]
async fn fetching_stops_at_the_memory_bound_and_goes_on_as_the_program_reads() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let producer = bed.kafka.producer().batch_size(0).build().await.unwrap();
    for _ in 0..100 {
        producer.enqueue(topic.keyless(&"x".repeat(1000))).await.unwrap();
    }
    producer.close().await.unwrap();

    let builder =
        bed.proxied_client().await.consumer().fetch_buffer_bytes(10_000).subscribe(&topic);
    let mut consumer = builder.build().await.unwrap();
    for offset in 0..100 {
        assert_eq!(take(&mut consumer, 1).await, [offset]);
        // A round trip, in which a fetcher without a bound would run ahead.
        bed.kafka.admin().partitions(&topic).await.unwrap();
        let fetched_to = bed.proxy.requests::<FetchRequest>().pop().unwrap().topics[0].partitions
            [0]
        .fetch_offset;
        assert!(fetched_to <= offset + 10, "fetched to {fetched_to} at {offset}");
    }
}

#[tokio::test]
async fn seek_goes_to_an_offset_a_time_or_an_end() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let producer = bed.kafka.producer().build().await.unwrap();
    for time in [1000, 2000, 3000] {
        producer.send(topic.keyless("v").timestamp(time)).await.unwrap();
    }
    let builder = bed.kafka.consumer().fetch_max_wait(Duration::from_millis(20));
    let mut consumer = builder.assign([topic.partition(0)]).build().await.unwrap();
    for (position, offset) in
        [(Position::Offset(2), 2), (Position::Start, 0), (Position::Timestamp(1001), 1)]
    {
        consumer.seek(&topic.partition(0), position).await.unwrap();
        assert_eq!(take(&mut consumer, 1).await, [offset]);
    }
    for position in [Position::End, Position::Timestamp(3001)] {
        consumer.seek(&topic.partition(0), position).await.unwrap();
        assert_eq!(consumer.position(&topic.partition(0)).unwrap(), Some(3));
    }
}

#[tokio::test]
async fn late_answers_do_not_undo_a_seek() {
    for hold in [
        klamm_tests::Proxy::hold_answer::<FetchRequest>,
        klamm_tests::Proxy::hold_answer::<ListOffsetsRequest>,
    ] {
        let scene = Scene::new().await;
        let gate = hold(&scene.bed.proxy);
        let mut consumer = scene.consumer().await;
        gate.reached().await;
        consumer.seek(&scene.partition, 8).await.unwrap();
        gate.open();
        assert_eq!(take(&mut consumer, 2).await, [8, 9]);
    }
}

#[tokio::test]
async fn paused_partition_gives_nothing_and_resumes_where_it_was() {
    let bed = Testbed::start().await;
    let topic = bed.topic(2).await;
    bed.fill(&topic, 0, 0..10).await;
    let builder = bed.kafka.consumer().fetch_max_wait(Duration::from_millis(20));
    let mut consumer = builder.subscribe(&topic).build().await.unwrap();
    take(&mut consumer, 3).await;

    consumer.pause(&[topic.partition(0)]).unwrap();
    bed.fill(&topic, 1, 0..1).await;
    assert_eq!(
        (within(consumer.recv()).await.unwrap().partition(), consumer.paused()),
        (1, vec![topic.partition(0)])
    );
    consumer.resume(&[topic.partition(0), topic.partition(1)]).unwrap();
    assert_eq!(take(&mut consumer, 7).await, Vec::from_iter(3..10));
}

#[tokio::test]
async fn latest_starts_at_the_end_and_none_waits_for_a_seek() {
    let scene = Scene::new().await;
    let mut none =
        scene.consumer_with(|c| c.offset_reset(OffsetReset::None).auto_commit(false)).await;
    assert_eq!(within(none.recv()).await.unwrap_err().kind(), ErrorKind::NoOffset);
    none.seek(&scene.partition, 4).await.unwrap();
    assert_eq!(take(&mut none, 1).await, [4]);

    let mut latest = scene.consumer_with(|c| c.offset_reset(OffsetReset::Latest)).await;
    assert_eq!(within(latest.poll_progress()).await.unwrap().next_offset(), 10);
    scene.bed.fill(&scene.topic, 0, 10..11).await;
    assert_eq!(take(&mut latest, 1).await, [10]);
}

#[tokio::test]
async fn failed_offset_lookups_are_tried_again_and_reset_nothing() {
    let scene = Scene::new().await;
    scene.commit(6).await;
    let proxy = &scene.bed.proxy;
    let edit = |change: fn(&mut offset_fetch_response::OffsetFetchResponseGroup)| {
        proxy.once::<OffsetFetchRequest>(move |_| {
            Reaction::edit(move |answer: &mut OffsetFetchResponse| change(&mut answer.groups[0]))
        });
    };
    edit(|group| group.topics.clear());
    edit(|group| {
        group.error_code = ResponseError::CoordinatorLoadInProgress.code();
        group.topics[0].partitions[0].committed_offset = -1;
    });
    edit(|group| {
        group.topics[0].partitions[0].error_code = ResponseError::UnstableOffsetCommit.code();
        group.topics[0].partitions[0].committed_offset = -1;
    });
    proxy.once::<OffsetFetchRequest>(|_| Reaction::Cut);
    assert_eq!(take(&mut scene.consumer().await, 1).await, [6]);
}

#[tokio::test]
async fn records_removed_before_they_were_read_are_reported_with_their_range() {
    let scene = Scene::new().await;
    scene.commit(2).await;
    scene
        .edit_next_fetch(|partition| partition.error_code = ResponseError::OffsetOutOfRange.code());
    scene.bed.proxy.always::<ListOffsetsRequest>(|_| {
        Reaction::edit(|answer: &mut ListOffsetsResponse| answer.topics[0].partitions[0].offset = 5)
    });

    let mut consumer = scene.consumer().await;
    let error = within(consumer.recv()).await.unwrap_err();
    assert_eq!((error.kind(), error.offsets()), (ErrorKind::RecordsLost, Some(2..5)));
    assert_eq!(take(&mut consumer, 1).await, [5]);
}

#[tokio::test]
async fn offset_past_the_end_is_reported_and_then_reset() {
    let scene = Scene::new().await;
    let mut consumer = scene.consumer().await;
    consumer.seek(&scene.partition, 99).await.unwrap();
    let error = within(consumer.recv()).await.unwrap_err();
    assert!(error.to_string().contains("offset 99 is past the end"), "{error}");
    assert_eq!(take(&mut consumer, 1).await, [0]);
}

#[tokio::test]
async fn response_cut_inside_a_batch_is_fetched_again_without_an_error() {
    let scene = Scene::new().await;
    for missing in [200, 1, 70] {
        scene.edit_next_fetch(move |partition| {
            partition
                .records
                .iter_mut()
                .for_each(|records| records.truncate(records.len().saturating_sub(missing)));
        });
    }
    scene.edit_next_fetch(|partition| partition.records = None);
    assert_eq!(take(&mut scene.consumer().await, 10).await, Vec::from_iter(0..10));
}

#[tokio::test]
async fn corrupt_batch_is_reported_again_and_again_until_the_program_seeks() {
    let scene = Scene::new().await;
    scene.bed.proxy.always::<FetchRequest>(|request| {
        match request.topics[0].partitions[0].fetch_offset {
            0 => Reaction::edit(|answer: &mut FetchResponse| {
                let records = answer.responses[0].partitions[0].records.as_mut().unwrap();
                *records = records
                    .iter()
                    .enumerate()
                    .map(|(index, byte)| byte ^ u8::from(index == 65))
                    .collect();
            }),
            _ => Reaction::Pass,
        }
    });
    let mut consumer = scene.consumer().await;
    within(consumer.recv()).await.unwrap_err();
    let error = within(consumer.recv()).await.unwrap_err();
    consumer.commit().await.unwrap();
    assert_eq!((error.kind(), scene.committed().await), (ErrorKind::CorruptRecords, Some(0)));

    let past = error.offsets().unwrap().end;
    consumer.seek(&scene.partition, past).await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, [past]);
}

#[tokio::test]
async fn record_that_does_not_decode_keeps_its_bytes_and_offset() {
    let scene = Scene::new().await;
    let mut consumer = scene.consumer().await;
    take(&mut consumer, 7).await;
    let as_numbers = Topic::<(), i64>::new(scene.topic.name());
    let failure = consumer.recv().await.unwrap().decode(&as_numbers).unwrap_err();
    assert_eq!((failure.record().offset(), failure.record().value()), (7, Some(&b"7"[..])));
    assert_eq!(
        failure.to_string(),
        format!(
            "cannot decode the value at offset 7 of {}: it has 1 bytes, and an i64 has 8",
            scene.partition
        )
    );
}

struct Censor(Arc<Mutex<Vec<i64>>>);

impl ConsumerInterceptor for Censor {
    fn on_consume(&self, record: RecordRef<'_>) -> Verdict {
        match record.offset() {
            0 => Verdict::Deliver,
            1 => Verdict::Replace { key: Some(b"k".into()), value: None },
            _ => Verdict::Skip,
        }
    }

    fn on_commit(&self, offsets: &BTreeMap<TopicPartition, CommittedOffset>) {
        self.0.lock().extend(offsets.values().map(|committed| committed.offset));
    }
}

#[tokio::test]
async fn interceptor_changes_and_skips_records_and_hears_commits() {
    let (scene, commits) = (Scene::new().await, Arc::default());
    let mut consumer = scene
        .consumer_with(|c| c.auto_commit(false).interceptor(Censor(Arc::clone(&commits))))
        .await;
    let records = within(consumer.poll()).await.unwrap();
    assert!(
        records
            .map(|r| (r.offset(), r.key(), r.value()))
            .eq([(0, None, Some(&b"0"[..])), (1, Some(&b"k"[..]), None)])
    );
    consumer.commit().await.unwrap();
    assert_eq!(*commits.lock(), [10]);
}

#[tokio::test]
async fn missing_topic_is_named_and_not_created() {
    let bed = Testbed::start().await;
    let kafka = bed.proxied().set("topic.metadata.propagation.max.ms", 20).connect().await.unwrap();
    let missing = unique("missing");
    let error = kafka.consumer().subscribe(&missing).build().await.unwrap_err();
    assert_eq!(error.to_string(), format!("topic {missing:?} does not exist"));
    assert!(
        bed.proxy
            .requests::<MetadataRequest>()
            .iter()
            .all(|request| !request.allow_auto_topic_creation)
    );
}

#[tokio::test]
async fn deleted_topic_is_reported_and_its_successor_is_read_from_the_start() {
    let scene = Scene::new().await;
    let kafka =
        scene.bed.proxied().set("topic.metadata.propagation.max.ms", 200).connect().await.unwrap();
    let builder = kafka.consumer().fetch_max_wait(Duration::from_millis(20));
    let mut consumer = builder.assign([scene.partition.clone()]).build().await.unwrap();
    take(&mut consumer, 10).await;
    scene.bed.kafka.admin().delete_topic(&scene.topic).await.unwrap();
    assert_eq!(within(consumer.recv()).await.unwrap_err().kind(), ErrorKind::UnknownTopic);

    scene.bed.kafka.admin().create_topic(NewTopic::new(&scene.topic).partitions(1)).await.unwrap();
    scene.bed.fill(&scene.topic, 0, 0..20).await;
    assert_eq!(within(consumer.recv()).await.unwrap_err().kind(), ErrorKind::RecordsLost);
    assert_eq!(take(&mut consumer, 1).await, [0]);
    within(consumer.close()).await.unwrap();
}

#[tokio::test]
async fn offset_in_a_deleted_topic_is_not_committed_for_its_successor() {
    let scene = Scene::new().await;
    let mut consumer = scene.consumer_with(|c| c.auto_commit(false)).await;
    take(&mut consumer, 7).await;
    consumer.pause(std::slice::from_ref(&scene.partition)).unwrap();
    let admin = scene.bed.kafka.admin();
    admin.delete_topic(&scene.topic).await.unwrap();
    eventually(async || {
        admin.create_topic(NewTopic::new(&scene.topic).partitions(1)).await.is_ok()
    })
    .await;
    scene.bed.fill(&scene.topic, 0, 0..20).await;

    assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    assert_eq!(scene.committed().await, None);
}

#[tokio::test]
async fn failed_lookup_of_the_reset_offset_is_tried_again() {
    let scene = Scene::new().await;
    scene.bed.proxy.once::<ListOffsetsRequest>(|_| {
        Reaction::edit(|answer: &mut ListOffsetsResponse| {
            let partition = &mut answer.topics[0].partitions[0];
            (partition.error_code, partition.offset) =
                (ResponseError::OffsetNotAvailable.code(), 9);
        })
    });
    scene.bed.proxy.once::<ListOffsetsRequest>(|_| Reaction::Cut);
    assert_eq!(take(&mut scene.consumer().await, 1).await, [0]);
}

#[tokio::test]
async fn aborted_list_hides_nothing_from_a_reader_of_uncommitted_records() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let mut producer =
        bed.kafka.producer().transactional_id(unique("id")).build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.submit(topic.keyless("aborted")).await.unwrap().await.unwrap();
    transaction.abort().await.unwrap();
    // The broker sends its list only to those who ask for committed records.
    bed.proxy.always(|request: &mut FetchRequest| {
        request.isolation_level = 1;
        Reaction::Pass
    });
    let reader = bed.proxied_client().await.consumer().isolation(klamm::Isolation::ReadUncommitted);
    assert_eq!(take(&mut reader.subscribe(&topic).build().await.unwrap(), 1).await, [0]);
}

#[tokio::test]
async fn position_from_a_later_leader_waits_for_the_metadata_to_catch_up() {
    let scene = Scene::new().await;
    scene.commit(6).await;
    scene.bed.proxy.always::<OffsetFetchRequest>(|_| {
        Reaction::edit(|answer: &mut OffsetFetchResponse| {
            answer.groups[0].topics[0].partitions[0].committed_leader_epoch = 7
        })
    });
    let mut consumer = scene.consumer().await;
    assert_eq!(within(consumer.poll_progress()).await.unwrap().next_offset(), 6);
    let lookups = scene.bed.proxy.requests::<MetadataRequest>().len();
    eventually(async || scene.bed.proxy.requests::<MetadataRequest>().len() > lookups + 1).await;
    assert!(scene.bed.proxy.requests::<FetchRequest>().is_empty());
}
