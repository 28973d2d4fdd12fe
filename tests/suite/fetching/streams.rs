//! A stream for each partition.

use std::time::Duration;

use futures_util::StreamExt;
use klamm::ErrorKind;
use klamm::consumer::ConsumerBuilder;
use klamm::processor::{PartitionStream, PartitionStreams};
use klamm_protocol::messages::FetchRequest;
use klamm_tests::{Testbed, Text, eventually, unique, within};

/// A topic of two partitions, and a group to read it.
struct Scene {
    bed: Testbed,
    topic: Text,
    group: String,
}

impl Scene {
    async fn new() -> Self {
        let bed = Testbed::start().await;
        let topic = bed.topic(2).await;
        bed.fill(&topic, 0, 0..10).await;
        bed.fill(&topic, 1, 0..10).await;
        Self { bed, topic, group: unique("group") }
    }

    async fn member(&self) -> ConsumerBuilder {
        let builder = self.bed.proxied_client().await.consumer().group(&self.group);
        builder.subscribe(&self.topic).heartbeat_interval(Duration::from_millis(20))
    }

    async fn committed(&self, partition: i32) -> Option<i64> {
        self.bed.committed(&self.group, &self.topic.partition(partition)).await
    }
}

/// The streams of partitions 0 and 1.
async fn both(streams: &mut PartitionStreams) -> [PartitionStream; 2] {
    let both = [within(streams.recv()).await.unwrap(), within(streams.recv()).await.unwrap()];
    assert_eq!(both.each_ref().map(|stream| stream.topic_partition().partition), [0, 1]);
    both
}

/// Reads and finishes `count` records, or all that there will be.
async fn finish(stream: &mut PartitionStream, count: usize) -> Vec<i64> {
    let offsets = stream.take(count).map(|record| (record.offset(), record.done()).0);
    within(offsets.collect()).await
}

#[tokio::test]
async fn revocation_ends_the_streams_and_commits_what_is_done() {
    let scene = Scene::new().await;
    let mut streams = scene.member().await.build_streams().await.unwrap();
    let [mut first, mut second] = both(&mut streams).await;
    assert_eq!(finish(&mut first, 9).await, Vec::from_iter(0..9));
    let in_hand = within(first.next()).await.unwrap();
    finish(&mut second, 10).await;
    let idle = tokio::spawn(async move { finish(&mut second, usize::MAX).await });

    let _other = scene.member().await.build().await.unwrap();
    assert_eq!(idle.await.unwrap(), [0; 0]);
    in_hand.done();
    assert!(within(first.next()).await.is_none());
    within(streams.recv()).await.unwrap();
    assert_eq!((scene.committed(0).await, scene.committed(1).await), (Some(10), Some(10)));
}

#[tokio::test]
async fn stream_that_is_not_read_is_paused_and_holds_up_no_other() {
    let scene = Scene::new().await;
    for from in (10..3010).step_by(300) {
        scene.bed.fill(&scene.topic, 0, from..from + 300).await;
        scene.bed.fill(&scene.topic, 1, from..from + 300).await;
    }
    let member = scene.member().await.fetch_buffer_bytes(8 << 10).max_partition_fetch_bytes(1);
    let mut streams = member.build_streams().await.unwrap();
    let [mut slow, mut fast] = both(&mut streams).await;
    assert_eq!(finish(&mut fast, 3010).await, Vec::from_iter(0..3010));

    let fetches = scene.bed.proxy.requests::<FetchRequest>().into_iter();
    let wanted = fetches.flat_map(|fetch| fetch.topics).flat_map(|topic| topic.partitions);
    let reached = wanted.filter(|p| p.partition == 0).map(|p| p.fetch_offset).max().unwrap();
    assert!(reached < 2000, "the slow partition was fetched up to {reached}");
    assert_eq!(finish(&mut slow, 3010).await, Vec::from_iter(0..3010));
}

#[tokio::test]
async fn dropped_stream_is_reported_and_close_commits_only_what_is_done() {
    let scene = Scene::new().await;
    let mut streams = scene.member().await.build_streams().await.unwrap();
    let [mut first, mut second] = both(&mut streams).await;
    finish(&mut first, 3).await;
    drop((within(first.next()).await, first));
    let error = within(streams.recv()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.partition()),
        (ErrorKind::Usage, Some(&scene.topic.partition(0)))
    );

    finish(&mut second, 10).await;
    let reading = tokio::spawn(async move { finish(&mut second, usize::MAX).await });
    within(streams.close()).await.unwrap();
    assert_eq!(reading.await.unwrap(), [0; 0]);
    assert_eq!((scene.committed(0).await, scene.committed(1).await), (Some(3), Some(10)));
}

#[tokio::test]
async fn dropping_the_streams_commits_in_the_background() {
    let scene = Scene::new().await;
    let mut streams = scene.member().await.build_streams().await.unwrap();
    let [mut first, _unread] = both(&mut streams).await;
    finish(&mut first, 4).await;
    drop((streams, first));
    eventually(async || scene.committed(0).await == Some(4)).await;
}

#[tokio::test]
async fn streams_need_a_group_and_a_subscription() {
    let bed = Testbed::start().await;
    for builder in [bed.kafka.consumer().subscribe("t"), bed.kafka.consumer().group("g")] {
        assert_eq!(builder.build_streams().await.unwrap_err().kind(), ErrorKind::Setting);
    }
}
