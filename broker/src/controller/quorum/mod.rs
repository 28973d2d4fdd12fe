//! The metadata log, agreed through `openraft`, whose types go no further than this module. A
//! record counts as agreed once a majority of the voters have it on their disks.
//!
//! `openraft`'s futures are boxed here. They nest so deeply that a program which awaited them
//! inline would pass the compiler's recursion limit.

mod journal;
mod machine;
mod peers;
mod store;
mod types;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::FutureExt;
use klamm_protocol::messages::BrokerId;
use klamm_protocol::{Environment, ResponseError};
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Raft, ReadPolicy, ServerState, SnapshotPolicy};
use tokio::sync::watch;

use super::refusal::Refusal;
use crate::metadata::{Image, Record};
use crate::tasks::Tasks;
use machine::Machine;
use peers::Peers;
use store::Store;
use types::{Proposal, Types};

const ELECTION_TIMEOUT_MS: u64 = 1000;
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// A snapshot follows this many entries, or one entry of this many records, and replaces them.
const SNAPSHOT_AFTER: u64 = 256;

/// This node's seat in the quorum.
pub(super) struct Quorum {
    raft: Raft<Types, Machine>,
    agreed: watch::Receiver<Arc<Image>>,
}

impl Quorum {
    /// Opens the log in `directory`, or begins one with `id` as its only voter, and waits to lead.
    pub(super) async fn start(
        environment: &Environment,
        tasks: &Tasks,
        directory: &Path,
        id: BrokerId,
    ) -> io::Result<Self> {
        let store = Store::open(environment, tasks, directory).await?;
        let machine = Machine::new(store.clone());
        let agreed = machine.images();
        let raft = Raft::new(id.0, Arc::new(config()), Peers, store, machine).boxed().await;
        let quorum = Self { raft: raft.map_err(io::Error::other)?, agreed };
        quorum.campaign(id.0).boxed().await.map_err(io::Error::other)?;
        Ok(quorum)
    }

    /// Stands for election at once, rather than after a timeout.
    async fn campaign(&self, id: i32) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let raft = &self.raft;
        if !raft.is_initialized().await? {
            raft.initialize(BTreeSet::from([id])).await?;
        } else if raft.voter_ids().any(|voter| voter == id) {
            raft.trigger().elect(false).await?;
        } else {
            return Err(format!("it belongs to a quorum in which node {id} has no vote").into());
        }
        let settled = |metrics: &openraft::RaftMetrics<Types>| {
            metrics.state == ServerState::Leader || metrics.running_state.is_err()
        };
        Ok(raft.wait(Some(START_TIMEOUT)).metrics(settled, "election").await?.running_state?)
    }

    pub(super) fn agreed(&self) -> watch::Receiver<Arc<Image>> {
        self.agreed.clone()
    }

    /// An image with all that has been agreed so far. Only the leader can be sure of having one.
    pub(super) async fn latest(&self) -> Result<Arc<Image>, Refusal> {
        self.raft.ensure_linearizable(ReadPolicy::ReadIndex).boxed().await.map_err(not_leading)?;
        Ok(self.agreed.borrow().clone())
    }

    /// Applies `records` if the image is still at version `based_on`, and tells whether it was.
    pub(super) async fn propose(
        &self,
        based_on: u64,
        records: Vec<Record>,
    ) -> Result<bool, Refusal> {
        let is_large = records.len() as u64 >= SNAPSHOT_AFTER;
        let proposal = Proposal { based_on, records: records.into() };
        let written = self.raft.client_write(proposal).boxed().await.map_err(not_leading)?;
        if is_large {
            // This fails only if the quorum has stopped, which `failure` reports.
            let _ = self.raft.trigger().snapshot().boxed().await;
        }
        Ok(written.data)
    }

    /// Waits until this voter has stopped, and tells why.
    pub(super) async fn failure(&self) -> io::Error {
        let mut metrics = self.raft.metrics();
        while metrics.borrow_watched().running_state.is_ok() && metrics.changed().await.is_ok() {}
        let cause = metrics.borrow_watched().running_state.clone().err();
        cause.map_or_else(|| io::Error::other("the quorum has stopped"), io::Error::other)
    }

    pub(super) async fn stop(&self) {
        // An error means that it had already ended.
        let _ = self.raft.shutdown().boxed().await;
    }
}

impl fmt::Debug for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quorum").field("id", self.raft.node_id()).finish_non_exhaustive()
    }
}

fn config() -> Config {
    Config {
        heartbeat_interval: ELECTION_TIMEOUT_MS / 4,
        election_timeout_min: ELECTION_TIMEOUT_MS,
        election_timeout_max: ELECTION_TIMEOUT_MS * 2,
        enable_pre_vote: Some(true),
        // `campaign` does this, and also for a voter that crashed before it first led.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(SNAPSHOT_AFTER),
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    }
}

fn not_leading(cause: impl fmt::Display) -> Refusal {
    Refusal::new(ResponseError::NotController, format!("This node can't change metadata: {cause}"))
}
