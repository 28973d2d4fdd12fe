//! Listeners and connections: frames in, frames out, in order and within bounds. What a request
//! means is the [`Service`]'s business.

mod activity;
mod connection;
mod outbox;
mod reply;
#[cfg(target_os = "linux")]
mod sendfile;

use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::Environment;
use klamm_protocol::environment::Listener;
use tokio::sync::Semaphore;

use crate::settings::Settings;
use crate::tasks::Tasks;
use connection::Connection;
pub(crate) use reply::{Call, Reply, Service};

/// The pause after a failed accept, which usually means that file descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// Serves a node's listeners, which share one limit on connections.
#[derive(Debug)]
pub(crate) struct Server<S> {
    environment: Environment,
    settings: Arc<Settings>,
    tasks: Tasks,
    service: S,
    vacancies: Arc<Semaphore>,
}

impl<S: Service> Server<S> {
    pub(crate) fn new(
        environment: Environment,
        settings: Arc<Settings>,
        tasks: Tasks,
        service: S,
    ) -> Arc<Self> {
        let vacancies =
            Arc::new(Semaphore::new(settings.max_connections.min(Semaphore::MAX_PERMITS)));
        Arc::new(Self { environment, settings, tasks, service, vacancies })
    }

    /// Accepts connections on `listener` until the node ends.
    pub(crate) fn serve(self: &Arc<Self>, name: &str, listener: Box<dyn Listener>) {
        self.tasks.spawn(self.clone().accept(name.into(), listener));
    }

    async fn accept(self: Arc<Self>, name: Arc<str>, listener: Box<dyn Listener>) {
        loop {
            let (socket, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection on listener {name}: {error}");
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                    continue;
                }
            };
            if self.vacancies.available_permits() == 0 {
                tracing::warn!("{peer} must wait: as many are connected as max.connections allows");
            }
            let Ok(place) = self.vacancies.clone().acquire_owned().await else { return };
            let (server, listener) = (self.clone(), name.clone());
            self.tasks.spawn(async move {
                let Self { environment, settings, service, .. } = &*server;
                Connection { environment, settings, service, listener, peer }.run(socket).await;
                drop(place);
            });
        }
    }
}

#[cfg(test)]
mod tests;
