//! The exactly-once loop: each batch's outputs and offsets are one transaction.
//!
//! Records stay in a backlog until their transaction commits, so one that aborts is simply made
//! again. Partitions change hands only between transactions.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use klamm_protocol::Environment;
use tokio::time::{Instant, sleep, sleep_until};

use super::Processor;
use super::dead_letter::{Cause, DeadLetters};
use super::engine::tolerate;
use super::handler::{Attempts, HandlerError, Retry};
use super::record::{self, RecordOf};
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
use crate::transaction::{Transaction, TransactionWriter, TransactionalProducer};

/// A running exactly-once processor that the program drives.
///
/// ```no_run
/// # use klamm::{Client, Topic};
/// # async fn count(kafka: Client, words: Topic<(), String>, totals: Topic<(), i64>) -> klamm::Result<()> {
/// let mut session = kafka.processor("counting", &words).exactly_once("counting-0").start().await?;
/// let mut total = 0;
/// while let Some((batch, round)) = session.next().await? {
///     let new_total = total + batch.len() as i64;
///     round.writer().enqueue(totals.keyless(&new_total)).await?;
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
    batch_size: usize,
    batch_bytes: usize,
    drain_timeout: Duration,
    environment: Environment,
    meters: ProcessorMeters,
    tracer: Option<Tracer>,
    /// What has been read and not committed.
    backlog: VecDeque<RawRecord>,
    /// How many of those the latest transaction covers.
    in_hand: usize,
    /// Whether it sets them aside.
    is_setting_aside: bool,
    /// How many of them are to be handled alone, to find the one that failed their batch.
    suspects: usize,
    attempts: Attempts,
    /// The pause after a failure or an abort.
    resume_at: Instant,
    backoff: Backoff,
    /// Whether the latest transaction's commit has begun, and its outcome is not taken in yet.
    is_committing: bool,
}

/// One batch's transaction. If it is dropped, or aborts, the batch comes again.
#[derive(Debug)]
#[must_use = "a round that is not committed is aborted"]
pub struct Round<'a, K, V> {
    session: &'a mut Session<K, V>,
    transaction: Transaction<'static>,
}

impl<K: Deserializer, V: Deserializer> Session<K, V> {
    pub(super) async fn start(processor: Processor<K, V>) -> Result<Self> {
        if processor.concurrency.is_some() || processor.order.is_some() {
            let message = "an exactly-once processor handles one batch at a time, so it takes no concurrency or order";
            return Err(Error::new(ErrorKind::Setting, message));
        }
        let dead_letters = processor.check().await?;
        // First, so that an older instance's open transaction no longer holds up the offsets.
        let producer = processor.producer.build_transactional().await?;
        let (consumer, notices) =
            processor.consumer.auto_commit(false).build_with_notices().await?;
        Ok(Self {
            topic: processor.topic,
            shutdown: processor.shutdown,
            retry: processor.retry,
            batch_size: processor.batch_size,
            batch_bytes: processor.buffer_bytes,
            drain_timeout: processor.drain_timeout,
            environment: processor.cluster.environment().clone(),
            meters: ProcessorMeters::new(processor.cluster.client_id(), &processor.group),
            tracer: Tracer::new(processor.cluster.client_id(), Some(&processor.group)),
            backlog: VecDeque::new(),
            in_hand: 0,
            is_setting_aside: false,
            suspects: 0,
            attempts: Attempts::default(),
            resume_at: Instant::now(),
            backoff: processor.cluster.backoff(),
            is_committing: false,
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
            let size = if self.suspects > 0 { 1 } else { self.batch_size };
            let batch = record::decode_run(
                self.backlog.iter().take(size),
                &self.topic,
                self.attempts.number(),
            );
            (self.in_hand, self.is_setting_aside) = (batch.as_ref().map_or(1, Vec::len), false);
            match batch {
                Ok(batch) => {
                    let Some(transaction) = self.begin().await? else { continue };
                    return Ok(Some((batch, Round { session: self, transaction })));
                }
                Err(error) => self.set_aside(Cause::Undecodable(error)).await?,
            }
        }
        Ok(None)
    }

    /// Aborts a transaction that is still open, and leaves the group.
    pub async fn close(self) -> Result<()> {
        let ended = self.producer.close().await;
        drop(self.notices);
        ended.and(self.consumer.close().await)
    }

    /// Tells whether there are records, or else the shutdown has come.
    async fn wait_for_records(&mut self) -> Result<bool> {
        if self.is_committing {
            let outcome = self.producer.commit_again().await;
            self.conclude(outcome).await?;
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
            self.backlog.push_back(record);
            if self.backlog.len() < self.batch_size && bytes < self.batch_bytes {
                next = self
                    .consumer
                    .try_recv_owned()
                    .or_else(|error| tolerate(error).map(|()| None))?;
            }
        }
        Ok(())
    }

    fn on_notice(&mut self, notice: &Notice) {
        let before = self.backlog.len();
        if notice.handover != Handover::Assigned {
            self.backlog.retain(|record| {
                notice.partitions.binary_search(record.view().topic_partition()).is_err()
            });
        }
        if self.backlog.len() < before {
            (self.attempts, self.suspects) = (Attempts::default(), 0);
        }
    }

    /// `None` while the coordinator is out of reach.
    async fn begin(&mut self) -> Result<Option<Transaction<'static>>> {
        self.producer
            .begin_unborrowed()
            .await
            .map(Some)
            .or_else(|error| tolerate(error).map(|()| None))
    }

    /// Commits the records in hand, and tells whether that went through.
    async fn commit(&mut self, transaction: Transaction<'static>) -> Result<bool> {
        let ends = self
            .backlog
            .iter()
            .take(self.in_hand)
            .map(|record| (record.view().topic_partition(), record));
        let ends: BTreeMap<_, _> = ends.collect();
        let offsets = ends
            .into_iter()
            .map(|(partition, last)| (partition.clone(), last.view().offset_to_commit()));
        // If this fails it dooms the transaction, and the commit says why.
        let _ = transaction.add_offsets(&self.consumer, offsets.collect::<Vec<_>>()).await;
        self.is_committing = true;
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
        self.is_committing = false;
        match outcome {
            Ok(()) => {
                let ProcessorMeters { handled, dead_lettered, .. } = &self.meters;
                let outcome = if self.is_setting_aside { dead_lettered } else { handled };
                outcome.increment(self.in_hand as u64);
                self.backlog.drain(..self.in_hand).for_each(RawRecord::done);
                (self.attempts, self.suspects) =
                    (Attempts::default(), self.suspects.saturating_sub(self.in_hand));
                self.backoff.reset();
                Ok(true)
            }
            Err(error) => {
                self.resume_at = Instant::now() + self.backoff.next_pause();
                tolerate(error).map(|()| false)
            }
        }
    }

    /// Has the batch come again after a pause, or one record at a time, or sets its one record aside.
    pub(super) async fn on_failure(&mut self, error: HandlerError) -> Result<()> {
        if let Some(pause) = self.attempts.pause_after(&error, self.retry, &self.environment) {
            self.meters.retried.increment(self.in_hand as u64);
            tracing::warn!(%error, ?pause, "a handler failed, and will be tried again");
            self.resume_at = Instant::now() + pause;
        } else if self.in_hand > 1 && self.dead_letters.is_some() {
            (self.attempts, self.suspects) = (Attempts::default(), self.in_hand);
        } else {
            self.set_aside(Cause::Handler { error, attempts: self.attempts.number() }).await?;
        }
        Ok(())
    }

    /// Commits the first record of the backlog with its dead letter, or fails without a topic for that.
    async fn set_aside(&mut self, cause: Cause) -> Result<()> {
        let record = self.backlog[0].clone();
        let Some(dead_letters) = self.dead_letters.clone() else {
            self.meters.failed.increment(self.in_hand as u64);
            return Err(cause.into_error(&record));
        };
        self.is_setting_aside = true;
        let Some(transaction) = self.begin().await? else { return Ok(()) };
        // If this fails it dooms the transaction, and the commit says why.
        let _ = transaction.enqueue(dead_letters.letter(&record, &cause)).await;
        self.commit(transaction)
            .await
            .map(drop)
            .map_err(|error| error.context(format_args!("cannot set {record:?} aside")))
    }
}

impl<K: Deserializer, V: Deserializer> Round<'_, K, V> {
    /// What the batch's outputs are sent through.
    pub fn writer(&self) -> TransactionWriter {
        self.transaction.writer()
    }

    /// Commits the outputs with the batch's offsets. Gives `false` if the transaction was aborted
    /// for a passing reason, such as a rebalance; the batch then comes again, here or elsewhere.
    pub async fn commit(self) -> Result<bool> {
        self.session.commit(self.transaction).await
    }

    pub(super) fn span(&self) -> ProcessSpan {
        let Session { tracer, backlog, in_hand, .. } = &*self.session;
        ProcessSpan::start(
            tracer.as_ref(),
            backlog.range(..*in_hand).map(|raw| raw.view().origin()),
        )
    }

    /// Returns once a shutdown has waited long enough, and keeps the member in its group till then.
    pub(super) async fn overstay(&mut self) {
        let Session { consumer, shutdown, drain_timeout, .. } = &mut *self.session;
        tokio::select! {
            () = async { shutdown.await; sleep(*drain_timeout).await } => {}
            never = consumer.rest() => match never {},
        }
    }
}
