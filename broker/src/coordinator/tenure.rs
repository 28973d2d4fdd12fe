//! The task of one partition of an internal topic. Whenever this node leads the partition, it loads
//! a shard from the log and writes that shard's records. One tenure's last append is over before
//! the next tenure reads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::records::{Attributes, Batch, BatchError, BatchHeader, Batches};
use klamm_protocol::{ResponseError, Uuid};
use tokio::sync::watch;
use tokio::time::timeout;

use super::codec::MalformedRecord;
use super::driver::{Driver, Node, Outlet};
use super::machine::{Entry, Machine, Now};
use crate::log::EndMarker;
use crate::metadata::Image;
use crate::replica::{Rejection, Replica};

const READ_BYTES: usize = 1 << 20;
const MAX_INFLATED_BYTES: usize = 100 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_secs(10);

/// What the tenures of one node share.
#[derive(Debug)]
pub(super) struct Tenures<O: Outlet> {
    pub(super) node: Node,
    pub(super) loaded: watch::Sender<Loaded<O>>,
}

/// The shards that are loaded, by partition.
pub(super) type Loaded<O> = BTreeMap<i32, (Leadership, Arc<Driver<O>>)>;

/// One unbroken spell as a partition's leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Leadership {
    topic_id: Uuid,
    epoch: i32,
}

/// Why a shard could not be loaded, or had to be dropped.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("its log is unavailable: {0}")]
    Unavailable(#[from] ResponseError),
    #[error("its log refused a write: {0}")]
    Refused(#[from] Rejection),
    #[error("its log has records that are not committed yet")]
    Unsettled,
    #[error("its log cannot be read: {0}")]
    Batch(#[from] BatchError),
    #[error("its log cannot be read at offset {0}: {1}")]
    Record(i64, MalformedRecord),
}

impl<O: Outlet> Tenures<O> {
    /// The one that this node holds over `partition`.
    pub(super) fn leadership(&self, image: &Image, partition: i32) -> Option<Leadership> {
        let (topic, node) = (image.topic(O::Shard::TOPIC)?, self.node.settings.node_id);
        let partition = topic.partition(partition).filter(|p| p.leader == Some(node))?;
        Some(Leadership { topic_id: topic.id, epoch: partition.leader_epoch })
    }

    pub(super) async fn run(self: Arc<Self>, partition: i32, outlet: impl Fn(i32) -> O) {
        let mut images = self.node.controller.watch();
        let mut retry = FIRST_RETRY;
        loop {
            let image = images.borrow_and_update().clone();
            let Some(leadership) = self.leadership(&image, partition) else {
                match images.changed().await {
                    Ok(()) => continue,
                    Err(_closed) => return,
                }
            };
            match self.serve(partition, leadership, image, &outlet).await {
                Ok(()) => retry = FIRST_RETRY,
                Err(failure) => {
                    tracing::warn!("cannot coordinate {}-{partition}: {failure}", O::Shard::TOPIC);
                    let ended = timeout(retry, self.end_of(leadership, partition)).await.is_ok();
                    retry = if ended { FIRST_RETRY } else { (retry * 2).min(LAST_RETRY) };
                }
            }
        }
    }

    /// Serves the partition's shard until `leadership` ends.
    async fn serve(
        &self,
        partition: i32,
        leadership: Leadership,
        image: Arc<Image>,
        outlet: &impl Fn(i32) -> O,
    ) -> Result<(), Failure> {
        let replica = self.node.replicas.leader(O::Shard::TOPIC, partition)?;
        let shard = self.load(&replica, &image).await?;
        drop(image);
        let driver = Driver::new(shard, outlet(leadership.epoch), self.node.clone());

        self.loaded.send_modify(|all| drop(all.insert(partition, (leadership, driver.clone()))));
        let outcome = tokio::select! {
            biased;
            outcome = write(&driver, &replica, self.end_of(leadership, partition)) => outcome,
            never = driver.keep_time() => match never {},
        };
        self.loaded.send_modify(|all| drop(all.remove(&partition)));
        driver.close();
        outcome
    }

    async fn end_of(&self, leadership: Leadership, partition: i32) {
        let is_over = |image: &Arc<Image>| self.leadership(image, partition) != Some(leadership);
        if self.node.controller.watch().wait_for(is_over).await.is_err() {
            // The controller is gone only when the node is ending, and this task with it.
            std::future::pending::<()>().await;
        }
    }

    async fn load(&self, replica: &Arc<Replica>, image: &Image) -> Result<O::Shard, Failure> {
        let status = replica.status();
        // An earlier leader may have answered for records that the high watermark hasn't reached.
        if status.high_watermark < status.log_end {
            return Err(Failure::Unsettled);
        }
        let mut shard =
            O::Shard::new(self.node.settings.clone(), Now::read(&self.node.environment));

        let (mut offset, mut scratch) = (status.log_start, Vec::new());
        while offset < status.log_end {
            let (start, bytes) = (offset, replica.read_bytes(offset, READ_BYTES).await?);
            for batch in Batches::new(&bytes) {
                let batch = batch?;
                replay(&batch, &mut shard, image, &mut scratch)?;
                offset = batch.header.next_offset();
            }
            if offset == start {
                return Err(Failure::Unsettled);
            }
        }
        Ok(shard)
    }
}

/// Gives `shard` the records or the marker of one batch.
pub(crate) fn replay(
    batch: &Batch<'_>,
    shard: &mut impl Machine,
    image: &Image,
    scratch: &mut Vec<u8>,
) -> Result<(), Failure> {
    batch.verify()?;
    let BatchHeader { attributes, producer_id, .. } = batch.header;
    if attributes.has(Attributes::CONTROL) {
        if let Some(marker) = EndMarker::parse(&batch.header, batch.body()) {
            shard.load_marker(marker);
        }
        return Ok(());
    }
    let transaction = attributes.has(Attributes::TRANSACTIONAL).then_some(producer_id);
    for record in batch.records(scratch, MAX_INFLATED_BYTES)? {
        let record = record?;
        let offset = batch.header.base_offset.saturating_add(record.offset_delta.into());
        let entry = Entry { key: record.key.unwrap_or_default(), value: record.value, transaction };
        shard.load(entry, image).map_err(|error| Failure::Record(offset, error))?;
    }
    Ok(())
}

/// Appends the shard's records until `end`. What gathers during one sync shares the next.
async fn write(
    driver: &Driver<impl Outlet>,
    replica: &Arc<Replica>,
    end: impl Future<Output = ()>,
) -> Result<(), Failure> {
    let mut end = std::pin::pin!(end);
    loop {
        let (batches, position) = tokio::select! {
            biased;
            () = &mut end => return Ok(()),
            write = driver.next_write() => write,
        };
        let mut last = None;
        for batch in batches {
            last = Some(replica.append(batch).await?);
        }
        let Some(last) = last else { continue };
        tokio::select! {
            biased;
            () = &mut end => return Ok(()),
            committed = replica.committed(&last) => committed?,
        }
        driver.mark_durable(position);
    }
}
