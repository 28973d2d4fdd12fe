//! What is delivered, within which limits, and what is refused.

use super::*;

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
