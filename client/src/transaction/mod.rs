//! Transactions: records for many partitions, and a group's offsets, stored all together or not at
//! all. To consume, transform and produce exactly once, start from
//! [`Processor::exactly_once`](crate::processor::Processor::exactly_once) instead.
//!
//! ```no_run
//! # async fn transfer(kafka: klamm::Client, ledger: klamm::Topic<String, i64>) -> klamm::Result<()> {
//! let mut producer = kafka.producer().transactional_id("ledger-0").build_transactional().await?;
//! let transaction = producer.begin().await?;
//! transaction.enqueue(ledger.record("checking", &-100)).await?;
//! transaction.enqueue(ledger.record("savings", &100)).await?;
//! transaction.commit().await?;
//! # Ok(()) }
//! ```
//!
//! A transaction cannot be used once it has ended:
//!
//! ```compile_fail,E0382
//! # async fn misuse(transaction: klamm::transaction::Transaction<'_>) {
//! transaction.commit().await;
//! transaction.abort().await;
//! # }
//! ```
//!
//! Nor can two be open at once:
//!
//! ```compile_fail,E0499
//! # async fn misuse(mut producer: klamm::transaction::TransactionalProducer) {
//! let first = producer.begin().await;
//! let second = producer.begin().await;
//! # }
//! ```

mod driver;
mod machine;
mod request;

use std::marker::PhantomData;

use driver::{Command, Driver, Remote, abandoned};
use request::Requests;

use crate::cluster::{CommittedOffset, Coordinator};
use crate::codec::Serializer;
use crate::consumer::Consumer;
use crate::error::{Error, ErrorKind, Result};
use crate::producer::{Delivery, ProducerBuilder, ProducerRecord, Scope};
use crate::topic::TopicPartition;

/// Sends records in transactions, one transaction at a time.
#[derive(Debug)]
pub struct TransactionalProducer {
    driver: Remote,
}

impl ProducerBuilder {
    /// Starts a producer under its [transactional id](Self::transactional_id). An older instance
    /// with that id is fenced, and a transaction that it left open is aborted.
    pub async fn build_transactional(self) -> Result<TransactionalProducer> {
        let (cluster, settings) = self.checked()?;
        let lacking = || {
            Error::new(ErrorKind::Setting, "a producer of transactions needs a transactional.id")
        };
        let id = settings.transactional_id.clone().ok_or_else(lacking)?;
        let requests = Requests {
            coordinator: Coordinator::of_transactions(cluster, &id),
            transaction_timeout: settings.transaction_timeout,
        };
        let driver = Driver::spawn(cluster.clone(), requests, self.start(None));
        let started = driver.ask(Command::Settle).await;
        started.map_err(|error| {
            error.context(format_args!("cannot start as transactional id {id:?}"))
        })?;
        Ok(TransactionalProducer { driver })
    }
}

impl TransactionalProducer {
    /// Opens a transaction, once the one before has ended. If that one's commit failed without the
    /// program hearing of it, this returns the failure instead.
    pub async fn begin(&mut self) -> Result<Transaction<'_>> {
        self.begin_unborrowed().await
    }

    /// For an owner that sees to it in another way that one transaction is open at a time.
    pub(crate) async fn begin_unborrowed(&mut self) -> Result<Transaction<'static>> {
        let writer = TransactionWriter(self.driver.ask(Command::Begin).await?);
        Ok(Transaction {
            driver: self.driver.clone(),
            writer,
            is_ended: false,
            producer: PhantomData,
        })
    }

    /// Goes on with a commit whose outcome is unknown, and returns as [`Transaction::commit`] does.
    /// Once the outcome is known, it returns that.
    pub async fn commit_again(&mut self) -> Result<()> {
        self.driver.ask(Command::CommitAgain).await
    }

    /// Waits until the last transaction has ended. Dropping the producer does so in the background.
    pub async fn close(self) -> Result<()> {
        self.driver.ask(Command::Settle).await
    }
}

/// An open transaction. Dropping it aborts it, and once any of its sends has failed it cannot commit.
#[derive(Debug)]
#[must_use = "a transaction that is not committed is aborted"]
pub struct Transaction<'a> {
    driver: Remote,
    writer: TransactionWriter,
    is_ended: bool,
    producer: PhantomData<&'a mut TransactionalProducer>,
}

impl Transaction<'_> {
    /// Buffers a record, waiting only if the buffer is full.
    #[inline]
    pub async fn enqueue<K: Serializer, V: Serializer>(
        &self,
        record: ProducerRecord<'_, K, V>,
    ) -> Result<()> {
        self.writer.0.enqueue(&record).await
    }

    /// Buffers a record, and gives a [`Delivery`] that tells where it is written.
    pub async fn submit<K: Serializer, V: Serializer>(
        &self,
        record: ProducerRecord<'_, K, V>,
    ) -> Result<Delivery> {
        self.writer.0.submit(&record).await
    }

    /// A handle through which other tasks can send in this transaction.
    pub fn writer(&self) -> TransactionWriter {
        self.writer.clone()
    }

    /// Commits `offsets`, each that of the next record to read, for `consumer`'s group if and when
    /// the transaction commits. The consumer must still have their partitions, and its automatic
    /// commits must be off. After an abort, seek it back to what it had committed.
    pub async fn add_offsets(
        &self,
        consumer: &Consumer,
        offsets: impl IntoIterator<Item = (TopicPartition, impl Into<CommittedOffset>)>,
    ) -> Result<()> {
        let offsets =
            offsets.into_iter().map(|(partition, offset)| (partition, offset.into())).collect();
        // Outputs without their offsets would be made again, so giving up here dooms them too.
        let mut unfinished = DoomOnDrop(Some(&self.writer.0));
        let (group, seat) =
            consumer.seat_to_commit(&offsets).await.map_err(|error| self.writer.doom(error))?;
        unfinished.0 = None;
        self.driver.ask(|reply| Command::AddOffsets(group, seat, offsets, reply)).await
    }

    /// Waits until every record is stored, and commits. If it is cancelled, the commit runs on.
    ///
    /// An error of kind [`Aborted`](ErrorKind::Aborted) means that nothing was committed, and the
    /// producer can begin again. One that [may be stored](Error::may_be_stored) means that the
    /// outcome is unknown: see [`commit_again`](TransactionalProducer::commit_again).
    pub async fn commit(mut self) -> Result<()> {
        self.is_ended = true;
        self.driver.ask(Command::Commit).await
    }

    /// Drops the records that have not left, and waits until the coordinator has aborted the rest.
    pub async fn abort(self) -> Result<()> {
        let driver = self.driver.clone();
        drop(self);
        driver.ask(Command::Settle).await
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.is_ended {
            self.writer.0.doom(abandoned());
            self.driver.tell(Command::Abort);
        }
    }
}

struct DoomOnDrop<'a>(Option<&'a Scope>);

impl Drop for DoomOnDrop<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|scope| scope.doom(abandoned()));
    }
}

/// A cheap handle for sending in one transaction. Once that has ended, its sends fail.
#[derive(Debug, Clone)]
pub struct TransactionWriter(Scope);

impl TransactionWriter {
    /// Buffers a record, waiting only if the buffer is full.
    #[inline]
    pub async fn enqueue<K: Serializer, V: Serializer>(
        &self,
        record: ProducerRecord<'_, K, V>,
    ) -> Result<()> {
        self.0.enqueue(&record).await
    }

    /// Buffers a record, and gives a [`Delivery`] that tells where it is written.
    pub async fn submit<K: Serializer, V: Serializer>(
        &self,
        record: ProducerRecord<'_, K, V>,
    ) -> Result<Delivery> {
        self.0.submit(&record).await
    }

    /// Why the transaction can only be aborted, if that is so.
    pub(crate) fn doomed_by(&self) -> Option<Error> {
        self.0.doomed_by()
    }

    fn doom(&self, cause: Error) -> Error {
        self.0.doom(cause.clone());
        self.doomed_by().unwrap_or(cause)
    }
}
