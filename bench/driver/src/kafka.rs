//! Topics and offsets, through Apache's tools: no contender is trusted to check itself.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{output_of, script};

pub(crate) struct Kafka<'a> {
    bootstrap: &'a str,
}

impl<'a> Kafka<'a> {
    pub(crate) fn new(bootstrap: &'a str) -> Self {
        Self { bootstrap }
    }

    pub(crate) fn create_topic(&self, partitions: u32) -> Result<Topic<'_>> {
        let name = unique_name();
        let partitions = partitions.to_string();
        self.tool("topics", &["--create", "--topic", &name, "--partitions", &partitions])?;
        let topic = Topic { kafka: self, name };
        // Asking for offsets waits until every partition has a leader that serves.
        ensure!(topic.records()? == 0, "the new topic {} is not empty", topic.name);
        Ok(topic)
    }

    /// The sum of a group's committed offsets.
    pub(crate) fn committed(&self, group: &str) -> Result<u64> {
        const CURRENT_OFFSET: usize = 3;
        let table = self.tool("consumer-groups", &["--describe", "--group", group])?;
        let rows = table.lines().filter(|line| line.starts_with(group));
        let cells = rows.filter_map(|row| row.split_whitespace().nth(CURRENT_OFFSET));
        Ok(cells.filter_map(|cell| cell.parse::<u64>().ok()).sum())
    }

    fn tool(&self, name: &str, args: &[&str]) -> Result<String> {
        let mut command = Command::new(script("tests/interop/kafka")?);
        output_of(command.args(["tool", name, "--bootstrap-server", self.bootstrap]).args(args))
    }
}

/// A topic that is deleted when dropped, which keeps the disk in use bounded.
pub(crate) struct Topic<'a> {
    kafka: &'a Kafka<'a>,
    pub(crate) name: String,
}

impl Topic<'_> {
    /// The sum of its end offsets.
    pub(crate) fn records(&self) -> Result<u64> {
        let lines = self.kafka.tool("get-offsets", &["--topic", &self.name])?;
        let end = |line: &str| line.rsplit(':').next()?.parse::<u64>().ok();
        lines.lines().map(|line| end(line).with_context(|| format!("no offset in {line}"))).sum()
    }
}

impl Drop for Topic<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.kafka.tool("topics", &["--delete", "--topic", &self.name]) {
            eprintln!("cannot delete the topic {}: {error:#}", self.name);
        }
    }
}

/// A name for a topic or a group that meets nothing else on the cluster.
pub(crate) fn unique_name() -> String {
    format!("bench-{:016x}", fastrand::u64(..))
}
