//! One node, put together. It accepts no connection until it has recovered, and when it ends, all
//! of its tasks and sockets end before its data directory is let go.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use klamm_protocol::environment::Listener;
use klamm_protocol::{Address, Environment, StrBytes};
use tokio::sync::watch;

use crate::api::{FetchSessions, Services};
use crate::controller::{Controller, Draft, Intent};
use crate::coordinator::Node;
use crate::error::Error;
use crate::group;
use crate::log::DataDirectory;
use crate::metadata::Image;
use crate::replica::Replicas;
use crate::server::Server;
use crate::settings::{Endpoint, Settings};
use crate::tasks::Tasks;
use crate::transaction::{self, Partitions, ProducerIds};

/// A running broker. Dropping it is like [`kill`](Self::kill), without the wait.
#[derive(Debug)]
pub struct Broker {
    /// There is at least one.
    ports: Vec<Port>,
    cluster_id: StrBytes,
    parts: Parts,
}

impl Broker {
    /// Binds the listeners, recovers the data directory or makes one, and begins to serve.
    pub async fn start(settings: Settings, environment: Environment) -> Result<Self, Error> {
        settings.check().map_err(Error::Refused)?;
        let (ports, listeners) = listen(&settings, &environment).await?;
        let parts = Parts::open(Arc::new(settings), environment).await?;
        if let Err(error) = parts.recover(&ports).await {
            parts.end().await;
            return Err(error);
        }
        log_limits(&parts.settings);
        parts.serve(&ports, listeners);
        Ok(Self { ports, cluster_id: parts.controller.image().cluster_id().clone(), parts })
    }

    /// Where clients reach its first listener.
    pub fn address(&self) -> &Address {
        &self.ports[0].advertised
    }

    /// The id that the cluster was given when its data directory was new.
    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    /// Waits until the broker can no longer keep its records or its metadata, and tells why.
    pub async fn failed(&self) -> Error {
        let Parts { directory, controller, .. } = &self.parts;
        tokio::select! {
            biased;
            error = directory.failure() => error.into(),
            cause = controller.failure() => metadata_error(directory, cause),
        }
    }

    /// Closes every connection and syncs every log, so that the next start has nothing to recover.
    pub async fn stop(self) -> Result<(), Error> {
        self.parts.end().await;
        Ok(self.parts.replicas.close().await?)
    }

    /// Ends at once, as a killed process would. What was written stays, but nothing more is synced.
    pub async fn kill(self) {
        self.parts.end().await;
    }

    /// Its settings, with each port that was left to chance fixed as it fell.
    pub(crate) fn settings_for_restart(&self) -> Settings {
        let mut settings = Settings::clone(&self.parts.settings);
        self.ports.iter().for_each(|port| settings.pin_port(&port.name, port.bound.port()));
        settings
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if !self.parts.tasks.have_ended()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            // This keeps the directory locked until the last write is over.
            let parts = self.parts.clone();
            runtime.spawn(async move { parts.end().await });
        }
        self.parts.tasks.cancel();
    }
}

/// A listener that has been bound.
#[derive(Debug)]
struct Port {
    name: String,
    bound: SocketAddr,
    advertised: Address,
}

async fn listen(
    settings: &Settings,
    environment: &Environment,
) -> Result<(Vec<Port>, Vec<Box<dyn Listener>>), Error> {
    let (mut ports, mut listeners) = (Vec::new(), Vec::new());
    for endpoint @ Endpoint { name, address } in
        settings.client_listeners().map_err(Error::Refused)?
    {
        let failed = |cause| Error::Listen { address: address.clone(), cause };
        let listener = environment.network.listen(address).await.map_err(failed)?;
        let bound = listener.local_address().map_err(failed)?;
        ports.push(Port {
            name: name.clone(),
            bound,
            advertised: settings.advertised(endpoint, bound),
        });
        listeners.push(listener);
    }
    Ok((ports, listeners))
}

#[derive(Debug, Clone)]
struct Parts {
    environment: Environment,
    settings: Arc<Settings>,
    tasks: Tasks,
    directory: Arc<DataDirectory>,
    controller: Controller,
    replicas: Replicas,
}

impl Parts {
    async fn open(settings: Arc<Settings>, environment: Environment) -> Result<Self, Error> {
        let tasks = Tasks::default();
        let environment = tasks.track(environment);
        let open = {
            let (environment, settings) = (environment.clone(), settings.clone());
            move || DataDirectory::open(&environment, &settings.data_directory, settings.node_id)
        };
        let directory = Arc::new(environment.run_blocking(open).await?);
        let controller =
            match Controller::start(&environment, &settings, &tasks, &directory.controller_path())
                .await
            {
                Ok(controller) => controller,
                Err(cause) => {
                    tasks.end().await;
                    return Err(metadata_error(&directory, cause));
                }
            };
        let replicas = Replicas::new(environment.clone(), settings.clone(), directory.clone());
        Ok(Self { environment, settings, tasks, directory, controller, replicas })
    }

    /// Joins the cluster, and brings the replicas up to its metadata.
    async fn recover(&self, ports: &[Port]) -> Result<(), Error> {
        let Self { environment, settings, directory, controller, .. } = self;
        // A directory that has been in a cluster must not found another if its metadata is lost.
        let may_form = directory.cluster_id().is_none();
        let join = |draft: &mut Draft<'_>| {
            let cluster_id = draft.cluster_id(may_form)?;
            let endpoints = ports.iter().map(|port| (port.name.clone(), port.advertised.clone()));
            draft.register_broker(settings.node_id, endpoints.collect(), settings.rack.clone());
            Ok(cluster_id)
        };
        let joined = controller.agree(Intent::Apply, join).await.flatten();
        let cluster_id =
            joined.map_err(|refusal| metadata_error(directory, io::Error::other(refusal)))?;
        let directory = directory.clone();
        environment.run_blocking(move || directory.bind_cluster_id(&cluster_id)).await?;

        let mut agreed = controller.agreed();
        let image = agreed.borrow_and_update().clone();
        self.replicas.apply(&image).await?;
        controller.serve(image);
        self.tasks.spawn(self.clone().follow(agreed));
        Ok(())
    }

    /// Serves each agreed image once the replicas are ready for it.
    async fn follow(self, mut agreed: watch::Receiver<Arc<Image>>) {
        while agreed.changed().await.is_ok() {
            let image = agreed.borrow_and_update().clone();
            match self.replicas.apply(&image).await {
                Ok(()) => self.controller.serve(image),
                Err(error) => tracing::error!("cannot act on a change of metadata: {error}"),
            }
        }
    }

    fn serve(&self, ports: &[Port], listeners: Vec<Box<dyn Listener>>) {
        let Self { environment, settings, tasks, controller, replicas, .. } = self.clone();
        let node = Node {
            environment: environment.clone(),
            settings: settings.clone(),
            tasks: tasks.clone(),
            controller: controller.clone(),
            replicas: replicas.clone(),
        };
        let groups = Arc::new(group::Coordinator::start(node.clone(), |_| Default::default()));
        let partitions = Partitions { replicas: replicas.clone(), groups: groups.clone() };
        let services = Services {
            environment: environment.clone(),
            settings: settings.clone(),
            fetch_sessions: FetchSessions::new(settings.fetch_session_slots).into(),
            producer_ids: ProducerIds::new(controller.clone()),
            controller,
            replicas,
            groups,
            transactions: transaction::Coordinator::writing_to(node, partitions),
        };
        let server = Server::new(environment, settings, tasks, Arc::new(services));
        for (port, listener) in ports.iter().zip(listeners) {
            server.serve(&port.name, listener);
        }
    }

    async fn end(&self) {
        self.tasks.cancel();
        self.controller.stop().await;
        self.tasks.end().await;
    }
}

fn metadata_error(directory: &DataDirectory, cause: io::Error) -> Error {
    Error::Metadata { path: directory.controller_path(), cause }
}

fn log_limits(settings: &Settings) {
    let ignored: Vec<_> = settings.ignored().collect();
    if !ignored.is_empty() {
        tracing::warn!("these settings have no effect on this broker: {ignored:?}");
    }
    for name in &settings.controller_listeners {
        tracing::info!("listener {name:?} is not bound: a lone controller has no peers to hear");
    }
    tracing::info!(
        "retention and compaction are not enforced: records stay until their topic is deleted"
    );
}
