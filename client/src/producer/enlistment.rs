//! The sender's part in a transaction. Under the first protocol the coordinator must know of a
//! partition before its leader gets a batch; under the second (KIP-890) the leader tells it.

use std::collections::BTreeSet;

use futures_util::future::BoxFuture;
use klamm_protocol::ResponseError;
use klamm_protocol::connection::Connection;
use klamm_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnTopic,
};

use super::gate::Pass;
use super::sequence::Identity;
use crate::cluster::{Cluster, Coordinator};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::{TopicPartition, by_topic, wire_name, wire_text};

/// A later one tells the broker that the producer speaks the second protocol.
const LAST_PRODUCE_VERSION_OF_FIRST_PROTOCOL: i16 = 11;
/// Later ones are for brokers.
const LAST_ADD_PARTITIONS_VERSION: i16 = 3;

/// What the sender needs to know of a transaction that begins.
#[derive(Debug)]
pub(crate) struct Opening {
    pub(crate) identity: Identity,
    /// Whom to tell of each partition. `None` under the second protocol.
    pub(crate) coordinator: Option<Coordinator>,
}

#[derive(Debug)]
pub(super) struct Enlistment {
    pub(super) pass: Pass,
    opening: Opening,
    enlisted: BTreeSet<usize>,
    /// The lanes of the request in flight.
    enlisting: Vec<usize>,
}

impl Enlistment {
    pub(super) fn new(pass: Pass, opening: Opening) -> Self {
        Self { pass, opening, enlisted: BTreeSet::new(), enlisting: Vec::new() }
    }

    /// Whether the lane's batches may be sent.
    pub(super) fn includes(&self, lane: usize) -> bool {
        self.opening.coordinator.is_none() || self.enlisted.contains(&lane)
    }

    pub(super) fn newest_produce_version(&self) -> i16 {
        self.opening
            .coordinator
            .as_ref()
            .map_or(i16::MAX, |_| LAST_PRODUCE_VERSION_OF_FIRST_PROTOCOL)
    }

    /// The request for those of `lanes` that the coordinator has not heard of, if one is due.
    pub(super) fn enlist<'a>(
        &mut self,
        cluster: &Cluster,
        is_doomed: impl Fn() -> bool + Send + Sync + 'static,
        lanes: impl Iterator<Item = (usize, &'a TopicPartition)>,
    ) -> Option<BoxFuture<'static, Result<()>>> {
        let coordinator = self.opening.coordinator.clone().filter(|_| self.enlisting.is_empty())?;
        let (lanes, mut partitions): (Vec<_>, Vec<_>) =
            lanes.filter(|(lane, _)| !self.includes(*lane)).unzip();
        self.enlisting = Some(lanes).filter(|lanes| !lanes.is_empty())?;
        partitions.sort();
        let topics = by_topic(partitions.iter().map(|p| (&p.topic, p.partition))).into_iter();
        let topics = topics.map(|(name, numbers)| {
            AddPartitionsToTxnTopic::default().with_name(wire_name(name)).with_partitions(numbers)
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(wire_text(coordinator.key()).into())
            .with_v3_and_below_producer_id(self.opening.identity.id.into())
            .with_v3_and_below_producer_epoch(self.opening.identity.epoch)
            .with_v3_and_below_topics(topics.collect());
        let cluster = cluster.clone();
        Some(Box::pin(async move {
            let attempt = || async {
                // It would open the transaction anew after its abort.
                if is_doomed() {
                    return Ok(());
                }
                coordinator.ask(|connection| add_partitions(connection, &request)).await
            };
            cluster.retry(attempt).await
        }))
    }

    /// The request has ended. If it failed, the transaction is doomed and sends nothing more.
    pub(super) fn on_enlisted(&mut self) {
        self.enlisted.extend(self.enlisting.drain(..));
    }
}

async fn add_partitions(connection: Connection, request: &AddPartitionsToTxnRequest) -> Result<()> {
    let version =
        connection.version::<AddPartitionsToTxnRequest>(0..=LAST_ADD_PARTITIONS_VERSION)?;
    for topic in connection.call(request, version).await?.results_by_topic_v3_and_below {
        // The others are not attempted when one is refused, which says nothing about them.
        let attempted = topic
            .results_by_partition
            .iter()
            .filter(|r| r.partition_error_code != ResponseError::OperationNotAttempted.code());
        for result in attempted {
            let partition = TopicPartition::new(topic.name.as_str(), result.partition_index);
            Error::check(result.partition_error_code).map_err(|error| {
                error.context(format_args!("cannot add {partition} to the transaction"))
            })?;
        }
    }
    Ok(())
}

/// The error of a transaction that `cause` has doomed.
pub(super) fn aborted_by(cause: Error) -> Error {
    use ResponseError::*;
    // These are about this transaction, not about its records.
    let is_passing = matches!(
        cause.kind(),
        ErrorKind::Connection | ErrorKind::TimedOut | ErrorKind::NotAssigned | ErrorKind::Fenced
    ) || matches!(
        cause.response_error(),
        Some(
            OutOfOrderSequenceNumber
                | UnknownProducerId
                | InvalidProducerEpoch
                | InvalidProducerIdMapping
                | InvalidTxnState
                | TransactionAbortable
        )
    );
    cause.aborting(is_passing)
}
