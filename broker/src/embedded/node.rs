//! A broker that a test can bring down and up again. Its disk and its port outlast it.

use std::sync::Arc;

use klamm_protocol::environment::MemoryDisk;
use klamm_protocol::{Address, Environment};
use tokio::sync::Mutex;

use crate::broker::Broker;
use crate::error::Error;
use crate::settings::Settings;

/// One broker of a [`Cluster`](super::Cluster). Bringing down a node that is down does no harm.
#[derive(Debug)]
pub struct Node {
    address: Address,
    settings: Settings,
    environment: Environment,
    machine: Mutex<Machine>,
}

#[derive(Debug)]
struct Machine {
    disk: MemoryDisk,
    broker: Option<Broker>,
}

impl Node {
    pub(super) async fn start(settings: Settings, environment: Environment) -> Result<Self, Error> {
        let disk = MemoryDisk::new();
        let broker = boot(settings, &environment, &disk).await?;
        Ok(Self {
            address: broker.address().clone(),
            settings: broker.settings_for_restart(),
            environment,
            machine: Mutex::new(Machine { disk, broker: Some(broker) }),
        })
    }

    /// Its `node.id`.
    pub fn id(&self) -> i32 {
        self.settings.node_id.0
    }

    /// Where clients reach it, before and after a restart.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Ends it as `kill -9` would: its sockets close, and all that it wrote stays on its disk.
    pub async fn kill(&self) {
        self.machine.lock().await.halt(MemoryDisk::crash).await;
    }

    /// Like [`kill`](Self::kill), but its disk also loses whatever was not synced.
    pub async fn cut_power(&self) {
        self.machine.lock().await.halt(|disk| disk.lose_power(None)).await;
    }

    /// Stops it cleanly.
    pub async fn stop(&self) -> Result<(), Error> {
        self.machine.lock().await.stop().await
    }

    /// Starts it again on the same disk and port. If it is running, it is first stopped cleanly.
    pub async fn restart(&self) -> Result<(), Error> {
        let mut machine = self.machine.lock().await;
        machine.stop().await?;
        machine.broker = Some(boot(self.settings.clone(), &self.environment, &machine.disk).await?);
        Ok(())
    }
}

impl Machine {
    async fn halt(&mut self, cut_off: fn(&MemoryDisk) -> MemoryDisk) {
        // The tasks end first, so that none lives to tell a client of the failing disk.
        if let Some(broker) = self.broker.take() {
            broker.kill().await;
        }
        self.disk = cut_off(&self.disk);
    }

    async fn stop(&mut self) -> Result<(), Error> {
        match self.broker.take() {
            Some(broker) => broker.stop().await,
            None => Ok(()),
        }
    }
}

async fn boot(
    settings: Settings,
    environment: &Environment,
    disk: &MemoryDisk,
) -> Result<Broker, Error> {
    let mut environment = environment.clone();
    environment.disk = Arc::new(disk.clone());
    Broker::start(settings, environment).await
}
