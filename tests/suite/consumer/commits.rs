//! What gets committed, and when.

use super::*;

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
