//! What a partition remembers of each producer, so that a batch is stored once and in order, and
//! only in a transaction that will get its marker. It changes only for batches that are in the log,
//! so replaying the log restores it.

use std::collections::{BTreeMap, VecDeque};

use klamm_protocol::records::{Attributes, BatchHeader, sequence_after};

use super::marker::{EndMarker, Producer};
use super::transactions::{Aborted, Transactions};

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;
/// Kafka's default `producer.id.expiration.ms`.
const EXPIRY_MS: i64 = 24 * 60 * 60 * 1000;

#[derive(Debug, Default)]
pub(crate) struct Producers {
    by_id: BTreeMap<i64, History>,
    transactions: Transactions,
    /// Silent producers are forgotten whenever their number doubles, which needs no timer.
    sweep_at: usize,
    has_forgotten: bool,
}

#[derive(Debug)]
struct History {
    epoch: i16,
    /// The last ones of this epoch, oldest first.
    batches: VecDeque<BatchHeader>,
    /// The offset of its last marker and the epoch of the coordinator that wrote it, or -1.
    marker_offset: i64,
    coordinator_epoch: i32,
    last_timestamp: i64,
    /// By the broker's clock, since a producer's timestamps may be of any age.
    active_ms: i64,
}

/// The coordinator's word that a batch belongs to an open transaction. A later marker voids it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clearance {
    /// Where the log ended, and in which epoch, before the coordinator was asked.
    pub(crate) log_end: i64,
    pub(crate) leader_epoch: i32,
    /// Whether each of the producer's transactions has an epoch of its own.
    pub(crate) new_epoch: bool,
}

/// What to do with a batch that is in order.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Append,
    /// It is in the log already, with this header.
    Duplicate(BatchHeader),
}

/// Why a batch can't follow its producer's earlier ones.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SequenceError {
    #[error("its producer epoch is {given}, and epoch {current} has written since")]
    StaleEpoch { given: i16, current: i16 },
    #[error("its sequence number is {given}, and {expected} is next")]
    OutOfOrder { given: i32, expected: i32 },
    #[error("it is not known to be part of an open transaction")]
    NotCleared,
    #[error("it is not transactional, and its producer has a transaction open")]
    InTransaction,
    #[error("its coordinator epoch is {given}, and epoch {current} has written since")]
    StaleCoordinator { given: i32, current: i32 },
}

/// A producer as an operator sees it. What is unknown is -1.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ActiveProducer {
    pub(crate) producer: Producer,
    pub(crate) last_sequence: i32,
    pub(crate) last_timestamp: i64,
    pub(crate) coordinator_epoch: i32,
    pub(crate) transaction_start: Option<i64>,
}

impl Producers {
    /// Decides on a batch that would go at `log_end`.
    pub(super) fn admit(
        &self,
        batch: &BatchHeader,
        log_end: i64,
        clearance: Option<Clearance>,
    ) -> Result<Admission, SequenceError> {
        if batch.producer_id < 0 {
            return Ok(Admission::Append);
        }
        let history = self.by_id.get(&batch.producer_id);
        history.map_or(Ok(()), |history| history.check_epoch(batch.producer_epoch))?;
        self.check_transaction(batch, history, clearance)?;
        let expected = match history {
            // A producer that is known to be new here has overtaken its first batch. Storing this
            // one would shut that one out for good.
            None if log_end == 0 => 0,
            None if clearance.is_some_and(|given| given.new_epoch || !self.has_forgotten) => 0,
            // The producer may have been forgotten.
            None => return Ok(Admission::Append),
            Some(history) if batch.producer_epoch > history.epoch => 0,
            Some(history) => match history.original_of(batch) {
                Some(original) => return Ok(Admission::Duplicate(*original)),
                None => sequence_after(history.last_sequence(), 1),
            },
        };
        match batch.base_sequence {
            given if given == expected => Ok(Admission::Append),
            given => Err(SequenceError::OutOfOrder { given, expected }),
        }
    }

    pub(super) fn admit_marker(&self, marker: &EndMarker) -> Result<(), SequenceError> {
        let Producer { id, epoch } = marker.producer;
        let Some(history) = self.by_id.get(&id) else { return Ok(()) };
        // What is open in a bumping marker's own epoch is the next transaction.
        let is_bumped = marker.bumps_epoch && self.transactions.start_of(id).is_some();
        history.check_epoch(epoch.saturating_sub(is_bumped.into()))?;
        match (marker.coordinator_epoch, history.coordinator_epoch) {
            (given, current) if given < current => {
                Err(SequenceError::StaleCoordinator { given, current })
            }
            _ => Ok(()),
        }
    }

    /// Takes in a batch that is now in the log, and gives what its `marker` aborts.
    pub(super) fn observe(
        &mut self,
        batch: &BatchHeader,
        marker: Option<EndMarker>,
        now_ms: i64,
    ) -> Option<Aborted> {
        let (id, offset) = (batch.producer_id, batch.base_offset);
        if id < 0 {
            return None;
        }
        self.by_id.entry(id).or_insert_with(History::new).observe(batch, marker, now_ms);
        self.sweep(now_ms);
        let flags = batch.attributes;
        if flags.has(Attributes::TRANSACTIONAL) && !flags.has(Attributes::CONTROL) {
            self.transactions.extend(id, offset);
        }
        self.transactions.end(id, marker?.outcome, offset)
    }

    pub(super) fn settle(&mut self, high_watermark: i64) -> i64 {
        self.transactions.settle(high_watermark)
    }

    pub(super) fn describe(&self) -> Vec<ActiveProducer> {
        let describe = |(&id, history): (_, &History)| ActiveProducer {
            producer: Producer { id, epoch: history.epoch },
            last_sequence: history.last_sequence(),
            last_timestamp: history.last_timestamp,
            coordinator_epoch: history.coordinator_epoch,
            transaction_start: self.transactions.start_of(id),
        };
        self.by_id.iter().map(describe).collect()
    }

    /// Only a batch that opens a transaction here needs a clearance.
    fn check_transaction(
        &self,
        batch: &BatchHeader,
        history: Option<&History>,
        clearance: Option<Clearance>,
    ) -> Result<(), SequenceError> {
        let is_open = self.transactions.start_of(batch.producer_id).is_some();
        if !batch.attributes.has(Attributes::TRANSACTIONAL) {
            return if is_open { Err(SequenceError::InTransaction) } else { Ok(()) };
        }
        let goes_on = is_open && history.is_some_and(|known| known.epoch == batch.producer_epoch);
        let last_marker = history.map_or(-1, |history| history.marker_offset);
        let is_cleared = clearance.is_some_and(|clearance| last_marker < clearance.log_end);
        if goes_on || is_cleared { Ok(()) } else { Err(SequenceError::NotCleared) }
    }

    fn sweep(&mut self, now_ms: i64) {
        let before = self.by_id.len();
        if before > self.sweep_at {
            self.by_id.retain(|&id, history| {
                now_ms - history.active_ms < EXPIRY_MS || self.transactions.start_of(id).is_some()
            });
            self.has_forgotten |= self.by_id.len() < before;
            self.sweep_at = self.by_id.len() * 2;
        }
    }
}

impl History {
    fn new() -> Self {
        Self {
            epoch: -1,
            batches: VecDeque::new(),
            marker_offset: -1,
            coordinator_epoch: -1,
            last_timestamp: -1,
            active_ms: -1,
        }
    }

    fn observe(&mut self, batch: &BatchHeader, marker: Option<EndMarker>, now_ms: i64) {
        if self.epoch != batch.producer_epoch {
            self.epoch = batch.producer_epoch;
            self.batches.clear();
        }
        (self.last_timestamp, self.active_ms) = (batch.max_timestamp, now_ms);
        if let Some(marker) = marker {
            self.marker_offset = batch.base_offset;
            self.coordinator_epoch = marker.coordinator_epoch;
        } else if batch.base_sequence >= 0 {
            if self.batches.len() == REMEMBERED_BATCHES {
                self.batches.pop_front();
            }
            self.batches.push_back(*batch);
        }
    }

    fn check_epoch(&self, given: i16) -> Result<(), SequenceError> {
        let current = self.epoch;
        if given < current { Err(SequenceError::StaleEpoch { given, current }) } else { Ok(()) }
    }

    fn original_of(&self, batch: &BatchHeader) -> Option<&BatchHeader> {
        let sequences = |batch: &BatchHeader| (batch.base_sequence, batch.last_sequence());
        self.batches.iter().rfind(|stored| sequences(stored) == sequences(batch))
    }

    fn last_sequence(&self) -> i32 {
        self.batches.back().map_or(-1, BatchHeader::last_sequence)
    }
}

#[cfg(test)]
mod tests;
