//! Other clients and Apache's tools, run through `tests/interop/kafka`.

use std::process::Stdio;

use klamm_tests::{Testbed, within};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

pub(crate) struct Peer {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    /// A command of `tests/interop/java/Peer.java`.
    pub(crate) fn start(bed: &Testbed, topic: &str, words: &str) -> Self {
        let servers = &bed.bootstrap_servers;
        Self::run(&format!("tool peer {words} --bootstrap-server {servers} --topic {topic}"))
    }

    /// `tests/interop/kafka` with these arguments, from its own folder.
    pub(crate) fn run(words: &str) -> Self {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/interop");
        let mut process = Command::new(format!("{folder}/kafka"))
            .args(words.split_whitespace())
            .current_dir(folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    /// The next line that it prints. The wait is safe to cancel.
    pub(crate) async fn line(&mut self) -> String {
        within(self.output.next_line()).await.unwrap().expect("the peer has ended")
    }

    /// Gives it a line, and gives back its answer.
    pub(crate) async fn step(&mut self, line: &str) -> String {
        let input = self.process.stdin.as_mut().unwrap();
        input.write_all(format!("{line}\n").as_bytes()).await.unwrap();
        self.line().await
    }

    /// Closes its input, and gives what it prints until it ends.
    pub(crate) async fn lines(mut self) -> Vec<String> {
        drop(self.process.stdin.take());
        let mut printed = Vec::new();
        while let Some(line) = within(self.output.next_line()).await.unwrap() {
            printed.push(line);
        }
        assert!(self.process.wait().await.unwrap().success());
        printed
    }

    /// Like [`lines`](Self::lines), for a peer that prints JSON.
    pub(crate) async fn finish(self) -> Vec<Value> {
        self.lines().await.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
