//! The transactional ids of one partition of `__transaction_state`. Requests and the time go in;
//! records, decisions that need markers and the next deadline come out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::ResponseError::{self, *};
use klamm_protocol::records::Marker;
use tokio::time::Instant;

use super::record::Record;
use super::state::{Denial, Protocol, State, TopicPartition, Transaction, first_epoch_of};
use crate::coordinator::{Deadlines, Entry, Journal, Layout, Machine, MalformedRecord, Now};
use crate::log::Producer;
use crate::metadata::{Image, TRANSACTIONS_TOPIC};
use crate::settings::Settings;

/// When a change that no client will repeat is tried again, after the journal refused it.
const RETRY: Duration = Duration::from_secs(1);

type Outcome = Result<(), ResponseError>;

#[derive(Debug)]
pub(crate) struct Shard {
    settings: Arc<Settings>,
    now: Now,
    transactions: BTreeMap<String, Transaction>,
    /// When each open transaction times out, and each idle id expires.
    deadlines: Deadlines<String>,
    decisions: Vec<Decision>,
    journal: Journal,
}

/// A transaction whose markers are due once the records so far are durable.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Decision {
    pub(super) id: String,
    pub(super) producer: Producer,
    pub(super) outcome: Marker,
    pub(super) protocol: Protocol,
    pub(super) partitions: Vec<TopicPartition>,
}

impl Machine for Shard {
    const TOPIC: &str = TRANSACTIONS_TOPIC;

    fn layout(settings: &Settings) -> Layout {
        Layout {
            partitions: settings.transactions_topic_partitions,
            replication_factor: settings.transactions_topic_replication_factor,
            segment_bytes: settings.transactions_topic_segment_bytes,
        }
    }

    fn new(settings: Arc<Settings>, now: Now) -> Self {
        let (transactions, deadlines, decisions, journal) = Default::default();
        Self { settings, now, transactions, deadlines, decisions, journal }
    }

    fn load(&mut self, entry: Entry<'_>, _: &Image) -> Result<(), MalformedRecord> {
        match Record::decode(entry.key, entry.value)? {
            Some(Record { id, value: Some(value) }) => self.transactions.insert(id, value),
            Some(Record { id, value: None }) => self.transactions.remove(&id),
            None => None,
        };
        Ok(())
    }

    /// Whatever was decided and is not known to be complete gets its markers again.
    fn start(&mut self, now: Now) {
        self.now = now;
        for id in self.transactions.keys().cloned().collect::<Vec<_>>() {
            self.schedule(id);
        }
    }

    fn advance(&mut self, now: Now) {
        self.now = now;
        while let Some(id) = self.deadlines.pop_due(now.instant) {
            if self.expire(&id).is_err() {
                self.deadlines.set(id, now.instant + RETRY);
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.earliest()
    }

    fn journal(&mut self) -> &mut Journal {
        &mut self.journal
    }
}

impl Shard {
    pub(crate) fn get(&self, id: &str) -> Option<&Transaction> {
        self.transactions.get(id)
    }

    pub(crate) fn list(&self) -> impl Iterator<Item = (&String, &Transaction)> {
        self.transactions.iter()
    }

    /// Gives `id` to a producer: a new instance, or the one that is `known`. An open transaction is
    /// aborted first, and the producer must ask again.
    pub(super) fn init(
        &mut self,
        id: &str,
        known: Option<Producer>,
        timeout_ms: i32,
        unused_id: Option<i64>,
    ) -> Result<Producer, Denial> {
        if !(1..=self.settings.transaction_max_timeout_ms).contains(&timeout_ms) {
            return Err(InvalidTransactionTimeout.into());
        }
        let next = match self.transactions.get(id) {
            None => Transaction::new(first_epoch_of(unused_id)?, timeout_ms),
            // Checked first, so that a zombie can't abort the transaction of its successor.
            Some(old) if known.is_some_and(|known| !old.recognizes(known)) => {
                return Err(ProducerFenced.into());
            }
            Some(old) => match old.state {
                State::Empty | State::Complete(_) => {
                    old.initialized(known, timeout_ms, unused_id)?
                }
                State::Prepare(_) => return Err(ConcurrentTransactions.into()),
                State::Ongoing => {
                    self.store(id, self.fenced(old))?;
                    return Err(ConcurrentTransactions.into());
                }
            },
        };
        let producer = next.producer;
        self.store(id, next)?;
        Ok(producer)
    }

    /// Adds all of `partitions` to the producer's transaction, or none.
    pub(crate) fn add(
        &mut self,
        id: &str,
        producer: Producer,
        partitions: &[TopicPartition],
        protocol: Protocol,
    ) -> Outcome {
        let old = self.find(id)?;
        old.admit(producer)?;
        if old.state == State::Ongoing && partitions.iter().all(|p| old.partitions.contains(p)) {
            return Ok(());
        }
        self.store(id, old.extended(partitions, protocol, self.now.unix_ms))
    }

    /// Fails unless `partition` is in the producer's open transaction.
    pub(crate) fn verify(
        &self,
        id: &str,
        producer: Producer,
        partition: &TopicPartition,
    ) -> Outcome {
        let transaction = self.find(id)?;
        transaction.admit(producer)?;
        if transaction.partitions.contains(partition) { Ok(()) } else { Err(TransactionAbortable) }
    }

    /// Decides the producer's transaction, and gives what it is from then on.
    pub(super) fn end(
        &mut self,
        id: &str,
        producer: Producer,
        outcome: Marker,
        protocol: Protocol,
        unused_id: Option<i64>,
    ) -> Result<Producer, Denial> {
        let old = self.find(id)?;
        let next = match protocol {
            Protocol::V1 => old.ended_v1(producer, outcome),
            Protocol::V2 => old.ended_v2(producer, outcome, unused_id, self.now.unix_ms),
        }?;
        let successor = next.successor();
        if next != *old {
            self.store(id, next)?;
        }
        Ok(successor)
    }

    pub(super) fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions)
    }

    /// Notes that every partition of the decision for `id` holds its marker.
    pub(super) fn complete(&mut self, id: &str) {
        if let Some(old @ &Transaction { state: State::Prepare(outcome), .. }) = self.get(id)
            && self.store(id, old.completed(outcome)).is_err()
        {
            self.deadlines.set(id.to_owned(), self.now.instant + RETRY);
        }
    }

    fn expire(&mut self, id: &str) -> Outcome {
        let old = self.find(id)?;
        match old.state {
            State::Ongoing => {
                tracing::info!(transactional_id = ?id, "a transaction has timed out");
                self.store(id, self.fenced(old))
            }
            // Its markers are written, and only the record of that is missing.
            State::Prepare(outcome) => self.store(id, old.completed(outcome)),
            State::Empty | State::Complete(_) => {
                let tombstone = Record { id: id.to_owned(), value: None };
                self.journal.write(&[tombstone], self.now.unix_ms)?;
                self.transactions.remove(id);
                Ok(())
            }
        }
    }

    /// Aborted by the coordinator, which goes by the cluster's protocol.
    fn fenced(&self, transaction: &Transaction) -> Transaction {
        transaction.bumped(Marker::Abort, Protocol::of(self.settings.transaction_version, 2))
    }

    fn find(&self, id: &str) -> Result<&Transaction, ResponseError> {
        self.get(id).ok_or(InvalidProducerIdMapping)
    }

    fn store(&mut self, id: &str, next: Transaction) -> Outcome {
        let (updated_ms, state) = (self.now.unix_ms, next.state);
        let record = Record { id: id.to_owned(), value: Some(Transaction { updated_ms, ..next }) };
        self.journal.write(std::slice::from_ref(&record), updated_ms)?;
        let old = record.value.and_then(|next| self.transactions.insert(record.id, next));
        // A further partition does not put off the timeout.
        if state != State::Ongoing || old.is_none_or(|old| old.state != state) {
            self.schedule(id.to_owned());
        }
        Ok(())
    }

    /// Arranges what must follow from the state of `id`.
    fn schedule(&mut self, id: String) {
        let transaction = &self.transactions[&id];
        let (since_ms, span) = match transaction.state {
            State::Empty | State::Complete(_) => {
                (transaction.updated_ms, self.settings.transactional_id_expiration)
            }
            State::Ongoing => (transaction.started_ms, millis(transaction.timeout_ms.into())),
            State::Prepare(outcome) => {
                let Transaction { producer, protocol, .. } = *transaction;
                let partitions = transaction.partitions.iter().cloned().collect();
                self.deadlines.cancel(&id);
                return self.decisions.push(Decision {
                    id,
                    producer,
                    outcome,
                    protocol,
                    partitions,
                });
            }
        };
        let elapsed = millis(self.now.unix_ms.saturating_sub(since_ms));
        self.deadlines.set(id, self.now.instant + span.saturating_sub(elapsed));
    }
}

fn millis(ms: i64) -> Duration {
    Duration::from_millis(ms.try_into().unwrap_or(0))
}
