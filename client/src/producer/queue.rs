//! One partition's unsent batches: those that are full, and the open one after them.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::batch::OpenBatch;
use super::buffer_pool::BufferPool;

/// Aligned so that callers on neighbouring partitions don't share a cache line.
#[derive(Debug)]
#[repr(align(128))]
pub(super) struct Queue {
    /// The sender's number for the partition.
    pub(super) lane: usize,
    pub(super) state: Mutex<QueueState>,
}

#[derive(Debug)]
pub(super) struct QueueState {
    open: Option<OpenBatch>,
    full: VecDeque<OpenBatch>,
    /// The most bytes of records in a batch of more than one.
    limit: usize,
    /// What the last batch held. Starting the next at that size keeps a busy partition from
    /// copying to grow, and a quiet one from holding a whole batch of memory.
    last_size: usize,
}

pub(super) enum Room<'a> {
    In(&'a mut OpenBatch),
    /// The open batch had no room, and now counts as full.
    Filled,
    NoBatch,
}

impl Queue {
    pub(super) fn new(lane: usize, limit: usize) -> Self {
        let state = QueueState { open: None, full: VecDeque::new(), limit, last_size: 0 };
        Self { lane, state: Mutex::new(state) }
    }
}

impl QueueState {
    /// Looks for room for `size` more bytes in the open batch.
    #[inline]
    pub(super) fn make_room(&mut self, size: usize, pool: &Arc<BufferPool>) -> Room<'_> {
        let Some(batch) = &mut self.open else { return Room::NoBatch };
        let needed = batch.buffer.len() + size;
        if needed > self.limit || (needed > batch.buffer.size() && !grow(batch, needed, pool)) {
            self.last_size = needed;
            self.full.extend(self.open.take());
        }
        self.open.as_mut().map_or(Room::Filled, Room::In)
    }

    pub(super) fn next_buffer_size(&self, first_record: usize) -> usize {
        self.last_size.min(self.limit).max(first_record)
    }

    pub(super) fn open(&mut self, batch: OpenBatch) -> &mut OpenBatch {
        self.open.insert(batch)
    }

    /// Keeps later batches below one that the broker found too large.
    pub(super) fn lower_limit(&mut self, limit: usize) {
        self.limit = self.limit.min(limit);
    }

    pub(super) fn full_batches(&self) -> usize {
        self.full.len()
    }

    pub(super) fn oldest(&self) -> Option<&OpenBatch> {
        self.full.front().or(self.open.as_ref())
    }

    pub(super) fn take_oldest_if(
        &mut self,
        wanted: impl FnOnce(&OpenBatch) -> bool,
    ) -> Option<OpenBatch> {
        self.oldest().filter(|batch| wanted(batch))?;
        self.full
            .pop_front()
            .or_else(|| self.open.take().inspect(|batch| self.last_size = batch.buffer.len()))
    }
}

#[cold]
fn grow(batch: &mut OpenBatch, needed: usize, pool: &Arc<BufferPool>) -> bool {
    let Some(mut larger) = pool.take(needed) else { return false };
    larger.extend_from_slice(&batch.buffer);
    batch.buffer = larger;
    true
}
