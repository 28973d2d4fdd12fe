//! A broker's settings, under Kafka's names. Each one that is accepted takes effect, or is named
//! at start-up as ignored.

mod listeners;
mod topic;
mod topic_config;
mod value;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use klamm_protocol::messages::BrokerId;

pub(crate) use listeners::Endpoint;
pub(crate) use topic::{Source, TopicSettings};
pub(crate) use topic_config::{Kind, TopicConfig};
pub(crate) use value::items;
use value::{Parsed, boolean, millis, number, one_of, optional, size};

/// Each row is a setting's name, its field, its default as text, and the reader of that text.
macro_rules! settings {
    ($(
        $(#[$doc:meta])*
        $name:literal => $field:ident: $type:ty = $default:literal, $read:expr;
    )*) => {
        /// A broker's settings.
        #[derive(Debug, Clone)]
        pub struct Settings {
            $($(#[$doc])* pub(crate) $field: $type,)*
            /// The text of each setting that was given, or none of it if the name is unknown.
            given: BTreeMap<String, String>,
            /// Whether `log.dirs` was given by that name, which counts over `log.dir`.
            has_log_dirs: bool,
            allow_unauthenticated: bool,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    $($field: $read($default).expect("a default is valid"),)*
                    given: BTreeMap::new(),
                    has_log_dirs: false,
                    allow_unauthenticated: false,
                }
            }
        }

        impl Settings {
            fn set_field(&mut self, name: &str, text: &str) -> Parsed<()> {
                match name {
                    $($name => self.$field = $read(text)?,)*
                    _ => TopicConfig::check_broker_setting(name, text)?,
                }
                Ok(())
            }
        }

        const DEFAULTS: &[(&str, &str)] = &[$(($name, $default)),*];
    };
}

settings! {
    "node.id" => node_id: BrokerId = "1", broker_id;
    "broker.rack" => rack: Option<String> = "", optional(value::text);
    "controller.quorum.voters" => voters: Vec<BrokerId> = "", voters;
    "log.dirs" => data_directory: PathBuf = "klamm-data", directory;
    "log.durability" => durability: Durability = "sync",
        one_of(&[("sync", Durability::Sync), ("page-cache", Durability::PageCache)]);

    "listeners" => listeners: Vec<Endpoint> = "PLAINTEXT://127.0.0.1:9092", Endpoint::list;
    "advertised.listeners" => advertised_listeners: Vec<Endpoint> = "", Endpoint::list;
    "controller.listener.names" => controller_listeners: Vec<String> = "", listeners::names;
    "listener.security.protocol.map" => listener_protocols: BTreeMap<String, String> = "",
        listeners::protocols;
    "max.connections" => max_connections: usize = "10000", size(1);
    "socket.request.max.bytes" => max_request_bytes: usize = "104857600", size(1);
    "fetch.max.bytes" => fetch_max_bytes: usize = "57671680", size(1024);
    "max.incremental.fetch.session.cache.slots" => fetch_session_slots: usize = "1000", size(0);
    "connections.max.idle.ms" => max_idle: Duration = "600000", millis(-1);

    "auto.create.topics.enable" => auto_create_topics: bool = "true", boolean;
    "delete.topic.enable" => delete_topics: bool = "true", boolean;
    "num.partitions" => default_partitions: i32 = "1", number(1..=i32::MAX);
    /// By default three, or as many as there are brokers.
    "default.replication.factor" => default_replication_factor: Option<i16> = "",
        optional(number(1..=i16::MAX));

    /// Kafka waits three seconds, which every test and every first run would pay.
    "group.initial.rebalance.delay.ms" => group_initial_rebalance_delay: Duration = "0", millis(0);
    "group.min.session.timeout.ms" => group_min_session_timeout: Duration = "6000", millis(0);
    "group.max.session.timeout.ms" => group_max_session_timeout: Duration = "1800000", millis(0);
    "group.max.size" => group_max_size: usize = "2147483647", size(1);
    "group.consumer.session.timeout.ms" => consumer_group_session_timeout: Duration = "45000",
        millis(1);
    "group.consumer.heartbeat.interval.ms" => consumer_group_heartbeat_interval: Duration = "5000",
        millis(1);
    "group.consumer.assignment.interval.ms" => consumer_group_assignment_interval: Duration = "1000",
        millis(0);
    "group.consumer.max.size" => consumer_group_max_size: usize = "2147483647", size(1);
    /// The first is for groups whose members ask for none.
    "group.consumer.assignors" => consumer_group_assignors: Vec<ServerAssignor> = "uniform,range",
        ServerAssignor::list;
    "offset.metadata.max.bytes" => offset_metadata_max_bytes: usize = "4096", size(0);
    "offsets.commit.timeout.ms" => offsets_commit_timeout: Duration = "5000", millis(1);
    "offsets.topic.num.partitions" => offsets_topic_partitions: i32 = "50", number(1..=i32::MAX);
    /// By default that of other topics.
    "offsets.topic.replication.factor" => offsets_topic_replication_factor: Option<i16> = "",
        optional(number(1..=i16::MAX));
    "offsets.topic.segment.bytes" => offsets_topic_segment_bytes: usize = "104857600",
        size(1 << 20);

    /// The level of the feature of that name. At 2, clients use the second protocol of KIP-890.
    "transaction.version" => transaction_version: i16 = "2", number(0..=2);
    "transaction.max.timeout.ms" => transaction_max_timeout_ms: i32 = "900000",
        number(1..=i32::MAX);
    "transactional.id.expiration.ms" => transactional_id_expiration: Duration = "604800000",
        millis(1);
    /// How long a request waits for the markers of its producer's last transaction.
    "add.partitions.to.txn.retry.backoff.max.ms" => transaction_patience: Duration = "100",
        millis(0);
    "transaction.state.log.num.partitions" => transactions_topic_partitions: i32 = "50",
        number(1..=i32::MAX);
    /// By default that of other topics.
    "transaction.state.log.replication.factor" => transactions_topic_replication_factor: Option<i16>
        = "", optional(number(1..=i16::MAX));
    "transaction.state.log.segment.bytes" => transactions_topic_segment_bytes: usize = "104857600",
        size(1 << 20);
}

impl Settings {
    /// Sets the setting that Kafka calls `name`.
    ///
    /// A name that this broker has no use for is accepted, so that a file written for Kafka works,
    /// and is listed by [`ignored`](Self::ignored).
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), InvalidSetting> {
        self.has_log_dirs |= name.trim() == "log.dirs";
        let name = match name.trim() {
            "broker.id" => "node.id",
            "log.dir" if !self.has_log_dirs => "log.dirs",
            name => name,
        };
        let value = value.trim();
        self.set_field(name, value).map_err(|reason| InvalidSetting {
            name: name.to_owned(),
            value: value.to_owned(),
            reason,
        })?;
        // An unknown setting may hold a secret.
        let is_known = known().any(|(known, _)| known == name);
        self.given.insert(name.to_owned(), if is_known { value.to_owned() } else { String::new() });
        Ok(())
    }

    /// Lets the broker listen beyond loopback, where anyone who can reach it can read, write and
    /// delete everything.
    pub fn allow_unauthenticated(&mut self) {
        self.allow_unauthenticated = true;
    }

    /// Lowers `max.connections` to what a process that may open `limit` files has room for. A crowd
    /// of clients could otherwise leave none for a sync, which takes the data directory offline.
    pub fn fit_open_files(&mut self, limit: u64) {
        /// The logs' open files, and those of syncs, the controller and the runtime.
        const RESERVED: u64 = 384;
        /// Its socket, and a duplicate of that during a sendfile.
        const PER_CONNECTION: u64 = 2;
        const FEWEST_CONNECTIONS: u64 = 16;

        let room = (limit.saturating_sub(RESERVED) / PER_CONNECTION).max(FEWEST_CONNECTIONS);
        if room < self.max_connections as u64 {
            self.max_connections = room as usize;
            if self.given.insert("max.connections".to_owned(), room.to_string()).is_some() {
                tracing::warn!("max.connections is cut to {room}: only {limit} files may be open");
            }
        }
    }

    /// The names that were set and have no effect. The broker logs them when it starts.
    pub fn ignored(&self) -> impl Iterator<Item = &str> {
        self.given.keys().map(String::as_str).filter(|&name| {
            let of_topics = TopicConfig::by_broker_name(name).is_some_and(|config| config.enforced);
            !of_topics && !DEFAULTS.iter().any(|&(known, _)| known == name)
        })
    }

    /// Checks the settings that must agree with one another.
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.consumer_group_heartbeat_interval >= self.consumer_group_session_timeout {
            return Err("group.consumer.heartbeat.interval.ms must be less than \
                        group.consumer.session.timeout.ms"
                .to_owned());
        }
        if self.voters.iter().all(|&voter| voter == self.node_id) {
            return Ok(());
        }
        Err(format!(
            "this is a cluster of one, so controller.quorum.voters can name only node {}",
            self.node_id.0
        ))
    }

    /// Each setting that this broker knows, with its value and where that comes from.
    pub(crate) fn described(&self) -> impl Iterator<Item = (&'static str, &str, Source)> {
        known().map(|(name, default)| match self.given.get(name) {
            Some(value) => (name, value.as_str(), Source::Broker),
            None => (name, default, Source::Default),
        })
    }
}

/// Every setting's name and default.
fn known() -> impl Iterator<Item = (&'static str, &'static str)> {
    let of_topics = TopicConfig::all().filter_map(|c| Some((c.broker_name?, c.default)));
    DEFAULTS.iter().copied().chain(of_topics)
}

/// When a write counts as held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    /// Once it is on the disk.
    Sync,
    /// Once the kernel has it, as in Kafka.
    PageCache,
}

/// An assignor that the broker runs for groups under the consumer protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ServerAssignor {
    Uniform,
    Range,
}

impl ServerAssignor {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Reads short names or Java's class names.
    fn list(text: &str) -> Parsed<Vec<Self>> {
        let choices = [Self::Uniform, Self::Range].map(|assignor| (assignor.name(), assignor));
        let read = |name: &str| {
            let class = name.strip_prefix("org.apache.kafka.coordinator.group.assignor.");
            one_of(&choices)(class.and_then(|c| c.strip_suffix("Assignor")).unwrap_or(name))
        };
        let assignors: Vec<_> = items(text).map(read).collect::<Parsed<_>>()?;
        if assignors.is_empty() { Err("expected at least one".to_owned()) } else { Ok(assignors) }
    }
}

fn broker_id(text: &str) -> Parsed<BrokerId> {
    number(0..=i32::MAX)(text).map(BrokerId)
}

/// The ids in a list of `ID@HOST:PORT`.
fn voters(text: &str) -> Parsed<Vec<BrokerId>> {
    let id = |voter: &str| broker_id(voter.split_once('@').ok_or("expected ID@HOST:PORT")?.0);
    items(text).map(id).collect()
}

fn directory(text: &str) -> Parsed<PathBuf> {
    match items(text).collect::<Vec<_>>()[..] {
        [path] => Ok(path.into()),
        _ => Err("expected exactly one directory".to_owned()),
    }
}

/// A value that its setting can't take.
#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot set {name} to {value:?}: {reason}")]
pub struct InvalidSetting {
    name: String,
    value: String,
    reason: String,
}

#[cfg(test)]
mod tests;
