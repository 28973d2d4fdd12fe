//! One contender's run of one workload, and the checks that make it count.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bench_job::{Dataset, Report, Tally};
use tempfile::NamedTempFile;

use crate::contender::Contender;
use crate::dataset;
use crate::kafka::{Kafka, Topic, unique_name};
use crate::options::{Options, Workload};
use crate::process::{output_of, script};

/// Two, because a JIT recompiles when it first sees a client close and another start.
const WARM_UP_PASSES: usize = 2;
/// Ends a contender that waits for records that will never come.
const TIME_LIMIT: &str = "15m";

/// What all trials share.
pub(crate) struct Trials<'a> {
    options: &'a Options,
    kafka: Kafka<'a>,
    commands: BTreeMap<Contender, Vec<String>>,
    dataset_file: NamedTempFile,
    expected: Tally,
}

pub(crate) struct Topics<'a> {
    warm_up: Topic<'a>,
    measured: Topic<'a>,
}

impl<'a> Trials<'a> {
    /// Builds the contenders and writes the dataset.
    pub(crate) fn prepare(options: &'a Options) -> Result<Self> {
        let value_size = options.value_size as usize;
        let bytes = dataset::generate(value_size);
        let dataset_file = NamedTempFile::new()?;
        std::fs::write(&dataset_file, &bytes)?;
        Ok(Self {
            options,
            kafka: Kafka::new(&options.bootstrap_server),
            commands: build(options)?,
            dataset_file,
            expected: Dataset::new(bytes, value_size).tally(options.records, options.partitions),
        })
    }

    pub(crate) fn produce(&self, contender: Contender) -> Result<Report> {
        let topics = self.create_topics()?;
        let passes = self.passes(&topics, WARM_UP_PASSES);
        let report = self.run(contender, Workload::Produce, &unique_name(), &passes)?;

        let stored = topics.measured.records()?;
        ensure!(stored == self.expected.records, "the topic holds {stored} records");
        let verifier = contender.verifier(&self.options.codec);
        self.read(verifier, &unique_name(), &self.passes(&topics, 0))
            .with_context(|| format!("reading back with {verifier}"))?;
        Ok(report)
    }

    /// Writes the topics that every consumer reads.
    pub(crate) fn fill_topics(&self) -> Result<Topics<'_>> {
        let topics = self.create_topics()?;
        self.run(Contender::FILLER, Workload::Produce, &unique_name(), &self.passes(&topics, 1))?;
        Ok(topics)
    }

    pub(crate) fn consume(&self, contender: Contender, topics: &Topics) -> Result<Report> {
        let group = unique_name();
        let report = self.read(contender, &group, &self.passes(topics, WARM_UP_PASSES))?;
        if contender != Contender::Floor {
            let committed = self.kafka.committed(&format!("{group}-{WARM_UP_PASSES}"))?;
            ensure!(committed == self.expected.records, "it committed {committed} records");
        }
        Ok(report)
    }

    fn read(&self, contender: Contender, group: &str, passes: &[String]) -> Result<Report> {
        let report = self.run(contender, Workload::Consume, group, passes)?;
        ensure!(report.read == self.expected, "read {:?}, not {:?}", report.read, self.expected);
        Ok(report)
    }

    fn create_topics(&self) -> Result<Topics<'_>> {
        let create = || self.kafka.create_topic(self.options.partitions);
        Ok(Topics { warm_up: create()?, measured: create()? })
    }

    fn passes(&self, topics: &Topics, warm_ups: usize) -> Vec<String> {
        let mut passes =
            vec![format!("{}:{}", topics.warm_up.name, self.options.warm_up); warm_ups];
        passes.push(format!("{}:{}", topics.measured.name, self.options.records));
        passes
    }

    fn run(
        &self,
        contender: Contender,
        workload: Workload,
        group: &str,
        passes: &[String],
    ) -> Result<Report> {
        let Options { bootstrap_server, partitions, codec, value_size, .. } = self.options;
        let line = output_of(
            Command::new("timeout")
                .args(["--foreground", "--verbose", TIME_LIMIT])
                .args(&self.commands[&contender])
                .args([&workload.to_string(), bootstrap_server, group])
                .args([&partitions.to_string(), codec])
                .arg(self.dataset_file.path())
                .arg(value_size.to_string())
                .args(passes),
        )?;
        serde_json::from_str(&line).with_context(|| format!("{contender} printed {line}"))
    }
}

/// Builds those who contend, fill or verify, and returns the command that starts each.
fn build(options: &Options) -> Result<BTreeMap<Contender, Vec<String>>> {
    let contenders = options.contenders.iter().copied();
    let verifiers = contenders.clone().map(|contender| contender.verifier(&options.codec));
    let needed: BTreeSet<_> = contenders.chain(verifiers).chain([Contender::FILLER]).collect();

    let mut commands = BTreeMap::new();
    for contender in needed {
        eprintln!("building {contender}");
        let mut build = Command::new(script("bench/build")?);
        let words = output_of(build.arg(contender.to_string()))?;
        commands.insert(contender, words.lines().map(str::to_owned).collect());
    }
    Ok(commands)
}
