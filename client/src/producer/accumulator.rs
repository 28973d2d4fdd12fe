//! What callers and the sender share: each partition's batches, and the way into them.
//!
//! A record takes only its own partition's lock. The inbox and the pool are locked once a batch,
//! and always after a partition.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use klamm_protocol::Environment;
use klamm_protocol::records::BatchHeader;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::batch::{Audience, Draft, Interest, OpenBatch, Watch, Watcher};
use super::buffer_pool::BufferPool;
use super::delivery::{Acknowledgement, Completion, Delivery, Settlement, UnseenFailures};
use super::gate::Pass;
use super::inbox::Inbox;
use super::interceptor::Interceptors;
use super::partitioner::Partitioner;
use super::queue::{Queue, QueueState, Room};
use super::table::{TopicTable, Topics};
use super::waiter::{Admitted, Waiter};
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::telemetry::ProducerMeters;
use crate::topic::TopicPartition;

pub(super) struct Accumulator {
    pub(super) settings: ProducerSettings,
    pub(super) topics: TopicTable,
    pub(super) pool: Arc<BufferPool>,
    pub(super) meters: ProducerMeters,
    pub(super) inbox: Inbox,
    environment: Environment,
    partitioner: Arc<dyn Partitioner>,
    interceptors: Interceptors,
    unseen: Arc<UnseenFailures>,
    max_record_size: usize,
}

pub(super) enum Offer {
    Appended,
    AppendedAfterFullBatch,
    Waiting(oneshot::Receiver<Admitted>),
}

/// What came of an attempt to append. It is a whole word since a byte, copied as part of a
/// `Result`, stalls the processor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(usize)]
pub(super) enum Placement {
    Appended,
    AppendedAfterFullBatch,
    /// The record's topic, or its partition, is not known.
    LacksMetadata,
    LacksMemory,
}

impl Accumulator {
    pub(super) fn new(
        settings: ProducerSettings,
        environment: Environment,
        partitioner: Arc<dyn Partitioner>,
        interceptors: Interceptors,
        meters: ProducerMeters,
    ) -> Self {
        let inbox = Inbox::default();
        Self {
            topics: TopicTable::default(),
            pool: BufferPool::new(settings.buffer_memory, inbox.sender.clone()),
            max_record_size: settings
                .max_request_size
                .min(settings.buffer_memory)
                .saturating_sub(BatchHeader::SIZE),

            unseen: Arc::default(),
            inbox,
            settings,
            environment,
            partitioner,
            interceptors,
            meters,
        }
    }

    #[inline]
    pub(super) fn now_ms(&self) -> i64 {
        self.environment.now_ms()
    }

    #[inline]
    pub(super) fn interceptors(&self) -> &Interceptors {
        &self.interceptors
    }

    #[inline]
    pub(super) fn unseen(&self) -> &UnseenFailures {
        &self.unseen
    }

    /// A queue for a partition, which the sender knows as `lane`.
    pub(super) fn new_queue(&self, lane: usize) -> Arc<Queue> {
        let batch_size = self.settings.batch_size.saturating_sub(BatchHeader::SIZE);
        Arc::new(Queue::new(lane, batch_size.min(self.max_record_size)))
    }

    /// Appends the record if that can be done at once, and otherwise puts a copy of it in line.
    pub(super) fn offer(&self, draft: &Draft<'_>, interest: &mut Interest) -> Result<Offer> {
        if draft.max_size() > self.max_record_size || draft.timestamp < 0 {
            return Err(self.unsendable(draft));
        }
        let mut partition = draft.partition;
        // The table is read first: records that waited for a topic are in line before it shows there.
        let placement =
            self.topics.read(|topics| match self.inbox.in_line.load(Ordering::Acquire) {
                0 => self.append(topics, draft, &mut partition, interest),
                _ => Ok(Placement::LacksMemory),
            });
        match placement? {
            Placement::Appended => Ok(Offer::Appended),
            Placement::AppendedAfterFullBatch => Ok(Offer::AppendedAfterFullBatch),
            Placement::LacksMetadata | Placement::LacksMemory => {
                self.join_line(&Draft { partition, ..*draft }, interest.take())
            }
        }
    }

    /// Appends the record if it can. The partitioner's choice is kept in `partition`, so that it
    /// is not asked again on a later attempt.
    #[inline(always)]
    pub(super) fn append(
        &self,
        topics: &Topics,
        draft: &Draft<'_>,
        partition: &mut Option<i32>,
        interest: &mut Interest,
    ) -> Result<Placement> {
        let Some(topic) = topics.get(draft.topic) else {
            return Ok(Placement::LacksMetadata);
        };
        if partition.is_none() {
            *partition =
                self.partitioner.partition(draft.topic, draft.key, draft.value, &topic.partitions);
        }
        let size = draft.max_size();
        let mut placement = Placement::Appended;
        let mut place = partition.unwrap_or_else(|| topic.partitions.current());
        let mut may_move_on = partition.is_none();
        loop {
            let Some(queue) = topic.queues.get(place as usize) else {
                return Ok(Placement::LacksMetadata);
            };
            let mut state = queue.state.lock();
            // Under the lock, so that no record slips into a batch of a later transaction.
            self.inbox.admit(interest.pass)?;
            let batch = match state.make_room(size, &self.pool) {
                Room::In(batch) => batch,
                room => {
                    if matches!(room, Room::Filled) {
                        placement = Placement::AppendedAfterFullBatch;
                        // With an earlier one still waiting, the sender is held up by something else.
                        if state.full_batches() == 1 {
                            self.inbox.sender.notify_one();
                        }
                    }
                    if std::mem::take(&mut may_move_on) {
                        place = topic.partitions.next_in_turn();
                        continue;
                    }
                    let Some(batch) = self.open(queue.lane, &mut state, size, interest.pass)?
                    else {
                        return Ok(Placement::LacksMemory);
                    };
                    batch
                }
            };
            let index = batch.push(draft);
            if !matches!(interest.watch, Watch::Nobody) || !self.interceptors.is_empty() {
                self.watch(&mut batch.audience, index, draft.timestamp, interest);
            }
            return Ok(placement);
        }
    }

    fn watch(&self, audience: &mut Audience, index: i32, timestamp: i64, interest: &mut Interest) {
        if matches!(interest.watch, Watch::Delivery) {
            let completion = audience
                .completion
                .get_or_insert_with(|| Completion::new(&self.unseen, &self.inbox.sender));
            interest.delivery = Some(Delivery::new(completion, index, timestamp));
        }
        let Interest { watch, span, .. } = interest.take();
        audience.watchers.push(Watcher { index, timestamp, watch, span });
    }

    #[cold]
    fn open<'a>(
        &self,
        lane: usize,
        queue: &'a mut QueueState,
        size: usize,
        pass: Pass,
    ) -> Result<Option<&'a mut OpenBatch>> {
        let Some(buffer) = self.pool.take(queue.next_buffer_size(size)) else { return Ok(None) };
        let now = Instant::now();
        let serial = self.inbox.open_batch(pass, lane, now + self.settings.linger_or_default())?;
        Ok(Some(queue.open(OpenBatch::new(buffer, serial, now))))
    }

    #[cold]
    fn join_line(&self, draft: &Draft<'_>, interest: Interest) -> Result<Offer> {
        let (waiter, admitted) = Waiter::new(draft, interest)?;
        self.inbox.add_waiter(waiter)?;
        Ok(Offer::Waiting(admitted))
    }

    #[cold]
    fn unsendable(&self, draft: &Draft<'_>) -> Error {
        let (kind, reason) = if draft.timestamp < 0 {
            (
                ErrorKind::Usage,
                format!("its timestamp is {}, which is before 1970", draft.timestamp),
            )
        } else {
            let ProducerSettings { max_request_size, buffer_memory, .. } = self.settings;
            let (limit, name) =
                (max_request_size, "max.request.size").min((buffer_memory, "buffer.memory"));
            let size = draft.max_size() + BatchHeader::SIZE;
            (ErrorKind::RecordTooLarge, format!("it takes {size} bytes, and {name} is {limit}"))
        };
        Error::new(kind, format!("cannot send a record to topic {:?}: {reason}", draft.topic))
    }

    pub(super) async fn flush(&self) -> Result<()> {
        self.inbox.flush().await;
        self.unseen.take()
    }

    /// Tells everyone concerned the outcome of a batch of `record_count` records.
    pub(super) fn settle(
        &self,
        partition: &TopicPartition,
        audience: Audience,
        record_count: i32,
        outcome: Result<Acknowledgement>,
    ) {
        let outcome = outcome.map_err(|error| {
            let error = error.context(format_args!("cannot produce to {partition}"));
            error.in_partition(partition)
        });
        let (serial, first) = (audience.serial, audience.first_index);
        let settlement = Settlement {
            partition: partition.partition,
            records: first..first + record_count,
            outcome,
        };
        let observe =
            |outcome: &Result<_>| self.interceptors.acknowledge(&partition.topic, outcome.as_ref());
        let untold = audience.tell(&settlement, (!self.interceptors.is_empty()).then_some(observe));
        if let Err(error) = &settlement.outcome {
            self.meters.on_failed(error, settlement.records.len());
            self.unseen.add(error, untold);
        }
        self.inbox.settle(serial, settlement.outcome.err());
    }
}

impl fmt::Debug for Accumulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Not the records, which may be anyone's secrets.
        self.settings.fmt(f)
    }
}
