//! Apache's exactly-once copier on our broker, which is killed under it.

use serde_json::Value;

use super::apache;
use crate::fixture::{Ended, Kafka, Running, klamm, numbers};

const RECORDS: usize = 2400;

/// Copies with random aborts and two kills, and has Apache's tools read the result.
fn copy_exactly_once(transaction_version: u8) {
    let directory = tempfile::tempdir().unwrap();
    let start = |address: &str| {
        let set = format!("--set transaction.version={transaction_version}");
        let mut command = klamm(&format!("broker run --listen {address} {set} --data-dir"));
        command.arg(directory.path());
        Kafka::start_with(command)
    };
    let mut kafka = start("127.0.0.1:0");
    kafka.run("topic create in --partitions 1").code(0);
    kafka.run("topic create out --partitions 1").code(0);
    kafka.feed("produce in", numbers(0..RECORDS)).code(0);

    let copier = Running::start(apache(&format!(
        "transactional-message-copier --broker-list {} --input-topic in --input-partition 0 \
         --output-topic out --consumer-group g --transactional-id copier --transaction-size 40 \
         --enable-random-aborts --use-group-metadata",
        kafka.address
    )));
    let copied = || serde_json::from_str::<Value>(&copier.line()).unwrap()["consumed"].as_u64();
    for milestone in [400, 1200] {
        while copied() < Some(milestone) {}
        kafka.broker = None;
        kafka = start(&kafka.address);
    }
    assert!(copier.finish().0.success());

    let read = "console-consumer --topic out --from-beginning --isolation-level read_committed";
    assert_eq!(kafka.ask_tool(&format!("{read} --max-messages {RECORDS}")), numbers(0..RECORDS));
    assert_eq!(kafka.run("consume out --to end").code(0).text(), numbers(0..RECORDS));
    assert_eq!(kafka.lag("g")["partitions"][0]["committed"], RECORDS);

    // A clean stop writes out the index. "copier" hashes to this partition in Java.
    let broker = kafka.broker.take().unwrap();
    broker.signal(rustix::process::Signal::TERM);
    assert!(broker.finish().0.success());
    let dump = |flags: &str, partition: &str, extension: &str| {
        let mut command = apache(&format!("dump-log {flags} --files"));
        command.arg(directory.path().join(partition).join(format!("{:020}.{extension}", 0)));
        Ended::run(command, "").code(0).text()
    };
    assert!(dump("", "out-0", "txnindex").contains("lastStableOffset"));
    let states = dump("--transaction-log-decoder", "__transaction_state-24", "log");
    assert!(states.contains("copier") && !states.contains("Error"), "{states}");
}

#[test]
#[ignore = "needs Java: run tests/interop/run"]
fn apache_s_copier_is_exact_across_kills_under_the_first_protocol() {
    copy_exactly_once(1);
}

#[test]
#[ignore = "needs Java: run tests/interop/run"]
fn apache_s_copier_is_exact_across_kills_under_the_second_protocol() {
    copy_exactly_once(2);
}
