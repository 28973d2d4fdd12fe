//! The way from a partition's leader to the coordinator, which must vouch for the first write of a
//! transaction there.
//!
//! The transaction may end while the answer is on its way. So the leader notes how far its log is
//! before it asks, and refuses the write if a marker of that producer has come since.

use klamm_protocol::ResponseError;

use super::driver::Coordinator;
use super::shard::Shard;
use super::state::{Protocol, TopicPartition};
use crate::log::Producer;

/// What a write says of itself.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub(crate) transactional_id: &'a str,
    pub(crate) producer: Producer,
    pub(crate) protocol: Protocol,
    /// Whether its client knows the error TRANSACTION_ABORTABLE.
    pub(crate) knows_abortable: bool,
}

impl Coordinator {
    /// For each of `partitions`, whether it is durably part of the open transaction. Under the
    /// second protocol, asking makes it so.
    pub(crate) async fn vouch(
        &self,
        claim: Claim<'_>,
        partitions: &[TopicPartition],
    ) -> Vec<Result<(), ResponseError>> {
        let Claim { transactional_id: id, producer, protocol, knows_abortable } = claim;
        let ask = |shard: &mut Shard, _: &_| match protocol {
            Protocol::V1 => partitions.iter().map(|p| shard.verify(id, producer, p)).collect(),
            Protocol::V2 => vec![shard.add(id, producer, partitions, protocol); partitions.len()],
        };
        let answers = self.apply(id, ask).await.durable().await;
        let for_a_write = |error| match error {
            ResponseError::ProducerFenced => ResponseError::InvalidProducerEpoch,
            ResponseError::TransactionAbortable if !knows_abortable => {
                ResponseError::InvalidTxnState
            }
            error => error,
        };
        let answers = answers.unwrap_or_else(|error| vec![Err(error); partitions.len()]);
        answers.into_iter().map(|answer| answer.map_err(for_a_write)).collect()
    }
}
