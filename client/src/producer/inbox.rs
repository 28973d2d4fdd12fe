//! What callers leave for the sender, and the count of unsettled batches that flushes wait on.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::delivery::closed;
use super::enlistment::Opening;
use super::gate::{Gate, Pass};
use super::waiter::Waiter;
use crate::error::{Error, ErrorKind, Result};

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// Wakes the sender.
    pub(super) sender: Arc<Notify>,
    /// How many records stand in line for the buffer. While any do, new ones join the line.
    pub(super) in_line: AtomicUsize,
    gate: Gate,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    lanes: Vec<usize>,
    waiters: Vec<Waiter>,
    opening: Option<Opening>,
    is_closed: bool,
    next_serial: u64,
    /// For each unsettled batch by serial, how many of its pieces are unsettled.
    unsettled: BTreeMap<u64, usize>,
    /// Each waits for the batches before a serial.
    flushes: VecDeque<(u64, oneshot::Sender<()>)>,
    /// When the sender will look again without being woken.
    sender_wakes_at: Option<Instant>,
    /// That of the latest transaction.
    pass: Pass,
    /// Whether it has a batch.
    has_records: bool,
    /// Why it can only be aborted.
    doom: Option<Error>,
}

/// What has happened since the sender last looked, and how things stand.
#[derive(Debug)]
pub(super) struct News {
    /// The lanes of queues in which a batch was opened.
    pub(super) lanes: Vec<usize>,
    pub(super) waiters: Vec<Waiter>,
    pub(super) opening: Option<(Pass, Opening)>,
    pub(super) doom: Option<Error>,
    pub(super) flushing: bool,
    pub(super) closed: bool,
}

impl Inbox {
    #[inline]
    pub(super) fn admit(&self, pass: Pass) -> Result<()> {
        if self.gate.admits(pass) { Ok(()) } else { self.admit_locked(&self.state.lock(), pass) }
    }

    #[cold]
    fn admit_locked(&self, state: &State, pass: Pass) -> Result<()> {
        match &state.doom {
            _ if self.gate.admits(pass) => Ok(()),
            Some(doom) if pass == state.pass => Err(doom.clone()),
            _ if state.is_closed => Err(closed()),
            _ => Err(Error::new(ErrorKind::Usage, "the transaction has ended")),
        }
    }

    /// Counts a new batch, and gives its serial.
    pub(super) fn open_batch(&self, pass: Pass, lane: usize, ripe_at: Instant) -> Result<u64> {
        let mut state = self.state.lock();
        self.admit_locked(&state, pass)?;
        let serial = state.next_serial;
        (state.next_serial, state.has_records) = (serial + 1, true);
        state.unsettled.insert(serial, 1);
        state.lanes.push(lane);
        if state.sender_wakes_at.is_none_or(|wakes_at| ripe_at < wakes_at) {
            self.sender.notify_one();
        }
        Ok(serial)
    }

    pub(super) fn add_waiter(&self, waiter: Waiter) -> Result<()> {
        let mut state = self.state.lock();
        self.admit_locked(&state, waiter.interest.pass)?;
        self.in_line.fetch_add(1, Ordering::AcqRel);
        state.waiters.push(waiter);
        self.sender.notify_one();
        Ok(())
    }

    /// Waits until every batch opened so far is settled.
    pub(super) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        {
            let mut state = self.state.lock();
            let serial = state.next_serial;
            state.flushes.retain(|(_, waiter)| !waiter.is_closed());
            state.flushes.push_back((serial, done));
            state.end_flushes();
        }
        self.sender.notify_one();
        let _ = flushed.await;
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.gate.shut();
        self.sender.notify_one();
    }

    /// Opens the gate to a new transaction. The one before must be settled.
    pub(super) fn begin_transaction(&self, opening: Opening) -> Pass {
        let mut state = self.state.lock();
        (state.pass, state.opening) = (state.pass.next(), Some(opening));
        (state.has_records, state.doom) = (false, None);
        if !state.is_closed {
            self.gate.open(state.pass);
        }
        state.pass
    }

    /// Shuts the gate, and tells whether the transaction has any records.
    pub(super) fn end_transaction(&self) -> bool {
        let state = self.state.lock();
        self.gate.shut();
        state.has_records
    }

    /// Leaves a transaction nothing but to abort, unless it is over. The first cause stands.
    pub(super) fn doom(&self, pass: Pass, cause: Error) {
        let mut state = self.state.lock();
        if pass == state.pass && pass != Pass::PLAIN && state.doom.is_none() {
            state.doom = Some(super::enlistment::aborted_by(cause));
            self.gate.shut();
            self.sender.notify_one();
        }
    }

    pub(super) fn doom_of(&self, pass: Pass) -> Option<Error> {
        let state = self.state.lock();
        state.doom.clone().filter(|_| pass == state.pass)
    }

    pub(super) fn take_news(&self) -> News {
        let state = &mut *self.state.lock();
        state.sender_wakes_at = None;
        News {
            lanes: std::mem::take(&mut state.lanes),
            waiters: std::mem::take(&mut state.waiters),
            opening: state.opening.take().map(|opening| (state.pass, opening)),
            doom: state.doom.clone(),
            flushing: !state.flushes.is_empty(),
            closed: state.is_closed,
        }
    }

    /// Spares the sender a wake-up for each batch that will not be ripe before `wakes_at`.
    pub(super) fn sender_sleeps_until(&self, wakes_at: Instant) {
        self.state.lock().sender_wakes_at = Some(wakes_at);
    }

    pub(super) fn is_settled(&self) -> bool {
        self.state.lock().unsettled.is_empty()
    }

    /// Counts one more piece of a batch, for flushes to wait for.
    pub(super) fn count_piece(&self, serial: u64) {
        *self.state.lock().unsettled.entry(serial).or_default() += 1;
    }

    /// Keeps every flush waiting, as a piece of the oldest batch would, until its serial is settled.
    pub(super) fn hold_flushes(&self) -> u64 {
        let mut state = self.state.lock();
        let oldest = state.unsettled.first_key_value().map_or(0, |(serial, _)| *serial);
        *state.unsettled.entry(oldest).or_default() += 1;
        oldest
    }

    /// Counts a batch, or a piece of one, as settled. Its failure dooms its transaction.
    pub(super) fn settle(&self, serial: u64, failure: Option<Error>) {
        if let Some(failure) = failure {
            let pass = self.state.lock().pass;
            self.doom(pass, failure);
        }
        let mut state = self.state.lock();
        match state.unsettled.get_mut(&serial) {
            Some(pieces) if *pieces > 1 => *pieces -= 1,
            _ => drop(state.unsettled.remove(&serial)),
        }
        state.end_flushes();
    }
}

impl State {
    fn end_flushes(&mut self) {
        let oldest = self.unsettled.first_key_value().map_or(u64::MAX, |(serial, _)| *serial);
        while let Some((_, done)) = self.flushes.pop_front_if(|(before, _)| *before <= oldest) {
            let _ = done.send(());
        }
    }
}
