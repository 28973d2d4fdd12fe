//! The order of one partition's batches, as a state machine: which may be sent now, under which
//! sequence number, and what each answer means.
//!
//! A batch that may be stored is only ever sent again under the same number. It gets a new one
//! only once the broker has shown that it is not stored, and numbers are never used twice in an epoch.

use std::collections::VecDeque;

use klamm_protocol::ResponseError;
use klamm_protocol::records::sequence_after;
use tokio::time::Instant;

use super::delivery::Acknowledgement;
use crate::cluster::{Backoff, NodeId};
use crate::config::{IDEMPOTENT_WINDOW, ProducerSettings};
use crate::error::{Error, ErrorKind, Result};

/// A producer id and its epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

impl Identity {
    /// The same id in its next epoch, unless the epochs have run out.
    pub(super) fn bumped(self) -> Option<Self> {
        (self.epoch < i16::MAX - 1).then(|| Self { epoch: self.epoch + 1, ..self })
    }
}

/// What lets a broker recognize a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) identity: Identity,
    pub(super) sequence: i32,
}

/// What the sequencer needs of a batch.
pub(super) trait Sequenced: Sized {
    fn record_count(&self) -> i32;

    /// Keeps the first half of two or more records, and gives the second.
    fn split_off(&mut self) -> Option<Self>;
}

/// Names one attempt at one batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Ticket(u64);

/// An attempt that was not acknowledged.
#[derive(Debug, Clone)]
pub(super) struct Failure {
    pub(super) error: Error,
    pub(super) may_be_stored: bool,
}

#[derive(Debug)]
pub(super) struct Sequencer<B> {
    entries: VecDeque<Entry<B>>,
    idempotent: bool,
    /// Not in a transaction, where a new epoch would abort the batches before.
    may_renumber: bool,
    max_retries: u32,
    /// What new batches are numbered under, and the next number.
    next: Option<Stamp>,
    numbering: Numbering,
    /// Whether several batches may be in flight. A broker that knows nothing of this producer
    /// takes any number, so that needs an acknowledgement first, and again after each failure.
    pipelining: bool,
    /// Whether a batch was given up that may yet arrive, and let those after it in.
    abandoned: bool,
    /// Where the batches in flight went.
    leader: Option<NodeId>,
    retry_at: Option<Instant>,
    backoff: Backoff,
    tickets: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Numbering {
    Sound,
    /// A numbered batch has failed. Those after it are still tried, and no more are numbered.
    Gapped,
    /// The broker takes no more under this epoch. What is left is numbered anew.
    Refused,
}

#[derive(Debug)]
struct Entry<B> {
    batch: B,
    deadline: Instant,
    status: Status,
    stamp: Option<Stamp>,
    failures: u32,
    may_be_stored: bool,
    last_error: Option<Error>,
}

#[derive(Debug)]
enum Status {
    Waiting,
    InFlight(Ticket),
    Settled(Result<Acknowledgement>),
}

impl<B: Sequenced> Sequencer<B> {
    pub(super) fn new(settings: &ProducerSettings, backoff: Backoff) -> Self {
        Self {
            entries: VecDeque::new(),
            idempotent: settings.is_idempotent(),
            may_renumber: settings.is_idempotent() && settings.transactional_id.is_none(),
            max_retries: settings.retries,
            next: None,
            numbering: Numbering::Sound,
            pipelining: false,
            abandoned: false,
            leader: None,
            retry_at: None,
            backoff,
            tickets: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn push(&mut self, batch: B, deadline: Instant) {
        self.entries.push_back(Entry::new(batch, deadline, None));
    }

    /// The oldest batch that waits to be sent.
    pub(super) fn waiting(&self) -> Option<&B> {
        self.entries.iter().find(|entry| entry.is_waiting()).map(|entry| &entry.batch)
    }

    /// Whether the oldest waiting batch, or else a new one, may go to `leader` now.
    pub(super) fn may_send(
        &self,
        now: Instant,
        leader: NodeId,
        identity: Option<Identity>,
    ) -> bool {
        let place = self.entries.iter().position(Entry::is_waiting).unwrap_or(self.entries.len());
        let window = if self.idempotent { IDEMPOTENT_WINDOW } else { 1 };
        let is_numbered = self.entries.get(place).is_some_and(|entry| entry.stamp.is_some());
        place < window
            // Backing off spares the leader that failed, not its successor.
            && self.retry_at.is_none_or(|retry_at| now >= retry_at || self.leader != Some(leader))
            && (!self.has_in_flight() || (self.pipelining && self.leader == Some(leader)))
            && (is_numbered || self.may_number(identity))
    }

    fn may_number(&self, identity: Option<Identity>) -> bool {
        match identity {
            None => !self.idempotent,
            Some(identity) if self.identity() == Some(identity) => {
                self.numbering == Numbering::Sound
            }
            Some(_) => self.entries.iter().all(|entry| entry.stamp.is_none() || entry.is_settled()),
        }
    }

    /// Starts an attempt at the oldest waiting batch, which [`may_send`](Self::may_send) allowed.
    pub(super) fn send(
        &mut self,
        leader: NodeId,
        identity: Option<Identity>,
    ) -> Option<(Ticket, &B, Option<Stamp>)> {
        let place = self.entries.iter().position(Entry::is_waiting)?;
        if let (None, Some(identity)) = (self.entries[place].stamp, identity) {
            self.entries[place].stamp =
                Some(self.number(identity, self.entries[place].batch.record_count()));
        }
        self.tickets += 1;
        (self.leader, self.retry_at) = (Some(leader), None);
        let entry = &mut self.entries[place];
        entry.status = Status::InFlight(Ticket(self.tickets));
        Some((Ticket(self.tickets), &entry.batch, entry.stamp))
    }

    fn number(&mut self, identity: Identity, records: i32) -> Stamp {
        let stamp = self.next.filter(|next| next.identity == identity).unwrap_or_else(|| {
            (self.numbering, self.pipelining, self.abandoned) = (Numbering::Sound, false, false);
            Stamp { identity, sequence: 0 }
        });
        self.next = Some(stamp.after(records));
        stamp
    }

    /// The identity that this partition can no longer use, if there is one.
    pub(super) fn spent_identity(&self) -> Option<Identity> {
        self.identity().filter(|_| self.numbering != Numbering::Sound)
    }

    /// The batch of an attempt that is still unanswered.
    pub(super) fn in_flight(&self, ticket: Ticket) -> Option<&B> {
        self.place_of(ticket).map(|place| &self.entries[place].batch)
    }

    fn place_of(&self, ticket: Ticket) -> Option<usize> {
        self.entries
            .iter()
            .position(|entry| matches!(entry.status, Status::InFlight(t) if t == ticket))
    }

    /// Takes the answer to an attempt. If that splits the batch, gives the new piece.
    pub(super) fn answer(
        &mut self,
        ticket: Ticket,
        answer: Result<Acknowledgement, Failure>,
        now: Instant,
    ) -> Option<&B> {
        // The batch is gone if its deadline came first.
        let place = self.place_of(ticket)?;
        let is_oldest = self.entries.iter().take(place).all(Entry::is_settled);
        let mut was_split = false;
        match answer {
            Ok(acknowledgement) => {
                self.entries[place].status = Status::Settled(Ok(acknowledgement));
                self.pipelining |= is_oldest;
                self.backoff.reset();
            }
            Err(failure) => was_split = self.on_failure(place, is_oldest, failure, now),
        }
        self.renumber_if_refused();
        was_split.then(|| &self.entries[place + 1].batch)
    }

    fn on_failure(
        &mut self,
        place: usize,
        is_oldest: bool,
        failure: Failure,
        now: Instant,
    ) -> bool {
        use ResponseError::{InvalidProducerEpoch, OutOfOrderSequenceNumber, UnknownProducerId};
        let Failure { error, may_be_stored } = failure;
        self.pipelining = false;
        let entry = &mut self.entries[place];
        entry.status = Status::Waiting;
        entry.may_be_stored |= may_be_stored;
        entry.last_error = Some(error.clone());

        match error.response_error() {
            // It only shows that a batch before this one is missing.
            Some(OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch)
                if !is_oldest =>
            {
                return false;
            }
            Some(code @ (OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch))
                if self.may_renumber =>
            {
                self.numbering = Numbering::Refused;
                // A broker that has forgotten the producer cannot tell what it has stored.
                self.abandoned |= code != OutOfOrderSequenceNumber;
            }
            _ if error.kind() == ErrorKind::RecordTooLarge && self.split(place) => return true,
            _ if error.is_retriable() && self.entries[place].failures < self.max_retries => {
                self.entries[place].failures += 1;
            }
            _ => {
                self.fail(place, error);
                return false;
            }
        }
        if is_oldest {
            self.retry_at = Some(now + self.backoff.next_pause());
        }
        false
    }

    /// Halves a batch. The halves take over its numbers, so those of later batches still hold.
    fn split(&mut self, place: usize) -> bool {
        let entry = &mut self.entries[place];
        // A broker would not know the halves of a stored batch for duplicates.
        if entry.may_be_stored || entry.batch.record_count() < 2 {
            return false;
        }
        let Some(second) = entry.batch.split_off() else { return false };
        let stamp = entry.stamp.map(|stamp| stamp.after(entry.batch.record_count()));
        let second = Entry::new(second, entry.deadline, stamp);
        self.entries.insert(place + 1, second);
        true
    }

    fn renumber_if_refused(&mut self) {
        if self.numbering != Numbering::Refused || self.has_in_flight() {
            return;
        }
        for place in 0..self.entries.len() {
            let entry = &mut self.entries[place];
            match entry.last_error.clone() {
                _ if entry.is_settled() => {}
                Some(error) if entry.may_be_stored && self.abandoned => self.fail(place, error),
                _ => (entry.stamp, entry.may_be_stored) = (None, false),
            }
        }
    }

    /// Fails each batch, in flight or not, whose deadline is not after `limit`. `explain` is given
    /// the batch's last error, if it had one.
    pub(super) fn give_up(&mut self, limit: Instant, explain: impl Fn(Option<Error>) -> Error) {
        for place in 0..self.entries.len() {
            let entry = &mut self.entries[place];
            if entry.deadline <= limit && !entry.is_settled() {
                entry.may_be_stored |= !entry.is_waiting();
                let error = explain(entry.last_error.take());
                self.fail(place, error);
            }
        }
        self.renumber_if_refused();
    }

    /// Fails each batch that is not in flight.
    pub(super) fn discard(&mut self, error: &Error) {
        while let Some(place) = self.entries.iter().position(Entry::is_waiting) {
            self.fail(place, error.clone());
        }
    }

    fn fail(&mut self, place: usize, error: Error) {
        let entry = &mut self.entries[place];
        entry.status =
            Status::Settled(Err(if entry.may_be_stored { error.perhaps_stored() } else { error }));
        if entry.stamp.is_some() {
            self.abandoned |= entry.may_be_stored;
            self.pipelining = false;
            if self.numbering == Numbering::Sound {
                self.numbering = Numbering::Gapped;
            }
        }
    }

    /// The oldest batch, once it has an outcome.
    pub(super) fn pop_settled(&mut self) -> Option<(B, Result<Acknowledgement>)> {
        let entry = self.entries.pop_front_if(|entry| entry.is_settled())?;
        let Status::Settled(outcome) = entry.status else { return None };
        Some((entry.batch, outcome))
    }

    /// The next time after `now` at which there is something to do without an answer.
    pub(super) fn wake_at(&self, now: Instant) -> Option<Instant> {
        let deadline = self.entries.front().map(|entry| entry.deadline);
        deadline.into_iter().chain(self.retry_at.filter(|retry_at| *retry_at > now)).min()
    }

    fn identity(&self) -> Option<Identity> {
        self.next.map(|next| next.identity)
    }

    fn has_in_flight(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.status, Status::InFlight(_)))
    }
}

impl Stamp {
    fn after(self, records: i32) -> Self {
        Self { sequence: sequence_after(self.sequence, records), ..self }
    }
}

impl<B> Entry<B> {
    fn new(batch: B, deadline: Instant, stamp: Option<Stamp>) -> Self {
        Self {
            batch,
            deadline,
            status: Status::Waiting,
            stamp,
            failures: 0,
            may_be_stored: false,
            last_error: None,
        }
    }

    fn is_waiting(&self) -> bool {
        matches!(self.status, Status::Waiting)
    }

    fn is_settled(&self) -> bool {
        matches!(self.status, Status::Settled(_))
    }
}

#[cfg(test)]
mod tests;
