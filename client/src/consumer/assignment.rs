//! The consumer's partitions and what has been fetched for them, as a state machine. Brokers'
//! answers come in at one end, and runs go out at the other, in the order of their arrival.

mod answers;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::decoder::Chunk;
use super::observation::Observation;
use super::partition::{Activity, Course, Partition};
use super::run::{Receipts, Run};
use crate::cluster::CommittedOffset;
use crate::error::{Error, ErrorKind, Result};
use crate::group::Offsets;
use crate::topic::TopicPartition;

/// After an error that the program has seen, so that one which persists is repeated but no flood.
const REPEAT_ERROR_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Assignment {
    partitions: BTreeMap<TopicPartition, Partition>,
    ready: VecDeque<(Ticket, Item)>,
    buffered_bytes: usize,
    /// The run that the consumer's handle is delivering from.
    hold: Option<Hold>,
    has_group: bool,
    /// How long a partition may fail in passing ways before the program is told.
    patience: Duration,
    stall: Option<Error>,
    counter: u64,
}

/// A partition and the course that something was asked or fetched for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Ticket {
    pub(super) partition: TopicPartition,
    pub(super) course: Course,
}

#[derive(Debug)]
enum Item {
    Chunk(Box<Chunk>),
    /// The partition has a position, at this offset.
    Started(i64),
    /// The partition goes on elsewhere, once the program knows why.
    Jumped(Error, CommittedOffset),
    Failed(Error),
}

/// What the consumer's handle is given next.
pub(super) enum Next {
    Chunk(Ticket, Box<Chunk>),
    Started(TopicPartition, i64),
    Error(Error),
}

#[derive(Debug)]
struct Hold {
    partition: TopicPartition,
    is_withdrawn: bool,
    is_lost: bool,
    /// Nothing of it is lent, and the handle will look here before it lends more.
    is_idle: bool,
}

impl Assignment {
    pub(super) fn new(has_group: bool, patience: Duration) -> Self {
        Self {
            partitions: BTreeMap::new(),
            ready: VecDeque::new(),
            buffered_bytes: 0,
            hold: None,
            has_group,
            patience,
            stall: None,
            counter: 0,
        }
    }

    pub(super) fn partitions(&self) -> &BTreeMap<TopicPartition, Partition> {
        &self.partitions
    }

    pub(super) fn partitions_mut(
        &mut self,
    ) -> impl Iterator<Item = (&TopicPartition, &mut Partition)> {
        self.partitions.iter_mut()
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(super) fn require<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
    ) -> Result<()> {
        let stranger =
            partitions.into_iter().find(|partition| !self.partitions.contains_key(partition));
        stranger.map_or(Ok(()), |partition| Err(Error::not_assigned(partition)))
    }

    /// Adds a partition, unless it is there already.
    pub(super) fn add(&mut self, name: TopicPartition) -> &mut Partition {
        let course = Course(self.count());
        self.partitions.entry(name).or_insert_with(|| Partition::new(course, self.has_group))
    }

    pub(super) fn remove(&mut self, names: &[TopicPartition]) {
        self.change_course(names, |_, _| true);
        names.iter().for_each(|name| drop(self.partitions.remove(name)));
        self.hold.iter_mut().for_each(|hold| hold.is_lost |= names.contains(&hold.partition));
    }

    pub(super) fn set_paused(&mut self, names: &[TopicPartition], paused: bool) {
        self.change_course(names, |_, partition| {
            !std::mem::replace(&mut partition.is_paused, paused) && paused
        });
    }

    pub(super) fn set_frozen(&mut self, names: &[TopicPartition], frozen: bool) {
        self.change_course(names, |_, partition| {
            !std::mem::replace(&mut partition.is_frozen, frozen) && frozen
        });
    }

    pub(super) fn freeze_all(&mut self) {
        self.set_frozen(&self.partitions.keys().cloned().collect::<Vec<_>>(), true);
    }

    pub(super) fn seek(&mut self, offsets: &BTreeMap<TopicPartition, i64>) {
        self.change_course(offsets.keys(), |name, partition| {
            partition.seek(offsets[name]);
            true
        });
    }

    /// Applies `change` to each partition, and rewinds those for which it says so.
    fn change_course<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a TopicPartition>,
        mut change: impl FnMut(&TopicPartition, &mut Partition) -> bool,
    ) {
        let (course, mut has_stale_items) = (Course(self.count()), false);
        for name in names {
            if let Some(partition) = self.partitions.get_mut(name)
                && change(name, partition)
            {
                partition.rewind(course);
                has_stale_items |= std::mem::take(&mut partition.ready_items) > 0;
                self.hold.iter_mut().for_each(|hold| hold.is_withdrawn |= hold.partition == *name);
            }
        }
        if !has_stale_items {
            return;
        }
        let is_current = |ticket: &Ticket| {
            self.partitions.get(&ticket.partition).is_some_and(|p| p.course == ticket.course)
        };
        self.ready.retain(|(ticket, _)| is_current(ticket));
        self.buffered_bytes = self.ready.iter().map(|(_, item)| item.size()).sum();
    }

    /// The finished prefix of each of the wanted partitions that has a position.
    pub(super) fn finished(
        &mut self,
        is_wanted: impl Fn(&TopicPartition, &Partition) -> bool,
    ) -> Offsets {
        let wanted =
            self.partitions.iter_mut().filter(|(name, partition)| is_wanted(name, partition));
        wanted.filter_map(|(name, p)| Some((name.clone(), p.finished()?))).collect()
    }

    /// Notes what an answer tells of a partition, unless it has changed course.
    pub(super) fn observe(&mut self, ticket: &Ticket, note: impl FnOnce(&mut Observation)) {
        if let Some(partition) = self.current(ticket) {
            note(&mut partition.observation);
        }
    }

    /// Why some partition has stood still for long, if that is news.
    pub(super) fn take_stall(&mut self) -> Option<Error> {
        self.stall.take()
    }

    fn make_ready(&mut self, ticket: Ticket, item: Item) {
        if let Some(partition) = self.current(&ticket) {
            partition.ready_items += 1;
        }
        self.buffered_bytes += item.size();
        self.ready.push_back((ticket, item));
    }

    /// The oldest thing that is ready. A chunk is decoded outside the lock, and then given back.
    pub(super) fn next(&mut self, max_unfinished: usize, now: Instant) -> Option<Next> {
        let (ticket, _) = self.ready.front()?;
        if let Some(ledger) =
            self.partitions.get_mut(&ticket.partition).and_then(|p| p.ledger.as_mut())
            && ledger.outstanding() >= max_unfinished
        {
            return Some(Next::Error(too_many_unfinished(
                &ticket.partition,
                ledger.finished().offset,
                max_unfinished,
            )));
        }
        let (ticket, item) = self.ready.pop_front()?;
        self.buffered_bytes -= item.size();
        let partition = self.current(&ticket)?;
        partition.ready_items -= 1;
        Some(match item {
            Item::Chunk(chunk) => Next::Chunk(ticket, chunk),
            Item::Started(offset) => Next::Started(ticket.partition, offset),
            Item::Jumped(error, to) => {
                partition.confirm_jump();
                self.lend(&ticket, Receipts::from_iter([]), to.offset, to.leader_epoch);
                self.change_course([&ticket.partition], |_, _| true);
                Next::Error(error)
            }
            Item::Failed(error) => {
                self.on_error_seen(&ticket, now);
                Next::Error(error)
            }
        })
    }

    /// Takes a chunk back with the run that came of it, and tells whether that is still wanted.
    pub(super) fn on_decoded(&mut self, ticket: Ticket, chunk: Box<Chunk>, run: &Run) -> bool {
        if !self.lend(&ticket, run.receipts.clone(), run.next_offset, run.leader_epoch) {
            return false;
        }
        self.hold = Some(Hold {
            partition: ticket.partition.clone(),
            is_withdrawn: false,
            is_lost: false,
            is_idle: false,
        });
        if !chunk.is_exhausted() {
            self.make_ready(ticket, Item::Chunk(chunk));
            self.ready.rotate_right(1);
        }
        true
    }

    /// Goes back to just after the last delivered record, and rests.
    pub(super) fn on_error_seen(&mut self, ticket: &Ticket, now: Instant) {
        if self.current(ticket).is_some() {
            self.change_course([&ticket.partition], |_, _| true);
            if let Some(partition) = self.partitions.get_mut(&ticket.partition) {
                partition.activity = Activity::RestingUntil(now + REPEAT_ERROR_AFTER);
            }
        }
    }

    fn lend(
        &mut self,
        ticket: &Ticket,
        receipts: Receipts,
        next_offset: i64,
        leader_epoch: Option<i32>,
    ) -> bool {
        let ledger = self.current(ticket).and_then(|partition| partition.ledger.as_mut());
        ledger.map(|ledger| ledger.lend(receipts, next_offset, leader_epoch)).is_some()
    }

    /// Whether the program may be working on a record of any of `names`.
    pub(super) fn is_lending_any(&self, names: &[TopicPartition]) -> bool {
        self.hold.as_ref().is_some_and(|hold| !hold.is_idle && names.contains(&hold.partition))
    }

    pub(super) fn set_hold_idle(&mut self, is_idle: bool) {
        self.hold.iter_mut().for_each(|hold| hold.is_idle = is_idle);
    }

    /// Whether the handle must deliver no more of its run.
    pub(super) fn is_hold_withdrawn(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.is_withdrawn)
    }

    /// The partition of the handle's run, if it has been taken away under it.
    pub(super) fn lost_hold(&self) -> Option<&TopicPartition> {
        self.hold.as_ref().filter(|hold| hold.is_lost).map(|hold| &hold.partition)
    }

    /// Ends the hold on `run`, of which `delivered` records were handed out.
    pub(super) fn release(&mut self, run: &Run, delivered: usize) {
        self.hold = None;
        if delivered < run.entries.len() {
            self.change_course([&run.partition], |_, partition| {
                partition
                    .ledger
                    .as_mut()
                    .is_some_and(|ledger| ledger.recall(&run.receipts, delivered))
            });
        }
    }

    fn current(&mut self, ticket: &Ticket) -> Option<&mut Partition> {
        self.partitions
            .get_mut(&ticket.partition)
            .filter(|partition| partition.course == ticket.course)
    }

    fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }
}

impl Item {
    fn size(&self) -> usize {
        if let Self::Chunk(chunk) = self { chunk.size() } else { 0 }
    }
}

fn too_many_unfinished(partition: &TopicPartition, offset: i64, limit: usize) -> Error {
    let message = format!(
        "{limit} records of {partition} cannot be committed, since the one at offset {offset} is not finished; \
         call `done` on each owned record"
    );
    Error::new(ErrorKind::Usage, message).in_partition(partition)
}

#[cfg(test)]
mod tests;
