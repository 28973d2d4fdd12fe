//! What the client knows of the cluster, and how requests find their broker.
//!
//! No caller waits on a lookup that another one leads: each makes its own and shares the result
//! through the cache, so cancelling one call never strands another.

mod backoff;
mod committed;
mod connections;
mod coordinator;
mod hints;
mod metadata;
mod offsets;
mod routing;
mod topic_key;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub(crate) use backoff::Backoff;
pub use committed::CommittedOffset;
pub(crate) use committed::{CommittedOffsets, fetch_committed};
pub(crate) use connections::Connections;
pub(crate) use coordinator::Coordinator;
pub(crate) use hints::Hints;
use klamm_protocol::connection::Connection;
use klamm_protocol::messages::MetadataRequest;
use klamm_protocol::{Address, Environment};
pub(crate) use metadata::{Lookup, Metadata, NodeId, Route, TopicMetadata, TopicResults};
pub(crate) use offsets::OffsetQuery;
use parking_lot::Mutex;
pub(crate) use routing::PerPartition;
pub(crate) use topic_key::TopicKey;

use crate::config::Settings;
use crate::error::{Error, ErrorKind, Result};
use crate::telemetry::RequestMeters;

/// A cheap handle to one client's settings, metadata cache and shared connections.
#[derive(Clone)]
pub(crate) struct Cluster(Arc<Shared>);

struct Shared {
    settings: Settings,
    environment: Environment,
    meters: Arc<RequestMeters>,
    /// For requests that are answered promptly. Producers, fetchers and members have their own.
    connections: Connections,
    metadata: Mutex<Arc<Metadata>>,
    /// The address that last answered a request meant for any broker.
    favourite: Mutex<Option<Address>>,
}

impl Cluster {
    pub(crate) async fn connect(settings: Settings, environment: Environment) -> Result<Self> {
        let meters = Arc::new(RequestMeters::new(&settings.cluster.connection.client_id));
        let cluster = Self(Arc::new(Shared {
            connections: Connections::new(&settings.cluster, &environment, &meters, 0),
            metadata: Mutex::default(),
            favourite: Mutex::default(),
            settings,
            environment,
            meters,
        }));
        cluster.refresh(&Lookup::Existing(Vec::new())).await?;
        cluster.reach_an_advertised_broker().await?;
        Ok(cluster)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn client_id(&self) -> &str {
        &self.settings().cluster.connection.client_id
    }

    pub(crate) fn environment(&self) -> &Environment {
        &self.0.environment
    }

    /// What is known now, without asking.
    pub(crate) fn metadata(&self) -> Arc<Metadata> {
        self.0.metadata.lock().clone()
    }

    /// Asks any broker about the topics, once, and folds its answer into the cache.
    pub(crate) async fn refresh(&self, lookup: &Lookup) -> Result<TopicResults> {
        let request = &lookup.request();
        let ask = |connection: Connection| async move {
            // Before v4, asking about a topic may create it.
            let version = connection.version::<MetadataRequest>(4..=i16::MAX)?;
            let response = connection.call(request, version).await?;
            Error::check(response.error_code).map_err(|error| error.retriable(true))?;
            if response.brokers.is_empty() {
                let message = format!("{} knows of no brokers", connection.address());
                return Err(Error::new(ErrorKind::Connection, message));
            }
            Ok((response, version))
        };
        let (response, version) = self.ask_any(ask).await?;
        let mut metadata = self.0.metadata.lock();
        Ok(Arc::make_mut(&mut metadata).update(response, version, lookup))
    }

    /// Folds what a broker said of new leaders into the cache.
    pub(crate) fn take_hints(&self, hints: Hints) {
        if !hints.is_empty() {
            hints.apply(Arc::make_mut(&mut self.0.metadata.lock()));
        }
    }

    /// Like [`refresh`](Self::refresh), retried while no broker answers.
    pub(crate) async fn topics(&self, lookup: &Lookup) -> Result<TopicResults> {
        self.retry(|| self.refresh(lookup)).await
    }

    /// The partition count of each of `topics`. One that stays unknown for the short time that a
    /// new topic takes to reach every broker is an error.
    pub(crate) async fn partition_counts(
        &self,
        topics: Vec<Arc<str>>,
    ) -> Result<BTreeMap<Arc<str>, i32>> {
        let lookup = Lookup::Existing(topics);
        let give_up = tokio::time::Instant::now() + self.settings().cluster.topic_grace;
        let mut backoff = self.backoff();
        loop {
            let topics = self.topics(&lookup).await?.into_iter();
            match topics.map(|(name, topic)| Ok((name, topic?.partition_count()))).collect() {
                Err::<_, Error>(error)
                    if is_passing(&error) && backoff.sleep_before(give_up).await => {}
                counts => return counts,
            }
        }
    }

    /// The shared connections.
    pub(crate) fn connections(&self) -> &Connections {
        &self.0.connections
    }

    /// A fresh set of connections, for a user whose requests would hold up others', and who has up
    /// to `in_flight` of them on each.
    pub(crate) fn own_connections(&self, in_flight: usize) -> Connections {
        Connections::new(&self.settings().cluster, self.environment(), &self.0.meters, in_flight)
    }

    pub(crate) fn backoff(&self) -> Backoff {
        let settings = &self.settings().cluster;
        Backoff::new(settings.retry_backoff, settings.max_retry_backoff, self.environment())
    }
}

fn is_passing(error: &Error) -> bool {
    error.is_retriable() || error.kind() == ErrorKind::UnknownTopic
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("bootstrap", &self.settings().cluster.bootstrap)
            .finish_non_exhaustive()
    }
}
