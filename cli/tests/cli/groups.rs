use serde_json::json;

use crate::fixture::{Kafka, numbers};

#[test]
fn lag_has_the_documented_fields() {
    let kafka = Kafka::start();
    kafka.feed("produce t", numbers(0..10)).code(0);
    kafka.run("consume t --group g -n 7").code(0);

    let group = kafka.lag("g");
    let partition = &group["partitions"][0];
    let summary = ["group", "state", "lag", "status"].map(|field| &group[field]);
    assert_eq!(json!(summary), json!(["g", "Empty", 3, "ok"]));
    let row = ["topic", "partition", "start", "committed", "end", "lag", "status", "owner"];
    assert_eq!(json!(row.map(|field| &partition[field])), json!(["t", 0, 0, 7, 10, 3, "ok", null]));
    assert!(group["age_ms"].is_u64() && group["age_ms"] == partition["age_ms"]);
    assert_eq!(kafka.json("lag")["groups"][0]["lag"], 3);
}

#[test]
fn missing_group_fails_alone_and_leaves_an_answer_incomplete() {
    let kafka = Kafka::start();
    kafka.feed("produce t", "v").code(0);
    kafka.run("consume t --group g --to end").code(0);
    for command in ["lag", "group describe"] {
        kafka.run(&format!("{command} typo")).code(1).says("\"typo\"");
        kafka.run(&format!("{command} g typo")).code(4).says("\"typo\"");
    }
}

#[test]
fn member_is_shown_with_its_partitions() {
    let kafka = Kafka::start();
    kafka.run("topic create t --partitions 2").code(0);
    kafka.feed("produce t", "v").code(0);
    let member = kafka.spawn("consume t --group g -X client.id=reader");
    member.line();

    let listed =
        json!([{"group": "g", "state": "Stable", "type": "classic", "protocol": "consumer"}]);
    assert_eq!(kafka.json("group list")["groups"], listed);
    let described = kafka.json("group describe g");
    assert_eq!(described["groups"][0]["members"][0]["assignment"], json!({"t": [0, 1]}));
    assert_eq!(kafka.lag("g")["partitions"][1]["owner"], "reader@127.0.0.1");
}

#[test]
fn group_name_cannot_drive_a_terminal_or_a_spreadsheet() {
    let kafka = Kafka::start();
    kafka.feed("produce t", "v").code(0);
    kafka.run("consume t --to end --group =x\u{1b}[2J\u{9b}").code(0);
    for command in ["group list", "group describe", "lag"] {
        for format in ["table", "json", "csv"] {
            let text = kafka.run(&format!("{command} -o {format}")).code(0).text();
            assert!(text.contains("[2J") && !text.contains(['\u{1b}', '\u{9b}']), "{text:?}");
            assert_eq!(text.contains("\n'=x"), format == "csv", "{text:?}");
        }
    }
}
