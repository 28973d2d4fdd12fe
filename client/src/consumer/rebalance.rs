//! Handing partitions to the program and taking them back, with its listener in between.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;

use super::assignment::Assignment;
use super::position::Position;
use super::shared::Shared;
use crate::cluster::CommittedOffset;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::group::{Handover, Offsets, PartitionCounts};
use crate::topic::TopicPartition;

/// Hears when a group gives this consumer partitions or takes them away. Implement it under
/// [`#[klamm::async_trait]`](crate::async_trait).
///
/// The calls come one at a time, in the background, while heartbeats go on. An error or a panic
/// is returned by the consumer's next call for records.
#[async_trait]
pub trait RebalanceListener: Send + Sync + 'static {
    /// After each rebalance, with the partitions that it added, which may be none. Nothing of them
    /// is fetched until this returns, so it is the place to seek. If it fails, they stay paused.
    async fn assigned(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        let _ = rebalance;
        Ok(())
    }

    /// Before partitions are given up. The program has finished with the records that it was lent
    /// and gets no more. Unless this fails, an automatic commit follows.
    async fn revoked(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        let _ = rebalance;
        Ok(())
    }

    /// At the moment that partitions are taken away, even while another call is under way, so that
    /// work on them can stop. It must be quick. [`lost`](Self::lost) follows in its turn.
    fn losing(&self, partitions: &[TopicPartition]) {
        let _ = partitions;
    }

    /// After partitions were taken away. Another member may have them, and it is too late to commit.
    async fn lost(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        let _ = rebalance;
        Ok(())
    }
}

impl fmt::Debug for dyn RebalanceListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RebalanceListener")
    }
}

/// The partitions that are changing hands, and what a listener can do with them.
#[derive(Debug)]
pub struct Rebalance {
    shared: Arc<Shared>,
    listener: Option<Arc<dyn RebalanceListener>>,
    partitions: Vec<TopicPartition>,
}

impl Rebalance {
    /// The partitions concerned, in order.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// Moves a partition, as [`Consumer::seek`](super::Consumer::seek) does.
    pub async fn seek(
        &self,
        partition: &TopicPartition,
        position: impl Into<Position>,
    ) -> Result<()> {
        self.shared.seek([(partition.clone(), position.into())].into()).await
    }

    /// Moves several partitions, with one request to each broker.
    pub async fn seek_each(
        &self,
        positions: impl IntoIterator<Item = (TopicPartition, Position)>,
    ) -> Result<()> {
        self.shared.seek(positions.into_iter().collect()).await
    }

    /// Commits what the program has finished in these partitions.
    pub async fn commit(&self) -> Result<()> {
        self.shared.commit(|assignment| Ok(self.finished(assignment))).await
    }

    /// Commits offsets of the program's choosing.
    pub async fn commit_offsets(
        &self,
        offsets: impl IntoIterator<Item = (TopicPartition, impl Into<CommittedOffset>)>,
    ) -> Result<()> {
        let offsets =
            offsets.into_iter().map(|(partition, offset)| (partition, offset.into())).collect();
        self.shared.commit_offsets(offsets).await
    }

    pub(super) fn new(
        shared: &Arc<Shared>,
        listener: Option<Arc<dyn RebalanceListener>>,
        partitions: Vec<TopicPartition>,
    ) -> Self {
        Self { shared: shared.clone(), listener, partitions }
    }

    /// Adds the partitions at once, and starts them when the future has run the listener.
    /// `first_counts` tells which partitions there were when the consumer subscribed.
    pub(super) fn take_up(
        self,
        first_counts: &PartitionCounts,
    ) -> impl Future<Output = ()> + Send + use<> {
        self.shared.reassign(|assignment| {
            for name in &self.partitions {
                let partition = assignment.add(name.clone());
                partition.is_frozen = true;
                partition.is_newborn =
                    first_counts.get(&name.topic).is_none_or(|count| name.partition >= *count);
            }
        });
        async move {
            // The listener may have failed to seek, and the committed offset may be the wrong one.
            let is_ready = self.tell(Handover::Assigned).await;
            self.shared.reassign(|assignment| {
                assignment.set_paused(if is_ready { &[] } else { &self.partitions }, true);
                assignment.set_frozen(&self.partitions, false);
            });
        }
    }

    /// Stops delivery at once. The future waits for what is lent, commits, and lets go.
    pub(super) fn give_up(self) -> impl Future<Output = Result<()>> + Send {
        self.shared.reassign(|assignment| assignment.set_frozen(&self.partitions, true));
        self.let_go()
    }

    async fn let_go(self) -> Result<()> {
        if !self.wait_for_program().await {
            self.tell(Handover::Lost).await;
            return Ok(());
        }
        let is_agreed = self.tell(Handover::Revoked).await;
        if self.shared.coordinator.is_none() {
            self.shared.unassign(&self.partitions);
            return Ok(());
        }
        // The partitions go as their last commit is queued, so no later commit can name them.
        // Even an empty one waits for the program's own.
        let last_commit = |assignment: &mut Assignment| {
            let may_commit = is_agreed && self.shared.settings.auto_commit;
            let offsets = if may_commit { self.finished(assignment) } else { Offsets::new() };
            assignment.remove(&self.partitions);
            Ok(offsets)
        };
        self.shared.commit(last_commit).await
    }

    fn finished(&self, assignment: &mut Assignment) -> Offsets {
        assignment.finished(|name, _| self.partitions.binary_search(name).is_ok())
    }

    /// Tells whether the partitions are still this consumer's when the wait ends.
    async fn wait_for_program(&self) -> bool {
        loop {
            let released = self.shared.released.notified();
            {
                let assignment = &self.shared.lock().assignment;
                let is_owned = assignment.require(&self.partitions).is_ok();
                if !is_owned || !assignment.is_lending_any(&self.partitions) {
                    return is_owned;
                }
            }
            released.await;
        }
    }

    /// Calls the listener, and tells whether that went well.
    pub(super) async fn tell(&self, handover: Handover) -> bool {
        let Some(listener) = &self.listener else { return true };
        let call = match handover {
            Handover::Assigned => listener.assigned(self),
            Handover::Revoked => listener.revoked(self),
            Handover::Lost => listener.lost(self),
        };
        let outcome = AssertUnwindSafe(call)
            .catch_unwind()
            .await
            .unwrap_or_else(|_| Err("it panicked".into()));
        let is_ok = outcome.is_ok();
        let failed = |cause| {
            Error::new(ErrorKind::Callback, "the rebalance listener failed").caused_by(cause)
        };
        self.shared.report(outcome.map_err(failed));
        is_ok
    }
}
