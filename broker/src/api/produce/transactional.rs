//! A batch that would open a transaction in its partition waits for its coordinator's word.

use std::sync::Arc;

use klamm_protocol::ResponseError::{self, *};

use crate::log::{Clearance, Producer};
use crate::replica::{Acks, Rejection, Replica, ValidBatch};
use crate::transaction::{Claim, Coordinator, Protocol};

const ABORTABLE_SINCE: i16 = 11;
const V2_SINCE: i16 = 12;

/// A batch that is not written yet.
pub(super) struct Opening {
    /// Its place in the request, by topic and by partition.
    pub(super) place: (usize, usize),
    pub(super) replica: Arc<Replica>,
    pub(super) batch: ValidBatch,
    pub(super) acks: Acks,
}

/// One answer for each of `openings`, of which there is at least one.
pub(super) async fn clear(
    coordinator: &Coordinator,
    transactional_id: Option<&str>,
    openings: &[Opening],
    version: i16,
) -> Vec<Result<Clearance, Rejection>> {
    let refuse_all = |error, message| vec![Err(Rejection::new(error, message)); openings.len()];
    let Some(transactional_id) = transactional_id else {
        let message = "a transactional batch needs a request with a transactional id";
        return refuse_all(TransactionalIdAuthorizationFailed, message);
    };
    let producer = Producer::of(openings[0].batch.header());
    if openings.iter().any(|opening| Producer::of(opening.batch.header()) != producer) {
        let message = "the transactional batches of one request must have one producer";
        return refuse_all(InvalidProducerIdMapping, message);
    }
    let (protocol, knows_abortable) = (Protocol::of(version, V2_SINCE), version >= ABORTABLE_SINCE);
    let claim = Claim { transactional_id, producer, protocol, knows_abortable };

    coordinator.await_completion(transactional_id).await;
    let (clearances, partitions): (Vec<_>, Vec<_>) = (openings.iter())
        .map(|Opening { replica, .. }| {
            let partition = (replica.topic().to_owned(), replica.index());
            (replica.clearance(protocol == Protocol::V2), partition)
        })
        .unzip();
    let answers = coordinator.vouch(claim, &partitions).await.into_iter().zip(clearances);
    let cleared = answers.map(|(answer, clearance)| answer.map(|()| clearance));
    cleared.map(|cleared| cleared.map_err(|error| explain(error, protocol))).collect()
}

fn explain(error: ResponseError, protocol: Protocol) -> Rejection {
    let message = match error {
        InvalidTxnState | TransactionAbortable => "the partition is not in an open transaction",
        InvalidProducerEpoch => "the transaction is over, or a newer producer has its id",
        InvalidProducerIdMapping => "the transactional id is unknown, or has another producer id",
        ConcurrentTransactions if protocol == Protocol::V2 => {
            "the last transaction is still ending"
        }
        // Producers retry none of these in answer to a Produce, but they do retry this one.
        ConcurrentTransactions
        | NotCoordinator
        | CoordinatorNotAvailable
        | CoordinatorLoadInProgress => {
            let message = format!("the transaction's coordinator cannot vouch for it now: {error}");
            return Rejection::new(NotEnoughReplicas, message);
        }
        _ => return error.into(),
    };
    Rejection::new(error, message)
}
