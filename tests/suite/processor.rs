//! The at-least-once processor.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use klamm::consumer::{Rebalance, RebalanceListener};
use klamm::processor::{HandlerError, OrderedBy, Processor, Retry};
use klamm::{BoxError, Client, ErrorKind, Topic};
use klamm_protocol::ResponseError;
use klamm_protocol::messages::{HeartbeatRequest, HeartbeatResponse, OffsetCommitRequest};
use klamm_tests::{Gate, Reaction, Testbed, Text, eventually, unique, within};
use parking_lot::Mutex;
use tokio::sync::{Barrier, watch};

use crate::producer::numbers;

const SOON: Duration = Duration::from_millis(20);

/// A topic, a group that processes it, and a switch that shuts its processors down.
pub(crate) struct Scene {
    pub(crate) bed: Testbed,
    pub(crate) topic: Text,
    pub(crate) group: String,
    stop: watch::Sender<bool>,
}

impl Scene {
    pub(crate) async fn new(partitions: i32, records_each: i64) -> Self {
        let bed = Testbed::start().await;
        let topic = bed.topic(partitions).await;
        for partition in 0..partitions {
            bed.fill(&topic, partition, 0..records_each).await;
        }
        Self { bed, topic, group: unique("group"), stop: watch::Sender::default() }
    }

    pub(crate) fn processor_of<K, V>(&self, kafka: &Client, topic: &Topic<K, V>) -> Processor<K, V>
    where
        K: klamm::codec::Deserializer + Clone,
        V: klamm::codec::Deserializer + Clone,
    {
        let mut stop = self.stop.subscribe();
        let processor = kafka
            .processor(&self.group, topic)
            .consumer(|consumer| consumer.heartbeat_interval(SOON));
        processor.shutdown_on(async move { stop.wait_for(|stop| *stop).await.map(drop) })
    }

    pub(crate) fn processor(&self) -> Processor<Option<String>, String> {
        self.processor_of(&self.bed.kafka, &self.topic)
    }

    pub(crate) fn stop(&self) {
        self.stop.send_replace(true);
    }

    /// Runs `run` beside `test`, and shuts it down when that ends.
    pub(crate) async fn run_during(
        &self,
        run: impl Future<Output = klamm::Result<()>>,
        test: impl Future<Output = ()>,
    ) {
        let test = async {
            test.await;
            self.stop();
            Ok(())
        };
        within(async { tokio::try_join!(run, test) }).await.unwrap();
    }

    pub(crate) async fn committed(&self, partition: i32) -> Option<i64> {
        self.bed.committed(&self.group, &self.topic.partition(partition)).await
    }

    async fn fill_with_keys(&self, keys: i64, records: i64) {
        let producer = self.bed.kafka.producer().build().await.unwrap();
        for number in 0..records {
            producer
                .enqueue(self.topic.record(&(number % keys).to_string(), &number.to_string()))
                .await
                .unwrap();
        }
        producer.close().await.unwrap();
    }
}

pub(crate) fn quickly(retry: Retry) -> Retry {
    retry.backoff(Duration::ZERO, Duration::ZERO)
}

#[tokio::test]
async fn keys_of_one_partition_run_side_by_side_each_in_order_within_the_concurrency() {
    let scene = Scene::new(1, 0).await;
    scene.fill_with_keys(20, 400).await;
    let (all_eight, running, seen) =
        (Barrier::new(8), AtomicUsize::new(0), Mutex::new(BTreeMap::<_, Vec<_>>::new()));
    let run = scene.processor().concurrency(8).ordered_by(OrderedBy::Key).run(async |record| {
        assert!(running.fetch_add(1, SeqCst) < 8);
        if record.offset() < 8 {
            all_eight.wait().await;
        }
        tokio::task::yield_now().await;
        seen.lock().entry(record.key().clone()).or_default().push(record.offset());
        running.fetch_sub(1, SeqCst);
        Ok(())
    });
    scene.run_during(run, eventually(async || seen.lock().values().flatten().count() == 400)).await;
    assert!(seen.lock().values().all(|offsets| offsets.is_sorted()));
    assert_eq!(scene.committed(0).await, Some(400));
}

#[tokio::test]
async fn stuck_key_holds_up_only_itself_and_the_commit() {
    let scene = Scene::new(1, 0).await;
    scene.fill_with_keys(10, 100).await;
    let handled = AtomicUsize::new(0);
    let processor = scene.processor().ordered_by(OrderedBy::Key).drain_timeout(SOON);
    let run = processor.run(async |record| {
        if record.offset() == 13 {
            std::future::pending::<()>().await;
        }
        handled.fetch_add(1, SeqCst);
        Ok(())
    });
    scene.run_during(run, eventually(async || handled.load(SeqCst) == 91)).await;
    assert_eq!(scene.committed(0).await, Some(13));
}

#[tokio::test]
async fn stuck_partition_that_fills_the_buffer_holds_up_no_other_and_goes_on_later() {
    let scene = Scene::new(2, 0).await;
    scene.bed.fill(&scene.topic, 0, 0..500).await;
    let (gate, seen) = (Gate::default(), Mutex::new([Vec::new(), Vec::new()]));
    let run = scene.processor().buffer_bytes(10_000).run(async |record| {
        if record.partition() == 0 {
            gate.pass().await;
        }
        seen.lock()[record.partition() as usize].push(record.value().clone());
        Ok(())
    });
    let test = async {
        gate.reached().await;
        scene.bed.fill(&scene.topic, 1, 0..500).await;
        eventually(async || seen.lock()[1].len() == 500).await;
        gate.open();
        eventually(async || seen.lock()[0].len() == 500).await;
    };
    scene.run_during(run, test).await;
    assert_eq!(seen.into_inner(), [numbers(0..500), numbers(0..500)]);
}

#[tokio::test]
async fn failure_stops_the_run_by_default_and_commits_only_what_came_before() {
    let scene = Scene::new(1, 10).await;
    let run = scene
        .processor()
        .run(async |record| if record.offset() == 6 { Err("no funds".into()) } else { Ok(()) });
    let error = within(run).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("the handler failed at offset 6 of {}: no funds", scene.topic.partition(0))
    );
    assert_eq!((error.kind(), scene.committed(0).await), (ErrorKind::Handler, Some(6)));

    let as_numbers = Topic::<(), i64>::new(scene.topic.name());
    let error = within(scene.processor_of(&scene.bed.kafka, &as_numbers).run(async |_| Ok(())))
        .await
        .unwrap_err();
    assert_eq!((error.kind(), scene.committed(0).await), (ErrorKind::Deserialization, Some(6)));
}

#[tokio::test]
async fn errors_panics_and_timeouts_are_retried_and_then_set_aside_with_their_origin() {
    let scene = Scene::new(1, 6).await;
    let (failed, is_through) = (scene.bed.topic(1).await, Gate::default());
    let processor = scene
        .processor()
        .retry(quickly(Retry::times(2)))
        .timeout(Duration::from_millis(100))
        .dead_letter(&failed);
    let run = processor.run(async |record| match record.offset() {
        0 if record.attempt() < 3 => Err("not yet".into()),
        1 => Err("never".into()),
        2 => Err(HandlerError::permanent("hopeless")),
        3 => panic!("on purpose"),
        4 => std::future::pending().await,
        5 => {
            is_through.open();
            Ok(())
        }
        _ => Ok(()),
    });
    scene.run_during(run, is_through.pass()).await;

    let letters = scene.bed.records(&failed).await;
    let note = |name: &str| -> Vec<_> {
        let notes =
            letters.iter().map(|letter| letter.header(&format!("klamm.dead.{name}")).unwrap());
        notes.map(|note| str::from_utf8(note).unwrap()).collect()
    };
    assert_eq!(scene.bed.values(&failed).await, numbers(1..5));
    assert_eq!(
        note("error"),
        ["never", "hopeless", "it panicked: on purpose", "it took longer than 100ms"]
    );
    assert_eq!(
        (note("attempts"), note("offset")),
        (vec!["3", "1", "3", "3"], vec!["1", "2", "3", "4"])
    );
    assert_eq!((note("topic")[0], scene.committed(0).await), (scene.topic.name(), Some(6)));
}

#[tokio::test]
async fn dead_letter_that_cannot_be_stored_stops_the_run_and_a_missing_topic_does_at_once() {
    let scene = Scene::new(1, 1).await;
    let needs_keys = scene.bed.topic_with(1, &[("cleanup.policy", "compact")]).await;
    let error = within(scene.processor().dead_letter(&needs_keys).run(async |_| Err("no".into())))
        .await
        .unwrap_err();
    assert!(error.to_string().starts_with("cannot set "), "{error}");
    assert_eq!(scene.committed(0).await, Some(0));

    let kafka =
        scene.bed.proxied().set("topic.metadata.propagation.max.ms", 10).connect().await.unwrap();
    let run = scene
        .processor_of(&kafka, &scene.topic)
        .dead_letter(unique("missing"))
        .run(async |_| Ok(()));
    assert_eq!(within(run).await.unwrap_err().kind(), ErrorKind::UnknownTopic);
}

#[tokio::test]
async fn batches_keep_their_order_around_a_record_that_does_not_decode() {
    let scene = Scene::new(1, 0).await;
    let (raw, failed): (Topic, _) = (Topic::new(scene.topic.name()), scene.bed.topic(1).await);
    let producer = scene.bed.kafka.producer().build().await.unwrap();
    for value in [&b"a"[..], b"b", b"c", b"d", b"\xff", b"e"] {
        producer.enqueue(raw.keyless(value)).await.unwrap();
    }
    producer.close().await.unwrap();

    let seen = Mutex::new(String::new());
    let run = scene.processor().batch_size(3).dead_letter(&failed).run_batches(async |batch| {
        assert!((1..=3).contains(&batch.len()));
        seen.lock().extend(batch.into_iter().map(|record| record.into_parts().1));
        Ok(())
    });
    scene.run_during(run, eventually(async || *seen.lock() == "abcde")).await;
    assert_eq!(
        (scene.bed.records(&failed).await[0].value(), scene.committed(0).await),
        (Some(&b"\xff"[..]), Some(6))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn processors_run_inside_spawned_tasks_and_in_parallel() {
    let scene = Scene::new(4, 100).await;
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let kept = seen.clone();
    let parallel = tokio::spawn(scene.processor().ordered_by(OrderedBy::Nothing).run_parallel(
        move |record| {
            let seen = kept.clone();
            async move {
                assert!(seen.lock().insert((record.partition(), record.offset())));
                Ok(())
            }
        },
    ));
    scene
        .run_during(
            async { parallel.await.unwrap() },
            eventually(async || seen.lock().len() == 400),
        )
        .await;
    tokio::spawn(scene.processor().run(async |_| Err("all are committed".into())))
        .await
        .unwrap()
        .unwrap();
    tokio::spawn(scene.processor().run_batches(async |_| Err("all are committed".into())))
        .await
        .unwrap()
        .unwrap();
}

/// Notes how many records were handled when it was told of a revocation.
struct Witness(Arc<AtomicUsize>, Arc<Mutex<Vec<usize>>>);

#[klamm::async_trait]
impl RebalanceListener for Witness {
    async fn revoked(&self, _: &Rebalance) -> Result<(), BoxError> {
        self.1.lock().push(self.0.load(SeqCst));
        Ok(())
    }
}

#[tokio::test]
async fn revocation_stops_dispatch_drains_tells_the_listener_and_commits() {
    let scene = Scene::new(1, 10).await;
    let (gate, handled, told) = (Gate::default(), Arc::new(AtomicUsize::new(0)), Arc::default());
    let kafka = scene.bed.proxied_client().await;
    let processor = scene
        .processor_of(&kafka, &scene.topic)
        .consumer(|c| c.listener(Witness(handled.clone(), Arc::clone(&told))));
    let run = processor.run(async |record| {
        if record.offset() == 2 {
            gate.pass().await;
        }
        assert_eq!(handled.fetch_add(1, SeqCst) as i64, record.offset(), "none is repeated");
        Ok(())
    });
    let test = async {
        gate.reached().await;
        let rebalancing =
            HeartbeatResponse::default().with_error_code(ResponseError::RebalanceInProgress.code());
        scene.bed.proxy.once::<HeartbeatRequest>(|_| Reaction::Answer(rebalancing));
        let beats = scene.bed.proxy.requests::<HeartbeatRequest>().len();
        eventually(async || scene.bed.proxy.requests::<HeartbeatRequest>().len() > beats + 3).await;
        gate.open();
        eventually(async || handled.load(SeqCst) == 10).await;
    };
    scene.run_during(run, test).await;
    assert_eq!(*told.lock(), [3, 10]);
}

#[tokio::test]
async fn lost_partition_s_handlers_are_dropped_and_nothing_is_committed() {
    let scene = Scene::new(1, 3).await;
    let (gate, offsets) = (Gate::default(), Mutex::new(Vec::new()));
    let kafka = scene.bed.proxied_client().await;
    let processor = scene
        .processor_of(&kafka, &scene.topic)
        .consumer(|c| c.auto_commit_interval(Duration::from_secs(3600)));
    let run = processor.run(async |record| {
        offsets.lock().push(record.offset());
        if offsets.lock().len() == 2 {
            gate.pass().await;
        }
        Ok(())
    });
    let test = async {
        gate.reached().await;
        let expelled =
            HeartbeatResponse::default().with_error_code(ResponseError::IllegalGeneration.code());
        scene.bed.proxy.once::<HeartbeatRequest>(|_| Reaction::Answer(expelled));
        eventually(async || offsets.lock().len() == 5).await;
        assert!(scene.bed.proxy.requests::<OffsetCommitRequest>().is_empty());
    };
    scene.run_during(run, test).await;
    assert_eq!(offsets.into_inner(), [0, 1, 0, 1, 2]);
}
