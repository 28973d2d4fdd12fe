//! How outcomes reach the program. A batch has one completion, and a record's delivery is that
//! and an index. A failure that no delivery or callback takes is kept as unseen.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::error::{Error, ErrorKind, Result};

/// Where a record was stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stored {
    /// Its partition.
    pub partition: i32,
    /// Its offset. That is unknown with acks 0, and when a broker knew it for a duplicate but no
    /// longer knew where the original was.
    pub offset: Option<i64>,
    /// Its time in milliseconds since the Unix epoch: the broker's, if the topic uses that.
    pub timestamp: i64,
}

/// A broker's word that a batch is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) struct Acknowledgement {
    pub(super) base_offset: Option<i64>,
    pub(super) log_append_time: Option<i64>,
}

/// The outcome of some consecutive records of a batch: all of them, unless it was split.
#[derive(Debug, Clone)]
pub(super) struct Settlement {
    pub(super) partition: i32,
    pub(super) records: Range<i32>,
    pub(super) outcome: Result<Acknowledgement>,
}

impl Settlement {
    pub(super) fn of(&self, index: i32, timestamp: i64) -> Result<Stored> {
        self.outcome.clone().map(|ack| Stored {
            partition: self.partition,
            offset: ack
                .base_offset
                .and_then(|base| base.checked_add((index - self.records.start).into())),
            timestamp: ack.log_append_time.unwrap_or(timestamp),
        })
    }
}

/// The outcome of a buffered record, as a future.
#[derive(Debug)]
#[must_use = "await it, or use `enqueue` for a record that is not waited for"]
pub struct Delivery {
    completion: Arc<Completion>,
    index: i32,
    timestamp: i64,
    progress: Progress,
}

#[derive(Debug, Clone, Copy)]
enum Progress {
    Unpolled,
    /// Its waker's place in the completion.
    Parked(usize),
    Seen,
}

impl Delivery {
    pub(super) fn new(completion: &Arc<Completion>, index: i32, timestamp: i64) -> Self {
        Self { completion: completion.clone(), index, timestamp, progress: Progress::Unpolled }
    }
}

impl Future for Delivery {
    type Output = Result<Stored>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { completion, index, timestamp, progress } = self.get_mut();
        let mut state = completion.state.lock();
        if let Some(settlement) = state.settlement_of(*index) {
            *progress = Progress::Seen;
            return Poll::Ready(settlement.of(*index, *timestamp));
        }
        if let Progress::Parked(place) = *progress {
            state.wakers[place].1.clone_from(context.waker());
        } else {
            *progress = Progress::Parked(state.wakers.len());
            state.wakers.push((*index, context.waker().clone()));
        }
        if !std::mem::replace(&mut state.awaited, true) {
            completion.sender.notify_one();
        }
        Poll::Pending
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if matches!(self.progress, Progress::Seen) {
            return;
        }
        let mut state = self.completion.state.lock();
        match state.settlement_of(self.index) {
            Some(Settlement { outcome: Err(error), .. }) => self.completion.unseen.add(error, 1),
            Some(_) => {}
            None => state.abandoned.push(self.index),
        }
    }
}

/// What the deliveries of one batch share.
#[derive(Debug)]
pub(super) struct Completion {
    state: Mutex<CompletionState>,
    unseen: Arc<UnseenFailures>,
    sender: Arc<Notify>,
}

#[derive(Debug, Default)]
struct CompletionState {
    /// In the order of their records.
    settlements: Vec<Settlement>,
    wakers: Vec<(i32, Waker)>,
    /// Records whose deliveries were dropped before they were settled.
    abandoned: Vec<i32>,
    awaited: bool,
}

impl Completion {
    pub(super) fn new(unseen: &Arc<UnseenFailures>, sender: &Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), unseen: unseen.clone(), sender: sender.clone() })
    }

    /// Whether some task is waiting for a record of the batch.
    pub(super) fn is_awaited(&self) -> bool {
        self.state.lock().awaited
    }

    pub(super) fn settle(&self, settlement: &Settlement) {
        let records = &settlement.records;
        let mut state = self.state.lock();
        if let Err(error) = &settlement.outcome {
            self.unseen
                .add(error, state.abandoned.iter().filter(|index| records.contains(index)).count());
        }
        let place = state.settlements.partition_point(|other| other.records.start < records.start);
        state.settlements.insert(place, settlement.clone());
        for (_, waker) in state.wakers.iter().filter(|(index, _)| records.contains(index)) {
            waker.wake_by_ref();
        }
    }
}

impl CompletionState {
    fn settlement_of(&self, index: i32) -> Option<&Settlement> {
        let place = self.settlements.partition_point(|settlement| settlement.records.end <= index);
        self.settlements.get(place).filter(|settlement| settlement.records.contains(&index))
    }
}

/// Failed deliveries that the program has not heard of: the first, and how many there are.
#[derive(Debug, Default)]
pub(super) struct UnseenFailures {
    any: AtomicBool,
    first: Mutex<Option<(Error, usize)>>,
}

impl UnseenFailures {
    pub(super) fn add(&self, error: &Error, records: usize) {
        if records > 0 {
            let mut first = self.first.lock();
            let (first, count) = first.get_or_insert_with(|| (error.clone(), 0));
            *count += records;
            if error.may_be_stored() && !first.may_be_stored() {
                *first = first.clone().perhaps_stored();
            }
            self.any.store(true, Ordering::Release);
        }
    }

    #[inline]
    pub(super) fn take(&self) -> Result<()> {
        if self.any.load(Ordering::Acquire) { self.take_first() } else { Ok(()) }
    }

    #[cold]
    fn take_first(&self) -> Result<()> {
        let mut first = self.first.lock();
        self.any.store(false, Ordering::Release);
        // Trying the call that reports them again would not bring the records back.
        match first.take().map(|(error, count)| (error.retriable(false), count)) {
            None => Ok(()),
            Some((error, 1)) => Err(error.context("an earlier record failed")),
            Some((error, count)) => {
                Err(error.context(format_args!("{count} earlier records failed")))
            }
        }
    }
}

impl Drop for UnseenFailures {
    fn drop(&mut self) {
        if let Err(error) = self.take() {
            tracing::error!(%error, "a producer was dropped with failures that nobody saw");
        }
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the producer is closed")
}
