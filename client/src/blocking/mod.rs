//! The client for programs without an async runtime. Each call waits for its async namesake.
//!
//! A client has one thread of its own, which sends, fetches and heartbeats between calls. On a
//! thread that belongs to a Tokio runtime, every call that would wait is an error instead.

mod consumer;
mod producer;
mod runtime;

pub use consumer::Consumer;
pub use producer::Producer;
use runtime::Runtime;

use crate::admin::Admin;
use crate::client::ClientBuilder;
use crate::consumer::ConsumerBuilder;
use crate::error::Result;
use crate::producer::ProducerBuilder;

/// A handle to a Kafka cluster. Clones are cheap, and share connections, metadata and the thread.
#[derive(Debug, Clone)]
pub struct Client {
    inner: crate::Client,
    runtime: Runtime,
}

impl Client {
    /// Connects with default settings. `bootstrap_servers` is a list such as `a:9092,b:9092`.
    pub fn connect(bootstrap_servers: impl AsRef<str>) -> Result<Self> {
        Self::connect_with(crate::Client::builder().bootstrap_servers(bootstrap_servers))
    }

    /// Connects with the settings of a [`klamm::Client::builder`](crate::Client::builder).
    pub fn connect_with(settings: ClientBuilder) -> Result<Self> {
        let runtime = Runtime::start()?;
        Ok(Self { inner: runtime.wait(settings.connect())?, runtime })
    }

    /// Starts a producer with the client's settings.
    pub fn producer(&self) -> Result<Producer> {
        self.producer_with(|settings| settings)
    }

    /// Starts a producer with the settings that `configure` makes.
    pub fn producer_with(
        &self,
        configure: impl FnOnce(ProducerBuilder) -> ProducerBuilder,
    ) -> Result<Producer> {
        let inner = self.runtime.wait(configure(self.inner.producer()).build())?;
        Ok(Producer::new(inner, self.runtime.clone()))
    }

    /// Starts a consumer with the group, topics and other settings that `configure` gives it.
    pub fn consumer(
        &self,
        configure: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder,
    ) -> Result<Consumer> {
        let inner = self.runtime.wait(configure(self.inner.consumer()).build())?;
        Ok(Consumer::new(inner, self.runtime.clone()))
    }

    /// Makes admin calls, as in `kafka.admin(async |admin| admin.list_topics().await)`.
    pub fn admin<T>(&self, calls: impl AsyncFnOnce(&Admin) -> Result<T>) -> Result<T> {
        self.runtime.wait(async { calls(&self.inner.admin()).await })
    }
}
