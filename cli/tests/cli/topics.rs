use serde_json::json;

use crate::fixture::{Kafka, numbers};

#[test]
fn topic_is_created_altered_and_described() {
    let kafka = Kafka::start();
    kafka.run("topic create t --partitions 2 --config segment.bytes=2000000").code(0);
    let alter = "topic alter t --partitions 3 --config max.message.bytes=5000";
    kafka.run(&format!("{alter} --delete-config segment.bytes")).code(0);

    let topic = &kafka.json("topic describe t")["topics"][0];
    assert_eq!(topic["configs"], json!({"max.message.bytes": "5000"}));
    assert_eq!(topic["partitions"][2]["isr"], json!([1]));
    let table = "TOPIC  PARTITIONS  REPLICATION_FACTOR\nt      3           1\n";
    assert_eq!(kafka.run("topic list").code(0).text(), table);
    let csv = "topic,partitions,replication_factor\nt,3,1\n";
    assert_eq!(kafka.run("topic list -o csv").code(0).text(), csv);
}

#[test]
fn one_failed_change_fails_the_command_and_spares_the_others() {
    let kafka = Kafka::start();
    kafka.run("topic create a").code(0);
    let created = kafka.run("topic create a b -o json").code(1).says("TOPIC_ALREADY_EXISTS");
    assert_eq!(created.json(), json!({"topics": [{"topic": "b", "result": "created"}]}));
    kafka.run("topic create a --if-not-exists").code(0);
}

#[test]
fn missing_topic_makes_a_description_incomplete() {
    let kafka = Kafka::start();
    kafka.run("topic create a").code(0);
    let described = kafka.run("topic describe a b -o json").code(4).says("\"b\" does not exist");
    assert_eq!(described.json()["topics"][0]["topic"], "a");
    assert_eq!(kafka.run("topic describe b").code(1).text(), "");
}

#[test]
fn shrinking_is_refused_before_anything_changes() {
    let kafka = Kafka::start();
    kafka.run("topic create t --partitions 2").code(0);
    kafka.run("topic alter t --partitions 1 --config retention.ms=1").code(1).says("cannot shrink");
    assert_eq!(kafka.json("topic describe t")["topics"][0]["configs"], json!({}));
}

#[test]
fn setting_that_condemns_records_shows_its_cost_and_needs_consent() {
    let kafka = Kafka::start();
    kafka.run("topic create t").code(0);
    let alter = |flags| kafka.run(&format!("topic alter t {flags}"));
    alter("--config retention.bytes=5000").code(0);
    alter("--config retention.ms=-1").code(0);
    let old_and_new = "{\"timestamp\":5,\"value\":\"old\"}\n{\"value\":\"new\"}";
    kafka.feed("produce t --input json", old_and_new).code(0);

    for (flags, records) in [
        ("--config retention.ms=86400000", 1),
        ("--config retention.bytes=4999", 2),
        ("--config cleanup.policy=compact", 2),
        ("--delete-config retention.ms", 2),
    ] {
        alter(flags).code(2).says(&format!("records: up to {records}")).says("--yes");
    }
    let unchanged = json!({"retention.bytes": "5000", "retention.ms": "-1"});
    assert_eq!(kafka.json("topic describe t")["topics"][0]["configs"], unchanged);

    alter("--config retention.ms=86400000 --yes").code(0);
    alter("--config retention.ms=172800000 --config retention.bytes=-1").code(0);
}

#[test]
fn deletion_shows_its_cost_and_needs_consent() {
    let kafka = Kafka::start();
    kafka.feed("produce t", numbers(0..7)).code(0);
    kafka.feed("topic delete t", "y\n").code(2).says("records: up to 7").says("--yes");
    kafka.run("topic delete t --yes").code(0);
    kafka.run("topic delete t --yes").code(1).says("does not exist");
    kafka.run("topic delete t --if-exists").code(0);
    kafka.run("topic delete --yes").code(2);
}

#[test]
fn names_are_literal_unless_regex_is_given() {
    let kafka = Kafka::start();
    kafka.run("topic create a.b a-b a-bc").code(0);
    let deleted = |words| kafka.run(&format!("topic delete -y -o csv {words}")).code(0).text();
    assert_eq!(deleted("a.b"), "topic,result\na.b,deleted\n");
    assert_eq!(deleted("--regex a.b"), "topic,result\na-b,deleted\n");
    kafka.run("topic delete -y --regex a.b").code(1).says("no name matches");
    kafka.run("topic delete -y --regex a.b --if-exists").code(0);
    kafka.run("topic delete -y --regex x)|(.*").code(2);
}

#[test]
fn internal_topic_is_hidden_and_cannot_be_deleted() {
    let kafka = Kafka::start();
    kafka.feed("produce t", "v").code(0);
    kafka.run("consume t --group g --to end").code(0);
    assert!(!kafka.run("topic list").code(0).text().contains("__consumer_offsets"));
    kafka.run("topic delete __consumer_offsets --yes").code(1).says("it is internal");
    kafka.run("topic delete --regex .* --yes").code(0);
    assert_eq!(kafka.json("topic list --internal")["topics"][0]["topic"], "__consumer_offsets");
}
