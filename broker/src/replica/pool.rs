//! Runs blocking jobs side by side, a bounded number at once and the rest in turn.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use klamm_protocol::environment::Workers;
use parking_lot::Mutex;

/// Enough for the file system to join syncs into one commit, and few enough threads and files.
pub(super) const SIDE_BY_SIDE: usize = 32;

type Job = Box<dyn FnOnce() + Send>;

/// Each partition has at most one job here, which is what bounds the queue.
#[derive(Clone)]
pub(super) struct Pool {
    workers: Arc<dyn Workers>,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    running: usize,
}

impl Pool {
    pub(super) fn new(workers: Arc<dyn Workers>) -> Self {
        Self { workers, queue: Arc::default() }
    }

    /// The job may run on this thread, so the caller must hold no lock.
    pub(super) fn submit(&self, job: impl FnOnce() + Send + 'static) {
        let mut queue = self.queue.lock();
        queue.jobs.push_back(Box::new(job));
        if queue.running < SIDE_BY_SIDE {
            queue.running += 1;
            drop(queue);
            let pool = self.clone();
            self.workers.spawn(Box::new(move || {
                while let Some(job) = pool.next_or_leave() {
                    job();
                }
            }));
        }
    }

    fn next_or_leave(&self) -> Option<Job> {
        let mut queue = self.queue.lock();
        let job = queue.jobs.pop_front();
        queue.running -= usize::from(job.is_none());
        job
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}
