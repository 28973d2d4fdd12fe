//! The task that carries out a transactional producer's commands, one at a time and to their end,
//! so that a cancelled commit runs on and a dropped transaction aborts.

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::machine::{Machine, Protocol, Step};
use super::request::Requests;
use crate::cluster::{Cluster, Coordinator};
use crate::error::{Error, ErrorKind, Result};
use crate::group::{Offsets, Seat};
use crate::producer::{Ending, Opening, Producer, Scope};
use crate::telemetry::TransactionMeters;

pub(super) type Reply<T> = oneshot::Sender<Result<T>>;

#[derive(Debug)]
pub(super) enum Command {
    Begin(Reply<Scope>),
    AddOffsets(Coordinator, Seat, Offsets, Reply<()>),
    /// Commits the open transaction, unless it is doomed.
    Commit(Reply<()>),
    /// Goes on with the last commit.
    CommitAgain(Reply<()>),
    /// The program has the reply to its latest command, and so any failure of the last commit.
    Heard,
    Abort,
    /// Replies once there is nothing left to do.
    Settle(Reply<()>),
}

pub(super) struct Driver {
    cluster: Cluster,
    requests: Requests,
    producer: Producer,
    machine: Machine,
    open: Option<Open>,
    /// Whether the program has yet to hear how its last commit went.
    owes_outcome: bool,
    meters: TransactionMeters,
    /// Whether the last transaction has ended and is not in the metrics yet.
    is_uncounted: bool,
}

struct Open {
    scope: Scope,
    has_offsets: bool,
    began_at: Instant,
}

/// A cheap handle to the driver. Commands come from calls that borrow the producer, and from one
/// drop, so few can queue.
#[derive(Debug, Clone)]
pub(super) struct Remote(mpsc::UnboundedSender<Command>);

impl Remote {
    pub(super) fn tell(&self, command: Command) {
        let _ = self.0.send(command);
    }

    /// Gives a command, which runs on if this is cancelled, and waits for its reply.
    pub(super) async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.tell(command(reply));
        let answer = answer.await.unwrap_or_else(|_| Err(stopped()));
        self.tell(Command::Heard);
        answer
    }
}

impl Driver {
    pub(super) fn spawn(cluster: Cluster, requests: Requests, producer: Producer) -> Remote {
        let driver = Self {
            meters: TransactionMeters::new(cluster.client_id()),
            is_uncounted: false,
            cluster,
            requests,
            producer,
            machine: Machine::new(),
            open: None,
            owes_outcome: false,
        };
        let (remote, commands) = mpsc::unbounded_channel();
        tokio::spawn(driver.run(commands));
        Remote(remote)
    }

    async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        while let Some(command) = commands.recv().await {
            match command {
                Command::Begin(reply) => _ = reply.send(self.begin().await),
                Command::AddOffsets(group, seat, offsets, reply) => {
                    _ = reply.send(self.add_offsets(&group, &seat, &offsets).await)
                }
                Command::Commit(reply) => {
                    self.end_open().await;
                    self.owes_outcome = true;
                    let _ = reply.send(self.outcome().await);
                }
                Command::CommitAgain(reply) => _ = reply.send(self.outcome().await),
                Command::Heard => self.owes_outcome = self.machine.is_committing(),
                Command::Abort => {
                    self.end_open().await;
                    // The next command goes on with it, and reports what is in the way.
                    let _ = self.drive().await;
                }
                Command::Settle(reply) => _ = reply.send(self.settle().await),
            }
        }
        if let Err(error) = self.settle().await {
            tracing::warn!(%error, "a transactional producer was dropped with work undone");
        }
    }

    async fn begin(&mut self) -> Result<Scope> {
        self.settle().await?;
        let licence = self.machine.licence()?;
        let coordinator =
            (licence.protocol == Protocol::First).then(|| self.requests.coordinator.clone());
        let scope =
            Scope::begin(&self.producer, Opening { identity: licence.identity, coordinator });
        self.open =
            Some(Open { scope: scope.clone(), has_offsets: false, began_at: Instant::now() });
        Ok(scope)
    }

    async fn add_offsets(
        &mut self,
        group: &Coordinator,
        seat: &Seat,
        offsets: &Offsets,
    ) -> Result<()> {
        let (Some(open), licence) = (&mut self.open, self.machine.licence()?) else {
            return Err(stopped());
        };
        open.scope.doomed_by().map_or(Ok(()), Err)?;
        if offsets.is_empty() {
            return Ok(());
        }
        open.has_offsets = true;
        let added = async {
            self.cluster.retry(|| self.requests.add_group(licence, group.key())).await?;
            self.cluster.retry(|| self.requests.commit_offsets(licence, group, seat, offsets)).await
        };
        if let Err(error) = added.await {
            open.scope.doom(
                error.context(format_args!("cannot add the offsets of group {:?}", group.key())),
            );
        }
        open.scope.doomed_by().map_or(Ok(()), Err)
    }

    /// Waits for the open transaction's records, and decides its end.
    async fn end_open(&mut self) {
        if let Some(Open { scope, has_offsets, began_at }) = self.open.take() {
            let Ending { has_records, doom } = scope.end().await;
            let may_have_timed_out = began_at.elapsed() >= self.requests.transaction_timeout;
            self.machine.end(doom, has_records || has_offsets, may_have_timed_out);
            self.is_uncounted = true;
            self.count_outcome();
        }
    }

    fn count_outcome(&mut self) {
        if let Some(outcome) = self.machine.outcome()
            && std::mem::take(&mut self.is_uncounted)
        {
            self.meters.on_end(outcome);
        }
    }

    /// How the last transaction ended, as far as that can be learnt in time.
    async fn outcome(&mut self) -> Result<()> {
        let driven = self.drive().await;
        match self.machine.outcome() {
            Some(outcome) => outcome.clone(),
            None if self.machine.is_committing() => driven
                .map_err(|error| error.context("the commit's outcome is unknown").perhaps_stored()),
            None => Err(Error::new(ErrorKind::Usage, "there has been no transaction to commit")),
        }
    }

    /// Aborts a transaction that was left open, and tells of a commit that nobody saw fail.
    async fn settle(&mut self) -> Result<()> {
        if let Some(open) = &self.open {
            open.scope.doom(abandoned());
            self.end_open().await;
        }
        if self.owes_outcome {
            self.outcome()
                .await
                .map_err(|error| error.context("the last commit failed").retriable(false))?;
            self.owes_outcome = false;
        }
        self.drive().await?;
        self.machine.licence().map(drop)
    }

    /// Takes the machine's steps until none is left, or the API timeout passes.
    async fn drive(&mut self) -> Result<()> {
        let limit = self.cluster.settings().cluster.api_timeout;
        let (deadline, mut backoff) = (Instant::now() + limit, self.cluster.backoff());
        while let Some(step) = self.machine.step() {
            let failure = self.take(step, deadline).await;
            self.count_outcome();
            if let Some(failure) = failure.filter(|_| self.machine.step() == Some(step))
                && !backoff.sleep_before(deadline).await
            {
                return Err(failure.gave_up(limit).retriable(true));
            }
        }
        Ok(())
    }

    async fn take(&mut self, step: Step, deadline: Instant) -> Option<Error> {
        let silence =
            |_| Error::new(ErrorKind::TimedOut, "the transaction's coordinator did not answer");
        match step {
            Step::Initialize(current) => {
                let answer = timeout_at(deadline, self.requests.initialize(current))
                    .await
                    .map_err(silence)
                    .flatten();
                self.machine.on_initialized(answer.clone());
                answer.err()
            }
            Step::End(licence, verdict) => {
                let answer = timeout_at(deadline, self.requests.end(licence, verdict))
                    .await
                    .map_err(silence)
                    .flatten();
                self.machine.on_ended(answer.clone());
                answer.err()
            }
        }
    }
}

pub(super) fn abandoned() -> Error {
    Error::new(ErrorKind::Usage, "the program gave it up")
}

fn stopped() -> Error {
    Error::new(ErrorKind::Closed, "the producer has stopped, since its runtime shut down")
}
