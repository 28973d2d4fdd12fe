//! A cluster inside the calling process: the real broker, on a free port and a disk in memory.

mod node;

use klamm::Client;
use klamm_protocol::Environment;

use crate::error::Error;
use crate::settings::Settings;
pub use node::Node;

/// A cluster for a test or an example. Dropping it ends its nodes and discards their data.
#[derive(Debug)]
pub struct Cluster {
    environment: Environment,
    nodes: Vec<Node>,
}

impl Cluster {
    /// Starts one node with the default settings.
    pub async fn start() -> Result<Self, Error> {
        Self::builder().start().await
    }

    /// A cluster with other settings.
    pub fn builder() -> ClusterBuilder {
        let builder =
            ClusterBuilder { nodes: 1, settings: Vec::new(), environment: Environment::default() };
        builder.set("listeners", "PLAINTEXT://127.0.0.1:0")
    }

    /// The value for any Kafka client's `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        self.nodes.iter().map(|node| node.address().to_string()).collect::<Vec<_>>().join(",")
    }

    /// A new client of this cluster.
    pub async fn client(&self) -> klamm::Result<Client> {
        let client = Client::builder().bootstrap_servers(self.bootstrap_servers());
        client.environment(self.environment.clone()).connect().await
    }

    /// The node whose `node.id` is `id`. Ids count from 1.
    ///
    /// # Panics
    ///
    /// If there is no such node.
    #[track_caller]
    pub fn node(&self, id: i32) -> &Node {
        match self.nodes.iter().find(|node| node.id() == id) {
            Some(node) => node,
            None => panic!("this cluster has no node {id}"),
        }
    }
}

/// The settings of a [`Cluster`] that is yet to start.
#[derive(Debug, Clone)]
#[must_use]
pub struct ClusterBuilder {
    nodes: usize,
    settings: Vec<(String, String)>,
    environment: Environment,
}

impl ClusterBuilder {
    /// How many nodes to start. Any number but one is refused, since the broker doesn't replicate.
    pub fn nodes(mut self, count: usize) -> Self {
        self.nodes = count;
        self
    }

    /// Sets a broker setting under Kafka's name. A bad value fails [`start`](Self::start).
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.settings.push((name.into(), value.to_string()));
        self
    }

    /// The network, clock and random numbers of the nodes and their clients. Its disk is not used.
    pub fn environment(mut self, environment: Environment) -> Self {
        self.environment = environment;
        self
    }

    /// Starts the cluster, which serves by the time that this returns.
    pub async fn start(self) -> Result<Cluster, Error> {
        if self.nodes != 1 {
            let reason =
                format!("cannot start {} nodes: this broker runs as a cluster of one", self.nodes);
            return Err(Error::Refused(reason));
        }
        let mut settings = Settings::default();
        self.settings.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        let node = Node::start(settings, self.environment.clone()).await?;
        Ok(Cluster { environment: self.environment, nodes: vec![node] })
    }
}
