//! The task that finds positions and fetches ahead of the program. Responses stay undecoded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::assignment::Ticket;
use super::fetch::{self, Outcome, Want};
use super::plan::{InFlight, Plan};
use super::shared::{Shared, State};
use crate::cluster::{
    Backoff, CommittedOffsets, Connections, Lookup, NodeId, OffsetQuery, PerPartition, TopicResults,
};
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Fetcher {
    shared: Arc<Shared>,
    connections: Connections,
    in_flight: InFlight,
    is_refreshing: bool,
    refresh_backoff: Backoff,
    /// One for each leader, and one for lookups, so that partitions which fail together rest together.
    backoffs: BTreeMap<Option<NodeId>, Backoff>,
    pending: FuturesUnordered<BoxFuture<'static, Event>>,
}

enum Event {
    Committed(Vec<Ticket>, Result<CommittedOffsets>),
    Reset(Vec<Ticket>, PerPartition<Option<i64>>),
    Fetched(NodeId, Vec<Want>, Result<Vec<Outcome>>),
    Refreshed(Result<TopicResults>),
}

impl Fetcher {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            connections: shared.cluster.own_connections(1),
            in_flight: InFlight::new(),
            is_refreshing: false,
            backoffs: BTreeMap::new(),
            refresh_backoff: shared.cluster.backoff(),
            pending: FuturesUnordered::new(),
            shared,
        }
    }

    /// Runs until it is dropped.
    pub(super) async fn run(mut self) {
        loop {
            let wake_at = self.ask();
            tokio::select! {
                biased;
                Some(event) = self.pending.next() => self.handle(event),
                () = self.shared.fetcher.notified() => {}
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
        }
    }

    fn ask(&mut self) -> Option<Instant> {
        let metadata = self.shared.cluster.metadata();
        let plan = self.shared.update(|state| {
            let plan = Plan::make(
                &mut state.assignment,
                &metadata,
                &self.in_flight,
                &self.shared.settings,
                Instant::now(),
            );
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
        for (leader, wants) in plan.fetches {
            self.in_flight.insert(leader, plan.fetch_bytes);
            let (address, connections, shared) =
                (metadata.address(leader), self.connections.clone(), self.shared.clone());
            self.pending.push(Box::pin(async move {
                let fetch = async {
                    fetch::fetch(
                        &connections.to(&address?).await?,
                        &wants,
                        plan.fetch_bytes,
                        &shared.settings,
                    )
                    .await
                };
                let outcomes = fetch.await;
                Event::Fetched(leader, wants, outcomes)
            }));
        }
        plan.wake_at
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
                shared.cluster.list_offsets(&queries, shared.settings.isolation, PATIENCE).await;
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
            Event::Fetched(leader, wants, outcomes) => {
                let failed =
                    |error: Error| wants.iter().map(|_| Outcome::Failed(error.clone())).collect();
                let outcomes = outcomes.unwrap_or_else(failed);
                self.on_fetched(leader, wants, outcomes, now);
            }
            Event::Refreshed(topics) => {
                self.is_refreshing = false;
                self.shared.update(|state| {
                    topics.iter().for_each(|topics| state.note_topics(topics, now))
                });
            }
        }
    }

    fn on_reset(
        &mut self,
        tickets: Vec<Ticket>,
        mut offsets: PerPartition<Option<i64>>,
        now: Instant,
    ) {
        let retry_at =
            self.retry_at(None, offsets.values().any(|offset| !matches!(offset, Ok(Some(_)))), now);
        let none = || Err(Error::new(ErrorKind::Connection, "the leader gave no offset"));
        self.shared.update(|State { assignment, .. }| {
            for ticket in tickets {
                match offsets
                    .remove(&ticket.partition)
                    .and_then(Result::transpose)
                    .unwrap_or_else(none)
                {
                    Ok(offset) => assignment.on_reset(ticket, offset),
                    Err(error) => assignment.on_failure(ticket, error, now, retry_at),
                }
            }
        });
    }

    fn on_fetched(
        &mut self,
        leader: NodeId,
        wants: Vec<Want>,
        outcomes: Vec<Outcome>,
        now: Instant,
    ) {
        self.in_flight.remove(&leader);
        self.measure(&wants, &outcomes);
        let has_failed = outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed(_)));
        if has_failed {
            self.refresh();
        } else if !self.is_refreshing {
            self.refresh_backoff.reset();
        }
        let retry_at = self.retry_at(Some(leader), has_failed, now);
        self.shared.update(|State { assignment, .. }| {
            for (Want { ticket, offset, .. }, outcome) in wants.into_iter().zip(outcomes) {
                match outcome {
                    Outcome::Fetched(fetched, watermarks) => {
                        assignment.observe(&ticket, |seen| seen.hear(watermarks));
                        assignment.on_fetched(ticket, fetched);
                    }
                    Outcome::Failed(error) => assignment.on_failure(ticket, error, now, retry_at),
                    Outcome::OutOfRange => assignment.on_out_of_range(&ticket, offset),
                }
            }
        });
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
