//! Klamm beside Apache Kafka, its tools and kcat.

mod copier;
mod million;
mod tools;
mod transactions;

use std::process::Command;

use crate::fixture::{Ended, Kafka};

/// One of Apache's tools with these arguments, which are split at spaces.
fn apache(words: &str) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/interop/kafka"));
    command.arg("tool").args(words.split_whitespace());
    command
}

impl Kafka {
    fn tool(&self, words: &str) -> Command {
        apache(&format!("{words} --bootstrap-server {}", self.address))
    }

    /// What one of Apache's tools prints. They may exit with 0 after a failure, so check it.
    fn ask_tool(&self, words: &str) -> String {
        Ended::run(self.tool(words), "").code(0).text()
    }

    /// Each partition's number, committed offset, end and lag, by Apache's tool.
    fn lag_by_apache(&self, group: &str) -> Vec<[Option<i64>; 4]> {
        let table = self.ask_tool(&format!("consumer-groups --describe --group {group}"));
        let rows = table.lines().filter(|line| line.starts_with(group));
        let rows = rows.map(|row| row.split_whitespace().collect::<Vec<_>>());
        sorted(rows.map(|cells| [2, 3, 4, 5].map(|column| cells[column].parse().ok())))
    }

    /// The same by `klamm lag`, for the partitions that have a commit.
    fn lag_by_klamm(&self, group: &str) -> Vec<[Option<i64>; 4]> {
        let lag = self.lag(group);
        let rows = lag["partitions"].as_array().unwrap().iter();
        let rows =
            rows.map(|row| ["partition", "committed", "end", "lag"].map(|f| row[f].as_i64()));
        sorted(rows.filter(|[_, committed, ..]| committed.is_some()))
    }
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort();
    items
}
