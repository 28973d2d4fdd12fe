//! What a health snapshot says of a consumer in each plight.

use std::time::Duration;

use klamm::consumer::{ConsumerBuilder, Health, HealthSnapshot, Status};
use klamm::{Consumer, ErrorCode, ErrorKind, Isolation, TopicPartition};
use klamm_protocol::ResponseError;
use klamm_protocol::messages::*;
use klamm_tests::{Reaction, Testbed, Text, eventually, unique, within};

/// The first snapshot for which `condition` holds.
async fn once(health: &Health, condition: impl Fn(&HealthSnapshot) -> bool) -> HealthSnapshot {
    let (mut snapshot, mut said) = (health.snapshot(), String::new());
    eventually(async || {
        snapshot = health.snapshot();
        if std::mem::replace(&mut said, snapshot.to_string()) != said {
            println!("{said}");
        }
        condition(&snapshot)
    })
    .await;
    snapshot
}

/// The first snapshot whose status matches.
macro_rules! reaches {
    ($health:expr, $status:pat $(if $guard:expr)?) => {
        once(&$health, |snapshot| matches!(&snapshot.status, $status $(if $guard)?)).await
    };
}

/// The position, high watermark and lag of the first partition.
fn figures(snapshot: &HealthSnapshot) -> [Option<i64>; 3] {
    let row = &snapshot.partitions[0];
    [row.position, row.high_watermark, row.lag]
}

async fn member(bed: &Testbed, topic: &Text) -> ConsumerBuilder {
    let consumer = bed.proxied_client().await.consumer().group(unique("group")).subscribe(topic);
    consumer.fetch_max_wait(Duration::from_millis(50))
}

/// A member that reads a topic of one partition with ten records.
async fn reading(bed: &Testbed) -> (Text, Consumer, Health) {
    let topic = bed.topic(1).await;
    bed.fill(&topic, 0, 0..10).await;
    let consumer = member(bed, &topic).await.build().await.unwrap();
    let health = consumer.health();
    (topic, consumer, health)
}

async fn finish(consumer: &mut Consumer, count: usize) {
    for _ in 0..count {
        within(consumer.recv_owned()).await.unwrap().done();
    }
}

#[tokio::test]
async fn handle_follows_a_consumer_from_before_its_start_to_after_its_close() {
    let bed = Testbed::start().await;
    let (topic, health) = (bed.topic(2).await, Health::default());
    assert!(matches!(health.snapshot().status, Status::Stopped));

    let builder = bed.proxied_client().await.consumer().group(unique("group")).health(&health);
    let mut consumer = builder.build().await.unwrap();
    assert!(matches!(health.snapshot().status, Status::NotSubscribed));

    let gate = bed.proxy.hold_answer::<SyncGroupRequest>();
    consumer.subscribe([&topic]).await.unwrap();
    assert!(matches!(health.snapshot().status, Status::Joining));
    within(gate.reached()).await;
    assert!(matches!(health.snapshot().status, Status::Joining));
    gate.open();
    let snapshot = reaches!(health, Status::CaughtUp);
    assert_eq!((snapshot.partitions.len(), snapshot.lag()), (2, Some(0)));

    consumer.close().await.unwrap();
    reaches!(health, Status::Stopped);
}

#[tokio::test]
async fn records_that_nobody_asks_for_wait_for_the_program() {
    let bed = Testbed::start().await;
    let (topic, mut consumer, health) = reading(&bed).await;
    once(&health, |snapshot| snapshot.lag() == Some(10)).await;
    finish(&mut consumer, 4).await;
    assert!(matches!(health.snapshot().status, Status::Moving));

    within(consumer.recv()).await.unwrap();
    let snapshot = reaches!(health, Status::WaitingForProgram);
    assert!(snapshot.partitions[0].stalled_for >= Duration::from_secs(1));
    let row = "waiting for the program (position 4, high watermark 10, lag 6)";
    assert_eq!(
        snapshot.to_string(),
        format!("waiting for the program\n  {}-0: {row}", topic.name())
    );

    finish(&mut consumer, 5).await;
    let snapshot = reaches!(health, Status::CaughtUp);
    assert_eq!(figures(&snapshot), [10, 10, 0].map(Some));
    assert_eq!(snapshot.partitions[0].stalled_for, Duration::ZERO);
}

#[tokio::test]
async fn unfinished_record_is_named_until_it_is_done() {
    let bed = Testbed::start().await;
    let (_, mut consumer, health) = reading(&bed).await;
    finish(&mut consumer, 3).await;
    let forgotten = consumer.recv_owned().await.unwrap();
    finish(&mut consumer, 6).await;
    assert_eq!(figures(&reaches!(health, Status::Held { offset: 3 })), [3, 10, 7].map(Some));
    forgotten.done();
    reaches!(health, Status::CaughtUp);
}

#[tokio::test]
async fn lag_of_a_paused_partition_keeps_growing() {
    let bed = Testbed::start().await;
    let (topic, mut consumer, health) = reading(&bed).await;
    finish(&mut consumer, 10).await;
    consumer.pause(&[TopicPartition::new(topic.name(), 0)]).unwrap();
    bed.fill(&topic, 0, 10..15).await;
    let snapshot = once(&health, |snapshot| snapshot.lag() == Some(5)).await;
    assert!(matches!(snapshot.status, Status::Paused));
}

#[tokio::test]
async fn failing_partition_gives_its_error_while_the_other_is_fine() {
    let bed = Testbed::start().await;
    let topic = bed.topic(2).await;
    bed.proxy.always::<FetchRequest>(|_| {
        Reaction::edit(|answer: &mut FetchResponse| {
            let partitions = answer.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
            for partition in partitions.filter(|partition| partition.partition_index == 1) {
                partition.error_code = ResponseError::TopicAuthorizationFailed.code();
            }
        })
    });
    let consumer = member(&bed, &topic).await.build().await.unwrap();
    let is_refused = |status: &Status| matches!(status, Status::Failing(e) if e.code() == Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    let snapshot = once(&consumer.health(), |snapshot| {
        is_refused(&snapshot.status) && matches!(snapshot.partitions[0].status, Status::CaughtUp)
    })
    .await;
    assert!(is_refused(&snapshot.partitions[1].status));
}

#[tokio::test]
async fn outage_is_a_failure_until_it_heals() {
    let bed = Testbed::start().await;
    let (_, mut consumer, health) = reading(&bed).await;
    finish(&mut consumer, 10).await;
    bed.proxy.take_down(None);
    reaches!(health, Status::Failing(error) if error.kind() == ErrorKind::Connection);
    bed.proxy.heal();
    reaches!(health, Status::CaughtUp);
}

#[tokio::test]
async fn partition_without_a_leader_says_so() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    bed.proxy.always::<MetadataRequest>(|_| {
        Reaction::edit(|answer: &mut MetadataResponse| {
            let partitions = answer.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            partitions.for_each(|partition| partition.leader_id = BrokerId(-1));
        })
    });
    let consumer = member(&bed, &topic).await.build().await.unwrap();
    assert_eq!(figures(&reaches!(consumer.health(), Status::NoLeader)), [None; 3]);
}

#[tokio::test]
async fn coordinator_that_refuses_the_join_is_a_failure() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let code = ResponseError::CoordinatorLoadInProgress.code();
    bed.proxy.always::<JoinGroupRequest>(move |_| {
        Reaction::Answer(JoinGroupResponse::default().with_error_code(code))
    });
    let consumer = member(&bed, &topic).await.build().await.unwrap();
    reaches!(consumer.health(), Status::Failing(e) if e.code().map(ErrorCode::number) == Some(code));
}

#[tokio::test]
async fn member_that_left_for_want_of_polls_waits_for_the_program() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let builder = member(&bed, &topic).await.max_poll_interval(Duration::from_millis(500));
    let consumer = builder.build().await.unwrap();
    once(&consumer.health(), |snapshot| {
        snapshot.partitions.is_empty() && matches!(snapshot.status, Status::WaitingForProgram)
    })
    .await;
}

#[tokio::test]
async fn rebalance_that_a_lent_record_holds_up_waits_for_the_program() {
    for protocol in ["classic", "consumer"] {
        let bed = Testbed::start().await;
        let (topic, group) = (bed.topic(2).await, unique("group"));
        let member = bed.kafka.consumer().group(&group).set("group.protocol", protocol);
        bed.fill(&topic, 0, 0..1).await;
        let mut consumer = member.subscribe(&topic).build().await.unwrap();
        within(consumer.recv()).await.unwrap();
        consumer.subscribe([bed.topic(1).await]).await.unwrap();
        once(&consumer.health(), |snapshot| {
            matches!(snapshot.status, Status::WaitingForProgram)
                && matches!(snapshot.partitions[0].status, Status::Joining)
        })
        .await;

        consumer.commit().await.unwrap();
        assert_eq!(reaches!(consumer.health(), Status::CaughtUp).partitions.len(), 1);
    }
}

#[tokio::test]
async fn member_without_partitions_is_unassigned() {
    let bed = Testbed::start().await;
    let builder = bed.kafka.consumer().group(unique("group")).subscribe_matching(unique("none"));
    let consumer = builder.build().await.unwrap();
    reaches!(consumer.health(), Status::Unassigned);
}

#[tokio::test]
async fn open_transaction_holds_up_only_a_reader_of_committed_records() {
    let bed = Testbed::start().await;
    let (topic, mut consumer, health) = reading(&bed).await;
    finish(&mut consumer, 10).await;
    let producer = bed.kafka.producer().transactional_id(unique("id"));
    let mut producer = producer.build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.submit(topic.keyless("10")).await.unwrap().await.unwrap();
    let snapshot = reaches!(health, Status::BehindTransaction { offset: 10 });
    assert_eq!(figures(&snapshot), [10, 11, 1].map(Some));

    let eager = member(&bed, &topic).await.isolation(Isolation::ReadUncommitted);
    let mut eager = eager.build().await.unwrap();
    finish(&mut eager, 11).await;
    reaches!(eager.health(), Status::CaughtUp);

    transaction.abort().await.unwrap();
    tokio::select! {
        record = consumer.recv() => panic!("{record:?} was aborted"),
        _ = async { reaches!(health, Status::CaughtUp) } => {}
    }
}

#[tokio::test]
async fn processor_tells_which_record_its_handler_is_stuck_on() {
    let bed = Testbed::start().await;
    let (topic, health) = (bed.topic(1).await, Health::default());
    bed.fill(&topic, 0, 0..10).await;
    let processor = bed.kafka.processor(unique("group"), &topic).health(&health);
    let run = processor.run(async |record| match record.offset() {
        4 => std::future::pending().await,
        _ => Ok(()),
    });
    tokio::select! {
        outcome = run => panic!("the run ended with {outcome:?}"),
        _ = async { reaches!(health, Status::Held { offset: 4 }) } => {}
    }
}
