//! The broker, spoken to in raw requests, so that these tests don't depend on our client.

mod connections;
mod durability;
mod fetch;
mod fetch_sessions;
pub(crate) mod fixtures;
mod groups;
mod lifecycle;
mod parity;
mod produce;
mod topics;
mod transactions;
