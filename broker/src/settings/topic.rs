//! The settings that a topic can have for itself.

use std::collections::BTreeMap;
use std::str::FromStr;

use klamm_protocol::records::Compression;

use super::Settings;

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

impl Settings {
    /// The settings of a topic whose own are `configs`.
    pub(crate) fn for_topic(&self, configs: &BTreeMap<String, String>) -> TopicSettings {
        fn get<T: FromStr>(configs: &BTreeMap<String, String>, name: &str, default: T) -> T {
            configs.get(name).and_then(|text| text.parse().ok()).unwrap_or(default)
        }
        TopicSettings {
            max_message_bytes: get(configs, "max.message.bytes", 1_048_588),
            segment_bytes: get(configs, "segment.bytes", 1 << 30),
            index_interval_bytes: get(configs, "index.interval.bytes", 4096),
            min_insync_replicas: get(configs, "min.insync.replicas", 1),
            compacted: get(configs, "cleanup.policy", String::new()).contains("compact"),
            log_append_time: get(configs, "message.timestamp.type", String::new())
                == "LogAppendTime",
            timestamp_before_max_ms: get(configs, "message.timestamp.before.max.ms", i64::MAX),
            timestamp_after_max_ms: get(configs, "message.timestamp.after.max.ms", 3_600_000),
            compression: match get(configs, "compression.type", String::new()).as_str() {
                "uncompressed" => Some(Compression::None),
                codec => codec.parse().ok(),
            },
        }
    }
}
