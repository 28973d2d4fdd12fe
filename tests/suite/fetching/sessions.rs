//! Fetch sessions, as the consumer keeps them.

use klamm::Consumer;
use klamm_protocol::messages::FetchRequest;
use klamm_tests::{Reaction, Testbed, Text, eventually};

use super::{reader, ten_records};
use crate::consumer::take;

fn fetches(bed: &Testbed) -> Vec<FetchRequest> {
    bed.proxy.requests()
}

/// A consumer that has read all there is, and whose fetches name nothing.
async fn idle() -> (Testbed, Text, Consumer) {
    let (bed, topic) = ten_records().await;
    let mut consumer = reader(&bed.proxied_client().await, &topic).build().await.unwrap();
    take(&mut consumer, 10).await;
    eventually(async || fetches(&bed).iter().any(|fetch| fetch.topics.is_empty())).await;
    (bed, topic, consumer)
}

/// Waits for the second request that opens a session.
async fn reopening(bed: &Testbed) -> FetchRequest {
    let second = || fetches(bed).into_iter().filter(|fetch| fetch.session_epoch == 0).nth(1);
    eventually(async || second().is_some()).await;
    second().unwrap()
}

#[tokio::test]
async fn one_session_serves_until_the_consumer_closes_it() {
    let (bed, topic, mut consumer) = idle().await;
    bed.fill(&topic, 0, 10..12).await;
    assert_eq!(take(&mut consumer, 2).await, [10, 11]);
    consumer.close().await.unwrap();
    eventually(async || fetches(&bed).iter().any(|fetch| fetch.session_epoch == -1)).await;

    let fetches = fetches(&bed);
    assert_eq!(fetches.iter().filter(|fetch| fetch.session_epoch == 0).count(), 1);
    assert!(fetches[1..].iter().all(|fetch| fetch.session_id == fetches[1].session_id));
}

#[tokio::test]
async fn topic_that_leaves_the_session_is_forgotten_by_its_id() {
    let (bed, old, mut consumer) = idle().await;
    let old_id = fetches(&bed)[0].topics[0].topic_id;
    // Even with three nodes, the old topic's leader has one of these.
    let new = bed.topic(3).await;
    consumer.assign((0..3).map(|number| new.partition(number))).await.unwrap();
    bed.fill(&old, 0, 10..12).await;
    bed.fill(&new, 0, 0..2).await;
    assert_eq!(take(&mut consumer, 2).await, [0, 1]);

    let forgotten = || fetches(&bed).into_iter().flat_map(|fetch| fetch.forgotten_topics_data);
    eventually(async || forgotten().next().is_some()).await;
    let forgotten: Vec<_> = forgotten().map(|topic| (topic.topic_id, topic.partitions)).collect();
    assert_eq!(forgotten, [(old_id, vec![0])]);
}

#[tokio::test]
async fn evicted_session_is_replaced_by_a_full_fetch() {
    let (bed, topic, mut consumer) = idle().await;
    bed.proxy.once::<FetchRequest>(|fetch| {
        fetch.session_id ^= 1;
        Reaction::Pass
    });
    let full = reopening(&bed).await;
    assert_eq!((full.session_id, full.topics[0].partitions[0].fetch_offset), (0, 10));
    bed.fill(&topic, 0, 10..12).await;
    assert_eq!(take(&mut consumer, 2).await, [10, 11]);
}

#[tokio::test]
async fn lost_answer_in_a_session_is_followed_by_a_full_fetch() {
    let (bed, topic, mut consumer) = idle().await;
    let gate = bed.proxy.hold_answer::<FetchRequest>();
    gate.reached().await;
    bed.fill(&topic, 0, 10..12).await;
    bed.proxy.once::<FetchRequest>(|_| Reaction::LoseAnswer);
    gate.open();
    assert_eq!(reopening(&bed).await.session_id, fetches(&bed)[1].session_id);
    bed.fill(&topic, 0, 12..13).await;
    assert_eq!(take(&mut consumer, 3).await, [10, 11, 12]);
}
