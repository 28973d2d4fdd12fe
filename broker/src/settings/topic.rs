//! The settings in force for a topic.

use std::collections::BTreeMap;
use std::str::FromStr;

use klamm_protocol::records::Compression;

use super::{Settings, TopicConfig, items};

/// The settings in force for one topic: its own, else the broker's, else Kafka's defaults.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TopicSettings {
    pub(crate) max_message_bytes: usize,
    pub(crate) segment_bytes: u64,
    pub(crate) index_interval_bytes: u64,
    pub(crate) min_insync_replicas: usize,
    /// Whether `cleanup.policy` includes `compact`, so that every record needs a key.
    pub(crate) compacted: bool,
    /// Whether the broker's clock replaces the producer's timestamps.
    pub(crate) log_append_time: bool,
    pub(crate) timestamp_before_max_ms: i64,
    pub(crate) timestamp_after_max_ms: i64,
    /// The codec that batches are stored in, if it is not the producer's.
    pub(crate) compression: Option<Compression>,
}

/// Where a value comes from, numbered as on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Topic = 1,
    Broker = 4,
    Default = 5,
}

impl Settings {
    /// The settings of a topic whose own are `configs`.
    pub(crate) fn for_topic(&self, configs: &BTreeMap<String, String>) -> TopicSettings {
        let text = |name| {
            let config = TopicConfig::by_name(name).expect("the name is in the table");
            self.topic_value(config, configs).0
        };
        TopicSettings {
            max_message_bytes: validated(text("max.message.bytes")),
            segment_bytes: validated(text("segment.bytes")),
            index_interval_bytes: validated(text("index.interval.bytes")),
            min_insync_replicas: validated(text("min.insync.replicas")),
            compacted: items(text("cleanup.policy")).any(|policy| policy == "compact"),
            log_append_time: text("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: validated(text("message.timestamp.before.max.ms")),
            timestamp_after_max_ms: validated(text("message.timestamp.after.max.ms")),
            compression: match text("compression.type") {
                "uncompressed" => Some(Compression::None),
                codec => codec.parse().ok(),
            },
        }
    }

    /// The value of `config` for a topic whose own configs are `configs`.
    pub(crate) fn topic_value<'a>(
        &'a self,
        config: &TopicConfig,
        configs: &'a BTreeMap<String, String>,
    ) -> (&'a str, Source) {
        let first = self.topic_values(config, configs).next();
        first.map_or((config.default, Source::Default), |(_, value, source)| (value, source))
    }

    /// Each name and value that bears on `config`, strongest first.
    pub(crate) fn topic_values<'a>(
        &'a self,
        config: &TopicConfig,
        configs: &'a BTreeMap<String, String>,
    ) -> impl Iterator<Item = (&'static str, &'a str, Source)> + use<'a> {
        let own = configs.get(config.name).map(|text| (config.name, text.as_str(), Source::Topic));
        let name = config.broker_name;
        let given =
            name.and_then(|name| Some((name, self.given.get(name)?.as_str(), Source::Broker)));
        let default = name.map(|name| (name, config.default, Source::Default));
        [own, given, default].into_iter().flatten()
    }
}

fn validated<T: FromStr + Default>(text: &str) -> T {
    text.parse().unwrap_or_default()
}
