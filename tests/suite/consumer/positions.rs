//! Where a consumer starts, and how it moves.

use super::*;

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
