//! What a partition remembers of each idempotent producer, so that a batch is stored once and in
//! order. It changes only for batches that are in the log, so replaying the log restores it.

use std::collections::{BTreeMap, VecDeque};

use klamm_protocol::records::{BatchHeader, sequence_after};

/// As many as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;
/// Kafka's default `producer.id.expiration.ms`.
const EXPIRY_MS: i64 = 24 * 60 * 60 * 1000;

#[derive(Debug, Default)]
pub(crate) struct Producers {
    by_id: BTreeMap<i64, Producer>,
    /// Silent producers are forgotten whenever their number doubles, which needs no timer.
    sweep_at: usize,
}

#[derive(Debug)]
struct Producer {
    epoch: i16,
    /// The last ones of this epoch, oldest first.
    batches: VecDeque<BatchHeader>,
    /// By the broker's clock, since a producer's timestamps may be of any age.
    active_ms: i64,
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
}

impl Producers {
    /// Decides on a batch that would go at `log_end`.
    pub(super) fn admit(
        &self,
        batch: &BatchHeader,
        log_end: i64,
    ) -> Result<Admission, SequenceError> {
        let expected = match self.by_id.get(&batch.producer_id) {
            _ if batch.producer_id < 0 => return Ok(Admission::Append),
            // Nothing was ever written here, so the batch has overtaken the producer's first.
            // Storing it would shut that one out for good.
            None if log_end == 0 => 0,
            // The producer may have been forgotten.
            None => return Ok(Admission::Append),
            Some(producer) if batch.producer_epoch < producer.epoch => {
                let (given, current) = (batch.producer_epoch, producer.epoch);
                return Err(SequenceError::StaleEpoch { given, current });
            }
            Some(producer) if batch.producer_epoch > producer.epoch => 0,
            Some(producer) => match producer.original_of(batch) {
                Some(original) => return Ok(Admission::Duplicate(*original)),
                None => producer.next_sequence(),
            },
        };
        match batch.base_sequence {
            given if given == expected => Ok(Admission::Append),
            given => Err(SequenceError::OutOfOrder { given, expected }),
        }
    }

    /// Takes in a batch that is now in the log.
    pub(super) fn observe(&mut self, batch: &BatchHeader, now_ms: i64) {
        if batch.producer_id < 0 {
            return;
        }
        let epoch = batch.producer_epoch;
        let new = || Producer { epoch, batches: VecDeque::new(), active_ms: now_ms };
        let producer = self.by_id.entry(batch.producer_id).or_insert_with(new);
        if producer.epoch != epoch {
            *producer = new();
        }
        if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.pop_front();
        }
        producer.batches.push_back(*batch);
        producer.active_ms = now_ms;

        if self.by_id.len() > self.sweep_at {
            self.by_id.retain(|_, producer| now_ms - producer.active_ms < EXPIRY_MS);
            self.sweep_at = self.by_id.len() * 2;
        }
    }
}

impl Producer {
    fn original_of(&self, batch: &BatchHeader) -> Option<&BatchHeader> {
        let sequences = |batch: &BatchHeader| (batch.base_sequence, batch.last_sequence());
        self.batches.iter().rfind(|stored| sequences(stored) == sequences(batch))
    }

    fn next_sequence(&self) -> i32 {
        self.batches.back().map_or(0, |last| sequence_after(last.last_sequence(), 1))
    }
}

#[cfg(test)]
mod tests {
    use super::SequenceError::*;
    use super::*;

    fn batch(producer_epoch: i16, base_sequence: i32, count: i32) -> BatchHeader {
        BatchHeader {
            base_offset: base_sequence.into(),
            last_offset_delta: count - 1,
            producer_id: 7,
            producer_epoch,
            base_sequence,
            ..BatchHeader::EMPTY
        }
    }

    fn after(batches: impl IntoIterator<Item = BatchHeader>) -> Producers {
        let mut producers = Producers::default();
        batches.into_iter().for_each(|batch| producers.observe(&batch, 0));
        producers
    }

    #[test]
    fn first_batch_of_an_empty_partition_must_start_at_zero() {
        let admit = |sequence, log_end| after([]).admit(&batch(0, sequence, 1), log_end);
        assert_eq!(admit(3, 0), Err(OutOfOrder { given: 3, expected: 0 }));
        assert_eq!(admit(0, 0), Ok(Admission::Append));
        assert_eq!(admit(3, 1), Ok(Admission::Append));
    }

    #[test]
    fn only_the_last_five_batches_are_known_as_duplicates() {
        let producers = after((0..6).map(|n| batch(0, n * 2, 2)));
        for stored in (1..6).map(|n| batch(0, n * 2, 2)) {
            assert_eq!(producers.admit(&stored, 12), Ok(Admission::Duplicate(stored)));
        }
        for (given, count) in [(0, 2), (10, 3), (11, 1), (13, 1)] {
            let refused = producers.admit(&batch(0, given, count), 12);
            assert_eq!(refused, Err(OutOfOrder { given, expected: 12 }));
        }
    }

    #[test]
    fn new_epoch_starts_at_zero_and_fences_the_old() {
        let producers = after([batch(0, 0, 2)]);
        assert_eq!(producers.admit(&batch(1, 2, 1), 2), Err(OutOfOrder { given: 2, expected: 0 }));
        assert_eq!(producers.admit(&batch(1, 0, 2), 2), Ok(Admission::Append));
        let producers = after([batch(0, 0, 2), batch(1, 0, 1)]);
        assert_eq!(producers.admit(&batch(0, 0, 2), 3), Err(StaleEpoch { given: 0, current: 1 }));
    }

    #[test]
    fn sequence_wraps_to_zero_between_batches_and_within_one() {
        for (count, next) in [(2, 0), (5, 3)] {
            let last = batch(0, i32::MAX - 1, count);
            assert_eq!(after([last]).admit(&batch(0, next, 1), 9), Ok(Admission::Append));
            assert_eq!(after([last]).admit(&last, 9), Ok(Admission::Duplicate(last)));
        }
    }

    #[test]
    fn silent_producers_are_forgotten_as_new_ones_come() {
        let mut producers = Producers::default();
        for producer_id in 0..10_000 {
            let now_ms = producer_id * EXPIRY_MS / 100;
            producers.observe(&BatchHeader { producer_id, ..batch(0, 0, 1) }, now_ms);
        }
        assert!((100..=201).contains(&producers.by_id.len()));
    }
}
