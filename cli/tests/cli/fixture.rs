//! Brokers to test against, and short ways to run commands.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// Only a test that has hung takes this long.
const PATIENCE: Duration = Duration::from_secs(240);

/// A cluster: `klamm broker run`, or Apache Kafka.
pub(crate) struct Kafka {
    pub(crate) address: String,
    pub(crate) broker: Option<Running>,
}

impl Kafka {
    pub(crate) fn start() -> Self {
        Self::start_with(klamm("broker run --memory --listen 127.0.0.1:0"))
    }

    pub(crate) fn start_in(directory: &Path, address: &str) -> Self {
        let mut command = klamm(&format!("broker run --listen {address} --data-dir"));
        command.arg(directory);
        Self::start_with(command)
    }

    pub(crate) fn start_with(command: Command) -> Self {
        let broker = Running::start(command);
        Self { address: broker.line(), broker: Some(broker) }
    }

    pub(crate) fn apache() -> Self {
        let address = std::env::var("KLAMM_TEST_KAFKA").expect("run tests/interop/run");
        Self { address, broker: None }
    }

    pub(crate) fn command(&self, words: &str) -> Command {
        klamm(&format!("-b {} {words}", self.address))
    }

    pub(crate) fn run(&self, words: &str) -> Ended {
        self.feed(words, "")
    }

    pub(crate) fn feed(&self, words: &str, input: impl Into<Vec<u8>>) -> Ended {
        Ended::run(self.command(words), input)
    }

    pub(crate) fn spawn(&self, words: &str) -> Running {
        Running::start(self.command(words))
    }

    /// What a command that must succeed prints as JSON.
    pub(crate) fn json(&self, words: &str) -> Value {
        self.run(&format!("{words} -o json")).code(0).json()
    }

    pub(crate) fn lag(&self, group: &str) -> Value {
        self.json(&format!("lag {group}"))["groups"][0].take()
    }
}

/// The binary with these arguments, which are split at spaces.
pub(crate) fn klamm(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_klamm"));
    command.args(words.split_whitespace());
    command
}

/// A command that has ended.
pub(crate) struct Ended(assert_cmd::assert::Assert);

impl Ended {
    pub(crate) fn run(command: Command, input: impl Into<Vec<u8>>) -> Self {
        Self(assert_cmd::Command::from_std(command).write_stdin(input).timeout(PATIENCE).assert())
    }

    #[track_caller]
    pub(crate) fn code(self, code: i32) -> Self {
        Self(self.0.code(code))
    }

    /// Requires `words` on standard error.
    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.said().contains(words), "{words:?} is not in {:?}", self.said());
        self
    }

    pub(crate) fn said(&self) -> String {
        String::from_utf8_lossy(&self.0.get_output().stderr).into_owned()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0.get_output().stdout
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8(self.bytes().to_vec()).unwrap()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(self.bytes()).unwrap()
    }
}

/// A process that runs beside the test, and is killed when this is dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    lines: mpsc::Receiver<String>,
}

impl Running {
    pub(crate) fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::sync_channel(1);
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Self { child, lines }
    }

    pub(crate) fn write_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    pub(crate) fn line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).expect("a line of output")
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for its end, and gives the lines that were not yet read.
    pub(crate) fn finish(mut self) -> (ExitStatus, Vec<String>) {
        let lines = std::iter::from_fn(|| self.lines.recv_timeout(PATIENCE).ok()).collect();
        (eventually(|| self.child.try_wait().unwrap()), lines)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub(crate) fn eventually<T>(mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "the condition never came true");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// These numbers, one a line.
pub(crate) fn numbers(range: std::ops::Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}
