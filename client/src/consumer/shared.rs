//! What the consumer's handle and its two tasks share, under one lock that is taken once a run.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::assignment::Assignment;
use super::interceptor::Interceptors;
use super::observation::{Standing, is_group_failure};
use super::position::{self, Position};
use super::record::RecordRef;
use super::run::Run;
use crate::cluster::{Cluster, CommittedOffsets, Coordinator, TopicResults, fetch_committed};
use crate::config::ConsumerSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::group::{CommitQueue, Offsets, Origin, Seat};
use crate::telemetry::ConsumerMeters;
use crate::telemetry::spans::Tracer;
use crate::topic::TopicPartition;

pub(super) struct Shared {
    pub(super) cluster: Cluster,
    pub(super) settings: ConsumerSettings,
    pub(super) interceptors: Interceptors,
    pub(super) coordinator: Option<Coordinator>,
    pub(super) meters: ConsumerMeters,
    tracer: Option<Tracer>,
    /// Tells the handle to look at the state before it delivers another record.
    pub(super) attention: AtomicBool,
    pub(super) pulse: Pulse,
    /// Each wakes the one it is named for.
    pub(super) handle: Notify,
    pub(super) fetcher: Notify,
    pub(super) member: Notify,
    /// Tells a revocation that the handle has let go of its run.
    pub(super) released: Notify,
    state: Mutex<State>,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) assignment: Assignment,
    pub(super) commits: CommitQueue,
    /// The latest failure, of those that concern no single partition, that the program has not seen.
    pub(super) failure: Option<Error>,
    /// The failure that every call gives from now on, once another instance has taken over.
    fenced: Option<Error>,
    pub(super) is_fetcher_starved: bool,
    pub(super) standing: Standing,
    /// What commits are made from, or `None` while they must wait.
    pub(super) seat: Option<Seat>,
    /// Since when each topic has been missing, or `None` once that has been reported.
    missing_topics: BTreeMap<Arc<str>, Option<Instant>>,
    topic_grace: Duration,
}

/// How the member can tell that the program is still asking for records.
#[derive(Debug, Default)]
pub(super) struct Pulse {
    beats: AtomicU64,
    is_waiting: AtomicBool,
    /// Set by a member that has left for want of a pulse, and wants to hear of the next.
    pub(super) is_missed: AtomicBool,
}

impl Shared {
    pub(super) fn new(
        cluster: Cluster,
        settings: ConsumerSettings,
        interceptors: Interceptors,
    ) -> Self {
        let state = State {
            assignment: Assignment::new(
                settings.group.is_some(),
                cluster.settings().cluster.api_timeout,
            ),
            commits: CommitQueue::new(cluster.settings().cluster.api_timeout, cluster.backoff()),
            failure: None,
            fenced: None,
            is_fetcher_starved: false,
            standing: Standing::default(),
            seat: None,
            missing_topics: BTreeMap::new(),
            topic_grace: cluster.settings().cluster.topic_grace,
        };
        Self {
            coordinator: settings.group.as_ref().map(|group| Coordinator::new(&cluster, group)),
            meters: ConsumerMeters::new(cluster.client_id(), settings.group.as_deref()),
            tracer: Tracer::new(cluster.client_id(), settings.group.as_deref()),
            attention: AtomicBool::new(false),
            pulse: Pulse::default(),
            handle: Notify::new(),
            fetcher: Notify::new(),
            member: Notify::new(),
            released: Notify::new(),
            state: Mutex::new(state),
            cluster,
            settings,
            interceptors,
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Changes the state, and lets the handle know if that concerns it.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let outcome = change(&mut state);
        state.failure =
            state.commits.take_unseen().or(state.failure.take()).or(state.assignment.take_stall());
        if state.failure.is_some() || state.assignment.is_hold_withdrawn() {
            self.attention.store(true, Ordering::Relaxed);
        }
        if state.failure.is_some() || state.assignment.has_ready() {
            self.handle.notify_one();
        }
        outcome
    }

    /// Changes the partitions, and lets the handle and the fetcher know.
    pub(super) fn reassign<T>(&self, change: impl FnOnce(&mut Assignment) -> T) -> T {
        let outcome = self.update(|state| change(&mut state.assignment));
        self.fetcher.notify_one();
        outcome
    }

    /// Drops the partitions, with any of their offsets that are waiting to be committed.
    pub(super) fn unassign(&self, partitions: &[TopicPartition]) {
        self.update(|state| {
            state.assignment.remove(partitions);
            state
                .commits
                .withdraw(|partition| !state.assignment.partitions().contains_key(partition));
        });
        self.member.notify_one();
        self.released.notify_waiters();
    }

    pub(super) fn assigned(&self) -> Vec<TopicPartition> {
        self.lock().assignment.partitions().keys().cloned().collect()
    }

    pub(super) fn report(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.update(|state| {
                if error.kind() == ErrorKind::Fenced {
                    state.fenced = Some(error.clone());
                }
                state.failure = Some(error);
            });
        }
    }

    pub(super) fn is_fenced(&self) -> bool {
        self.lock().fenced.is_some()
    }

    /// Counts and traces a run that is going to the program.
    pub(super) fn note_delivery(&self, run: &Arc<Run>) {
        self.meters.on_decoded(&run.partition.topic, run.entries.len());
        if let Some(tracer) = &self.tracer {
            tracer.receive((0..run.entries.len()).map(|index| RecordRef::new(run, index).origin()));
        }
    }

    /// Notes how a join, sync or heartbeat went.
    pub(super) fn note_group_answer(&self, failure: Option<&Error>) {
        let failure = failure.filter(|error| is_group_failure(error));
        self.lock().standing.failure =
            failure.inspect(|error| self.meters.on_error(error)).cloned();
    }

    pub(super) fn take_failure(&self) -> Result<()> {
        self.lock().take_failure()
    }

    pub(super) fn coordinator(&self) -> Result<&Coordinator> {
        let lacking =
            || Error::new(ErrorKind::Usage, "only a consumer with a group has committed offsets");
        self.coordinator.as_ref().ok_or_else(lacking)
    }

    /// Queues the offsets that `choose` gives. Choosing and queuing happen under one lock, so no
    /// offset outlives the tenure that it comes from.
    pub(super) fn queue_commit(
        &self,
        origin: Origin,
        choose: impl FnOnce(&mut Assignment) -> Result<Offsets>,
    ) -> Result<()> {
        self.coordinator()?;
        let mut state = self.lock();
        let offsets = choose(&mut state.assignment)?;
        state.commits.push(offsets, origin, Instant::now());
        self.member.notify_one();
        Ok(())
    }

    pub(super) async fn commit(
        &self,
        choose: impl FnOnce(&mut Assignment) -> Result<Offsets>,
    ) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.queue_commit(Origin::Awaited(reply), choose)?;
        outcome.await.unwrap_or_else(|_| Err(closed()))
    }

    pub(super) async fn commit_offsets(&self, offsets: Offsets) -> Result<()> {
        if let Some((partition, committed)) =
            offsets.iter().find(|(_, committed)| committed.offset < 0)
        {
            return Err(Error::new(
                ErrorKind::Usage,
                format!("cannot commit offset {} of {partition}", committed.offset),
            ));
        }
        self.commit(|assignment| assignment.require(offsets.keys()).map(|()| offsets)).await
    }

    /// Asks once for the group's offsets.
    pub(super) async fn committed(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<CommittedOffsets> {
        let coordinator = self.coordinator()?;
        let group = coordinator.key();
        let offsets = coordinator.ask(|connection| async move {
            fetch_committed(&connection, &[group], Some(partitions))
                .await?
                .pop()
                .unwrap_or_else(|| Err(closed()))
        });
        offsets.await.map_err(|error| {
            error.context(format_args!("cannot read the offsets of group {group:?}"))
        })
    }

    /// Moves assigned partitions: all of them, or none if there is an error.
    pub(super) async fn seek(&self, positions: BTreeMap<TopicPartition, Position>) -> Result<()> {
        self.lock().assignment.require(positions.keys())?;
        let offsets = position::resolve(&self.cluster, self.settings.isolation, positions).await?;
        self.reassign(|assignment| {
            assignment.require(offsets.keys()).map(|()| assignment.seek(&offsets))
        })
    }
}

impl State {
    pub(super) fn take_failure(&mut self) -> Result<()> {
        self.fenced.clone().or(self.failure.take()).map_or(Ok(()), Err)
    }

    pub(super) fn seat_to_commit(&self, offsets: &Offsets) -> Result<Seat> {
        self.assignment.require(offsets.keys())?;
        // The partition may be back, and another member may have read it meanwhile.
        if let Some(lost) =
            offsets.keys().find(|partition| self.assignment.lost_hold() == Some(partition))
        {
            return Err(Error::not_assigned(lost));
        }
        self.seat.clone().ok_or_else(|| Error::new(ErrorKind::TimedOut, "the group is rebalancing"))
    }

    /// Reports, once, each topic that can't be read or that has been missing for a while.
    pub(super) fn note_topics(&mut self, topics: &TopicResults, now: Instant) {
        for (name, topic) in topics {
            match topic {
                Ok(_) => drop(self.missing_topics.remove(name)),
                Err(error) if error.is_retriable() => {}
                Err(error) => {
                    let since = self.missing_topics.entry(name.clone()).or_insert(Some(now));
                    if since.take_if(|since| now >= *since + self.topic_grace).is_some() {
                        self.failure = Some(error.clone());
                    }
                }
            }
        }
    }
}

impl Pulse {
    /// Only the handle beats, so this needs no atomic addition.
    #[inline]
    pub(super) fn beat(&self) {
        self.beats.store(self.beats.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
    }

    /// Counts as a pulse for as long as the guard lives.
    pub(super) fn waiting(&self) -> Waiting<'_> {
        self.is_waiting.store(true, Ordering::SeqCst);
        Waiting(self)
    }

    /// Whether the program is in a call for records.
    pub(super) fn is_waiting(&self) -> bool {
        self.is_waiting.load(Ordering::SeqCst)
    }

    /// Whether there was a pulse since the beat that `seen` counts, which is brought up to date.
    pub(super) fn is_alive(&self, seen: &mut u64) -> bool {
        let is_waiting = self.is_waiting();
        let beats = self.beats.load(Ordering::Relaxed);
        std::mem::replace(seen, beats) != beats || is_waiting
    }
}

pub(super) struct Waiting<'a>(&'a Pulse);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.beat();
        self.0.is_waiting.store(false, Ordering::SeqCst);
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the consumer has stopped, since its runtime shut down")
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Not the records, which may be anyone's secrets.
        self.settings.fmt(f)
    }
}
