//! The exactly-once loop: each batch's outputs and offsets are one transaction.
//!
//! Partitions change hands only between transactions.

use std::time::Duration;

use klamm_protocol::Environment;
use tokio::time::{Instant, sleep_until, timeout};

use super::Processor;
use super::backlog::Backlog;
use super::dead_letter::{Cause, DeadLetters};
use super::engine::tolerate;
use super::handler::{HandlerError, Retry};
use super::record::{self, RecordOf};
use super::round::Round;
use super::scheduler::size_of_record;
use super::shutdown::Shutdown;
use crate::cluster::Backoff;
use crate::codec::Deserializer;
use crate::consumer::{Consumer, Notice, Notices, RawRecord};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Handover;
use crate::telemetry::ProcessorMeters;
use crate::telemetry::spans::{ProcessSpan, Tracer};
use crate::topic::Topic;
use crate::transaction::{Transaction, TransactionalProducer};

/// How long closing waits for a coordinator that is out of reach.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A running exactly-once processor that the program drives.
///
/// ```no_run
/// # use klamm::{Client, Topic};
/// # async fn count(kafka: Client, words: Topic<(), String>, totals: Topic<(), i64>) -> klamm::Result<()> {
/// let mut session = kafka.processor("counting", &words).exactly_once("counting-0").start().await?;
/// let mut total = 0;
/// while let Some((batch, round)) = session.next().await? {
///     let new_total = total + batch.len() as i64;
///     round.enqueue(totals.keyless(&new_total)).await;
///     if round.commit().await? {
///         total = new_total;
///     }
/// }
/// session.close().await
/// # }
/// ```
#[derive(Debug)]
pub struct Session<K, V> {
    topic: Topic<K, V>,
    consumer: Consumer,
    notices: Notices,
    producer: TransactionalProducer,
    dead_letters: Option<DeadLetters>,
    shutdown: Shutdown,
    retry: Retry,
    batch_bytes: usize,
    drain_timeout: Duration,
    transaction_timeout: Duration,
    environment: Environment,
    meters: ProcessorMeters,
    tracer: Option<Tracer>,
    backlog: Backlog,
    /// A rebalance that came during a round, and waits for its end.
    held_notice: Option<Notice>,
    /// The pause after a failure or an abort.
    resume_at: Instant,
    backoff: Backoff,
    latest: Work,
}

/// What is known of the latest transaction.
#[derive(Debug)]
struct Work {
    began_at: Instant,
    is_dead_letter: bool,
    /// How long its handler took, from when its commit begins until the outcome is taken in.
    committing_after: Option<Duration>,
}

impl<K: Deserializer, V: Deserializer> Session<K, V> {
    pub(super) async fn start(processor: Processor<K, V>) -> Result<Self> {
        if processor.concurrency.is_some() || processor.order.is_some() {
            let message = "an exactly-once processor handles one batch at a time, so it takes no concurrency or order";
            return Err(Error::new(ErrorKind::Setting, message));
        }
        if processor.consumer.reads_uncommitted() {
            return Err(Error::new(
                ErrorKind::Setting,
                "an exactly-once processor needs isolation.level=read_committed",
            ));
        }
        let dead_letters = processor.check().await?;
        let transaction_timeout = processor.producer.checked()?.1.transaction_timeout;
        // First, so that an older instance's open transaction no longer holds up the offsets.
        let producer = processor.producer.build_transactional().await?;
        let (consumer, notices) =
            processor.consumer.auto_commit(false).build_with_notices().await?;
        Ok(Self {
            topic: processor.topic,
            shutdown: processor.shutdown,
            retry: processor.retry,
            batch_bytes: processor.buffer_bytes,
            drain_timeout: processor.drain_timeout,
            environment: processor.cluster.environment().clone(),
            meters: ProcessorMeters::new(processor.cluster.client_id(), &processor.group),
            tracer: Tracer::new(processor.cluster.client_id(), Some(&processor.group)),
            backlog: Backlog::new(processor.batch_size),
            held_notice: None,
            resume_at: Instant::now(),
            backoff: processor.cluster.backoff(),
            latest: Work {
                began_at: Instant::now(),
                is_dead_letter: false,
                committing_after: None,
            },
            transaction_timeout,
            consumer,
            notices,
            producer,
            dead_letters,
        })
    }

    /// Waits for the next batch, and opens its transaction. Gives `None` after the shutdown.
    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<(Vec<RecordOf<K, V>>, Round<'_, K, V>)>> {
        while self.wait_for_records().await? {
            let batch = record::decode_run(
                self.backlog.next_batch(),
                &self.topic,
                self.backlog.attempts.number(),
            );
            self.backlog.take_in_hand(batch.as_ref().map_or(1, Vec::len));
            match batch {
                Ok(batch) => {
                    let Some(transaction) = self.begin(false).await? else { continue };
                    return Ok(Some((batch, Round::new(self, transaction))));
                }
                Err(error) => self.set_aside(Cause::Undecodable(error)).await?,
            }
        }
        Ok(None)
    }

    /// Aborts a transaction that is still open, and leaves the group.
    pub async fn close(self) -> Result<()> {
        let unended = |_| {
            Error::new(
                ErrorKind::TimedOut,
                format!("cannot end the last transaction within {CLOSE_TIMEOUT:?}"),
            )
        };
        let ended = timeout(CLOSE_TIMEOUT, self.producer.close()).await.map_err(unended).flatten();
        drop((self.notices, self.held_notice));
        ended.and(self.consumer.close().await)
    }

    /// Tells whether there are records, or else the shutdown has come.
    async fn wait_for_records(&mut self) -> Result<bool> {
        if self.latest.committing_after.is_some() {
            let outcome = self.producer.commit_again().await;
            self.conclude(outcome).await?;
        }
        if let Some(notice) = self.held_notice.take() {
            self.on_notice(&notice);
        }
        loop {
            let is_empty = self.backlog.is_empty();
            let more = async {
                if is_empty {
                    return self.consumer.recv_owned().await.map(Some);
                }
                tokio::select! {
                    biased;
                    () = async { if Instant::now() < self.resume_at { sleep_until(self.resume_at).await } } => Ok(None),
                    never = self.consumer.rest() => match never {},
                }
            };
            tokio::select! {
                biased;
                () = &mut self.shutdown => return Ok(false),
                Some(notice) = self.notices.recv() => self.on_notice(&notice),
                more = more => match more {
                    Ok(Some(first)) => self.gather(first)?,
                    Ok(None) => return Ok(true),
                    Err(error) => tolerate(error)?,
                },
            }
        }
    }

    /// Makes a batch of `first` and whatever else has been fetched.
    fn gather(&mut self, first: RawRecord) -> Result<()> {
        let (mut next, mut bytes) = (Some(first), 0);
        while let Some(record) = next.take() {
            bytes += size_of_record(&record);
            if self.backlog.push(record) && bytes < self.batch_bytes {
                next = self
                    .consumer
                    .try_recv_owned()
                    .or_else(|error| tolerate(error).map(|()| None))?;
            }
        }
        Ok(())
    }

    fn on_notice(&mut self, notice: &Notice) {
        if notice.handover != Handover::Assigned {
            self.backlog.withdraw(&notice.partitions);
        }
    }

    /// `None` while the coordinator is out of reach.
    async fn begin(&mut self, is_dead_letter: bool) -> Result<Option<Transaction<'static>>> {
        let begun = self.producer.begin_unborrowed().await;
        self.latest = Work { began_at: Instant::now(), is_dead_letter, committing_after: None };
        begun.map(Some).or_else(|error| tolerate(error).map(|()| None))
    }

    /// Commits the records in hand, and tells whether that went through.
    pub(super) async fn commit(&mut self, transaction: Transaction<'static>) -> Result<bool> {
        let handled_in = self.latest.began_at.elapsed();
        // If this fails it dooms the transaction, and the commit says why.
        let _ = transaction.add_offsets(&self.consumer, self.backlog.offsets()).await;
        self.latest.committing_after = Some(handled_in);
        let outcome = transaction.commit().await;
        self.conclude(outcome).await
    }

    async fn conclude(&mut self, mut outcome: Result<()>) -> Result<bool> {
        while let Err(error) = &outcome
            && error.kind() == ErrorKind::TimedOut
            && error.may_be_stored()
        {
            tracing::warn!(%error, "the processor is waiting to learn how its commit went");
            outcome = tokio::select! {
                outcome = self.producer.commit_again() => outcome,
                () = &mut self.shutdown => return outcome.map(|()| false),
            };
        }
        let (handled_in, limit) =
            (self.latest.committing_after.take().unwrap_or_default(), self.transaction_timeout);
        let Err(error) = outcome else {
            let ProcessorMeters { handled, dead_lettered, .. } = &self.meters;
            let meter = if self.latest.is_dead_letter { dead_lettered } else { handled };
            meter.increment(self.backlog.in_hand().len() as u64);
            self.backlog.on_committed(handled_in < limit / 4);
            self.backoff.reset();
            return Ok(true);
        };
        self.resume_at = Instant::now() + self.backoff.next_pause();
        // The same batch would run out of time again.
        if error.kind() == ErrorKind::Aborted && handled_in >= limit && !self.backlog.halve() {
            let message =
                format!("one record took longer than transaction.timeout.ms, which is {limit:?}");
            return Err(Error::new(ErrorKind::Handler, message));
        }
        tolerate(error).map(|()| false)
    }

    /// Has the batch come again after a pause, or one record at a time, or sets its one record
    /// aside. `fault` is what has failed if that is the cluster, and so no reason to blame a record.
    pub(super) async fn on_failure(
        &mut self,
        error: HandlerError,
        fault: Option<Error>,
    ) -> Result<()> {
        if let Some(pause) =
            self.backlog.attempts.pause_after(&error, self.retry, &self.environment)
        {
            self.meters.retried.increment(self.backlog.in_hand().len() as u64);
            tracing::warn!(%error, ?pause, "a handler failed, and will be tried again");
            self.resume_at = Instant::now() + pause;
            return Ok(());
        }
        fault.map_or(Ok(()), Err)?;
        if self.dead_letters.is_some() && self.backlog.single_out() {
            return Ok(());
        }
        self.set_aside(Cause::Handler { error, attempts: self.backlog.attempts.number() }).await
    }

    /// Commits the record in hand with its dead letter, or fails without a topic for that.
    async fn set_aside(&mut self, cause: Cause) -> Result<()> {
        let Some(record) = self.backlog.in_hand().next().cloned() else { return Ok(()) };
        let Some(dead_letters) = self.dead_letters.clone() else {
            self.meters.failed.increment(self.backlog.in_hand().len() as u64);
            return Err(cause.into_error(&record));
        };
        let Some(transaction) = self.begin(true).await? else { return Ok(()) };
        // If this fails it dooms the transaction, and the commit says why.
        let _ = transaction.enqueue(dead_letters.letter(&record, &cause)).await;
        let committed = self.commit(transaction).await;
        committed
            .map(drop)
            .map_err(|error| error.context(format_args!("cannot set {record:?} aside")))
    }

    pub(super) fn span(&self) -> ProcessSpan {
        ProcessSpan::start(
            self.tracer.as_ref(),
            self.backlog.in_hand().map(|raw| raw.view().origin()),
        )
    }

    /// Returns once a rebalance has waited long enough for the round, or its partitions are lost.
    /// Till then it keeps the member in its group.
    pub(super) async fn overstay(&mut self) {
        let Self { consumer, notices, held_notice, drain_timeout, .. } = self;
        let patience = async {
            let revocation = loop {
                match notices.recv().await {
                    Some(notice) if notice.handover == Handover::Assigned => {}
                    Some(notice) => break held_notice.insert(notice),
                    None => std::future::pending().await,
                }
            };
            // Only a loss can follow a revocation that is held up, and that takes every partition.
            if revocation.handover == Handover::Revoked
                && let Ok(Some(loss)) = timeout(*drain_timeout, notices.recv()).await
            {
                *revocation = loss;
            }
        };
        tokio::select! {
            () = patience => {}
            never = consumer.rest() => match never {},
        }
    }
}
