//! Rebalances as messages, for a loop that owns the consumer and must act before they go on.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use super::rebalance::{Rebalance, RebalanceListener};
use crate::error::BoxError;
use crate::group::Handover;
use crate::topic::TopicPartition;

pub(crate) type Notices = mpsc::Receiver<Notice>;

/// Partitions that are changing hands. The rebalance goes on when this is dropped.
#[derive(Debug)]
pub(crate) struct Notice {
    pub(crate) handover: Handover,
    /// In order.
    pub(crate) partitions: Vec<TopicPartition>,
    _holds: oneshot::Sender<()>,
}

/// Tells the loop inside the program's own listener: after it on the way in, before on the way out.
pub(super) struct Notifier {
    notices: mpsc::Sender<Notice>,
    listener: Option<Arc<dyn RebalanceListener>>,
}

impl Notifier {
    pub(super) fn around(listener: Option<Arc<dyn RebalanceListener>>) -> (Self, Notices) {
        // Room for the one that a rebalance waits on, and one of a loss.
        let (notices, received) = mpsc::channel(2);
        (Self { notices, listener }, received)
    }

    async fn notify(&self, handover: Handover, rebalance: &Rebalance) {
        let (_holds, dropped) = oneshot::channel();
        let _ = self
            .notices
            .send(Notice { handover, partitions: rebalance.partitions().to_vec(), _holds })
            .await;
        let _ = dropped.await;
    }
}

#[async_trait]
impl RebalanceListener for Notifier {
    async fn assigned(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        if let Some(listener) = &self.listener {
            listener.assigned(rebalance).await?;
        }
        self.notify(Handover::Assigned, rebalance).await;
        Ok(())
    }

    async fn revoked(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        self.notify(Handover::Revoked, rebalance).await;
        let Some(listener) = &self.listener else { return Ok(()) };
        listener.revoked(rebalance).await
    }

    fn losing(&self, partitions: &[TopicPartition]) {
        let notice = Notice {
            handover: Handover::Lost,
            partitions: partitions.to_vec(),
            _holds: oneshot::channel().0,
        };
        let _ = self.notices.try_send(notice);
        self.listener.iter().for_each(|listener| listener.losing(partitions));
    }

    async fn lost(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        self.notify(Handover::Lost, rebalance).await;
        let Some(listener) = &self.listener else { return Ok(()) };
        listener.lost(rebalance).await
    }
}
