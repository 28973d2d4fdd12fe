//! The task that keeps a consumer's partitions in step with its subscription and its group. It
//! carries out what the membership and the commit queue decide, and outlives the handle just long
//! enough to commit and leave.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::rebalance::{Rebalance, RebalanceListener};
use super::shared::Shared;
use super::subscription::{self, Subscription};
use super::watch::Watch;
use crate::cluster::TopicResults;
use crate::config::GroupProtocol;
use crate::error::{Error, ErrorKind, Result};
use crate::group::{
    Action, Answer, ClassicMembership, ConsumerMembership, Handover, Membership, Offsets, Origin,
    PartitionCounts, Requests, Seat,
};
use crate::topic::TopicPartition;

#[derive(Debug)]
pub(super) enum Command {
    /// The reply comes once partitions that are no longer wanted deliver no more.
    Subscribe(Subscription, PartitionCounts, oneshot::Sender<Result<()>>),
    /// Give up every partition, leave the group, and reply with how the last commit went.
    Unsubscribe(oneshot::Sender<Result<()>>),
}

pub(super) struct Member {
    shared: Arc<Shared>,
    listener: Option<Arc<dyn RebalanceListener>>,
    /// `None` for a consumer without a group, which takes every partition of its topics.
    requests: Option<Requests>,
    membership: Box<dyn Membership>,
    watch: Option<Watch>,
    departure: Option<Departure>,
    /// How many handovers are under way.
    handovers: usize,
    next_auto_commit: Instant,
    /// The last beat of the program's pulse that was seen, and when.
    pulse: (u64, Instant),
    /// The join or sync under way, and the lookup of topics. Either may be abandoned.
    round: Option<BoxFuture<'static, Event>>,
    lookup: Option<BoxFuture<'static, Event>>,
    /// Work that runs to its end, unless the departure's time runs out.
    pending: FuturesUnordered<BoxFuture<'static, Event>>,
}

struct Departure {
    reply: oneshot::Sender<Result<()>>,
    outcome: Result<()>,
    deadline: Instant,
}

enum Event {
    Round(Answer),
    Heartbeat(Answer),
    Committed(Seat, Offsets, Result<()>),
    /// With the outcome of the commit that the handover made.
    HandedOver(Result<()>),
    Left,
    LookedUp(Result<TopicResults>),
}

impl Member {
    pub(super) fn new(
        shared: Arc<Shared>,
        requests: Option<Requests>,
        listener: Option<Arc<dyn RebalanceListener>>,
    ) -> Self {
        let now = Instant::now();
        Self {
            membership: new_membership(&shared, requests.as_ref(), now),
            watch: None,
            departure: None,
            handovers: 0,
            next_auto_commit: now + shared.settings.auto_commit_interval,
            pulse: (0, now),
            round: None,
            lookup: None,
            pending: FuturesUnordered::new(),
            shared,
            listener,
            requests,
        }
    }

    pub(super) async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        let mut has_handle = true;
        loop {
            let wake_at = self.work(Instant::now());
            if !has_handle && self.departure.is_none() {
                return;
            }
            tokio::select! {
                biased;
                Some(event) = self.pending.next() => self.handle(event),
                Some(event) = OptionFuture::from(self.round.as_mut()) => self.handle(event),
                Some(event) = OptionFuture::from(self.lookup.as_mut()) => self.handle(event),
                command = commands.recv(), if has_handle && self.departure.is_none() => {
                    has_handle = command.is_some();
                    self.obey(command.unwrap_or_else(|| Command::Unsubscribe(oneshot::channel().0)));
                }
                () = self.shared.member.notified() => {}
                () = sleep_until(wake_at) => {}
            }
        }
    }

    fn obey(&mut self, command: Command) {
        let now = Instant::now();
        self.lookup = None;
        match command {
            Command::Subscribe(subscription, counts, reply) => {
                self.watch = Some(Watch::new(&self.shared.cluster, subscription, counts, now));
                self.pulse.1 = now;
                self.follow_topics();
                self.work(now);
                let _ = reply.send(Ok(()));
            }
            Command::Unsubscribe(reply) => {
                if self.watch.take().is_none() || self.requests.is_none() {
                    self.hand(Handover::Revoked, self.shared.assigned(), None);
                }
                let deadline = now + self.shared.settings.close_timeout;
                self.membership.leave(now + self.shared.settings.close_timeout / 2);
                self.departure = Some(Departure { reply, outcome: Ok(()), deadline });
            }
        }
    }

    /// Does all that can be done now, and tells when to look again.
    fn work(&mut self, now: Instant) -> Instant {
        let pulse_check = self.check_pulse(now);
        self.commit_automatically(now);
        let is_committing = self.shared.lock().commits.is_in_flight();
        while let Some(action) = self.membership.poll(now, is_committing) {
            self.act(action);
        }
        self.send_commit(now);
        self.note_standing();
        let next_lookup = self.look_up(now);
        let departure_ends = self.check_departure(now);
        let next_commit = self.shared.lock().commits.wake_at(now);
        let times =
            [pulse_check, next_lookup, departure_ends, next_commit, self.membership.wake_at(now)];
        times.into_iter().flatten().fold(self.next_auto_commit, Instant::min)
    }

    fn note_standing(&self) {
        let is_seated = self.round.is_none() && self.membership.seat_for_commit().is_some();
        let standing = &mut self.shared.lock().standing;
        standing.is_subscribed = self.watch.is_some();
        standing.is_joining = self.requests.is_some() && (!is_seated || self.handovers > 0);
    }

    fn act(&mut self, action: Action) {
        let Some(requests) = self.requests.clone() else { return };
        match action {
            Action::Join(application) => {
                self.round =
                    Some(requests.join(application).map(Answer::Join).map(Event::Round).boxed())
            }
            Action::Sync(round) => {
                self.round = Some(requests.sync(round).map(Answer::Sync).map(Event::Round).boxed())
            }
            Action::Heartbeat(seat) => {
                let requests =
                    if self.round.is_some() { requests.beside_the_round() } else { requests };
                self.pending.push(Box::pin(async move {
                    let answer = requests.heartbeat(&seat).await;
                    Event::Heartbeat(Answer::Heartbeat(seat, answer))
                }));
            }
            Action::Beat(seat, report) => self.pending.push(Box::pin(async move {
                let answer = requests.beat(&seat, report).await;
                Event::Heartbeat(Answer::Beat(seat, answer))
            })),
            Action::Leave(seat) => self.pending.push(Box::pin(async move {
                if let Err(error) = requests.leave(seat).await {
                    tracing::debug!(%error, "the group will notice at the session timeout");
                }
                Event::Left
            })),
            Action::Abandon => {
                self.round = None;
                self.requests.iter_mut().for_each(Requests::reconnect);
            }
            Action::Fence => {
                let lost = self.shared.assigned();
                self.shared.unassign(&lost);
                if let Some(listener) = self.listener.as_ref().filter(|_| !lost.is_empty()) {
                    crate::error::contain_panic(|| listener.losing(&lost));
                }
            }
            Action::Hand(handover, partitions) => {
                self.shared.meters.on_handover(&format!("{handover:?}").to_lowercase());
                self.hand(handover, partitions, self.listener.clone())
            }
        }
    }

    fn hand(
        &mut self,
        handover: Handover,
        partitions: Vec<TopicPartition>,
        listener: Option<Arc<dyn RebalanceListener>>,
    ) {
        tracing::info!(?handover, partitions = partitions.len(), "partitions change hands");
        let rebalance = Rebalance::new(&self.shared, listener, partitions);
        let done = match (handover, &self.watch) {
            (Handover::Assigned, Some(watch)) => {
                rebalance.take_up(&watch.first_counts).map(Ok).boxed()
            }
            (Handover::Revoked, _) => rebalance.give_up().boxed(),
            _ => async move { rebalance.tell(handover).map(|_| Ok(())).await }.boxed(),
        };
        self.handovers += 1;
        self.pending.push(done.map(Event::HandedOver).boxed());
    }

    /// Brings the group, or without one the partitions themselves, in line with the topics.
    fn follow_topics(&mut self) {
        let Some(watch) = &self.watch else { return };
        if self.requests.is_none() {
            let wanted: BTreeSet<_> = watch.partitions().collect();
            let assigned: BTreeSet<_> = self.shared.assigned().into_iter().collect();
            // A topic that is missing for now keeps its positions.
            let topics = watch.topics();
            let dropped =
                assigned.iter().filter(|partition| topics.binary_search(&partition.topic).is_err());
            self.shared.unassign(&dropped.cloned().collect::<Vec<_>>());
            self.hand(Handover::Assigned, wanted.difference(&assigned).cloned().collect(), None);
        } else if !self.shared.pulse.is_missed.load(Ordering::SeqCst) && !self.shared.is_fenced() {
            self.membership.subscribe(watch.topics());
        }
    }

    /// Leaves the group while the program asks for no records, and comes back when it does.
    fn check_pulse(&mut self, now: Instant) -> Option<Instant> {
        self.watch.as_ref().and(self.requests.as_ref())?;
        let (pulse, limit) = (&self.shared.pulse, self.shared.settings.max_poll_interval);
        if pulse.is_alive(&mut self.pulse.0) {
            self.pulse.1 = now;
        }
        let is_missed = now >= self.pulse.1 + limit;
        match (pulse.is_missed.swap(is_missed, Ordering::SeqCst), is_missed) {
            (false, true) => {
                tracing::warn!(
                    ?limit,
                    "leaving the group, since no records were asked for within max.poll.interval.ms"
                );
                self.membership.desert(now);
            }
            (true, false) => self.follow_topics(),
            _ => {}
        }
        Some(now + (limit / 8).min(self.shared.settings.session_timeout_or_default()))
    }

    fn commit_automatically(&mut self, now: Instant) {
        if now < self.next_auto_commit {
            return;
        }
        self.next_auto_commit = now + self.shared.settings.auto_commit_interval;
        if self.shared.settings.auto_commit && self.requests.is_some() {
            self.shared.update(|state| {
                // Partitions that are changing hands are committed by the handover, if at all.
                let offsets = state.assignment.finished(|_, partition| !partition.is_frozen);
                state.commits.push(offsets, Origin::Automatic, now);
            });
        }
    }

    fn send_commit(&mut self, now: Instant) {
        let seat = self.membership.seat_for_commit().cloned();
        let offsets = self.shared.update(|state| {
            state.seat.clone_from(&seat);
            state.commits.poll(now, seat.is_some())
        });
        if let (Some(requests), Some(seat), Some(offsets)) = (self.requests.clone(), seat, offsets)
        {
            self.pending.push(Box::pin(async move {
                let answer = requests.commit(&seat, &offsets).await;
                Event::Committed(seat, offsets, answer)
            }));
        }
    }

    fn look_up(&mut self, now: Instant) -> Option<Instant> {
        let watch = self.watch.as_ref().filter(|_| self.lookup.is_none())?;
        if now < watch.next_lookup() {
            return Some(watch.next_lookup());
        }
        let lookup = watch.lookup(&self.membership.watched_topics());
        let cluster = self.shared.cluster.clone();
        self.lookup =
            Some(Box::pin(async move { Event::LookedUp(cluster.refresh(&lookup).await) }));
        None
    }

    fn check_departure(&mut self, now: Instant) -> Option<Instant> {
        let deadline = self.departure.as_ref()?.deadline;
        let is_out = self.membership.is_out()
            && self.handovers == 0
            && self.shared.lock().commits.is_empty();
        if !is_out && now < deadline {
            return Some(deadline);
        }
        let Departure { reply, mut outcome, .. } = self.departure.take()?;
        if !is_out {
            outcome = outcome.and(self.abandon_everything(now));
        }
        let _ = reply.send(outcome);
        None
    }

    /// Starts afresh when a departure has run out of time. That is an error if offsets were left.
    fn abandon_everything(&mut self, now: Instant) -> Result<()> {
        let limit = self.shared.settings.close_timeout;
        let error = Error::new(
            ErrorKind::TimedOut,
            format!("cannot commit and leave the group within {limit:?}"),
        );
        let has_offsets_left =
            !self.shared.assigned().is_empty() || !self.shared.lock().commits.is_empty();
        self.shared.unassign(&self.shared.assigned());
        self.shared.lock().commits.on_answer(Err(error.clone().retriable(false)), now);
        *self = Self::new(self.shared.clone(), self.requests.take(), self.listener.take());
        self.requests.iter_mut().for_each(Requests::reconnect);
        if has_offsets_left { Err(error) } else { Ok(()) }
    }

    fn handle(&mut self, event: Event) {
        let now = Instant::now();
        match event {
            Event::Round(answer) => {
                self.shared.note_group_answer(answer.error());
                self.round = None;
                self.shared.report(self.membership.on_answer(answer, now));
            }
            Event::Heartbeat(answer) => {
                self.shared.note_group_answer(answer.error());
                if answer.error().is_some_and(|error| error.kind() == ErrorKind::TimedOut) {
                    self.requests.iter_mut().for_each(Requests::reconnect);
                }
                self.shared.report(self.membership.on_answer(answer, now));
            }
            Event::Committed(seat, offsets, answer) => {
                self.shared.meters.on_commit(&answer);
                match &answer {
                    Ok(()) => self.shared.interceptors.on_commit(&offsets),
                    Err(error) => {
                        let refusal = Answer::CommitRefused(seat, error.clone());
                        self.shared.report(self.membership.on_answer(refusal, now));
                    }
                }
                self.shared.update(|state| state.commits.on_answer(answer, now));
            }
            Event::Left => self.membership.on_done(),
            Event::HandedOver(committed) => {
                self.handovers -= 1;
                self.membership.on_done();
                if let (Some(departure), Err(_)) = (&mut self.departure, &committed) {
                    departure.outcome = committed;
                }
            }
            Event::LookedUp(found) => self.on_lookup(found, now),
        }
    }

    fn on_lookup(&mut self, found: Result<TopicResults>, now: Instant) {
        self.lookup = None;
        let Some(watch) = &mut self.watch else { return };
        watch.on_lookup(&found, now);
        let Ok(found) = found else { return };
        let watched = self.membership.watched_topics();
        let counts = (watched.iter())
            .filter_map(|topic| Some((topic.clone(), subscription::count(&found, topic)?)))
            .collect();
        self.membership.on_partition_counts(&counts);
        let own = watch.own(found);
        self.shared.update(|state| state.note_topics(&own, now));
        self.follow_topics();
    }
}

fn new_membership(
    shared: &Shared,
    requests: Option<&Requests>,
    now: Instant,
) -> Box<dyn Membership> {
    let Shared { cluster, settings, .. } = shared;
    let (patience, backoff) = (cluster.settings().cluster.api_timeout, cluster.backoff());
    match settings.protocol {
        GroupProtocol::Classic => {
            let is_cooperative = requests.is_some_and(Requests::is_cooperative);
            Box::new(ClassicMembership::new(settings, is_cooperative, patience, backoff, now))
        }
        GroupProtocol::Consumer => {
            let id = cluster.environment().random.uuid();
            Box::new(ConsumerMembership::new(settings, id, patience, backoff, now))
        }
    }
}
