//! Lets waiting records into the buffer, first come, first served.
//!
//! The sender appends them on their callers' behalf. The line so empties in one go when memory
//! returns, where waking each caller in turn would keep all later ones queuing behind it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::time::Instant;

use super::accumulator::{Accumulator, Placement};
use super::waiter::Waiter;
use crate::error::{Error, ErrorKind, Result, contain_panic};

#[derive(Debug)]
pub(super) struct Admission {
    accumulator: Arc<Accumulator>,
    line: VecDeque<Waiter>,
    /// Those that stepped out of the line to wait for a topic, so as not to hold up the others.
    aside: BTreeMap<Arc<str>, Vec<Waiter>>,
    /// Why the last lookup failed, for those that time out aside.
    last_failure: Option<Error>,
    /// How many more may arrive before those whose callers gave up are cleared out.
    sweep_in: usize,
}

impl Admission {
    pub(super) fn new(accumulator: Arc<Accumulator>) -> Self {
        Self {
            accumulator,
            line: VecDeque::new(),
            aside: BTreeMap::new(),
            last_failure: None,
            sweep_in: 0,
        }
    }

    /// Whether a record is waiting for memory.
    pub(super) fn is_blocked(&self) -> bool {
        !self.line.is_empty()
    }

    /// The topics that records are waiting for.
    pub(super) fn wanted_topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.aside.keys()
    }

    /// Appends as many records as fit, and tells whether one now waits for another topic.
    pub(super) fn admit(&mut self, newcomers: Vec<Waiter>, now: Instant) -> bool {
        self.sweep(newcomers.len());
        self.line.extend(newcomers);
        let topics_before = self.aside.len();
        while let Some(mut waiter) = self.line.pop_front() {
            match self.attempt(&mut waiter) {
                Ok(Placement::Appended | Placement::AppendedAfterFullBatch) => {
                    let _ = waiter.reply.send(Ok(waiter.interest.delivery));
                }
                Ok(Placement::LacksMetadata) => {
                    self.aside.entry(waiter.record.topic.clone()).or_default().push(waiter)
                }
                Ok(Placement::LacksMemory) if now < self.deadline(&waiter) => {
                    self.line.push_front(waiter);
                    break;
                }
                Ok(Placement::LacksMemory) => self.refuse(waiter, self.buffer_full()),
                Err(error) => self.refuse(waiter, error),
            }
            self.accumulator.inbox.in_line.fetch_sub(1, Ordering::AcqRel);
        }
        self.aside.len() > topics_before
    }

    /// Keeps the copies of cancelled sends in proportion to the sends that still wait.
    fn sweep(&mut self, arrivals: usize) {
        if let Some(left) = self.sweep_in.checked_sub(arrivals) {
            self.sweep_in = left;
            return;
        }
        let in_line = self.line.len();
        self.line.retain(|waiter| !waiter.reply.is_closed());
        self.accumulator.inbox.in_line.fetch_sub(in_line - self.line.len(), Ordering::AcqRel);
        self.aside
            .values_mut()
            .for_each(|waiters| waiters.retain(|waiter| !waiter.reply.is_closed()));
        self.aside.retain(|_, waiters| !waiters.is_empty());
        self.sweep_in = self.line.len() + self.aside.values().map(Vec::len).sum::<usize>();
    }

    fn attempt(&self, waiter: &mut Waiter) -> Result<Placement> {
        let Waiter { record, partition, interest, reply, .. } = waiter;
        if reply.is_closed() {
            return Err(Error::new(ErrorKind::Usage, "the send was cancelled"));
        }
        let topics = self.accumulator.topics.current();
        contain_panic(|| self.accumulator.append(&topics, &record.draft(), partition, interest))
            .unwrap_or_else(|| Err(Error::new(ErrorKind::Callback, "the partitioner panicked")))
    }

    /// Puts those whose partitions exist back at the head of the line. This must come before the
    /// topic is published, or later records would overtake them.
    pub(super) fn topic_found(
        &mut self,
        topic: &Arc<str>,
        partitions: usize,
        patience_ends: Option<Instant>,
    ) {
        let exists = |waiter: &Waiter| waiter.partition.is_none_or(|p| (p as usize) < partitions);
        let found = self.take_aside(topic, exists);
        self.accumulator.inbox.in_line.fetch_add(found.len(), Ordering::AcqRel);
        found.into_iter().rev().for_each(|waiter| self.line.push_front(waiter));

        for waiter in self.take_aside(topic, |waiter| Some(waiter.since) <= patience_ends) {
            let error =
                Error::unknown_partition(topic, waiter.partition.unwrap_or_default(), partitions);
            self.refuse(waiter, error);
        }
    }

    /// Fails the records that have waited for `topic` since `patience_ends` or before.
    pub(super) fn topic_missing(
        &mut self,
        topic: &Arc<str>,
        error: &Error,
        patience_ends: Option<Instant>,
    ) {
        for waiter in self.take_aside(topic, |waiter| Some(waiter.since) <= patience_ends) {
            self.refuse(waiter, error.clone());
        }
    }

    pub(super) fn lookup_failed(&mut self, error: Error) {
        self.last_failure = Some(error);
    }

    /// Fails the records that have waited too long for a topic, and tells when to look again.
    pub(super) fn expire(&mut self, now: Instant) -> Option<Instant> {
        let max_block = self.accumulator.settings.max_block;
        let is_late = |waiter: &Waiter| now >= waiter.since + max_block;
        let late = self.aside.iter().filter(|(_, waiters)| waiters.first().is_some_and(is_late));
        for topic in late.map(|(topic, _)| topic.clone()).collect::<Vec<_>>() {
            let cause = self
                .last_failure
                .clone()
                .unwrap_or_else(|| Error::new(ErrorKind::TimedOut, "no answer yet"));
            let error =
                cause.gave_up(max_block).context(format_args!("cannot look up topic {topic:?}"));
            for waiter in self.take_aside(&topic, is_late) {
                self.refuse(waiter, error.clone());
            }
        }
        let oldest =
            self.aside.values().filter_map(|waiters| waiters.first()).chain(self.line.front());
        oldest.map(|waiter| self.deadline(waiter)).min()
    }

    /// Fails every waiting record.
    pub(super) fn refuse_all(&mut self, newcomers: Vec<Waiter>, error: &Error) {
        let aside = std::mem::take(&mut self.aside).into_values().flatten();
        for waiter in aside.chain(std::mem::take(&mut self.line)).chain(newcomers) {
            self.refuse(waiter, error.clone());
        }
    }

    fn take_aside(&mut self, topic: &Arc<str>, wanted: impl Fn(&Waiter) -> bool) -> Vec<Waiter> {
        let Some(waiters) = self.aside.get_mut(topic) else { return Vec::new() };
        let taken = waiters.extract_if(.., |waiter| wanted(waiter)).collect();
        if waiters.is_empty() {
            self.aside.remove(topic);
        }
        taken
    }

    fn refuse(&self, waiter: Waiter, error: Error) {
        self.accumulator.interceptors().acknowledge(&waiter.record.topic, Err(&error));
        self.accumulator.meters.on_failed(&error, 1);
        waiter.interest.span.end(|| Err(error.clone()));
        let _ = waiter.reply.send(Err(error));
    }

    fn deadline(&self, waiter: &Waiter) -> Instant {
        waiter.since + self.accumulator.settings.max_block
    }

    fn buffer_full(&self) -> Error {
        let settings = &self.accumulator.settings;
        let (bytes, wait) = (settings.buffer_memory, settings.max_block);
        let message = format!("the producer's buffer of {bytes} bytes stayed full for {wait:?}");
        Error::new(ErrorKind::TimedOut, message)
    }
}
