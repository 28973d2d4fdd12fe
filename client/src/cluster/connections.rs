//! One connection per address, opened when needed and reopened after a back-off.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::connection::{Connection, Options};
use klamm_protocol::{Address, Environment};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Backoff;
use crate::config::{ClusterSettings, Security};
use crate::error::{Error, Result};
use crate::telemetry::RequestMeters;

/// A cheap handle to a set of connections.
#[derive(Debug, Clone)]
pub(crate) struct Connections(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    environment: Environment,
    options: Options,
    meters: Arc<RequestMeters>,
    backoff: Backoff,
    links: Mutex<BTreeMap<Address, Arc<tokio::sync::Mutex<Link>>>>,
}

#[derive(Debug)]
struct Link {
    state: State,
    backoff: Backoff,
}

#[derive(Debug)]
enum State {
    Unopened,
    Opened(Connection),
    Failed { error: Error, retry_at: Instant },
}

impl Connections {
    pub(super) fn new(
        settings: &ClusterSettings,
        environment: &Environment,
        meters: &Arc<RequestMeters>,
        in_flight: usize,
    ) -> Self {
        let Security::Plaintext = settings.security;
        Self(Arc::new(Shared {
            environment: environment.clone(),
            meters: meters.clone(),
            options: Options {
                observer: Some(meters.clone()),
                max_in_flight: settings.connection.max_in_flight.max(in_flight),
                ..settings.connection.clone()
            },
            backoff: Backoff::new(
                settings.reconnect_backoff,
                settings.max_reconnect_backoff,
                environment,
            ),
            links: Mutex::default(),
        }))
    }

    /// An open connection to `address`. During the back-off after a failure, that failure again.
    pub(crate) async fn to(&self, address: &Address) -> Result<Connection> {
        let link = self.link(address);
        let mut link = link.lock().await;
        match &link.state {
            State::Opened(connection) if !connection.is_closed() => return Ok(connection.clone()),
            State::Failed { error, retry_at } if Instant::now() < *retry_at => {
                return Err(error.clone());
            }
            _ => {}
        }
        let opened = Connection::open(&self.0.environment, address, &self.0.options).await;
        let opened = opened.map_err(Error::from);
        link.state = match opened.clone() {
            Ok(connection) => {
                link.backoff.reset();
                State::Opened(connection)
            }
            Err(error) => {
                tracing::debug!(%error, "connection failed");
                self.0.meters.on_connect_failure();
                State::Failed { error, retry_at: Instant::now() + link.backoff.next_pause() }
            }
        };
        opened
    }

    /// Like [`to`](Self::to), but it waits out a back-off instead of failing at once.
    pub(crate) async fn after_backoff(&self, address: &Address) -> Result<Connection> {
        let retry_at = match self.link(address).lock().await.state {
            State::Failed { retry_at, .. } => Some(retry_at),
            _ => None,
        };
        if let Some(retry_at) = retry_at {
            tokio::time::sleep_until(retry_at).await;
        }
        self.to(address).await
    }

    fn link(&self, address: &Address) -> Arc<tokio::sync::Mutex<Link>> {
        let mut links = self.0.links.lock();
        if let Some(link) = links.get(address) {
            return link.clone();
        }
        // Brokers come and go, so each new address clears out those that are no longer in use.
        links.retain(|_, link| link.try_lock().map_or(true, |link| link.is_worth_keeping()));
        let link = Link { state: State::Unopened, backoff: self.0.backoff.clone() };
        links.entry(address.clone()).or_insert(Arc::new(link.into())).clone()
    }
}

impl Link {
    fn is_worth_keeping(&self) -> bool {
        const REMEMBER_FAILURE: std::time::Duration = std::time::Duration::from_secs(60);
        match &self.state {
            State::Unopened => true,
            State::Opened(connection) => !connection.is_closed(),
            State::Failed { retry_at, .. } => retry_at.elapsed() < REMEMBER_FAILURE,
        }
    }
}
