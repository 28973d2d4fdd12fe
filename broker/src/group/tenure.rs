//! The task of one partition of `__consumer_offsets`. Whenever this node leads the partition, it
//! loads a shard from the log and writes that shard's records. One tenure's last append is over
//! before the next tenure reads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::messages::BrokerId;
use klamm_protocol::records::{Attributes, Batch, BatchError, Batches};
use klamm_protocol::{Environment, ResponseError, Uuid};
use tokio::sync::watch;
use tokio::time::timeout;

use super::driver::{self, Driver};
use super::record::{MalformedRecord, Record};
use super::shard::Shard;
use crate::controller::Controller;
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::replica::{Rejection, Replica, Replicas};
use crate::settings::Settings;

const READ_BYTES: usize = 1 << 20;
const MAX_INFLATED_BYTES: usize = 100 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_secs(10);

/// What the tenures of one node share.
#[derive(Debug)]
pub(super) struct Tenures {
    pub(super) environment: Environment,
    pub(super) settings: Arc<Settings>,
    pub(super) controller: Controller,
    pub(super) replicas: Replicas,
    /// The shards that are loaded, by partition.
    pub(super) loaded: watch::Sender<BTreeMap<i32, (Leadership, Arc<Driver>)>>,
}

/// One unbroken spell as a partition's leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Leadership {
    topic_id: Uuid,
    epoch: i32,
}

impl Leadership {
    /// The one that `node` holds over `partition`.
    pub(super) fn of(image: &Image, partition: i32, node: BrokerId) -> Option<Self> {
        let topic = image.topic(OFFSETS_TOPIC)?;
        let partition = topic.partition(partition).filter(|p| p.leader == Some(node))?;
        Some(Self { topic_id: topic.id, epoch: partition.leader_epoch })
    }
}

/// Why a shard could not be loaded, or had to be dropped.
#[derive(Debug, thiserror::Error)]
enum Failure {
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

impl Tenures {
    pub(super) async fn run(self: Arc<Self>, partition: i32) {
        let mut images = self.controller.watch();
        let mut retry = FIRST_RETRY;
        loop {
            let image = images.borrow_and_update().clone();
            let Some(leadership) = Leadership::of(&image, partition, self.settings.node_id) else {
                match images.changed().await {
                    Ok(()) => continue,
                    Err(_closed) => return,
                }
            };
            match self.serve(partition, leadership, image).await {
                Ok(()) => retry = FIRST_RETRY,
                Err(failure) => {
                    tracing::warn!(
                        "cannot serve the groups of {OFFSETS_TOPIC}-{partition}: {failure}"
                    );
                    let ended = timeout(retry, self.end_of(leadership, partition)).await.is_ok();
                    retry = if ended { FIRST_RETRY } else { (retry * 2).min(LAST_RETRY) };
                }
            }
        }
    }

    /// Serves the partition's groups until `leadership` ends.
    async fn serve(
        &self,
        partition: i32,
        leadership: Leadership,
        image: Arc<Image>,
    ) -> Result<(), Failure> {
        let replica = self.replicas.leader(OFFSETS_TOPIC, partition)?;
        let shard = self.load(&replica, &image).await?;
        drop(image);
        let (environment, controller) = (self.environment.clone(), self.controller.clone());
        let driver = Arc::new(Driver::new(shard, environment, controller, self.settings.clone()));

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
        let is_over = |image: &Arc<Image>| {
            Leadership::of(image, partition, self.settings.node_id) != Some(leadership)
        };
        if self.controller.watch().wait_for(is_over).await.is_err() {
            // The controller is gone only when the node is ending, and this task with it.
            std::future::pending::<()>().await;
        }
    }

    async fn load(&self, replica: &Arc<Replica>, image: &Image) -> Result<Shard, Failure> {
        let status = replica.status();
        // An earlier leader may have answered for records that the high watermark hasn't reached.
        if status.high_watermark < status.log_end {
            return Err(Failure::Unsettled);
        }
        let mut shard = Shard::new(self.settings.clone(), driver::now(&self.environment));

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

fn replay(
    batch: &Batch<'_>,
    shard: &mut Shard,
    image: &Image,
    scratch: &mut Vec<u8>,
) -> Result<(), Failure> {
    batch.verify()?;
    // Offsets count only once their transaction commits, and this broker writes none in one.
    if batch.header.attributes.has(Attributes::TRANSACTIONAL) {
        return Ok(());
    }
    for record in batch.records(scratch, MAX_INFLATED_BYTES)? {
        let record = record?;
        let offset = batch.header.base_offset.saturating_add(record.offset_delta.into());
        let decoded = Record::decode(record.key.unwrap_or_default(), record.value);
        let Some(mut record) = decoded.map_err(|error| Failure::Record(offset, error))? else {
            continue;
        };
        // An offset that was stored without a topic id belongs to the topic that has its name.
        if let Record::Offset { topic, value: Some(committed), .. } = &mut record
            && committed.topic_id.is_nil()
            && let Some(topic) = image.topic(topic)
        {
            committed.topic_id = topic.id;
        }
        shard.replay(record);
    }
    Ok(())
}

/// Appends the shard's records until `end`. What gathers during one sync shares the next.
async fn write(
    driver: &Driver,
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
