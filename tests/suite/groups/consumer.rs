//! What only the consumer protocol (KIP-848) has: epochs, and a broker that assigns.

use klamm::assignor::Range;

use super::*;

async fn scene(partitions: i32) -> Scene {
    Scene::under(GroupProtocol::Consumer, partitions).await
}

#[tokio::test]
async fn member_gives_up_only_what_moves() {
    let (scene, diary) = (scene(4).await, Diary::default());
    let first = scene.member().listener(diary.clone()).build().await.unwrap();
    diary.reads(&["+0,1,2,3"]).await;
    let second = scene.member().build().await.unwrap();
    until_shares_are(&[&first, &second], &[2, 2]).await;
    let moved: Vec<_> = second.assignment().iter().map(|p| p.partition.to_string()).collect();
    second.close().await.unwrap();
    let moved = moved.join(",");
    diary.reads(&["+0,1,2,3", &format!("-{moved}"), &format!("+{moved}")]).await;
}

#[tokio::test]
async fn next_owner_waits_for_the_lent_record_and_starts_after_its_commit() {
    let scene = scene(1).await;
    scene.bed.fill(&scene.topic, 0, 0..10).await;
    // Range goes by instance id, so the newcomer is to have the partition.
    let first = scene.proxied_member().await.remote_assignor("range").instance_id("b");
    let mut first = first.build().await.unwrap();
    take(&mut first, 3).await;
    let mut second = scene.member_asking_for("range").instance_id("a").build().await.unwrap();
    eventually(async || scene.member_count().await == 2).await;
    scene.await_heartbeats().await;
    assert_eq!((scene.committed(0).await, second.assignment()), (None, vec![]));

    tokio::select! {
        _ = first.recv() => panic!("the first member was given more"),
        offsets = take(&mut second, 1) => assert_eq!(offsets, [3]),
    }
}

#[tokio::test]
async fn commit_with_a_stale_epoch_is_sent_again_and_loses_nothing() {
    let (scene, diary) = (scene(1).await, Diary::default());
    scene.bed.fill(&scene.topic, 0, 0..1).await;
    let mut consumer = scene.proxied_member().await.listener(diary.clone()).build().await.unwrap();
    take(&mut consumer, 1).await;
    scene.bed.proxy.once(|request: &mut OffsetCommitRequest| {
        request.generation_id_or_member_epoch -= 1;
        Reaction::Pass
    });
    consumer.commit().await.unwrap();
    assert_eq!(scene.bed.proxy.requests::<OffsetCommitRequest>().len(), 2);
    assert_eq!((scene.committed(0).await, diary.0.lock().len()), (Some(1), 1));
}

#[tokio::test]
async fn member_whose_epoch_is_fenced_loses_its_partitions_and_joins_again() {
    for instance_id in [None, Some("fixed")] {
        let (scene, diary) = (scene(1).await, Diary::default());
        let member = scene.proxied_member().await.listener(diary.clone());
        let member = instance_id.into_iter().fold(member, ConsumerBuilder::instance_id);
        let _consumer = member.build().await.unwrap();
        diary.reads(&["+0"]).await;
        scene.bed.proxy.once(|request: &mut ConsumerGroupHeartbeatRequest| {
            request.member_epoch += 7;
            Reaction::Pass
        });
        diary.reads(&["+0", "!0", "+0"]).await;
    }
}

#[tokio::test]
async fn every_other_answer_may_be_lost_without_the_loss_of_a_partition() {
    let (scene, diary, mut count) = (scene(2).await, Diary::default(), 0);
    scene.bed.proxy.always::<ConsumerGroupHeartbeatRequest>(move |_| {
        count += 1;
        if count % 2 == 1 { Reaction::LoseAnswer } else { Reaction::Pass }
    });
    let first = scene.proxied_member().await.instance_id("fixed").listener(diary.clone());
    let first = first.build().await.unwrap();
    until_shares_are(&[&first], &[2]).await;
    let second = scene.member().build().await.unwrap();
    until_shares_are(&[&first, &second], &[1, 1]).await;
    second.close().await.unwrap();
    until_shares_are(&[&first], &[2]).await;
    assert!(!diary.0.lock().concat().contains('!'));
}

#[tokio::test]
async fn broker_that_lacks_the_protocol_or_the_assignor_is_an_error_that_says_so() {
    let scene = scene(1).await;
    let mut consumer = scene.member_asking_for("sticky").build().await.unwrap();
    let error = within(consumer.recv()).await.unwrap_err().to_string();
    assert!(error.contains("sticky") && error.contains("uniform"), "{error}");
    let error = scene.member().assignor(Range).build().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Setting);

    scene.bed.proxy.always::<ApiVersionsRequest>(|_| {
        Reaction::edit(|response: &mut ApiVersionsResponse| {
            response.api_keys.retain(|api| api.api_key != ApiKey::ConsumerGroupHeartbeat as i16);
        })
    });
    let mut consumer = scene.proxied_member().await.build().await.unwrap();
    let error = within(consumer.recv()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("group.protocol=consumer (KIP-848)"), "{error}");
}

#[tokio::test]
async fn empty_group_changes_its_protocol_and_keeps_its_offsets() {
    let mut scene = scene(1).await;
    scene.bed.fill(&scene.topic, 0, 0..3).await;
    let (classic, consumer) = (GroupProtocol::Classic, GroupProtocol::Consumer);
    for (offset, protocol, name) in
        [(0, consumer, "consumer"), (1, classic, "classic"), (2, consumer, "consumer")]
    {
        scene.protocol = protocol;
        let mut member = scene.member().build().await.unwrap();
        assert_eq!(take(&mut member, 1).await, [offset]);
        let described = scene.bed.kafka.admin().describe_group(&scene.group).await.unwrap();
        assert_eq!(described.group_type, name);
        member.commit().await.unwrap();
        member.close().await.unwrap();
    }
}

/// Kafka would convert the group instead.
#[tokio::test]
async fn live_group_on_our_broker_refuses_the_other_protocol() {
    let (_cluster, kafka) = own_cluster().await;
    let member = |group, protocol| kafka.consumer().group(group).protocol(protocol).subscribe("t");
    let (classic, consumer) = (GroupProtocol::Classic, GroupProtocol::Consumer);
    for (group, live, other, told) in [
        ("old", classic, consumer, "members under the classic protocol"),
        ("new", consumer, classic, "another group.protocol"),
    ] {
        let live = member(group, live).build().await.unwrap();
        until_shares_are(&[&live], &[1]).await;
        let mut other = member(group, other).build().await.unwrap();
        let error = within(other.recv()).await.unwrap_err().to_string();
        assert!(error.contains(told), "{error}");
    }
}

#[tokio::test]
async fn exactly_once_processors_copy_each_record_once_while_epochs_move() {
    let scene = scene(4).await;
    let (Scene { bed, group, topic, .. }, output) = (&scene, scene.bed.topic(1).await);
    for partition in 0..4 {
        bed.fill(topic, partition, 0..100).await;
    }
    let holds = async |count| eventually(async || bed.records(&output).await.len() >= count).await;
    let instance = async |starts_at: usize, name: &str| {
        holds(starts_at).await;
        let processor = bed.kafka.processor(group, topic).batch_size(5);
        let processor =
            processor.consumer(|c| c.protocol(GroupProtocol::Consumer).instance_id(name));
        let processor = processor.exactly_once(unique(name));
        let run = processor.run(async |batch, transaction| {
            for record in batch {
                let name = format!("{}/{}", record.partition(), record.offset());
                transaction.enqueue(output.keyless(&name)).await?;
            }
            Ok(())
        });
        run.await
    };
    tokio::select! {
        ended = instance(0, "first") => panic!("the first ended with {ended:?}"),
        ended = instance(20, "second") => panic!("the second ended with {ended:?}"),
        () = eventually(async || {
            let offsets = bed.kafka.admin().committed_offsets(group).await.unwrap();
            let is_done = offsets.values().map(|committed| committed.offset).eq([100; 4]);
            is_done && scene.member_count().await == 2
        }) => {}
    }
    holds(400).await;
    let values = bed.values(&output).await;
    assert_eq!((values.len(), BTreeSet::from_iter(&values).len()), (400, 400));
}
