//! The way of a batch: checked, written, synced, acknowledged. A partition has one sync under way
//! at most, and the next one covers all that was written meanwhile.

use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::ResponseError;
use klamm_protocol::records::{Attributes, BatchHeader, Compression};

use super::{Replica, State, Status};
use crate::log::{Admission, Clearance, EndMarker, SequenceError};
use crate::replica::Rejection;
use crate::replica::validation::{ValidBatch, Validator};
use crate::settings::Durability;

/// Who must hold a batch before it is acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Acks {
    Leader,
    All,
}

/// A batch that is in the log, but perhaps not yet on the disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Appended {
    pub(crate) base_offset: i64,
    pub(crate) next_offset: i64,
    /// The time that the broker gave its records, if it did.
    pub(crate) log_append_time: Option<i64>,
    leader_epoch: i32,
    acks: Acks,
}

/// Who wrote a batch, which decides how it is checked against its producer's earlier ones.
#[derive(Debug, Clone, Copy)]
enum Origin {
    Producer(Option<Clearance>),
    Marker(EndMarker),
    /// The shard that alone writes to this partition, and has made its own checks.
    Shard,
}

impl Replica {
    /// Appends a batch of the partition's own shard, which all in-sync replicas must hold.
    pub(crate) async fn append(self: &Arc<Self>, batch: Bytes) -> Result<Appended, Rejection> {
        self.append_from(Origin::Shard, batch).await
    }

    pub(crate) async fn append_marker(
        self: &Arc<Self>,
        marker: EndMarker,
    ) -> Result<Appended, Rejection> {
        let batch = marker.batch(self.host.environment.now_ms()).finish(Compression::None)?;
        self.append_from(Origin::Marker(marker), batch.into()).await
    }

    /// Fails if [`append_marker`](Self::append_marker) would find the marker out of date.
    pub(crate) async fn check_marker(self: &Arc<Self>, marker: EndMarker) -> Result<(), Rejection> {
        let replica = self.clone();
        let check = move || Ok(replica.state.lock().log.admit_marker(&marker)?);
        self.host.environment.run_blocking(check).await
    }

    /// Checks a batch against the topic's settings. Blocks.
    pub(crate) fn validate(&self, batch: &Bytes) -> Result<ValidBatch, Rejection> {
        let settings = self.state.lock().settings.clone();
        let now_ms = self.host.environment.now_ms();
        // Compression must not carry records that could not have been sent without it.
        let max_inflated_bytes = self.host.settings.max_request_bytes;
        Validator { settings: &settings, max_inflated_bytes, now_ms }.validate(batch)
    }

    /// Whether the batch would open a transaction here. Blocks.
    pub(crate) fn needs_clearance(&self, ValidBatch { header, .. }: &ValidBatch) -> bool {
        header.attributes.has(Attributes::TRANSACTIONAL)
            && self.state.lock().log.admit(header, None) == Err(SequenceError::NotCleared)
    }

    /// To be taken before the coordinator is asked, and used only if it vouches for the batch.
    pub(crate) fn clearance(&self, new_epoch: bool) -> Clearance {
        let Status { log_end, leader_epoch, .. } = self.status();
        Clearance { log_end, leader_epoch, new_epoch }
    }

    /// Appends a producer's batch, unless it is there already, and sees that it gets synced. Blocks.
    pub(crate) fn write(
        self: &Arc<Self>,
        batch: ValidBatch,
        acks: Acks,
        clearance: Option<Clearance>,
    ) -> Result<Appended, Rejection> {
        self.write_from(Origin::Producer(clearance), batch, acks)
    }

    async fn append_from(
        self: &Arc<Self>,
        origin: Origin,
        batch: Bytes,
    ) -> Result<Appended, Rejection> {
        let replica = self.clone();
        let write = move || {
            let batch = ValidBatch::control(&batch).map_or_else(|| replica.validate(&batch), Ok)?;
            replica.write_from(origin, batch, Acks::All)
        };
        self.host.environment.run_blocking(write).await
    }

    fn write_from(
        self: &Arc<Self>,
        origin: Origin,
        batch: ValidBatch,
        acks: Acks,
    ) -> Result<Appended, Rejection> {
        let mut state = self.state.lock();
        let stored = self.store(&mut state, origin, batch, acks);
        let leader_epoch = state.leader_epoch;
        let start_sync = !state.sync_started && self.needs_sync(&state);
        state.sync_started |= start_sync;
        // Last, so that if going offline stopped the sync, waiters see why.
        self.publish(&mut state);
        drop(state);
        if start_sync {
            self.submit_sync();
        }
        stored.map(|header| Appended {
            base_offset: header.base_offset,
            next_offset: header.next_offset(),
            log_append_time: (header.attributes.has(Attributes::LOG_APPEND_TIME))
                .then_some(header.max_timestamp),
            leader_epoch,
            acks,
        })
    }

    /// Waits until the batch may be acknowledged. After an error it may be stored or not.
    pub(crate) async fn committed(&self, batch: &Appended) -> Result<(), ResponseError> {
        match batch.acks {
            Acks::Leader => self.held(batch).await,
            Acks::All => self.passed(batch, |status| status.high_watermark).await,
        }
    }

    /// Waits until this broker holds the batch, whether or not others do.
    pub(crate) async fn held(&self, batch: &Appended) -> Result<(), ResponseError> {
        self.passed(batch, |status| status.held_end).await
    }

    async fn passed(&self, batch: &Appended, end: fn(&Status) -> i64) -> Result<(), ResponseError> {
        // In a later epoch the same offsets may be another batch's.
        let passed = |status: &Status| {
            status.leader_epoch == batch.leader_epoch && end(status) >= batch.next_offset
        };
        match self.until(|status| passed(status) || !status.leads_in(batch.leader_epoch)).await {
            status if passed(&status) => Ok(()),
            status if status.offline => Err(ResponseError::KafkaStorageError),
            _ => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    /// Gives the header that the batch has in the log.
    fn store(
        &self,
        state: &mut State,
        origin: Origin,
        ValidBatch { header, body }: ValidBatch,
        acks: Acks,
    ) -> Result<BatchHeader, Rejection> {
        self.status().check_leader(-1)?;
        let (in_sync, needed) = (state.progress.in_sync(), state.min_in_sync);
        if acks == Acks::All && in_sync < needed {
            let message = format!("{in_sync} replicas are in sync, and {needed} must be");
            return Err(Rejection::new(ResponseError::NotEnoughReplicas, message));
        }
        match origin {
            Origin::Producer(Some(cleared)) if cleared.leader_epoch != state.leader_epoch => {
                return Err(ResponseError::NotLeaderOrFollower.into());
            }
            Origin::Producer(clearance) => {
                if let Admission::Duplicate(original) = state.log.admit(&header, clearance)? {
                    return Ok(original);
                }
            }
            Origin::Marker(marker) => state.log.admit_marker(&marker)?,
            Origin::Shard => {}
        }
        let now_ms = self.host.environment.now_ms();
        let (base_offset, leader_epoch) = (state.log.end_offset(), state.leader_epoch);
        let header = BatchHeader { base_offset, leader_epoch, ..header };
        state.log.append(&header, body, &state.settings, now_ms).map_err(|e| self.failed(&e))?;
        Ok(header)
    }

    fn needs_sync(&self, state: &State) -> bool {
        let due = match self.host.settings.durability {
            Durability::Sync => true,
            // As in Kafka, a finished segment is synced, with no one waiting for it.
            Durability::PageCache => state.log.has_unsynced_names(),
        };
        let usable = !state.retired && self.host.directory.check_online().is_ok();
        due && usable && state.log.synced_end() < state.log.end_offset()
    }

    fn submit_sync(self: &Arc<Self>) {
        let replica = self.clone();
        self.host.syncs.submit(move || {
            // It queues again, so that a busy partition can't keep others from their turn.
            if replica.sync() {
                replica.submit_sync();
            }
        });
    }

    /// Syncs what has been written, and tells whether there is more by then.
    fn sync(&self) -> bool {
        let _syncing = self.syncing.lock();
        let mut state = self.state.lock();
        let pending = if state.retired { None } else { state.log.begin_sync() };
        drop(state);
        // A failure takes the directory offline, which the status then shows.
        let synced = pending.and_then(|pending| pending.run().ok());

        let mut state = self.state.lock();
        if let Some(synced) = synced {
            state.log.finish_sync(&synced);
        }
        state.sync_started = self.needs_sync(&state);
        self.publish(&mut state);
        state.sync_started
    }
}
