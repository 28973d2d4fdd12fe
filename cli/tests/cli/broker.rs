use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use klamm::{Client, Topic};
use rustix::process::Signal;

use crate::fixture::{Ended, Kafka, eventually, klamm, numbers};

#[test]
fn data_outlasts_a_clean_stop() {
    let directory = tempfile::tempdir().unwrap();
    for (round, signal) in [Signal::TERM, Signal::INT].into_iter().enumerate() {
        let kafka = Kafka::start_in(directory.path(), "127.0.0.1:0");
        kafka.feed("produce t", numbers(round..round + 1)).code(0);
        assert_eq!(kafka.run("consume t --to end").code(0).text(), numbers(0..round + 1));
        let broker = kafka.broker.unwrap();
        broker.signal(signal);
        assert!(broker.finish().0.success());
    }
}

#[test]
fn flags_count_over_the_settings_file() {
    let directory = tempfile::tempdir().unwrap();
    let settings = "\u{feff}num.partitions=2\r\nnode.id=7\r\nlisteners=PLAINTEXT://127.0.0.1:1\r\n";
    std::fs::write(directory.path().join("server.properties"), settings).unwrap();
    let flags = "--config server.properties --set num.partitions=3 --listen 127.0.0.1:0 --memory";
    let mut command = klamm(&format!("broker run {flags}"));
    command.current_dir(&directory);

    let kafka = Kafka::start_with(command);
    kafka.run("topic create t").code(0);
    assert_eq!(kafka.json("topic describe t")["topics"][0]["partitions"][2]["leader"], 7);
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 1, "nothing is stored on disk");
}

#[test]
fn unsafe_or_senseless_start_is_refused() {
    let run = |flags| Ended::run(klamm(&format!("broker run --memory {flags}")), "");
    run("--listen 0.0.0.0:0").code(1).says("unauthenticated");
    run("--listen 127.0.0.1:0 --set num.partitions=many").code(2).says("num.partitions");
    run("--listen 127.0.0.1:0 -X acks=1").code(2).says("for clients");
}

#[test]
fn crowd_of_clients_leaves_the_broker_files_to_write_with() {
    const OPEN_FILES: usize = 100;
    let directory = tempfile::tempdir().unwrap();
    let run = format!("ulimit -n {OPEN_FILES} && exec \"$0\" broker run --listen 127.0.0.1:0");
    let mut command = Command::new("sh");
    command.args(["-c", &run]).arg(klamm("").get_program()).current_dir(&directory);
    let kafka = Kafka::start_with(command);
    kafka.run("topic create t --partitions 2").code(0);

    let record = |partition| format!("{{\"partition\":{partition},\"value\":\"v\"}}");
    let mut producer = kafka.spawn("produce t --input json --keep-partition -X retries=1");
    producer.write_line(&record(0));
    kafka.run("consume t -n 1").code(0);
    let _crowd = [(); OPEN_FILES].map(|()| TcpStream::connect(&kafka.address).unwrap());
    producer.write_line(&record(1));
    drop(producer.child.stdin.take());
    assert!(producer.finish().0.success());
}

/// A producer keeps writing through each kill, so what was in flight is sent again.
#[test]
fn kill_under_load_loses_and_repeats_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let mut kafka = Kafka::start_in(directory.path(), "127.0.0.1:0");
    kafka.run("topic create t --config segment.bytes=1048576").code(0);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (acknowledged, limit) =
        (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(usize::MAX)));
    let load = runtime.spawn(count_up(kafka.address.clone(), acknowledged.clone(), limit.clone()));

    for round in 1..=3 {
        let target = acknowledged.load(SeqCst) + 30_000;
        eventually(|| (acknowledged.load(SeqCst) > target).then_some(()));
        let read = kafka.run("consume t --group g -n 1000").code(0).text();
        assert!(read == numbers((round - 1) * 1000..round * 1000));

        // Dropping it sends SIGKILL.
        kafka.broker = None;
        kafka = Kafka::start_in(directory.path(), &kafka.address);
        assert_eq!(kafka.lag("g")["partitions"][0]["committed"], round * 1000);
    }
    limit.store(0, SeqCst);
    runtime.block_on(load).unwrap();
    let stored = kafka.run("consume t --to end").code(0).text();
    assert!(stored == numbers(0..acknowledged.load(SeqCst)));
}

/// Produces the numbers below `limit`, each of which must be acknowledged at its own offset.
async fn count_up(address: String, acknowledged: Arc<AtomicUsize>, limit: Arc<AtomicUsize>) {
    const IN_FLIGHT: usize = 5000;
    let kafka = Client::connect(address).await.unwrap();
    let producer = kafka.producer().batch_size(4096).build().await.unwrap();
    let topic = Topic::<(), String>::new("t");
    let mut deliveries = std::collections::VecDeque::new();
    let mut numbers = (0..).take_while(|number| *number < limit.load(SeqCst)).fuse();
    loop {
        for number in numbers.by_ref().take(IN_FLIGHT - deliveries.len()) {
            deliveries
                .push_back(producer.submit(topic.keyless(&number.to_string())).await.unwrap());
        }
        let Some(delivery) = deliveries.pop_front() else { return };
        let offset = delivery.await.unwrap().offset;
        assert_eq!(offset, Some(acknowledged.fetch_add(1, SeqCst) as i64));
    }
}
