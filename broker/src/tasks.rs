//! Everything that one node runs in the background, so that all of it can be ended at once.

use std::sync::Arc;

use klamm_protocol::Environment;
use klamm_protocol::environment::Workers;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// Spawns a node's tasks. Nothing in the broker calls `tokio::spawn` itself.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    ended: CancellationToken,
}

impl Tasks {
    /// Runs `task` until it finishes or the node ends, which drops it at whichever await it is in.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    /// `environment`, with its blocking work counted among these tasks.
    pub(crate) fn track(&self, mut environment: Environment) -> Environment {
        let (workers, tracker) = (environment.workers, self.tracker.clone());
        environment.workers = Arc::new(TrackedWorkers { workers, tracker });
        environment
    }

    /// Keeps [`end`](Self::end) waiting until it is dropped, for tasks that a library spawns.
    pub(crate) fn token(&self) -> TaskTrackerToken {
        self.tracker.token()
    }

    /// Tells every task to end.
    pub(crate) fn cancel(&self) {
        self.ended.cancel();
        self.tracker.close();
    }

    pub(crate) fn have_ended(&self) -> bool {
        self.tracker.is_closed() && self.tracker.is_empty()
    }

    /// Ends every task, and waits for them and for the blocking work that they started.
    pub(crate) async fn end(&self) {
        self.cancel();
        self.tracker.wait().await;
    }
}

#[derive(Debug)]
struct TrackedWorkers {
    workers: Arc<dyn Workers>,
    tracker: TaskTracker,
}

impl Workers for TrackedWorkers {
    fn spawn(&self, work: Box<dyn FnOnce() + Send>) {
        let running = self.tracker.token();
        self.workers.spawn(Box::new(move || {
            work();
            drop(running);
        }));
    }
}
