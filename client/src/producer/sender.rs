//! The producer's task. It owns the lanes and the connections, and turns what the state machines
//! allow into requests. It never waits on the network, only for the next event.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use klamm_protocol::connection::Connection;
use tokio::time::{Instant, sleep_until};

use super::accumulator::Accumulator;
use super::admission::Admission;
use super::delivery::closed;
use super::dispatch::{self, Slip};
use super::enlistment::Enlistment;

use super::lane::Urgency;
use super::request::{self, Answer};
use super::sequence::Identity;
use super::topics::Topics;
use crate::cluster::{Cluster, Connections, NodeId, TopicResults};
use crate::error::{Error, Result};

pub(super) struct Sender {
    cluster: Cluster,
    connections: Connections,
    accumulator: Arc<Accumulator>,
    admission: Admission,
    topics: Topics,
    /// The lanes that hold a batch.
    active: BTreeSet<usize>,
    brokers: BTreeMap<NodeId, Broker>,
    /// `None` without idempotence, and while a new producer id is on its way.
    identity: Option<Identity>,
    /// The latest transaction, if this producer makes them.
    transaction: Option<Enlistment>,
    pending: FuturesUnordered<BoxFuture<'static, Event>>,
}

#[derive(Default)]
struct Broker {
    connection: Option<Connection>,
    is_connecting: bool,
    /// Why the last attempt to connect failed.
    failure: Option<Error>,

    in_flight: usize,
    /// The last lane that got into a request. The next starts after it, so that none starves.
    last_served: usize,
}

enum Event {
    Connected(NodeId, Result<Connection>),
    Answered(NodeId, Vec<Slip>, Vec<Answer>),
    LookedUp(Vec<Result<TopicResults>>),
    Identified(Result<Identity>),
    Enlisted(u64, Result<()>),
}

impl Sender {
    pub(super) fn new(
        cluster: Cluster,
        accumulator: Arc<Accumulator>,
        identity: Option<Identity>,
    ) -> Self {
        Self {
            connections: cluster.own_connections(accumulator.settings.max_in_flight),
            admission: Admission::new(accumulator.clone()),
            topics: Topics::new(&cluster, &accumulator),
            active: BTreeSet::new(),
            transaction: None,
            brokers: BTreeMap::new(),
            pending: FuturesUnordered::new(),
            cluster,
            accumulator,
            identity,
        }
    }

    pub(super) async fn run(mut self) {
        let woken = self.accumulator.inbox.sender.clone();
        let mut timer = std::pin::pin!(sleep_until(Instant::now()));
        while let Some(wake_at) = self.work().await {
            // Waking early does no harm, and setting a timer for each request would.
            if timer.is_elapsed() || wake_at < timer.deadline() {
                timer.as_mut().reset(wake_at);
            }
            self.accumulator.inbox.sender_sleeps_until(timer.deadline());
            tokio::select! {
                biased;
                Some(event) = self.pending.next() => self.handle(event),
                () = woken.notified() => {}
                () = &mut timer => {}
            }
        }
    }

    /// Does all that can be done now, and tells when to look again, or `None` when closed and done.
    async fn work(&mut self) -> Option<Instant> {
        let now = Instant::now();
        if self.transaction.is_some() {
            // Or the next transaction's first batch could leave before the news that it has begun.
            self.active.retain(|&lane| !self.topics.lanes[lane].is_empty());
        }
        let news = self.accumulator.inbox.take_news();
        self.active.extend(news.lanes);
        if let Some((pass, opening)) = news.opening {
            self.identity = Some(opening.identity);
            self.transaction = Some(Enlistment::new(pass, opening));
        }
        if news.closed {
            self.admission.refuse_all(news.waiters, &closed());
        } else if self.admission.admit(news.waiters, now) {
            self.topics.want_now(now);
        }
        let admission_deadline = self.admission.expire(now);
        self.review_lanes(now);
        self.serve_transaction(news.doom.as_ref());

        let in_a_hurry = news.flushing || news.closed || self.admission.is_blocked();
        while news.doom.is_none() && self.send_round(now, in_a_hurry).await {}
        self.look_up(now);
        self.accumulator.meters.set_buffer(self.accumulator.pool.lent_bytes());
        if news.closed && self.accumulator.inbox.is_settled() {
            return None;
        }

        let settings = &self.accumulator.settings;
        let mut wake_at = now + self.cluster.settings().cluster.metadata_max_age;
        self.active.retain(|&lane| {
            let lane_wakes_at = self.topics.lanes[lane].wake_at(settings, now);
            lane_wakes_at.inspect(|at| wake_at = wake_at.min(*at)).is_some()
        });
        [Some(wake_at), admission_deadline, self.topics.next_lookup()].into_iter().flatten().min()
    }

    /// Fails what cannot be delivered, and moves on to a new epoch if a lane has spent this one.
    fn review_lanes(&mut self, now: Instant) {
        let (mut lacks_leader, mut is_spent) = (false, false);
        for &number in &self.active {
            let lane = &mut self.topics.lanes[number];
            match lane.route.clone() {
                Err(error) if !error.is_retriable() => lane.fail(&self.accumulator, &error),
                route => {
                    lacks_leader |= route.is_err();
                    let broker = route.ok().and_then(|route| self.brokers.get(&route.leader));
                    lane.expire(
                        &self.accumulator,
                        now,
                        broker.and_then(|broker| broker.failure.as_ref()),
                    );
                }
            }
            is_spent |= self.identity.is_some() && lane.sequencer.spent_identity() == self.identity;
        }
        if lacks_leader {
            self.topics.doubt(now);
        }
        if is_spent && self.transaction.is_none() {
            self.identity = self.identity.and_then(Identity::bumped);
            if self.identity.is_none() {
                self.ask_for_identity(std::time::Duration::ZERO);
            }
        }
    }

    /// Adds new partitions to the transaction, or drops what is left of one that is doomed.
    fn serve_transaction(&mut self, doom: Option<&Error>) {
        let Some(transaction) = &mut self.transaction else { return };
        let (lanes, accumulator, pass) =
            (&mut self.topics.lanes, self.accumulator.clone(), transaction.pass);
        if let Some(doom) = doom {
            return self.active.iter().for_each(|&lane| lanes[lane].discard(&accumulator, doom));
        }
        let is_doomed = move || accumulator.inbox.doom_of(pass).is_some();
        let active = self.active.iter().map(|&lane| (lane, &lanes[lane].partition));
        if let Some(enlisting) = transaction.enlist(&self.cluster, is_doomed, active) {
            // The transaction must not end before the answer is in.
            let serial = self.accumulator.inbox.hold_flushes();
            self.pending
                .push(enlisting.map(move |outcome| Event::Enlisted(serial, outcome)).boxed());
        }
    }

    /// Sends at most one request to each broker, and tells whether it sent any.
    async fn send_round(&mut self, now: Instant, in_a_hurry: bool) -> bool {
        let mut ready = BTreeMap::<NodeId, (Urgency, Vec<usize>)>::new();
        for &number in &self.active {
            let lane = &self.topics.lanes[number];
            if let Ok(route) = &lane.route
                && self
                    .brokers
                    .get(&route.leader)
                    .is_none_or(|b| b.in_flight < self.accumulator.settings.max_in_flight)
                && self.transaction.as_ref().is_none_or(|transaction| transaction.includes(number))
                && lane.sequencer.may_send(now, route.leader, self.identity)
                && let Some(urgency) = lane.urgency(&self.accumulator.settings, now)
            {
                let (most_urgent, lanes) =
                    ready.entry(route.leader).or_insert((urgency, Vec::new()));
                *most_urgent = urgency.max(*most_urgent);
                lanes.push(number);
            }
        }

        let mut sent_any = false;
        for (node, (urgency, lanes)) in ready {
            let Some(connection) = self.connection(node) else { continue };
            let is_idle = self.brokers[&node].in_flight == 0;
            if in_a_hurry || urgency == Urgency::Due || (urgency == Urgency::Awaited && is_idle) {
                sent_any |= self.send(node, &connection, lanes).await;
            }
        }
        sent_any
    }

    async fn send(&mut self, node: NodeId, connection: &Connection, mut lanes: Vec<usize>) -> bool {
        let Some(broker) = self.brokers.get_mut(&node) else { return false };
        let served = lanes.partition_point(|&lane| lane <= broker.last_served);
        lanes.rotate_left(served);
        let (settings, environment) = (&self.accumulator.settings, self.cluster.environment());
        let filling = dispatch::fill_request(
            &mut self.topics.lanes,
            &lanes,
            settings,
            environment,
            self.identity,
            &self.accumulator.meters,
        );
        let (slips, parcels) = filling.await;
        let Some(&(last_served, _)) = slips.last() else { return false };

        broker.last_served = last_served;
        broker.in_flight += 1;
        let newest = self.transaction.as_ref().map_or(i16::MAX, Enlistment::newest_produce_version);
        let answers = request::produce(connection, settings, &self.cluster, newest, parcels);
        self.pending
            .push(answers.map(move |answers| Event::Answered(node, slips, answers)).boxed());
        true
    }

    /// The open connection to a broker. Without one, it starts on one.
    fn connection(&mut self, node: NodeId) -> Option<Connection> {
        let broker = self.brokers.entry(node).or_default();
        // With acks 0, closing the connection is a broker's only way to say that it no longer leads.
        if broker.connection.take_if(|connection| connection.is_closed()).is_some() {
            self.topics.doubt(Instant::now());
        }
        if broker.connection.is_none() && !std::mem::replace(&mut broker.is_connecting, true) {
            let (address, connections) =
                (self.cluster.metadata().address(node), self.connections.clone());
            let pause = self.cluster.settings().cluster.max_retry_backoff;
            let connect = async move {
                match address {
                    Ok(address) => connections.after_backoff(&address).await,
                    Err(gone) => tokio::time::sleep(pause).map(|()| Err(gone)).await,
                }
            };
            self.pending.push(connect.map(move |opened| Event::Connected(node, opened)).boxed());
        }
        broker.connection.clone()
    }

    fn look_up(&mut self, now: Instant) {
        let Some(lookups) = self.topics.begin_lookup(&self.admission, now) else { return };
        if self.active.is_empty() {
            self.accumulator.pool.trim();
        }
        let cluster = self.cluster.clone();
        let answers =
            async move { join_all(lookups.iter().map(|lookup| cluster.refresh(lookup))).await };
        self.pending.push(answers.map(Event::LookedUp).boxed());
    }

    fn ask_for_identity(&mut self, pause: std::time::Duration) {
        let cluster = self.cluster.clone();
        self.pending.push(Box::pin(async move {
            tokio::time::sleep(pause).await;
            Event::Identified(request::new_identity(&cluster).await)
        }));
    }

    fn handle(&mut self, event: Event) {
        let now = Instant::now();
        match event {
            Event::Connected(node, opened) => {
                let Some(broker) = self.brokers.get_mut(&node) else { return };
                broker.is_connecting = false;
                (broker.connection, broker.failure) = (opened.clone().ok(), opened.err());
                if broker.failure.is_some() {
                    self.topics.doubt(now);
                }
            }
            Event::Answered(node, slips, answers) => {
                self.brokers.entry(node).and_modify(|broker| broker.in_flight -= 1);
                for ((lane, ticket), answer) in slips.into_iter().zip(answers) {
                    match &answer {
                        Err(failure) if failure.error.is_retriable() => {
                            self.topics.doubt_leader(lane, now)
                        }
                        _ => self.topics.confirm(),
                    }
                    self.topics.lanes[lane].answer(ticket, answer, &self.accumulator, now);
                }
            }
            Event::LookedUp(answers) => self.topics.end_lookup(answers, &mut self.admission, now),
            Event::Enlisted(serial, outcome) => {
                self.transaction.iter_mut().for_each(Enlistment::on_enlisted);
                self.accumulator.inbox.settle(serial, outcome.err());
            }
            Event::Identified(Ok(identity)) => self.identity = Some(identity),
            Event::Identified(Err(error)) => {
                tracing::warn!(%error, "the producer cannot go on without a new id");
                self.ask_for_identity(self.cluster.settings().cluster.max_retry_backoff);
            }
        }
    }
}

// The runtime may shut down under the sender. Whoever waits on another one must still hear.
impl Drop for Sender {
    fn drop(&mut self) {
        self.accumulator.inbox.close();
        self.admission.refuse_all(self.accumulator.inbox.take_news().waiters, &closed());
        self.topics.lanes.iter_mut().for_each(|lane| lane.fail(&self.accumulator, &closed()));
    }
}
