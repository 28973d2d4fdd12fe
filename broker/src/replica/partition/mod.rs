//! One partition on this broker. Its log is locked only by blocking work; tasks see its
//! [`Status`], and so never wait for the disk.

mod append;
mod read;

use std::sync::Arc;

use klamm_protocol::{Environment, ResponseError};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::pool::Pool;
use super::progress::Progress;
use crate::log::{DataDirectory, Log, PartitionId, StorageError};
use crate::metadata::Partition;
use crate::settings::{Durability, Settings, TopicSettings};
pub(crate) use append::{Acks, Appended};
pub(crate) use read::TimedOffset;

pub(crate) const READ_COMMITTED: i8 = 1;

/// What all of a broker's replicas share.
#[derive(Debug)]
pub(super) struct Host {
    pub(super) environment: Environment,
    pub(super) settings: Arc<Settings>,
    pub(super) directory: Arc<DataDirectory>,
    pub(super) syncs: Pool,
}

/// A partition's log, with this broker's part in it.
#[derive(Debug)]
pub(crate) struct Replica {
    pub(super) id: PartitionId,
    host: Arc<Host>,
    /// Held through a sync, so that the files are not moved under it. It comes before `state`.
    syncing: Mutex<()>,
    state: Mutex<State>,
    status: watch::Sender<Status>,
}

#[derive(Debug)]
struct State {
    log: Log,
    settings: Arc<TopicSettings>,
    leading: bool,
    leader_epoch: i32,
    min_in_sync: usize,
    progress: Progress,
    /// Whether a sync is queued or running. It looks for more work when it ends.
    sync_started: bool,
    /// Whether the files are no longer this replica's to touch.
    retired: bool,
}

/// A replica at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Status {
    leading: bool,
    offline: bool,
    pub(crate) leader_epoch: i32,
    pub(crate) log_start: i64,
    /// Consumers read up to here.
    pub(crate) high_watermark: i64,
    /// Below here every transaction has ended, and `read_committed` consumers read.
    pub(crate) last_stable: i64,
    /// How far this broker holds the log as durably as it promises.
    held_end: i64,
    pub(crate) log_end: i64,
}

impl Status {
    /// Fails unless the replica serves as leader, and in `epoch` unless that is -1.
    pub(crate) fn check_leader(&self, epoch: i32) -> Result<(), ResponseError> {
        if self.offline {
            Err(ResponseError::KafkaStorageError)
        } else if epoch != -1 && epoch < self.leader_epoch {
            Err(ResponseError::FencedLeaderEpoch)
        } else if epoch > self.leader_epoch {
            Err(ResponseError::UnknownLeaderEpoch)
        } else if !self.leading {
            Err(ResponseError::NotLeaderOrFollower)
        } else {
            Ok(())
        }
    }

    /// The end of what a consumer may see under the protocol's `isolation_level`.
    pub(crate) fn visible_end(&self, isolation_level: i8) -> i64 {
        if isolation_level == READ_COMMITTED { self.last_stable } else { self.high_watermark }
    }

    /// Whether the leadership of `epoch` goes on.
    fn leads_in(&self, epoch: i32) -> bool {
        self.check_leader(epoch).is_ok()
    }
}

impl Replica {
    /// A replica that serves nothing until it is [assigned](Self::assign).
    pub(super) fn new(
        host: Arc<Host>,
        id: PartitionId,
        log: Log,
        settings: Arc<TopicSettings>,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            log,
            settings,
            leading: false,
            leader_epoch: -1,
            min_in_sync: 1,
            progress: Progress::default(),
            sync_started: false,
            retired: false,
        });
        Arc::new(Self { id, host, syncing: Mutex::new(()), state, status: <_>::default() })
    }

    pub(crate) fn topic(&self) -> &str {
        &self.id.topic
    }

    pub(crate) fn index(&self) -> i32 {
        self.id.index
    }

    pub(crate) fn status(&self) -> Status {
        Status { offline: self.host.directory.check_online().is_err(), ..*self.status.borrow() }
    }

    /// Waits until there is more to read than `seen` had, or its leadership is over.
    pub(crate) async fn moved_on(&self, seen: Status) {
        self.until(|now| {
            now.high_watermark > seen.high_watermark || !now.leads_in(seen.leader_epoch)
        })
        .await;
    }

    /// Takes the part that the metadata gives this broker. Blocks.
    pub(super) fn assign(&self, partition: &Partition, settings: &Arc<TopicSettings>) {
        let mut state = self.state.lock();
        state.settings = settings.clone();
        state.leading = partition.leader == Some(self.host.settings.node_id);
        state.leader_epoch = partition.leader_epoch;
        state.min_in_sync = settings.min_insync_replicas.min(partition.replicas.len());
        state.progress.set_isr(&partition.isr);
        if state.leading {
            state.log.begin_epoch(partition.leader_epoch);
        }
        self.publish(&mut state);
    }

    /// Ends all use of the files, once `last` has had the log. Blocks.
    pub(super) fn retire<T>(&self, last: impl FnOnce(&mut Log) -> T) -> T {
        let _syncing = self.syncing.lock();
        let mut state = self.state.lock();
        let result = last(&mut state.log);
        (state.retired, state.leading) = (true, false);
        self.publish(&mut state);
        result
    }

    async fn until(&self, reached: impl FnMut(&Status) -> bool) -> Status {
        *self.status.subscribe().wait_for(reached).await.expect("the sender is in `self`")
    }

    fn publish(&self, state: &mut State) {
        let held_end = match self.host.settings.durability {
            Durability::Sync => state.log.synced_end(),
            Durability::PageCache => state.log.end_offset(),
        };
        state.progress.holds(self.host.settings.node_id, held_end);
        let new = Status {
            leading: state.leading,
            offline: self.host.directory.check_online().is_err(),
            leader_epoch: state.leader_epoch,
            log_start: state.log.start_offset(),
            high_watermark: state.progress.high_watermark(),
            last_stable: state.log.settle(state.progress.high_watermark()),
            held_end,
            log_end: state.log.end_offset(),
        };
        self.status.send_if_modified(|status| {
            // No one waits for a batch that is written but not yet held.
            let old = Status { log_end: new.log_end, ..std::mem::replace(status, new) };
            old != new
        });
    }

    /// Logs a failure of the disk, and gives the error that a client is told.
    pub(crate) fn failed(&self, cause: &dyn std::error::Error) -> ResponseError {
        tracing::error!("partition {} failed: {cause}", self.id);
        ResponseError::KafkaStorageError
    }

    /// Runs `read` on the log, if it is this broker's to serve. Blocks.
    fn with_log<T>(
        &self,
        read: impl FnOnce(&Log) -> Result<T, StorageError>,
    ) -> Result<T, ResponseError> {
        let state = self.state.lock();
        self.status().check_leader(-1)?;
        read(&state.log).map_err(|error| self.failed(&error))
    }
}

#[cfg(test)]
mod tests;
