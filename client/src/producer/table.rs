//! The queues of each topic, which callers read for every record and the sender seldom replaces.

use std::cell::RefCell;
use std::sync::Arc;

use arc_swap::{ArcSwap, Cache};

use super::partitioner::Partitions;
use super::queue::Queue;

/// It is only ever looked into, so its order does not matter.
pub(super) type Topics = foldhash::HashMap<Arc<str>, Arc<TopicQueues>>;

/// A topic that is known to exist.
#[derive(Debug)]
pub(super) struct TopicQueues {
    pub(super) partitions: Partitions,
    pub(super) queues: Vec<Arc<Queue>>,
}

#[derive(Debug, Default)]
pub(super) struct TopicTable(Arc<ArcSwap<Topics>>);

type CachedTable = Cache<Arc<ArcSwap<Topics>>, Arc<Topics>>;

thread_local! {
    /// The table that this thread read last. Checking it takes no atomic write, and reading the
    /// table afresh takes two.
    static LAST_READ: RefCell<Option<CachedTable>> = const { RefCell::new(None) };
}

impl TopicTable {
    #[inline(always)]
    pub(super) fn read<T>(&self, job: impl FnOnce(&Topics) -> T) -> T {
        LAST_READ.with(|last_read| {
            // It is taken only if a partitioner is itself sending.
            let (mut last_read, mut fresh) = (last_read.try_borrow_mut(), None);
            let slot = last_read.as_deref_mut().unwrap_or(&mut fresh);
            slot.take_if(|cache| !std::ptr::eq(cache.arc_swap(), &*self.0));
            job(slot.get_or_insert_with(|| Cache::new(self.0.clone())).load())
        })
    }

    pub(super) fn current(&self) -> Arc<Topics> {
        self.0.load_full()
    }

    /// Replaces the entries of these topics, or removes those given `None`.
    pub(super) fn publish(&self, changes: Vec<(Arc<str>, Option<Arc<TopicQueues>>)>) {
        if changes.is_empty() {
            return;
        }
        let mut topics = Topics::clone(&self.current());
        for (name, queues) in changes {
            match queues {
                Some(queues) => topics.insert(name, queues),
                None => topics.remove(&name),
            };
        }
        self.0.store(Arc::new(topics));
    }
}
