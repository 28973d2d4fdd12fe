//! A Kafka client that is safe by default, simple and fast.
//!
//! A [`Client`] builds all the rest, and a [`Topic`] states a name and its codecs once.
//!
//! ```no_run
//! # async fn run() -> klamm::Result<()> {
//! let kafka = klamm::Client::connect("localhost:9092").await?;
//! let prices = klamm::Topic::<String, i64>::new("prices");
//!
//! let producer = kafka.producer().build().await?;
//! producer.send(prices.record("tea", &350)).await?;
//! producer.close().await?;
//!
//! let mut consumer = kafka.consumer().group("shop").subscribe(&prices).build().await?;
//! loop {
//!     let price = consumer.recv().await?.decode(&prices)?;
//!     println!("{} costs {}", price.key(), price.value());
//! }
//! # }
//! ```
//!
//! For concurrent or exactly-once work, start from [`processor`].

pub mod admin;
pub mod assignor;
pub mod blocking;
mod client;
mod cluster;
pub mod codec;
mod config;
pub mod consumer;
mod error;
mod group;
pub mod lag;
pub mod processor;
pub mod producer;
mod telemetry;
mod topic;
pub mod transaction;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use client::{Client, ClientBuilder};
pub use cluster::CommittedOffset;
#[cfg(feature = "json")]
pub use codec::Json;
pub use config::{Acks, GroupProtocol, Isolation, OffsetReset};
pub use consumer::Consumer;
pub use error::{BoxError, Error, ErrorCode, ErrorKind, Result};
pub use klamm_protocol::Environment;
pub use klamm_protocol::records::{Compression, Header, Headers};
pub use producer::Producer;
pub use topic::{Topic, TopicPartition};
