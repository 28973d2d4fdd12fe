//! What Apache's tools set up: transactions, trimmed logs and KIP-848 groups.

use klamm_tests::unique;
use serde_json::{Value, json};

use crate::fixture::{Kafka, Running, eventually, numbers};

fn with_topic(stem: &str) -> (Kafka, String) {
    let (kafka, name) = (Kafka::apache(), unique(stem));
    kafka.run(&format!("topic create {name} --partitions 1")).code(0);
    (kafka, name)
}

fn fields<const N: usize>(kafka: &Kafka, group: &str, names: [&str; N]) -> Value {
    let lag = kafka.lag(group);
    names.iter().map(|name| lag["partitions"][0][name].clone()).collect()
}

#[test]
#[ignore = "needs Apache Kafka: run tests/interop/run"]
fn markers_aborts_and_open_transactions_are_told_apart() {
    [Kafka::apache(), Kafka::start()].iter().for_each(tell_transactions_apart);
}

fn tell_transactions_apart(kafka: &Kafka) {
    let name = unique("transactions");
    kafka.run(&format!("topic create {name} --partitions 1")).code(0);
    let mut peer = Running::start(kafka.tool(&format!("peer transactions --topic {name}")));
    let mut transact = |steps: &[&str]| {
        for step in steps {
            peer.write_line(step);
            peer.line();
        }
    };
    let lag = || fields(kafka, &name, ["committed", "stable_end", "end", "lag", "status"]);
    let read_all = || kafka.run(&format!("consume {name} --to end")).code(0).text();

    transact(&["a send 0 kept", "a commit"]);
    let before_the_marker = "--reset-offsets --to-offset 1 --execute";
    kafka.ask_tool(&format!("consumer-groups --group {name} --topic {name} {before_the_marker}"));
    assert_eq!((lag(), read_all()), (json!([1, 2, 2, 0, "ok"]), "kept\n".into()));

    transact(&["a send 0 dropped", "a abort"]);
    assert_eq!((lag(), read_all()), (json!([1, 4, 4, 3, "aborted_only"]), "kept\n".into()));

    transact(&["a send 0 open", "- send 0 plain"]);
    assert_eq!((lag(), read_all()), (json!([1, 4, 6, 5, "open_transaction"]), "kept\n".into()));
    assert!(fields(kafka, &name, ["held_by_producer"])[0].is_i64());

    transact(&["a commit"]);
    assert_eq!(lag(), json!([1, 7, 7, 6, "ok"]));
    let rest = kafka.run(&format!("consume {name} --group {name} --to end")).code(0);
    assert_eq!((rest.text(), &lag()[3]), ("open\nplain\n".into(), &json!(0)));
}

#[test]
#[ignore = "needs Apache Kafka: run tests/interop/run"]
fn records_that_expired_unread_are_counted_apart() {
    let (kafka, name) = with_topic("trimmed");
    kafka.feed(&format!("produce {name}"), numbers(0..10)).code(0);
    kafka.run(&format!("consume {name} --group {name} -n 2")).code(0);
    let plan = tempfile::NamedTempFile::new().unwrap();
    let trim = json!({"version": 1, "partitions": [{"topic": name, "partition": 0, "offset": 7}]});
    std::fs::write(&plan, trim.to_string()).unwrap();
    kafka.ask_tool(&format!("delete-records --offset-json-file {}", plan.path().display()));

    let lag = fields(&kafka, &name, ["start", "committed", "lag", "expired", "status"]);
    assert_eq!(lag, json!([7, 2, 3, 5, "expired"]));
    let rest = kafka.run(&format!("consume {name} --group {name} --to end")).code(4).says(&name);
    assert_eq!(rest.text(), numbers(7..10));
}

#[test]
#[ignore = "needs Apache Kafka: run tests/interop/run"]
fn kip_848_group_is_shown_in_its_true_state() {
    let (kafka, name) = with_topic("kip848");
    kafka.feed(&format!("produce {name}"), "v").code(0);
    let flags = "--from-beginning --command-property group.protocol=consumer";
    let member = Running::start(
        kafka.tool(&format!("console-consumer --topic {name} --group {name} {flags}")),
    );
    member.line();

    let group = eventually(|| {
        let group = kafka.json(&format!("group describe {name}"))["groups"][0].take();
        (group["state"] == "Stable").then_some(group)
    });
    assert_eq!(group["type"], "consumer");
    assert_eq!(group["members"][0]["assignment"], json!({&name: [0]}));
    assert_eq!(fields(&kafka, &name, ["member_id"])[0], group["members"][0]["member_id"]);
}
