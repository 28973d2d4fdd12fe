//! Kafka's topic configs. All are validated, stored and described, so that tools written for Kafka
//! work. The table says which of them this broker acts on.

use std::collections::BTreeSet;

use super::value::{Parsed, boolean, items, number};

/// A setting that a topic can have for itself.
#[derive(Debug)]
pub(crate) struct TopicConfig {
    pub(crate) name: &'static str,
    /// The broker setting that gives every topic its default.
    pub(crate) broker_name: Option<&'static str>,
    pub(crate) default: &'static str,
    pub(crate) kind: Kind,
    /// Whether the broker acts on it.
    pub(crate) enforced: bool,
}

/// The values that a config can take.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Kind {
    Boolean,
    /// From the first number to the second.
    Int(i32, i32),
    /// At least this.
    Long(i64),
    /// From 0 to 1.
    Ratio,
    Word(&'static [&'static str]),
    /// Any of these words.
    Words(&'static [&'static str]),
    /// `*`, or a list of `PARTITION:BROKER`.
    Replicas,
}

impl TopicConfig {
    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        CONFIGS.iter()
    }

    pub(crate) fn by_name(name: &str) -> Option<&'static Self> {
        Self::all().find(|config| config.name == name)
    }

    pub(super) fn by_broker_name(name: &str) -> Option<&'static Self> {
        Self::all().find(|config| config.broker_name == Some(name))
    }

    /// Validates `text` if `name` is the broker's default for some topic config.
    pub(super) fn check_broker_setting(name: &str, text: &str) -> Parsed<()> {
        Self::by_broker_name(name).map_or(Ok(()), |config| config.validate(text).map(drop))
    }

    /// Logs which of the configs that `topic` has just been given will have no effect.
    pub(crate) fn warn_of_unenforced<'a>(topic: &str, names: impl Iterator<Item = &'a str>) {
        let is_unenforced =
            |name: &&str| Self::by_name(name).is_some_and(|config| !config.enforced);
        let names = names.filter(is_unenforced).collect::<Vec<_>>().join(", ");
        if !names.is_empty() {
            tracing::warn!("topic {topic}: this broker stores but does not enforce {names}");
        }
    }

    /// `text` in its standard spelling, or what it should have been.
    pub(crate) fn validate(&self, text: &str) -> Parsed<String> {
        let text = text.trim();
        let word = |words: &[&str], word: &str| match words.contains(&word) {
            true => Ok(word.to_owned()),
            false => Err(format!("expected one of {}", words.join(", "))),
        };
        Ok(match self.kind {
            Kind::Boolean => boolean(text)?.to_string(),
            Kind::Int(least, most) => number(least..=most)(text)?.to_string(),
            Kind::Long(least) => number(least..=i64::MAX)(text)?.to_string(),
            Kind::Ratio => format!("{:?}", number(0.0..=1.0)(text)?),
            Kind::Word(words) => word(words, text)?,
            Kind::Words(words) => list(text, |item| word(words, item))?,
            Kind::Replicas if text == "*" => text.to_owned(),
            Kind::Replicas => list(text, replica)?,
        })
    }
}

fn list(text: &str, validate: impl Fn(&str) -> Parsed<String>) -> Parsed<String> {
    let mut seen = BTreeSet::new();
    let distinct = items(text).filter(|&item| seen.insert(item));
    Ok(distinct.map(validate).collect::<Parsed<Vec<_>>>()?.join(","))
}

fn replica(text: &str) -> Parsed<String> {
    let is_id = |id: &str| id.parse::<u32>().is_ok();
    match text.split_once(':') {
        Some((partition, broker)) if is_id(partition) && is_id(broker) => Ok(text.to_owned()),
        _ => Err("expected * or a list of PARTITION:BROKER".to_owned()),
    }
}

const fn enforced(name: Text, broker_name: Text, default: Text, kind: Kind) -> TopicConfig {
    TopicConfig { enforced: true, ..stored(name, broker_name, default, kind) }
}

const fn stored(name: Text, broker_name: Text, default: Text, kind: Kind) -> TopicConfig {
    let broker_name = if broker_name.is_empty() { None } else { Some(broker_name) };
    TopicConfig { name, broker_name, default, kind, enforced: false }
}

type Text = &'static str;

const MAX: i32 = i32::MAX;
const NEVER: Text = "9223372036854775807";
const WEEK: Text = "604800000";
const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];

#[rustfmt::skip]
const CONFIGS: &[TopicConfig] = {
    use Kind::*;
    &[
        stored("cleanup.policy", "log.cleanup.policy", "delete", Words(&["compact", "delete"])),
        stored("compression.gzip.level", "compression.gzip.level", "-1", Int(-1, 9)),
        stored("compression.lz4.level", "compression.lz4.level", "9", Int(1, 17)),
        enforced("compression.type", "compression.type", "producer", Word(CODECS)),
        stored("compression.zstd.level", "compression.zstd.level", "3", Int(-131_072, 22)),
        stored("delete.retention.ms", "log.cleaner.delete.retention.ms", "86400000", Long(0)),
        stored("errors.deadletterqueue.group.enable", "", "false", Boolean),
        stored("file.delete.delay.ms", "log.segment.delete.delay.ms", "60000", Long(0)),
        stored("flush.messages", "log.flush.interval.messages", NEVER, Long(1)),
        stored("flush.ms", "log.flush.interval.ms", NEVER, Long(0)),
        stored("follower.replication.throttled.replicas", "", "", Replicas),
        enforced("index.interval.bytes", "log.index.interval.bytes", "4096", Int(0, MAX)),
        stored("leader.replication.throttled.replicas", "", "", Replicas),
        stored("local.retention.bytes", "log.local.retention.bytes", "-2", Long(-2)),
        stored("local.retention.ms", "log.local.retention.ms", "-2", Long(-2)),
        stored("max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", NEVER, Long(1)),
        stored("max.decompressed.message.bytes", "max.decompressed.message.bytes", "2147483639", Int(1, MAX - 8)),
        enforced("max.message.bytes", "message.max.bytes", "1048588", Int(0, MAX)),
        enforced("message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", "3600000", Long(0)),
        enforced("message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", NEVER, Long(0)),
        enforced("message.timestamp.type", "log.message.timestamp.type", "CreateTime", Word(&["CreateTime", "LogAppendTime"])),
        stored("min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", "0.5", Ratio),
        stored("min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms", "0", Long(0)),
        enforced("min.insync.replicas", "min.insync.replicas", "1", Int(1, MAX)),
        stored("preallocate", "log.preallocate", "false", Boolean),
        stored("remote.copy.lag.bytes", "log.remote.copy.lag.bytes", "-1", Long(-1)),
        stored("remote.copy.lag.ms", "log.remote.copy.lag.ms", "0", Long(-1)),
        stored("remote.log.copy.disable", "", "false", Boolean),
        stored("remote.log.delete.on.disable", "", "false", Boolean),
        stored("remote.storage.enable", "", "false", Boolean),
        stored("retention.bytes", "log.retention.bytes", "-1", Long(i64::MIN)),
        stored("retention.ms", "log.retention.ms", WEEK, Long(-1)),
        enforced("segment.bytes", "log.segment.bytes", "1073741824", Int(1 << 20, MAX)),
        stored("segment.index.bytes", "log.index.size.max.bytes", "10485760", Int(4, MAX)),
        stored("segment.jitter.ms", "log.roll.jitter.ms", "0", Long(0)),
        stored("segment.ms", "log.roll.ms", WEEK, Long(1)),
        stored("unclean.leader.election.enable", "unclean.leader.election.enable", "false", Boolean),
    ]
};
