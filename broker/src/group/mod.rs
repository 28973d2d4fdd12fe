//! The group coordinator: membership and committed offsets, kept in `__consumer_offsets`.
//! Each partition of that topic has a [`Shard`].

mod classic;
mod consumer;
mod context;
mod driver;
mod membership;
mod offsets;
mod record;
mod shard;
mod transactions;

pub(crate) use classic::Join;
pub(crate) use consumer::Heartbeat;
pub(crate) use context::Identity;
pub(crate) use driver::Coordinator;
pub(crate) use offsets::{Commit, Offsets};
pub(crate) use record::Committed;
pub(crate) use shard::Shard;

#[cfg(test)]
mod tests;
