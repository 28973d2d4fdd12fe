//! A Kafka broker for tests, development and small installations.
//!
//! A [`Cluster`] runs inside a test, in memory and on a free port. A [`Broker`] is one node, with
//! [`Settings`] and a data directory of your choosing.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = klamm_broker::Cluster::builder().set("num.partitions", 4).start().await?;
//! let kafka = cluster.client().await?;
//!
//! cluster.node(1).cut_power().await;
//! cluster.node(1).restart().await?;
//! # Ok(())
//! # }
//! ```

mod api;
mod broker;
mod controller;
mod coordinator;
mod embedded;
mod error;
mod group;
mod log;
mod metadata;
mod replica;
mod server;
mod settings;
mod tasks;
mod transaction;

pub use broker::Broker;
pub use embedded::{Cluster, ClusterBuilder, Node};
pub use error::Error;
pub use klamm_protocol::environment::MemoryDisk;
pub use klamm_protocol::{Address, Environment};
pub use log::StorageError;
pub use settings::{InvalidSetting, Settings};
