//! The memory of all batches. What is lent and what is kept for reuse never exceed the limit
//! together, which makes the pool the producer's back-pressure.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

const SMALLEST_BUFFER: usize = 1024;

#[derive(Debug)]
pub(super) struct BufferPool {
    limit: usize,
    state: Mutex<State>,
    /// Told when a buffer comes back after a refusal.
    on_room: Arc<Notify>,
}

#[derive(Debug, Default)]
struct State {
    lent_bytes: usize,
    spare_bytes: usize,
    /// By size. The last one returned is lent first, while it is still in the cache.
    spares: BTreeMap<usize, Vec<Vec<u8>>>,
    refused: bool,
}

impl BufferPool {
    pub(super) fn new(limit: usize, on_room: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self { limit, state: Mutex::default(), on_room })
    }

    /// An empty buffer for at least `bytes`, which are within the limit, if there is room.
    pub(super) fn take(self: &Arc<Self>, bytes: usize) -> Option<Buffer> {
        let size = bytes.max(SMALLEST_BUFFER).next_power_of_two().min(self.limit);
        let mut state = self.state.lock();
        if size > self.limit - state.lent_bytes {
            state.refused = true;
            return None;
        }
        state.lent_bytes += size;
        let spare = state.pop_spare(size);
        while state.spare_bytes > self.limit - state.lent_bytes
            && let Some((&largest, _)) = state.spares.last_key_value()
        {
            state.pop_spare(largest);
        }
        drop(state);
        Some(Buffer {
            bytes: spare.unwrap_or_else(|| Vec::with_capacity(size)),
            size,
            pool: self.clone(),
        })
    }

    pub(super) fn lent_bytes(&self) -> usize {
        self.state.lock().lent_bytes
    }

    /// Frees the buffers that are not lent.
    pub(super) fn trim(&self) {
        let mut state = self.state.lock();
        state.spare_bytes = 0;
        state.spares.clear();
    }
}

impl State {
    fn pop_spare(&mut self, size: usize) -> Option<Vec<u8>> {
        let spares = self.spares.get_mut(&size)?;
        let spare = spares.pop();
        if spares.is_empty() {
            self.spares.remove(&size);
        }
        self.spare_bytes -= size;
        spare
    }
}

/// Memory on loan, which goes back when this is dropped.
#[derive(Debug)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    size: usize,
    pool: Arc<BufferPool>,
}

impl Buffer {
    /// How many bytes the pool has granted.
    #[inline]
    pub(super) fn size(&self) -> usize {
        self.size
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    #[inline]
    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clear();
        // Compression can add a little to records that don't shrink.
        bytes.shrink_to(self.size);
        let mut state = self.pool.state.lock();
        state.lent_bytes -= self.size;
        state.spare_bytes += self.size;
        state.spares.entry(self.size).or_default().push(bytes);
        if std::mem::take(&mut state.refused) {
            self.pool.on_room.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn full_pool_refuses_until_a_buffer_returns() {
        let on_room = Arc::new(Notify::new());
        let pool = BufferPool::new(4096, on_room.clone());
        let (first, _second) = (pool.take(2000).unwrap(), pool.take(2048).unwrap());
        assert!(pool.take(1).is_none());

        let memory = first.as_ptr();
        drop(first);
        assert!(on_room.notified().now_or_never().is_some());
        assert_eq!(pool.take(2048).unwrap().as_ptr(), memory);
    }

    #[test]
    fn spares_of_other_sizes_make_way() {
        let pool = BufferPool::new(3000, Arc::default());
        drop([pool.take(1).unwrap(), pool.take(1).unwrap()]);
        let whole = pool.take(3000).unwrap();
        assert_eq!((whole.size(), pool.state.lock().spare_bytes), (3000, 0));
    }
}
