//! The blocking facade, from threads that have no runtime.

use std::cell::Cell;
use std::sync::mpsc;
use std::time::Duration;

use klamm::admin::NewTopic;
use klamm::blocking::{Client, Consumer};
use klamm::{ErrorKind, TopicPartition};
use klamm_protocol::messages::*;
use klamm_tests::{Testbed, Text, eventually, unique, within};
use tokio::runtime::Runtime;

const LONG: Duration = Duration::from_secs(60);

/// A cluster on a runtime of its own, a topic of one partition, and a proxied blocking client.
struct Scene {
    kafka: Client,
    topic: Text,
    group: String,
    bed: Testbed,
    runtime: Runtime,
}

impl Scene {
    fn start() -> Self {
        let runtime = Runtime::new().unwrap();
        let bed = runtime.block_on(Testbed::start());
        let kafka = Client::connect_with(bed.proxied()).unwrap();
        let topic = Text::new(unique("topic"));
        kafka
            .admin(async |admin| admin.create_topic(NewTopic::new(&topic).partitions(1)).await)
            .unwrap();
        Self { kafka, topic, group: unique("group"), bed, runtime }
    }

    fn member(&self) -> Consumer {
        let often = Duration::from_millis(20);
        self.kafka
            .consumer(|it| it.group(&self.group).subscribe(&self.topic).heartbeat_interval(often))
            .unwrap()
    }

    fn partition(&self) -> TopicPartition {
        TopicPartition::new(self.topic.name(), 0)
    }

    fn committed(&self) -> Option<i64> {
        self.runtime.block_on(self.bed.committed(&self.group, &self.partition()))
    }
}

#[test]
fn records_are_produced_consumed_and_committed() {
    let scene = Scene::start();
    let producer = scene.kafka.producer().unwrap();
    assert_eq!(producer.send(scene.topic.keyless("a")).unwrap().offset, Some(0));
    producer.enqueue(scene.topic.keyless("b")).unwrap();
    producer.enqueue(scene.topic.keyless("c")).unwrap();
    producer.close().unwrap();

    let mut consumer = scene.member();
    assert_eq!(consumer.recv().unwrap().decode(&scene.topic).unwrap().value(), "a");
    assert_eq!(consumer.recv_timeout(LONG).unwrap().unwrap().value(), Some(&b"b"[..]));
    consumer.commit().unwrap();
    assert_eq!(scene.committed(), Some(2));

    consumer.seek(&scene.partition(), 0).unwrap();
    let offsets: Vec<_> = consumer.poll(LONG).unwrap().unwrap().map(|r| r.offset()).collect();
    assert_eq!(offsets, [0, 1, 2]);
    let assigned = consumer.with(async |consumer| Ok(consumer.assignment())).unwrap();
    assert_eq!(assigned, [scene.partition()]);
    consumer.close().unwrap();
}

#[test]
fn timeouts_give_nothing_and_lose_nothing() {
    let scene = Scene::start();
    let mut consumer = scene.member();
    assert!(consumer.poll(Duration::from_millis(10)).unwrap().is_none());
    scene.runtime.block_on(scene.bed.fill(&scene.topic, 0, 0..2000));
    for expected in 0..2000 {
        let attempt = || consumer.recv_timeout(Duration::ZERO).unwrap().map(|r| r.offset());
        let offset = std::iter::repeat_with(attempt).take(60_000).flatten().next();
        assert_eq!(offset, Some(expected));
    }
    scene.runtime.block_on(scene.bed.fill(&scene.topic, 0, 0..1));
    assert_eq!(consumer.recv_timeout(Duration::MAX).unwrap().unwrap().offset(), 2000);
}

#[test]
fn heartbeats_go_on_between_calls() {
    let scene = Scene::start();
    let _consumer = scene.member();
    let heartbeats = || scene.bed.proxy.requests::<HeartbeatRequest>().len();
    scene.runtime.block_on(eventually(async || heartbeats() >= 5));
}

#[test]
fn drop_returns_at_once_and_the_work_is_finished_behind_it() {
    let scene = Scene::start();
    scene.runtime.block_on(scene.bed.fill(&scene.topic, 0, 0..2));
    let (producer, mut consumer) = (scene.kafka.producer().unwrap(), scene.member());
    consumer.recv().unwrap();
    consumer.recv().unwrap();

    let Scene { kafka, topic, group, bed, runtime } = scene;
    let gates = [
        bed.proxy.hold_requests::<ProduceRequest>(),
        bed.proxy.hold_requests::<OffsetCommitRequest>(),
    ];
    producer.enqueue(topic.keyless("2")).unwrap();
    drop((kafka, producer, consumer));
    runtime.block_on(async {
        for gate in gates {
            within(gate.reached()).await;
            gate.open();
        }
        let partition = TopicPartition::new(topic.name(), 0);
        eventually(async || bed.committed(&group, &partition).await == Some(1)).await;
        eventually(async || bed.values(&topic).await == ["0", "1", "2"]).await;
    });
}

#[test]
fn calls_inside_a_runtime_are_errors_and_dropping_there_is_fine() {
    let scene = Scene::start();
    let (producer, mut consumer) = (scene.kafka.producer().unwrap(), scene.member());
    let Scene { kafka, topic, bed, runtime, .. } = scene;
    runtime.block_on(async {
        let errors = [
            Client::connect(&bed.bootstrap_servers).unwrap_err(),
            kafka.admin(async |admin| admin.list_topics().await).unwrap_err(),
            producer.send(topic.keyless("a")).unwrap_err(),
            consumer.recv_timeout(LONG).unwrap_err(),
            consumer.close().unwrap_err(),
        ];
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::Usage);
            assert!(error.to_string().contains("use klamm::Client"), "{error}");
        }
        drop((kafka, producer));
    });
}

#[test]
fn call_from_a_delivery_callback_is_an_error_and_no_deadlock() {
    let scene = Scene::start();
    let producer = scene.kafka.producer().unwrap();
    let (same, (report, outcome)) = (producer.clone(), mpsc::channel());
    producer
        .enqueue_with(scene.topic.keyless("a"), move |_| report.send(same.flush()).unwrap())
        .unwrap();
    assert_eq!(outcome.recv_timeout(LONG).unwrap().unwrap_err().kind(), ErrorKind::Usage);
}

#[test]
fn thread_ends_once_every_handle_is_gone() {
    thread_local!(static WITNESS: Cell<Option<mpsc::Sender<()>>> = const { Cell::new(None) });
    let scene = Scene::start();
    let (producer, consumer) = (scene.kafka.producer().unwrap(), scene.member());
    let (witness, thread) = mpsc::channel();
    producer.enqueue_with(scene.topic.keyless("a"), |_| WITNESS.set(Some(witness))).unwrap();
    producer.close().unwrap();
    assert_eq!(thread.try_recv(), Err(mpsc::TryRecvError::Empty));

    let _health = consumer.health();
    drop((scene.kafka, consumer));
    assert_eq!(thread.recv_timeout(LONG), Err(mpsc::RecvTimeoutError::Disconnected));
}
