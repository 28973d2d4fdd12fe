//! Other people's tools against our broker.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use super::{apache, sorted};
use crate::fixture::{Ended, Kafka, numbers};

fn kcat(kafka: &Kafka, words: &str, input: &str) -> String {
    let mut command = Command::new("kcat");
    command.args(["-b", &kafka.address, "-X", "check.crcs=true"]).args(words.split_whitespace());
    Ended::run(command, input).code(0).text()
}

#[test]
#[ignore = "needs kcat: run tests/interop/run"]
fn kcat_lists_produces_and_consumes() {
    let kafka = Kafka::start();
    let lines = numbers(0..2000);
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        kcat(&kafka, &format!("-P -t {codec} -X compression.codec={codec}"), &lines);
        kafka.feed(&format!("produce {codec} --compression {codec}"), lines.as_str()).code(0);
        assert!(kcat(&kafka, &format!("-C -t {codec} -c 4000"), "") == lines.repeat(2), "{codec}");
        assert!(
            kafka.run(&format!("consume {codec} --to end")).text() == lines.repeat(2),
            "{codec}"
        );
    }
    assert!(kcat(&kafka, "-L", "").contains("topic \"lz4\" with 1 partitions"));
    assert_eq!(kcat(&kafka, "-Q -t lz4:0:-1", ""), "lz4 [0] offset 4000\n");

    assert_eq!(kcat(&kafka, "-G g -X auto.offset.reset=earliest -c 5 lz4", ""), numbers(0..5));
    assert_eq!(kafka.run("consume lz4 --group g -n 1").code(0).text(), "5\n");
    assert_eq!(kcat(&kafka, "-G g -c 1 lz4", ""), "6\n");
}

/// librdkafka sends batches uncompressed, and reports success, if it doubts a broker's versions.
#[test]
#[ignore = "needs kcat and Apache's tools: run tests/interop/run"]
fn kcat_batches_are_stored_in_the_codec_that_it_was_given() {
    let directory = tempfile::tempdir().unwrap();
    let kafka = Kafka::start_in(directory.path(), "127.0.0.1:0");
    let codecs = ["gzip", "snappy", "lz4", "zstd"];
    for codec in codecs {
        kcat(&kafka, &format!("-P -t t -X compression.codec={codec}"), &"x".repeat(2000));
    }
    let log = dump(directory.path(), "t-0", "log", "");
    let stored = log.split("compresscodec: ").skip(1).filter_map(|rest| rest.split(' ').next());
    assert_eq!(stored.collect::<Vec<_>>(), codecs);
}

#[test]
#[ignore = "needs Apache's tools: run tests/interop/run"]
fn apache_topics_tool_manages_topics() {
    let kafka = Kafka::start();
    kafka.ask_tool("topics --create --topic t --partitions 2 --config max.message.bytes=5000");
    kafka.ask_tool("topics --alter --topic t --partitions 3");
    assert_eq!(kafka.ask_tool("topics --list"), "t\n");

    let described = kafka.ask_tool("topics --describe --topic t");
    let id = kafka.json("topic describe t")["topics"][0]["id"].take();
    for expected in [id.as_str().unwrap(), "max.message.bytes=5000", "Partition: 2\tLeader: 1"] {
        assert!(described.contains(expected), "{expected} is not in {described}");
    }
    kafka.ask_tool("topics --delete --topic t");
    kafka.run("topic describe t").code(1);
}

#[test]
#[ignore = "needs Apache's tools: run tests/interop/run"]
fn apache_console_and_group_tools_work() {
    let kafka = Kafka::start();
    Ended::run(kafka.tool("console-producer --topic t"), numbers(0..100)).code(0);
    let read =
        kafka.ask_tool("console-consumer --topic t --group g --from-beginning --max-messages 40");
    assert_eq!(read, numbers(0..40));

    assert_eq!(kafka.ask_tool("consumer-groups --list"), "g\n");
    assert_eq!(kafka.lag_by_apache("g"), [[0, 40, 100, 60].map(Some)]);
    assert_eq!(kafka.lag_by_klamm("g"), [[0, 40, 100, 60].map(Some)]);

    kafka.ask_tool("consumer-groups --group g --topic t --reset-offsets --to-offset 98 --execute");
    let member = kafka.spawn("consume t --group g -X client.id=reader");
    assert_eq!(member.line(), "98");
    let members = kafka.ask_tool("consumer-groups --describe --group g --members --verbose");
    assert!(members.contains("reader") && members.contains("t:0"), "{members}");
    member.signal(Signal::TERM);
    member.finish();

    kafka.ask_tool("consumer-groups --delete --group g");
    kafka.run("group describe g").code(1);
}

#[test]
#[ignore = "needs Apache's tools: run tests/interop/run"]
fn apache_dump_tool_reads_segments_indexes_and_offsets() {
    let directory = tempfile::tempdir().unwrap();
    let kafka = Kafka::start_in(directory.path(), "127.0.0.1:0");
    kafka.run("topic create t --config segment.bytes=1048576").code(0);
    let padded: String = (0..3000).map(|number| format!("{number:01000}\n")).collect();
    kafka.feed("produce t -X batch.size=16384", padded.as_str()).code(0);
    kafka.feed("produce t --compression zstd", numbers(0..100)).code(0);
    kafka.run("consume t --group g -n 1234").code(0);
    let broker = kafka.broker.unwrap();
    broker.signal(Signal::TERM);
    broker.finish();

    let log = dump(directory.path(), "t-0", "log", "--print-data-log");
    assert!(log.matches("Log starting offset").count() > 2, "there are several segments");
    assert!(log.contains("compresscodec: zstd") && !log.contains("isvalid: false"));
    let payloads = log.lines().filter_map(|line| Some(line.split_once("payload: ")?.1));
    assert!(payloads.eq(padded.lines().chain(numbers(0..100).lines())));

    for (extension, entry) in [("index", "position: "), ("timeindex", "timestamp: ")] {
        assert!(dump(directory.path(), "t-0", extension, "").matches(entry).count() > 2);
    }
    let offsets = dump(directory.path(), "__consumer_offsets-", "log", "--offsets-decoder");
    for expected in [r#""group":"g","topic":"t""#, r#""offset":1234"#, r#""protocol":"range""#] {
        assert!(offsets.contains(expected), "{expected} is not in {offsets}");
    }
}

/// Dumps the files with `extension` in the folders that start with `prefix`. The tool reports a
/// mismatch between index and log on standard error.
fn dump(data: &Path, prefix: &str, extension: &str, flags: &str) -> String {
    let entries = |path: &Path| std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    let folders =
        entries(data).filter(|p| p.file_name().unwrap().to_str().unwrap().starts_with(prefix));
    let files = folders.flat_map(|folder| entries(&folder));
    let files = files.filter(|file| file.extension().is_some_and(|found| found == extension));
    let mut command = apache(&format!("dump-log {flags} --files"));
    command.arg(sorted(files.map(|file| file.display().to_string())).join(","));
    let dumped = Ended::run(command, "").code(0);
    // It says this of any segment that does not start at 0, Kafka's own too.
    let is_routine =
        |line: &str| line.starts_with("Non-consecutive") || line.starts_with("  -1 is ");
    assert!(dumped.said().lines().all(is_routine), "{}", dumped.said());
    dumped.text()
}
