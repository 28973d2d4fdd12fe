use crate::fixture::{Kafka, numbers};

const RECORDS: &str = concat!(
    r#"{"topic":"t","partition":0,"offset":0,"timestamp":1767225600000,"key":"k","value":null,"#,
    r#""headers":[{"key":"h","value":"v"},{"key":"h","value":null},"#,
    r#"{"key":{"base64":"/w=="},"value":""}]}"#,
    "\n",
    r#"{"topic":"t","partition":0,"offset":1,"timestamp":0,"key":null,"value":{"base64":"AP8="},"#,
    r#""headers":[]}"#,
    "\n",
    r#"{"topic":"t","partition":0,"offset":2,"timestamp":5,"key":"","value":"é\n\"\u001b","#,
    r#""headers":[]}"#,
    "\n",
);

#[test]
fn text_comes_back_byte_for_byte() {
    let kafka = Kafka::start();
    let text =
        [&b"\xef\xbb\xbfone\r\n\n\n\xff\x00\x1b\n"[..], &[b'x'; 900_000], b"\n last "].concat();
    kafka.feed("produce t", text.clone()).code(0).says("byte order mark").says("carriage return");
    assert!(kafka.run("consume t --to end").code(0).bytes() == [&text[..], b"\n"].concat());
}

#[test]
fn json_records_come_back_whole() {
    let kafka = Kafka::start();
    kafka.feed("produce t --input json", RECORDS).code(0);
    assert_eq!(kafka.run("consume t --to end -o json").code(0).text(), RECORDS);
}

#[test]
fn json_is_read_as_editors_save_it() {
    let windows = format!("\u{feff}{}\r\n \r\n", RECORDS.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [windows.into_bytes(), utf16] {
        let kafka = Kafka::start();
        kafka.feed("produce t --input json", input).code(0);
        assert_eq!(kafka.run("consume t --to end -o json").code(0).text(), RECORDS);
    }
}

#[test]
fn partition_is_kept_only_on_request() {
    let kafka = Kafka::start();
    kafka.run("topic create t --partitions 3").code(0);
    kafka.feed("produce t --input json", r#"{"partition":9,"key":"k","value":"a"}"#).code(0);
    let keep = "produce t --input json --keep-partition";
    kafka.feed(keep, r#"{"partition":1,"key":"k","value":"b"}"#).code(0);
    kafka.feed(keep, r#"{"partition":9,"value":"c"}"#).code(1).says("line 1").says("partition 9");
    assert_eq!(kafka.run("consume t:1 --to end").code(0).text(), "b\n");
}

#[test]
fn bad_line_is_named_and_those_before_it_are_stored() {
    let kafka = Kafka::start();
    let mistakes = [
        (r#"{"key":"k"}"#, "missing field `value`"),
        (r#"{"value":"v","heders":[]}"#, "unknown field `heders`"),
        (r#"{"value":{"id":1}}"#, "expected a string, null or"),
        (r#"{"value":{"base64":"!"}}"#, "bad base64"),
        (r#"{"value":"v"} x"#, "trailing characters at column 15"),
    ];
    for (line, cause) in mistakes {
        let input = format!("{{\"value\":\"good\"}}\n\n{line}\n{{\"value\":\"later\"}}\n");
        kafka.feed("produce t --input json", input).code(1).says("line 3").says(cause);
    }
    assert_eq!(kafka.run("consume t --to end").code(0).text(), "good\n".repeat(mistakes.len()));
}

#[test]
fn line_that_is_too_long_is_named() {
    let kafka = Kafka::start();
    kafka.run("topic create t --config max.message.bytes=1000").code(0);
    let input = |length| format!("a\n{}\nb\n", "x".repeat(length));
    kafka
        .feed("produce t", input(2_000))
        .code(1)
        .says("line 2 not stored")
        .says("records stored: 2");
    kafka.feed("produce t", input(5_000_000)).code(1).says("line 2").says("max.request.size");
    assert_eq!(kafka.run("consume t --to end").code(0).text(), "a\nb\na\n");
}

#[test]
fn failure_ends_the_command_while_its_input_is_still_open() {
    let kafka = Kafka::start();
    kafka.run("topic create t --config cleanup.policy=compact").code(0);
    let mut producer = kafka.spawn("produce t");
    producer.write_line("a compacted topic needs keys");
    assert_eq!(producer.finish().0.code(), Some(1));
}

#[test]
fn each_line_of_a_slow_pipe_gets_through_by_itself() {
    let kafka = Kafka::start();
    kafka.run("topic create t").code(0);
    let (mut producer, consumer) = (kafka.spawn("produce t"), kafka.spawn("consume t"));
    for line in ["one", "two", "three"] {
        producer.write_line(line);
        assert_eq!(consumer.line(), line);
    }
}

#[test]
fn summary_counts_the_stored_records() {
    let stored = Kafka::start().feed("produce t -o json", numbers(0..300_000)).code(0).json();
    assert_eq!(stored["topics"][0]["stored"], 300_000);
}
