//! The task that finds positions and fetches ahead of the program. Responses stay undecoded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep_until, timeout};

use super::assignment::Ticket;
use super::fetch::{self, Answer, Outcome};
use super::partition::Validity;
use super::plan::{Fetch, InFlight, Plan, Situation, Want};
use super::session::Session;
use super::shared::{Shared, State};
use super::source::Source;
use super::validation::validate;
use crate::cluster::{
    Backoff, CommittedOffsets, Connections, Lookup, Metadata, NodeId, OffsetQuery, PerPartition,
    TopicResults,
};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Fetcher {
    shared: Arc<Shared>,
    connections: Connections,
    in_flight: InFlight,
    sessions: BTreeMap<NodeId, Session>,
    is_refreshing: bool,
    refresh_backoff: Backoff,
    /// One for each broker, and one for lookups, so that partitions which fail together rest together.
    backoffs: BTreeMap<Option<NodeId>, Backoff>,
    pending: FuturesUnordered<BoxFuture<'static, Event>>,
}

enum Event {
    Committed(Vec<Ticket>, Result<CommittedOffsets>),
    Reset(Vec<Ticket>, PerPartition<i64>),
    Validated(Vec<(Want, i32)>, Vec<Result<Validity>>),
    Fetched(Fetch, Result<Answer>),
    Refreshed(Result<TopicResults>),
}

impl Fetcher {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            connections: shared.cluster.own_connections(1),
            in_flight: InFlight::new(),
            sessions: BTreeMap::new(),
            is_refreshing: false,
            backoffs: BTreeMap::new(),
            refresh_backoff: shared.cluster.backoff(),
            pending: FuturesUnordered::new(),
            shared,
        }
    }

    /// Runs until `end` comes, and then closes its sessions.
    pub(super) async fn run(mut self, end: impl Future) {
        let mut end = std::pin::pin!(end);
        loop {
            let wake_at = self.ask();
            tokio::select! {
                biased;
                _ = &mut end => break,
                Some(event) = self.pending.next() => self.handle(event),
                () = self.shared.fetcher.notified() => {}
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
        }
        let Self { shared, sessions, connections, pending, .. } = self;
        drop((pending, connections));
        close_sessions(&shared, sessions).await;
    }

    fn ask(&mut self) -> Option<Instant> {
        let metadata = self.shared.cluster.metadata();
        let situation = Situation {
            metadata: &metadata,
            in_flight: &self.in_flight,
            settings: &self.shared.settings,
            now: Instant::now(),
            now_ms: self.shared.cluster.environment().now_ms(),
        };
        let plan = self.shared.update(|state| {
            let plan = Plan::make(&mut state.assignment, &situation);
            state.is_fetcher_starved = plan.is_starved;
            plan
        });
        if plan.lacks_route {
            self.refresh();
        }
        if !plan.committed.is_empty() {
            self.ask_committed(plan.committed);
        }
        if !plan.resets.is_empty() {
            self.ask_resets(plan.resets);
        }
        for (leader, positions) in plan.validations {
            self.ask_validity(leader, positions, &metadata);
        }
        plan.fetches.into_iter().for_each(|fetch| self.ask_records(fetch, &metadata));
        plan.wake_at
    }

    fn ask_records(&mut self, fetch: Fetch, metadata: &Metadata) {
        self.in_flight.insert(fetch.node, fetch.max_bytes);
        let session = self.sessions.entry(fetch.node).or_default();
        let request = fetch::request(&fetch, session, &self.shared.settings);
        let (address, connections, shared) =
            (metadata.address(fetch.node), self.connections.clone(), self.shared.clone());
        self.pending.push(Box::pin(async move {
            let call = async {
                let connection = connections.to(&address?).await?;
                fetch::send(&connection, &fetch, &request, &shared.settings).await
            };
            let answer = call.await;
            Event::Fetched(fetch, answer)
        }));
    }

    fn ask_validity(&mut self, leader: NodeId, positions: Vec<(Want, i32)>, metadata: &Metadata) {
        let (address, connections) =
            (metadata.address(leader), self.shared.cluster.connections().clone());
        self.pending.push(Box::pin(async move {
            let call = async { validate(&connections.to(&address?).await?, &positions).await };
            let answers = call.await.unwrap_or_else(|error| vec![Err(error); positions.len()]);
            Event::Validated(positions, answers)
        }));
    }

    fn ask_committed(&mut self, tickets: Vec<Ticket>) {
        let shared = self.shared.clone();
        self.pending.push(Box::pin(async move {
            let partitions: Vec<_> =
                tickets.iter().map(|ticket| ticket.partition.clone()).collect();
            Event::Committed(tickets, shared.committed(&partitions).await)
        }));
    }

    fn ask_resets(&mut self, resets: Vec<(Ticket, OffsetQuery)>) {
        /// Short, so that one leader that is down does not hold up the others' partitions.
        const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);
        let queries: BTreeMap<_, _> =
            resets.iter().map(|(ticket, query)| (ticket.partition.clone(), *query)).collect();
        let shared = self.shared.clone();
        self.pending.push(Box::pin(async move {
            let offsets =
                shared.cluster.find_offsets(queries, shared.settings.isolation, PATIENCE).await;
            Event::Reset(resets.into_iter().map(|(ticket, _)| ticket).collect(), offsets)
        }));
    }

    fn refresh(&mut self) {
        if std::mem::replace(&mut self.is_refreshing, true) {
            return;
        }
        let (shared, pause) = (self.shared.clone(), self.refresh_backoff.next_pause());
        let refresh = async move {
            tokio::time::sleep(pause).await;
            let topics: BTreeSet<_> =
                shared.lock().assignment.partitions().keys().map(|p| p.topic.clone()).collect();
            shared.cluster.refresh(&Lookup::Existing(topics.into_iter().collect())).await
        };
        self.pending.push(refresh.map(Event::Refreshed).boxed());
    }

    fn handle(&mut self, event: Event) {
        let now = Instant::now();
        match event {
            Event::Committed(tickets, offsets) => {
                let retry_at = self.retry_at(None, offsets.is_err(), now);
                self.shared.update(|State { assignment, .. }| {
                    for ticket in tickets {
                        match offsets
                            .as_ref()
                            .map(|offsets| offsets.get(&ticket.partition).cloned().flatten())
                        {
                            Ok(committed) => assignment.on_committed(ticket, committed),
                            Err(error) => {
                                assignment.on_failure(ticket, error.clone(), now, retry_at)
                            }
                        }
                    }
                });
            }
            Event::Reset(tickets, offsets) => self.on_reset(tickets, offsets, now),
            Event::Validated(positions, answers) => self.on_validated(positions, answers, now),
            Event::Fetched(fetch, answer) => self.on_fetched(fetch, answer, now),
            Event::Refreshed(topics) => {
                self.is_refreshing = false;
                let metadata = self.shared.cluster.metadata();
                self.sessions.retain(|node, _| {
                    metadata.brokers.contains_key(node) || self.in_flight.contains_key(node)
                });
                self.shared.update(|state| {
                    topics.iter().for_each(|topics| state.note_topics(topics, now))
                });
            }
        }
    }

    fn on_reset(&mut self, tickets: Vec<Ticket>, mut offsets: PerPartition<i64>, now: Instant) {
        let retry_at = self.retry_at(None, offsets.values().any(Result::is_err), now);
        let none = || Err(Error::new(ErrorKind::Connection, "the leader gave no offset"));
        self.shared.update(|State { assignment, .. }| {
            for ticket in tickets {
                match offsets.remove(&ticket.partition).unwrap_or_else(none) {
                    Ok(offset) => assignment.on_reset(ticket, offset),
                    Err(error) => assignment.on_failure(ticket, error, now, retry_at),
                }
            }
        });
    }

    fn on_validated(
        &mut self,
        positions: Vec<(Want, i32)>,
        answers: Vec<Result<Validity>>,
        now: Instant,
    ) {
        let has_failed = answers.iter().any(Result::is_err);
        if has_failed {
            self.refresh();
        }
        let retry_at = self.retry_at(None, has_failed, now);
        let policy = self.shared.settings.offset_reset;
        self.shared.update(|State { assignment, .. }| {
            for ((Want { ticket, route, .. }, _), answer) in positions.into_iter().zip(answers) {
                match answer {
                    Ok(validity) => {
                        assignment.on_validated(ticket, route.leader_epoch, validity, policy)
                    }
                    Err(error) => assignment.on_failure(ticket, error, now, retry_at),
                }
            }
        });
    }

    fn on_fetched(&mut self, fetch: Fetch, answer: Result<Answer>, now: Instant) {
        self.in_flight.remove(&fetch.node);
        let outcomes = self.outcomes(&fetch, answer);
        self.measure(&fetch.wants, &outcomes);
        let has_failed = outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed(_)));
        if has_failed {
            self.refresh();
        } else if !self.is_refreshing {
            self.refresh_backoff.reset();
        }
        let retry_at = self.retry_at(Some(fetch.node), has_failed, now);
        let metadata = self.shared.cluster.metadata();
        let lease_ends = now + self.shared.cluster.settings().cluster.metadata_max_age;
        self.shared.update(|State { assignment, .. }| {
            for (Want { ticket, route, offset }, outcome) in fetch.wants.into_iter().zip(outcomes) {
                match outcome {
                    Outcome::Fetched(fetched, watermarks) => {
                        assignment.observe(&ticket, |seen| seen.hear(watermarks));
                        assignment.on_fetched(ticket, fetched, now);
                    }
                    Outcome::Referred(node) => {
                        let leader_epoch = route.leader_epoch;
                        let follower = Source::Follower { node, leader_epoch, lease_ends };
                        assignment.on_referred(&ticket, follower);
                    }
                    Outcome::OutOfRange => assignment.on_out_of_range(&ticket, offset),
                    Outcome::Failed(error) => {
                        let has_moved = metadata.route_after(&ticket.partition, &route).is_some();
                        let retry_at = if has_moved { now } else { retry_at };
                        assignment.on_failure(ticket, error, now, retry_at);
                    }
                }
            }
        });
    }

    /// Gives the session and the metadata their parts of an answer, and leaves the partitions'.
    fn outcomes(&mut self, fetch: &Fetch, answer: Result<Answer>) -> Vec<Outcome> {
        let session = self.sessions.entry(fetch.node).or_default();
        match answer {
            Ok(Answer { session_id, outcomes, hints }) => {
                session.on_answer(session_id);
                self.shared.cluster.take_hints(hints);
                outcomes
            }
            Err(error) if session.on_failure(error.response_error()) => {
                fetch.wants.iter().map(|_| Outcome::Fetched(None, None)).collect()
            }
            Err(error) => fetch.wants.iter().map(|_| Outcome::Failed(error.clone())).collect(),
        }
    }

    fn measure(&self, wants: &[Want], outcomes: &[Outcome]) {
        for (want, outcome) in wants.iter().zip(outcomes) {
            match outcome {
                Outcome::Fetched(Some((chunk, _)), _) => {
                    self.shared.meters.on_fetched(&want.ticket.partition.topic, chunk.size());
                }
                Outcome::Failed(error) => self.shared.meters.on_error(error),
                _ => {}
            }
        }
    }

    fn retry_at(&mut self, leader: Option<NodeId>, has_failed: bool, now: Instant) -> Instant {
        if !has_failed {
            self.backoffs.remove(&leader);
            return now;
        }
        now + self
            .backoffs
            .entry(leader)
            .or_insert_with(|| self.shared.cluster.backoff())
            .next_pause()
    }
}

/// Frees the brokers' slots. A broker evicts in time what is not closed, so nothing is retried.
async fn close_sessions(shared: &Shared, sessions: BTreeMap<NodeId, Session>) {
    let (metadata, connections) = (shared.cluster.metadata(), shared.cluster.connections());
    let requests =
        sessions.into_iter().filter_map(|(node, session)| Some((node, session.close()?)));
    let calls = requests.map(|(node, request)| {
        let address = metadata.address(node);
        async move { fetch::close(&connections.to(&address?).await?, &request).await }
    });
    _ = timeout(shared.settings.close_timeout, join_all(calls)).await;
}
