use std::ops::Range;
use std::time::Duration;

use klamm_protocol::Environment;
use klamm_protocol::ResponseError::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::Acks;

const FIRST: Identity = Identity { id: 7, epoch: 0 };
const SECOND: Identity = Identity { id: 7, epoch: 1 };
const LIFETIME: Duration = Duration::from_secs(1000);

/// A batch is the numbers of its records.
impl Sequenced for Range<i32> {
    fn record_count(&self) -> i32 {
        self.end - self.start
    }

    fn split_off(&mut self) -> Option<Self> {
        let middle = self.start + self.record_count() / 2;
        Some(middle..std::mem::replace(&mut self.end, middle))
    }
}

type Attempt = (Ticket, Range<i32>, Option<Stamp>);

/// A sequencer with the sender's part played as the sender plays it.
struct Lane {
    sequencer: Sequencer<Range<i32>>,
    identity: Option<Identity>,
    leader: NodeId,
    now: Instant,
    records: i32,
}

impl Lane {
    fn new(acks: Acks) -> Self {
        let settings = ProducerSettings { acks, ..ProducerSettings::default() };
        let backoff = Backoff::new(Duration::ZERO, Duration::ZERO, &Environment::default());
        let identity = settings.is_idempotent().then_some(FIRST);
        Self {
            sequencer: Sequencer::new(&settings, backoff),
            identity,
            leader: 1,
            now: Instant::now(),
            records: 0,
        }
    }

    /// An idempotent lane whose first batch, of one record, is acknowledged.
    fn warm() -> Self {
        let mut lane = Self::new(Acks::All);
        let [first] = lane.push(&[1]).send();
        lane.ack(&first).outcomes();
        lane
    }

    fn push(&mut self, sizes: &[i32]) -> &mut Self {
        for size in sizes {
            self.now += Duration::from_millis(1);
            self.sequencer.push(self.records..self.records + size, self.now + LIFETIME);
            self.records += size;
        }
        self
    }

    fn send_all(&mut self) -> Vec<Attempt> {
        self.now += Duration::from_millis(2);
        if self.identity.is_some() && self.sequencer.spent_identity() == self.identity {
            self.identity = self.identity.and_then(Identity::bumped);
        }
        std::iter::from_fn(|| {
            self.sequencer.may_send(self.now, self.leader, self.identity).then_some(())?;
            let (ticket, batch, stamp) = self.sequencer.send(self.leader, self.identity)?;
            Some((ticket, batch.clone(), stamp))
        })
        .collect()
    }

    #[track_caller]
    fn send<const N: usize>(&mut self) -> [Attempt; N] {
        self.send_all().try_into().unwrap()
    }

    fn answer(&mut self, attempt: &Attempt, answer: Result<Acknowledgement, Failure>) -> &mut Self {
        self.sequencer.answer(attempt.0, answer, self.now);
        self
    }

    fn ack(&mut self, attempt: &Attempt) -> &mut Self {
        self.answer(attempt, Ok(Acknowledgement::default()))
    }

    fn refuse(&mut self, attempt: &Attempt, code: ResponseError) -> &mut Self {
        self.answer(
            attempt,
            Err(Failure { error: Error::refused(code, None), may_be_stored: false }),
        )
    }

    fn lose(&mut self, attempt: &Attempt) -> &mut Self {
        self.answer(
            attempt,
            Err(Failure { error: Error::new(ErrorKind::Connection, "lost"), may_be_stored: true }),
        )
    }

    fn expire_oldest(&mut self) -> &mut Self {
        if let Some(deadline) =
            self.sequencer.entries.iter().find(|e| !e.is_settled()).map(|e| e.deadline)
        {
            self.sequencer.give_up(deadline, |_| Error::new(ErrorKind::TimedOut, "late"));
        }
        self
    }

    fn outcomes(&mut self) -> Vec<(Range<i32>, Outcome)> {
        let outcome = |result: Result<_>| match result {
            Ok(_) => Outcome::Stored,
            Err(error) if error.may_be_stored() => Outcome::Unknown,
            Err(_) => Outcome::Failed,
        };
        std::iter::from_fn(|| self.sequencer.pop_settled())
            .map(|(batch, result)| (batch, outcome(result)))
            .collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Outcome {
    Stored,
    Failed,
    Unknown,
}

fn stamp(identity: Identity, sequence: i32) -> Option<Stamp> {
    Some(Stamp { identity, sequence })
}

#[test]
fn one_batch_is_in_flight_until_the_first_acknowledgement_and_five_after() {
    let mut lane = Lane::new(Acks::All);
    let [first] = lane.push(&[1; 8]).send();
    let [again] = lane.refuse(&first, NotLeaderOrFollower).send();
    lane.ack(&again).outcomes();
    let [second, _, _, _, _] = lane.send();
    let [] = lane.send();
    lane.ack(&second).outcomes();
    let [_] = lane.send();
}

#[test]
fn unanswered_batch_is_sent_again_under_the_same_number() {
    let mut lane = Lane::warm();
    let [a, b] = lane.push(&[3, 2]).send();
    let [] = lane.lose(&a).send();
    let [again] = lane.lose(&b).send();
    assert_eq!((&again.1, again.2), (&a.1, a.2));
}

#[test]
fn batch_that_is_given_up_is_unknown_and_its_numbers_are_not_used_again() {
    let mut lane = Lane::warm();
    let [a] = lane.push(&[3]).send();
    assert_eq!(lane.expire_oldest().outcomes(), [(a.1, Outcome::Unknown)]);
    let [next] = lane.push(&[3]).send();
    assert_eq!(next.2, stamp(SECOND, 0));
}

#[test]
fn sequence_wraps_to_zero_in_mid_batch() {
    let mut lane = Lane::warm();
    lane.sequencer.next = stamp(FIRST, i32::MAX - 1);
    let [a, b] = lane.push(&[5, 1]).send();
    assert_eq!((a.2, b.2), (stamp(FIRST, i32::MAX - 1), stamp(FIRST, 3)));
}

#[test]
fn epochs_run_out_at_32766() {
    assert_eq!(Identity { id: 1, epoch: 32765 }.bumped(), Some(Identity { id: 1, epoch: 32766 }));
    assert_eq!(Identity { id: 1, epoch: 32766 }.bumped(), None);
}

#[test]
fn another_partition_s_new_epoch_is_taken_up_after_the_old_batches_settle() {
    let (mut idle, mut busy) = (Lane::warm(), Lane::warm());
    let [old] = busy.push(&[2]).send();
    (idle.identity, busy.identity) = (Some(SECOND), Some(SECOND));

    let [fresh] = idle.push(&[1]).send();
    assert_eq!(fresh.2, stamp(SECOND, 0));

    let [] = busy.push(&[1]).send();
    let [fresh] = busy.refuse(&old, InvalidRecord).send();
    assert_eq!(fresh.2, stamp(SECOND, 0), "a late failure in the old epoch bumps nothing");
}

#[test]
fn batches_after_a_refused_one_are_renumbered_in_order() {
    let mut lane = Lane::warm();
    let [a, b, c] = lane.push(&[1, 2, 3]).send();
    lane.refuse(&a, InvalidRecord).refuse(&b, OutOfOrderSequenceNumber);
    let [] = lane.send();
    let [b_again] = lane.refuse(&c, OutOfOrderSequenceNumber).send();
    let [c_again] = lane.ack(&b_again).send();
    assert_eq!(
        [(b_again.1, b_again.2), (c_again.1, c_again.2)],
        [(b.1, stamp(SECOND, 0)), (c.1, stamp(SECOND, 2))]
    );
}

#[test]
fn batch_that_a_forgetful_broker_may_have_stored_is_not_renumbered() {
    let mut lane = Lane::warm();
    let [a] = lane.push(&[1]).send();
    let [again] = lane.lose(&a).send();
    assert_eq!(lane.refuse(&again, UnknownProducerId).outcomes(), [(a.1, Outcome::Unknown)]);
}

#[test]
fn new_leader_gets_nothing_until_the_old_one_s_batch_settles() {
    for mut lane in [Lane::warm(), Lane::new(Acks::Leader)] {
        let [a] = lane.push(&[1]).send();
        lane.leader = 2;
        let [] = lane.push(&[1]).send();
        let [again] = lane.refuse(&a, NotLeaderOrFollower).send();
        assert_eq!(again.1, a.1);
    }
}

#[test]
fn retries_are_counted() {
    let mut lane = Lane::warm();
    lane.sequencer.max_retries = 1;
    let [a] = lane.push(&[1]).send();
    let [again] = lane.refuse(&a, NotEnoughReplicas).send();
    assert_eq!(lane.refuse(&again, NotEnoughReplicas).outcomes(), [(a.1, Outcome::Failed)]);
}

/// A partition that keeps Kafka's rules, and takes any number from a producer it doesn't know.
#[derive(Default)]
struct Partition {
    log: Vec<i32>,
    recent: VecDeque<(Stamp, i32)>,
}

impl Partition {
    fn append(&mut self, (_, batch, stamp): &Attempt) -> Result<(), ResponseError> {
        let (stamp, count) = (stamp.unwrap(), batch.record_count());
        // Some records are too large even alone, and so is any batch of more than four.
        if count > 4 || batch.clone().any(|record| record % 23 == 22) {
            return Err(MessageTooLarge);
        }
        if self.recent.contains(&(stamp, count)) {
            return Ok(());
        }
        match self.recent.back() {
            Some((last, _)) if stamp.identity.epoch < last.identity.epoch => {
                return Err(InvalidProducerEpoch);
            }
            Some((last, _)) if stamp.identity != last.identity && stamp.sequence == 0 => {
                self.recent.clear()
            }
            Some((last, records)) if last.after(*records) != stamp => {
                return Err(OutOfOrderSequenceNumber);
            }
            _ => {}
        }
        self.recent.push_back((stamp, count));
        self.recent.drain(..self.recent.len().saturating_sub(IDEMPOTENT_WINDOW));
        self.log.extend(batch.clone());
        Ok(())
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    #[test]
    fn every_outcome_is_true_and_the_log_is_in_order(steps in prop::collection::vec((0..12u8, 1..7), 0..80)) {
        let (mut lane, mut partition) = (Lane::new(Acks::All), Partition::default());
        let (mut wire, mut strays, mut outcomes) = (VecDeque::new(), VecDeque::new(), Vec::new());
        let calm = std::iter::repeat_n((0, 0), 600);
        for (step, size) in steps.into_iter().chain(calm) {
            wire.extend(lane.send_all());
            match step {
                0..4 => if let Some(attempt) = wire.pop_front() {
                    match partition.append(&attempt) {
                        Ok(()) => lane.ack(&attempt),
                        Err(code) => lane.refuse(&attempt, code),
                    };
                },
                4..7 => _ = lane.push(&[size]),
                7 => if let Some(attempt) = wire.pop_front() {
                    lane.refuse(&attempt, NotEnoughReplicas);
                },
                // The connection breaks, and what was on it may still arrive, much later.
                8 => for attempt in wire.drain(..) {
                    lane.lose(&attempt);
                    strays.push_back(attempt);
                },
                9 => _ = strays.pop_front().map(|attempt| partition.append(&attempt)),
                10 => _ = strays.pop_front(),
                _ => _ = lane.expire_oldest(),
            }
            outcomes.extend(lane.outcomes());
        }
        strays.iter().for_each(|attempt| _ = partition.append(attempt));

        prop_assert!(partition.log.is_sorted_by(|a, b| a < b), "{:?}", partition.log);
        prop_assert!(outcomes.iter().flat_map(|(batch, _)| batch.clone()).eq(0..lane.records));
        for (batch, outcome) in outcomes.into_iter().filter(|(_, outcome)| *outcome != Outcome::Unknown) {
            for record in batch {
                prop_assert_eq!(partition.log.contains(&record), outcome == Outcome::Stored, "{}", record);
            }
        }
    }
}
