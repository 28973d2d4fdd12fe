use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use rustix::process::Signal;
use rustix::pty;

use crate::fixture::{Kafka, Running, eventually, numbers};

fn with_numbers(count: usize) -> Kafka {
    let kafka = Kafka::start();
    kafka.feed("produce t", numbers(0..count)).code(0);
    kafka
}

fn committed(kafka: &Kafka) -> usize {
    let offset = &kafka.json("group describe g")["groups"][0]["offsets"][0]["committed"];
    offset.as_u64().unwrap_or(0) as usize
}

#[test]
fn positions_bound_what_is_printed() {
    let kafka = with_numbers(10);
    kafka.run("consume t --group g -n 4").code(0);
    for (flags, expected) in [
        ("--from 2 --to 5", 2..5),
        ("--from +8 --to end", 8..10),
        ("--from -3 --to -1", 7..9),
        ("--from -99 -n 2", 0..2),
        ("--from group:g --to end", 4..10),
        ("--to group:g", 0..4),
        ("--from -1h --to end", 0..10),
        ("--from end --to end", 0..0),
        ("--from 50 --to end", 0..0),
        ("-n 0", 0..0),
    ] {
        let printed = kafka.run(&format!("consume t {flags}")).code(0).text();
        assert_eq!(printed, numbers(expected), "{flags}");
    }
}

#[test]
fn times_select_by_timestamp() {
    let kafka = Kafka::start();
    let days =
        (0..4).map(|day| format!("{{\"timestamp\":{},\"value\":\"{day}\"}}\n", day * 86_400_000));
    kafka.feed("produce t --input json", days.collect::<String>()).code(0);
    let printed = kafka.run("consume t --from 1970-01-02T00:00Z --to 1970-01-03T12:00Z").code(0);
    assert_eq!(printed.text(), "1\n2\n");
}

#[test]
fn mistakes_are_named_and_create_nothing() {
    let kafka = with_numbers(1);
    kafka.run("consume missing").code(1).says("\"missing\" does not exist");
    kafka.run("consume t:1").code(1).says("no partition 1");
    kafka.run("consume t --from yesterday").code(2).says("expected start, end");
    kafka.run("consume t --from group:typo").code(1).says("\"typo\" has committed nothing");
    assert_eq!(kafka.json("topic list")["topics"].as_array().unwrap().len(), 1);
}

#[test]
fn group_goes_on_exactly_where_it_stopped() {
    let kafka = with_numbers(1000);
    let consume = |flags| kafka.run(&format!("consume t --group g {flags}")).code(0).text();
    assert_eq!(consume("-n 3"), numbers(0..3));
    assert_eq!(consume("--to 600"), numbers(3..600));
    assert_eq!(consume("--to end"), numbers(600..1000));
    assert_eq!(consume("--to end"), "");
    assert_eq!(consume("--from -2 -n 1 --yes"), numbers(998..999));
    assert_eq!(committed(&kafka), 999);
}

#[test]
fn start_that_moves_a_groups_offsets_needs_consent() {
    let kafka = with_numbers(10);
    kafka.run("consume t --group g --from 2 -n 1").code(0);
    kafka.run("consume t --group g --from 3 -n 1").code(0);
    kafka.run("consume t --group g --from end --to end").code(2).says("from 4 to 10 in t-0");
    assert_eq!(committed(&kafka), 4);
}

#[test]
fn only_the_group_flag_joins_a_group() {
    let kafka = with_numbers(3);
    kafka.run("consume t --to end -X group.id=g").code(0).says("group.id");
    assert_eq!(kafka.json("group list")["groups"], serde_json::json!([]));
}

#[test]
fn interrupt_commits_all_that_was_printed_and_no_more() {
    let kafka = with_numbers(200_000);
    let consumer = kafka.spawn("consume t --group g");
    consumer.line();
    consumer.signal(Signal::INT);
    let (status, lines) = consumer.finish();
    assert!(status.success());
    assert_eq!(committed(&kafka), 1 + lines.len());
}

#[test]
fn idle_consumer_has_committed_what_it_printed() {
    let kafka = with_numbers(1);
    let consumer = kafka.spawn("consume t --group g -X auto.commit.interval.ms=50");
    consumer.line();
    eventually(|| (committed(&kafka) == 1).then_some(()));
}

#[test]
fn closed_pipe_ends_quietly_and_commits_nothing_unwritten() {
    let kafka = with_numbers(200_000);
    let mut command = kafka.command("consume t --group g");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut output = child.stdout.take().unwrap();
    output.read_exact(&mut [0; 2]).unwrap();
    drop(output);

    let ended = child.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(0), &b""[..]));
    const PIPE_BYTES: usize = 64 << 10;
    assert!(numbers(0..committed(&kafka)).len() <= PIPE_BYTES + 2);
}

#[test]
#[cfg(target_os = "linux")]
fn closed_pipe_ends_a_consumer_that_has_nothing_more_to_write() {
    let kafka = with_numbers(1);
    let mut child = kafka.command("consume t").stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    assert!(eventually(|| child.try_wait().unwrap()).success());
}

#[test]
fn outage_ends_a_command_with_an_end_and_is_told_by_one_that_follows() {
    let mut kafka = with_numbers(1);
    let [(mut bounded, failure), (following, notice)] = ["--to 2", ""].map(|flags| {
        let mut command =
            kafka.command(&format!("consume t {flags} -X default.api.timeout.ms=2000"));
        command.stderr(Stdio::piped());
        let mut consumer = Running::start(command);
        consumer.line();
        let said = BufReader::new(consumer.child.stderr.take().unwrap());
        (consumer, said)
    });
    kafka.broker = None;

    let first_line = |said: BufReader<_>| said.lines().next().unwrap().unwrap();
    assert_eq!(eventually(|| bounded.child.try_wait().unwrap()).code(), Some(1));
    assert!(first_line(failure).contains("stopped before --to"));
    assert!(first_line(notice).contains("no progress"));
    following.signal(Signal::INT);
    assert!(following.finish().0.success());
}

#[test]
fn members_share_the_partitions_and_print_each_record_once() {
    let kafka = Kafka::start();
    kafka.run("topic create t --partitions 2").code(0);
    let members = [(); 2].map(|()| kafka.spawn("consume t --group g -X heartbeat.interval.ms=50"));
    let has_two = || kafka.run("group describe g -o csv").text().matches("Stable").count() == 2;
    eventually(|| has_two().then_some(()));
    // This one gets no partition, or else reaches the end of its share at once.
    kafka.run("consume t --group g --to end").code(0);
    eventually(|| has_two().then_some(()));

    let record = |n| format!("{{\"partition\":{n},\"value\":\"{n}\"}}\n");
    kafka.feed("produce t --input json --keep-partition", record(0) + &record(1)).code(0);
    let mut printed = members.each_ref().map(|member| member.line());
    printed.sort();
    assert_eq!(printed, ["0", "1"]);
}

#[test]
#[cfg(target_os = "linux")]
fn full_disk_fails_and_commits_nothing() {
    let kafka = with_numbers(10);
    let mut command = kafka.command("consume t --group g --to end");
    let ended = command.stdout(File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!((ended.status.code(), committed(&kafka)), (Some(1), 0));
}

#[test]
fn terminal_is_shown_escapes_as_text() {
    let kafka = Kafka::start();
    kafka.feed("produce t", b"\x1b[2J\xff").code(0);
    let screen = pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY).unwrap();
    pty::grantpt(&screen).and_then(|()| pty::unlockpt(&screen)).unwrap();
    let path = pty::ptsname(&screen, Vec::new()).unwrap().into_string().unwrap();
    let terminal = File::options().write(true).open(path).unwrap();

    let mut command = kafka.command("consume t --to end");
    assert!(command.stdout(terminal).status().unwrap().success());
    let shown = BufReader::new(File::from(screen)).lines().next().unwrap().unwrap();
    assert_eq!(shown, r"\u{1b}[2J\xff");
}

#[test]
fn csv_quotes_text_and_disarms_formulas() {
    let kafka = Kafka::start();
    let record = r#"{"timestamp":5,"value":"=A1,\"x\"","headers":[{"key":"h","value":"v"}]}"#;
    kafka.feed("produce t --input json", record).code(0);
    let row = r#""t",0,0,5,,"'=A1,""x""","[{""key"":""h"",""value"":""v""}]""#;
    let expected = format!("topic,partition,offset,timestamp,key,value,headers\n{row}\n");
    assert_eq!(kafka.run("consume t --to end -o csv").code(0).text(), expected);
}
