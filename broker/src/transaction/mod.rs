//! The transaction coordinator, which keeps its state in `__transaction_state`.
//!
//! A transaction is decided once its prepare record is durable. Its markers are then written, again
//! after each crash if need be, and only when every partition holds one is it recorded as complete.
//!
//! Coordinators and partitions meet in two places, each the shape of a request between brokers:
//! `verification` (AddPartitionsToTxn) and `markers` (WriteTxnMarkers).

mod driver;
mod markers;
mod producer_ids;
mod record;
mod shard;
mod state;
mod verification;

pub(crate) use driver::Coordinator;
pub(crate) use markers::Partitions;
pub(crate) use producer_ids::ProducerIds;
pub(crate) use shard::Shard;
pub(crate) use state::{Protocol, State, Transaction};
pub(crate) use verification::Claim;

#[cfg(test)]
mod tests;
