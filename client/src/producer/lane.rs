//! The sender's side of one partition: where it leads, and its batches from queue to outcome.
//!
//! A lane outlives any absence of its topic from the metadata, so its numbering never restarts.

use std::sync::Arc;

use tokio::time::Instant;

use super::accumulator::Accumulator;
use super::batch::{OpenBatch, SealedBatch};
use super::queue::Queue;
use super::request::Answer;
use super::sequence::{Sequenced, Sequencer, Ticket};
use crate::cluster::{Backoff, Route};
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) partition: TopicPartition,
    pub(super) route: Result<Route>,
    pub(super) queue: Arc<Queue>,
    pub(super) sequencer: Sequencer<SealedBatch>,
}

/// How much a lane wants a request to leave now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    /// It has records, which would go along with others.
    Lingering,
    /// A task is waiting for one of them.
    Awaited,
    Due,
}

impl Lane {
    pub(super) fn new(
        partition: TopicPartition,
        route: Result<Route>,
        queue: Arc<Queue>,
        settings: &ProducerSettings,
        backoff: Backoff,
    ) -> Self {
        Self { partition, route, queue, sequencer: Sequencer::new(settings, backoff) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sequencer.is_empty() && self.queue.state.lock().oldest().is_none()
    }

    /// `None` if there is nothing to send.
    pub(super) fn urgency(&self, settings: &ProducerSettings, now: Instant) -> Option<Urgency> {
        if self.sequencer.waiting().is_some() {
            return Some(Urgency::Due);
        }
        let queue = self.queue.state.lock();
        let batch = queue.oldest()?;
        let is_awaited = || batch.audience.completion.as_ref().is_some_and(|c| c.is_awaited());
        Some(if queue.full_batches() > 0 || now >= batch.opened_at + settings.linger_or_default() {
            Urgency::Due
        } else if settings.linger.is_none() && is_awaited() {
            Urgency::Awaited
        } else {
            Urgency::Lingering
        })
    }

    /// When there is next something to do without an answer, or `None` if the lane is empty.
    pub(super) fn wake_at(&self, settings: &ProducerSettings, now: Instant) -> Option<Instant> {
        let opened_at = self.queue.state.lock().oldest().map(|batch| batch.opened_at);
        let queued = opened_at.map(|opened_at| match opened_at + settings.linger_or_default() {
            ripe_at if ripe_at > now => ripe_at,
            _ => opened_at + settings.delivery_timeout,
        });
        queued.into_iter().chain(self.sequencer.wake_at(now)).min()
    }

    pub(super) fn answer(
        &mut self,
        ticket: Ticket,
        answer: Answer,
        accumulator: &Accumulator,
        now: Instant,
    ) {
        let size_before =
            self.sequencer.in_flight(ticket).map_or(0, |batch| batch.uncompressed_size);
        if let Some(piece) = self.sequencer.answer(ticket, answer, now) {
            accumulator.inbox.count_piece(piece.audience.serial);
            self.queue.state.lock().lower_limit(size_before / 2);
        }
        self.report(accumulator);
    }

    /// Fails the batches whose time is up. `obstacle` is why the leader can't be reached, if known.
    pub(super) fn expire(
        &mut self,
        accumulator: &Accumulator,
        now: Instant,
        obstacle: Option<&Error>,
    ) {
        let obstacle = self.route.as_ref().err().or(obstacle).cloned();
        let explain = |last_error| {
            let cause = obstacle.clone().or(last_error);
            let cause = cause
                .unwrap_or_else(|| Error::new(ErrorKind::TimedOut, "the leader did not answer"));
            cause.gave_up(accumulator.settings.delivery_timeout)
        };
        self.sequencer.give_up(now, explain);
        let is_late =
            |batch: &OpenBatch| batch.opened_at + accumulator.settings.delivery_timeout <= now;
        self.fail_queued(accumulator, is_late, || explain(None));
    }

    /// Fails every batch.
    pub(super) fn fail(&mut self, accumulator: &Accumulator, error: &Error) {
        self.sequencer
            .give_up(Instant::now() + accumulator.settings.delivery_timeout, |_| error.clone());
        self.discard(accumulator, error);
    }

    /// Fails every batch that is not in flight.
    pub(super) fn discard(&mut self, accumulator: &Accumulator, error: &Error) {
        self.sequencer.discard(error);
        self.fail_queued(accumulator, |_| true, || error.clone());
    }

    fn fail_queued(
        &mut self,
        accumulator: &Accumulator,
        is_due: impl Fn(&OpenBatch) -> bool,
        error: impl Fn() -> Error,
    ) {
        self.report(accumulator);
        let take = || self.queue.state.lock().take_oldest_if(&is_due);
        while let Some(batch) = take() {
            let records = batch.record_count();
            accumulator.settle(&self.partition, batch.audience, records, Err(error()));
        }
    }

    fn report(&mut self, accumulator: &Accumulator) {
        while let Some((batch, outcome)) = self.sequencer.pop_settled() {
            let records = batch.record_count();
            if outcome.is_ok() {
                accumulator.meters.on_stored(&self.partition.topic, records as usize, batch.size());
            }
            accumulator.settle(&self.partition, batch.audience, records, outcome);
        }
    }
}
