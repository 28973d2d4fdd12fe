//! The way from a coordinator to the leaders of a transaction's partitions.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use klamm_protocol::ResponseError;

use super::state::TopicPartition;
use crate::group;
use crate::log::EndMarker;
use crate::metadata::OFFSETS_TOPIC;
use crate::replica::Replicas;

/// How many partitions of one transaction are written side by side.
const SIDE_BY_SIDE: usize = 128;
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// The cluster's partitions, as a coordinator sees them.
#[derive(Debug, Clone)]
pub(crate) struct Partitions {
    pub(crate) replicas: Replicas,
    pub(crate) groups: Arc<group::Coordinator>,
}

impl Partitions {
    /// Returns once each of `partitions` holds `marker` or has no use for it. A decided transaction
    /// can't be given up, so this goes on for as long as its caller is the coordinator.
    pub(super) async fn mark(&self, partitions: Vec<TopicPartition>, marker: EndMarker) {
        let mark = |partition| self.insist(partition, marker);
        stream::iter(partitions).for_each_concurrent(SIDE_BY_SIDE, mark).await;
    }

    async fn insist(&self, (topic, index): TopicPartition, marker: EndMarker) {
        let mut retry = FIRST_RETRY;
        loop {
            match self.write(&topic, index, marker).await {
                // The topic was deleted, or the producer has been there in a later epoch.
                Ok(())
                | Err(ResponseError::UnknownTopicOrPartition)
                | Err(ResponseError::InvalidProducerEpoch) => return,
                Err(error) => tracing::warn!("cannot write a marker to {topic}-{index}: {error}"),
            }
            tokio::time::sleep(retry).await;
            retry = (retry * 2).min(LAST_RETRY);
        }
    }

    /// What the partition's leader does with a marker.
    async fn write(&self, topic: &str, index: i32, marker: EndMarker) -> Result<(), ResponseError> {
        let replica = self.replicas.leader(topic, index)?;
        if topic != OFFSETS_TOPIC {
            let appended = replica.append_marker(marker).await.map_err(|r| r.error)?;
            return replica.committed(&appended).await;
        }
        // Only its shard writes to this log, and so sees the marker in order with the offsets.
        replica.check_marker(marker).await.map_err(|rejection| rejection.error)?;
        let driver = self.groups.driver_of(index).await?;
        driver.apply(|shard, _| shard.end_transaction(marker)).durable().await
    }
}
