//! The handle's end of delivery. It holds one run at a time and hands out its records without a
//! lock, looking only at a flag that says when the partition has been taken back.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::Instant;

use super::assignment::{Next, Ticket};
use super::decoder::Chunk;
use super::record::{RawRecord, RecordRef};
use super::run::Run;
use super::shared::{Shared, State};
use crate::error::{Error, ErrorKind, Result, contain_panic};
use crate::group::Origin;
use crate::topic::TopicPartition;

#[derive(Debug)]
pub(super) struct Reader {
    shared: Arc<Shared>,
    /// The latest run, which is an empty one at first.
    run: Arc<Run>,
    /// Whether the assignment counts the run as held.
    is_held: bool,
    /// The records that are lent and not finished. Those after them are yet to be handed out.
    lent: Range<usize>,
    /// Where handing out must stop.
    end: usize,
    /// Whether a chunk was used up since the fetcher last had a chance to run.
    owes_yield: bool,
}

/// What a call for records is content with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Records,
    /// A position that is set or moved, even without records.
    Progress,
    /// Records that are there already. Its future never yields, and is pending if there are none.
    Fetched,
}

impl Reader {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let run = Arc::new(Run::empty(TopicPartition::new("", 0), 0));
        Self { shared, run, is_held: false, lent: 0..0, end: 0, owes_yield: false }
    }

    /// Finishes what was lent, and waits until there is more. Safe to cancel.
    #[inline]
    pub(super) async fn advance(&mut self, wanted: Wanted) -> Result<()> {
        self.finish_lent();
        self.shared.pulse.beat();
        if self.lent.end < self.end && !self.shared.attention.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.refill(wanted).await
    }

    /// Lends up to `count` of the records that [`advance`](Self::advance) found.
    #[inline]
    pub(super) fn lend(&mut self, count: usize) -> (&Arc<Run>, Range<usize>) {
        self.lent.end += count.min(self.end - self.lent.end);
        (&self.run, self.lent.clone())
    }

    /// Hands out the next record for good: only the program can finish it.
    #[inline]
    pub(super) fn give(&mut self) -> RawRecord {
        let index = self.lent.end;
        self.lent = index + 1..index + 1;
        RecordRef::new(&self.run, index).to_raw()
    }

    #[inline]
    fn finish_lent(&mut self) {
        self.run.receipts.finish(self.lent.clone());
        self.lent.start = self.lent.end;
    }

    /// Finishes what was lent, and queues a commit of all that is finished.
    pub(super) fn commit(&mut self, origin: Origin) -> Result<()> {
        let had_lent = !self.lent.is_empty();
        self.finish_lent();
        self.shared.queue_commit(origin, |assignment| Ok(assignment.finished(|_, _| true)))?;

        // Only now may a revocation go ahead, and it need not wait for the next call for records.
        self.rest();
        if had_lent && self.shared.lock().assignment.lost_hold().is_some() {
            return Err(Error::not_assigned(&self.run.partition).context("cannot commit offsets"));
        }
        Ok(())
    }

    /// Lets a revocation go ahead without waiting for the next call. Nothing may be lent.
    pub(super) fn rest(&mut self) {
        let mut state = self.shared.lock();
        state.assignment.set_hold_idle(true);
        self.shared.attention.store(true, Ordering::Relaxed);
        self.shared.released.notify_waiters();
    }

    /// Lets go of the run without finishing what was lent.
    pub(super) fn let_go(&mut self) {
        let shared = self.shared.clone();
        self.release(&mut shared.lock());
    }

    /// The offset of the next record that will be delivered from `partition`, if that is known.
    pub(super) fn position(&self, partition: &TopicPartition) -> Result<Option<i64>> {
        let state = self.shared.lock();
        state.assignment.require([partition])?;
        let ledger = state.assignment.partitions()[partition].ledger.as_ref();
        Ok(ledger.map(|ledger| {
            ledger.offset_in_latest(&self.run.receipts, self.lent.end).unwrap_or(ledger.delivered())
        }))
    }

    fn release(&mut self, state: &mut State) {
        if std::mem::take(&mut self.is_held) {
            if state.assignment.is_hold_withdrawn() || self.lent.end < self.end {
                self.shared.released.notify_waiters();
                self.shared.fetcher.notify_one();
            }
            state.assignment.release(&self.run, self.lent.end);
            self.end = self.lent.end;
        }
    }

    async fn refill(&mut self, wanted: Wanted) -> Result<()> {
        let shared = self.shared.clone();
        let _waiting = shared.pulse.waiting();
        if shared.pulse.is_missed.load(Ordering::SeqCst) {
            shared.member.notify_one();
        }
        loop {
            // A program that always has records waiting would otherwise keep the tasks off this thread.
            if wanted != Wanted::Fetched && std::mem::take(&mut self.owes_yield) {
                tokio::task::yield_now().await;
            }
            let next = {
                let mut state = shared.lock();
                if self.lent.end == self.end || state.assignment.is_hold_withdrawn() {
                    self.release(&mut state);
                }
                state.take_failure()?;
                shared.attention.store(false, Ordering::Relaxed);
                if self.is_held {
                    state.assignment.set_hold_idle(false);
                    return Ok(());
                }
                state.assignment.next(shared.settings.max_unfinished_records, Instant::now())
            };
            let is_progress = match next {
                Some(Next::Chunk(ticket, chunk)) => self.decode(ticket, chunk)?,
                Some(Next::Started(partition, offset)) => {
                    self.begin(Arc::new(Run::empty(partition, offset)), false)
                }
                Some(Next::Error(error)) => {
                    shared.fetcher.notify_one();
                    return Err(error);
                }
                None => {
                    shared.handle.notified().await;
                    false
                }
            };
            if is_progress && (self.end > 0 || wanted == Wanted::Progress) {
                return Ok(());
            }
        }
    }

    /// Makes the chunk's next run the current one, unless its partition changes course meanwhile.
    fn decode(&mut self, ticket: Ticket, mut chunk: Box<Chunk>) -> Result<bool> {
        let shared = &self.shared;
        let run = chunk.next_run(&ticket.partition, &shared.settings).and_then(|run| {
            let panicked = || Error::new(ErrorKind::Callback, "a consumer interceptor panicked");
            contain_panic(|| shared.interceptors.on_consume(run)).ok_or_else(panicked)
        });
        let run = run.inspect_err(|error| {
            shared.meters.on_error(error);
            shared.reassign(|assignment| {
                assignment.observe(&ticket, |seen| seen.failure = Some(error.clone()));
                assignment.on_error_seen(&ticket, Instant::now());
            })
        })?;

        let is_exhausted = chunk.is_exhausted();
        self.owes_yield |= is_exhausted;
        let mut state = shared.lock();
        let is_wanted = state.assignment.on_decoded(ticket, chunk, &run);
        if (is_exhausted || !is_wanted) && state.is_fetcher_starved {
            shared.fetcher.notify_one();
        }
        drop(state);
        if is_wanted {
            shared.note_delivery(&run);
        }
        Ok(is_wanted && self.begin(run, true))
    }

    fn begin(&mut self, run: Arc<Run>, is_held: bool) -> bool {
        (self.lent, self.end, self.is_held) = (0..0, run.entries.len(), is_held);
        self.run = run;
        true
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.let_go();
    }
}
