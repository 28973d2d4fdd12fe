//! Kafka on the wire, shared by Klamm's client and broker: frames, record batches, compression,
//! connections, and the [`Environment`] through which both reach the outside world.
//!
//! Programs that produce and consume want the `klamm` crate instead.

mod address;
mod api;
pub mod connection;
pub mod environment;
pub mod frame;
pub mod records;

pub use address::{Address, InvalidAddress};
pub use api::Api;
pub use environment::Environment;
pub use kafka_protocol::ResponseError;
pub use kafka_protocol::messages;
pub use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, Message, Request, StrBytes, VersionRange,
};
pub use uuid::Uuid;
