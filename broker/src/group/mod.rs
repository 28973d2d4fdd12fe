//! The group coordinator: membership and committed offsets, kept in `__consumer_offsets`.
//!
//! Each partition of that topic has a [`Shard`], a state machine that changes at once and writes
//! down what it did. No answer leaves a shard until all that it wrote before is durable, so nobody
//! learns of a change that a crash could undo. If a write fails, the shard is loaded afresh.

mod classic;
mod context;
mod coordinator;
mod deadlines;
mod driver;
mod journal;
mod offsets;
mod record;
mod shard;
mod tenure;

pub(crate) use classic::{Identity, Join};
pub(crate) use coordinator::Coordinator;
pub(crate) use offsets::{Commit, Offsets};
pub(crate) use record::Committed;
pub(crate) use shard::Shard;

#[cfg(test)]
mod tests;
