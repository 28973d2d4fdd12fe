//! The settings that everything built from one client shares.

use std::time::Duration;

use klamm_protocol::Address;
use klamm_protocol::connection::Options;

use super::rules::{require, require_waits};
use crate::error::Result;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Security {
    Plaintext,
}

#[derive(Debug, Clone)]
pub(crate) struct ClusterSettings {
    pub(crate) bootstrap: Vec<Address>,
    pub(crate) security: Security,
    pub(crate) connection: Options,
    pub(crate) api_timeout: Duration,
    pub(crate) metadata_max_age: Duration,
    /// How long a topic may be unknown to the brokers before it is taken not to exist.
    pub(crate) topic_grace: Duration,
    pub(crate) retry_backoff: Duration,
    pub(crate) max_retry_backoff: Duration,
    pub(crate) reconnect_backoff: Duration,
    pub(crate) max_reconnect_backoff: Duration,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            bootstrap: Vec::new(),
            security: Security::Plaintext,
            connection: Options::default(),
            api_timeout: Duration::from_secs(30),
            metadata_max_age: Duration::from_secs(30),
            topic_grace: Duration::from_secs(3),
            retry_backoff: Duration::from_millis(20),
            max_retry_backoff: Duration::from_secs(1),
            reconnect_backoff: Duration::from_millis(50),
            max_reconnect_backoff: Duration::from_secs(1),
        }
    }
}

impl ClusterSettings {
    pub(crate) fn check(&self) -> Result<()> {
        require(!self.bootstrap.is_empty(), "bootstrap.servers must name at least one broker")?;
        require_waits(&[
            ("request.timeout.ms", self.connection.request_timeout),
            ("socket.connection.setup.timeout.ms", self.connection.setup_timeout),
            ("default.api.timeout.ms", self.api_timeout),
            ("metadata.max.age.ms", self.metadata_max_age),
        ])?;
        require(!self.connection.max_idle.is_zero(), "connections.max.idle.ms must not be 0")
    }
}
