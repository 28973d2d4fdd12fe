//! The command line.

use std::fmt;

use clap::{Parser, ValueEnum, value_parser};

use crate::contender::Contender;

/// Compares Klamm with other Kafka clients. docs/performance.md gives the method.
#[derive(Debug, Parser)]
#[command(bin_name = "bench/run")]
pub(crate) struct Options {
    /// Use this cluster instead of starting Apache Kafka
    #[arg(long, value_name = "HOST:PORT", required = false)]
    pub(crate) bootstrap_server: String,

    /// Who takes part
    #[arg(long, value_delimiter = ',', default_value = "floor,klamm,rdkafka,franz-go,java")]
    pub(crate) contenders: Vec<Contender>,

    /// What they do
    #[arg(long, value_delimiter = ',', default_value = "produce,consume")]
    pub(crate) workloads: Vec<Workload>,

    /// Records in the measured pass
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u64).range(1..))]
    pub(crate) records: u64,

    /// Records in each of the two unmeasured passes before it
    #[arg(long, default_value_t = 2_000_000, value_parser = value_parser!(u64).range(1..))]
    pub(crate) warm_up: u64,

    /// Bytes in each value
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(..=500_000))]
    pub(crate) value_size: u32,

    /// Partitions of the topic
    #[arg(long, default_value_t = 12, value_parser = value_parser!(u32).range(1..))]
    pub(crate) partitions: u32,

    /// How producers compress
    #[arg(long, default_value = "none", value_parser = ["none", "gzip", "snappy", "lz4", "zstd"])]
    pub(crate) codec: String,

    /// How often each contender runs each workload
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub(crate) rounds: u32,
}

impl Options {
    pub(crate) fn summary(&self) -> String {
        let Self { records, value_size, partitions, codec, rounds, .. } = self;
        format!(
            "{records} records with {value_size}-byte values, {partitions} partitions, \
             compression {codec}; median (lowest to highest) of {rounds}"
        )
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Workload {
    Produce,
    Consume,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
