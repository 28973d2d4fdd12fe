//! A large text file, there and back.

use std::io::Write;

use klamm_tests::unique;

use crate::fixture::Kafka;

const LINES: usize = 1_000_000;
const FIRST_PART: usize = 400_001;

#[test]
#[ignore = "needs Apache's tools: run tests/interop/run"]
fn million_lines_come_back_whole_from_our_broker() {
    let directory = tempfile::tempdir().unwrap();
    round_trips(&Kafka::start_in(directory.path(), "127.0.0.1:0"));
}

#[test]
#[ignore = "needs Apache Kafka: run tests/interop/run"]
fn million_lines_come_back_whole_from_apache_kafka() {
    round_trips(&Kafka::apache());
}

fn round_trips(kafka: &Kafka) {
    let text = text();
    for codec in klamm::Compression::ALL.map(klamm::Compression::name) {
        let name = unique(codec);
        kafka.run(&format!("topic create {name} --partitions 1")).code(0);
        kafka.feed(&format!("produce {name} --compression {codec}"), text.clone()).code(0);
        let consume = |flags| kafka.run(&format!("consume {name} --group {name} {flags}")).code(0);

        let first = consume(format!("-n {FIRST_PART}"));
        let expected = [[0, FIRST_PART, LINES, LINES - FIRST_PART].map(|n| Some(n as i64))];
        assert_eq!(kafka.lag_by_apache(&name), expected);
        assert_eq!(kafka.lag_by_klamm(&name), expected);

        let rest = consume("--to end".to_owned());
        assert!([first.bytes(), rest.bytes()].concat() == text, "{codec} changed the text");
        assert_eq!(kafka.lag(&name)["lag"], 0);
        kafka.run(&format!("topic delete {name} --yes")).code(0);
    }
}

/// Prose and code over and over, with a count between the copies so that no stretch repeats.
fn text() -> Vec<u8> {
    let source = [include_str!("../../../../docs/cli.md"), include_str!("../fixture.rs")].concat();
    let mut text = Vec::new();
    for (number, line) in source.lines().cycle().take(LINES).enumerate() {
        if number % 10 == 0 {
            write!(text, "{number} ").unwrap();
        }
        writeln!(text, "{line}").unwrap();
    }
    text
}
