//! The entry point: a connected cluster, from which everything else is built.

use std::time::Duration;

use klamm_protocol::Environment;

use crate::admin::Admin;
use crate::cluster::Cluster;
use crate::codec::Deserializer;
use crate::config::{self, Scope, Settings, setters};
use crate::consumer::ConsumerBuilder;
use crate::error::{Error, ErrorKind, Result};
use crate::processor::Processor;
use crate::producer::ProducerBuilder;
use crate::topic::{Topic, wire_text};

/// A handle to a Kafka cluster. Clones are cheap, and share connections and metadata.
#[derive(Debug, Clone)]
pub struct Client {
    cluster: Cluster,
}

impl Client {
    /// Connects with default settings. `bootstrap_servers` is a list such as `a:9092,b:9092`.
    ///
    /// Each address is tried once, so a wrong one fails at once with an error that names it.
    pub async fn connect(bootstrap_servers: impl AsRef<str>) -> Result<Self> {
        Self::builder().bootstrap_servers(bootstrap_servers).connect().await
    }

    /// Starts on a client with other settings.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// A handle for managing topics and looking at groups, offsets and lag.
    pub fn admin(&self) -> Admin {
        Admin::new(self.cluster.clone())
    }

    /// Starts on a consumer.
    pub fn consumer(&self) -> ConsumerBuilder {
        ConsumerBuilder::new(&self.cluster)
    }

    /// Starts on a processor, which calls a handler for the records of `topic`, as a member of `group`.
    pub fn processor<K, V>(&self, group: impl AsRef<str>, topic: &Topic<K, V>) -> Processor<K, V>
    where
        K: Deserializer + Clone,
        V: Deserializer + Clone,
    {
        Processor::new(&self.cluster, group.as_ref(), topic.clone())
    }

    /// Starts on a producer.
    pub fn producer(&self) -> ProducerBuilder {
        ProducerBuilder::new(&self.cluster)
    }
}

/// Settings for a [`Client`]. A mistake in any of them is reported by [`connect`](Self::connect).
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ClientBuilder {
    settings: Settings,
    environment: Environment,
    mistake: Option<Error>,
}

impl ClientBuilder {
    /// The brokers to ask first, as `host:port,host:port` (`bootstrap.servers`).
    pub fn bootstrap_servers(mut self, servers: impl AsRef<str>) -> Self {
        match config::addresses(servers.as_ref()) {
            Ok(addresses) => self.settings.cluster.bootstrap = addresses,
            Err(reason) => {
                self.mistake = self.mistake.or(Some(Error::new(ErrorKind::Setting, reason)))
            }
        }
        self
    }

    /// The name under which brokers log and meter this client (`client.id`). Default: `klamm`.
    pub fn client_id(mut self, id: impl AsRef<str>) -> Self {
        self.settings.cluster.connection.client_id = wire_text(id.as_ref());
        self
    }

    setters! {
        /// How long a broker may take over one request (`request.timeout.ms`). Default: 30 s.
        request_timeout(Duration) => cluster.connection.request_timeout;
        /// How long connecting may take (`socket.connection.setup.timeout.ms`). Default: 10 s.
        connect_timeout(Duration) => cluster.connection.setup_timeout;
        /// How long a lookup, commit or admin call is retried (`default.api.timeout.ms`).
        /// Default: 30 s.
        api_timeout(Duration) => cluster.api_timeout;
        /// How long an unused connection stays open (`connections.max.idle.ms`). Default: 9 min.
        max_idle(Duration) => cluster.connection.max_idle;
        /// How often new partitions and topics are looked for (`metadata.max.age.ms`).
        /// Default: 30 s.
        metadata_max_age(Duration) => cluster.metadata_max_age;
        /// The first pause before a retry, which then doubles (`retry.backoff.ms`). Default: 20 ms.
        retry_backoff(Duration) => cluster.retry_backoff;
        /// The first pause before reconnecting, which then doubles (`reconnect.backoff.ms`).
        /// Default: 50 ms.
        reconnect_backoff(Duration) => cluster.reconnect_backoff;
    }

    /// Sets a property by its Kafka name. Producer and consumer properties become the defaults
    /// of those that this client builds.
    pub fn set(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        let outcome = self.settings.set(Scope::Client, name.as_ref(), &value.to_string());
        self.mistake = self.mistake.or(outcome.err());
        self
    }

    /// Sets each of `properties`, as [`set`](Self::set) does.
    pub fn properties(
        self,
        properties: impl IntoIterator<Item = (impl AsRef<str>, impl ToString)>,
    ) -> Self {
        properties.into_iter().fold(self, |builder, (name, value)| builder.set(name, value))
    }

    /// Sets a property for each environment variable that starts with `prefix`: with the prefix
    /// `APP_KAFKA_`, the variable `APP_KAFKA_LINGER_MS` sets `linger.ms`.
    pub fn variables(self, prefix: &str) -> Self {
        self.properties(std::env::vars_os().filter_map(|(name, value)| {
            let name = name.to_str()?.strip_prefix(prefix)?.replace('_', ".");
            Some((name, value.to_string_lossy().into_owned()))
        }))
    }

    /// Replaces the network, clock and random numbers, for tests and simulations.
    pub fn environment(mut self, environment: Environment) -> Self {
        self.environment = environment;
        self
    }

    /// Checks the settings, and asks a bootstrap server for the cluster's brokers.
    pub async fn connect(self) -> Result<Client> {
        self.mistake.map_or(Ok(()), Err)?;
        self.settings.cluster.check()?;
        Ok(Client { cluster: Cluster::connect(self.settings, self.environment).await? })
    }
}
