//! The partitions that this broker holds, kept in step with the metadata. A batch is acknowledged,
//! and shown to consumers, only once it is held as durably as the broker promises.

mod partition;
mod pool;
mod progress;
mod rejection;
mod validation;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use klamm_protocol::{Environment, ResponseError, Uuid};
use parking_lot::RwLock;

use crate::log::{DataDirectory, Log, PartitionId, StorageError};
use crate::metadata::{Image, Topic};
use crate::settings::Settings;
use partition::Host;
pub(crate) use partition::{Acks, Appended, READ_COMMITTED, Replica, Status, TimedOffset};
use pool::{Pool, SIDE_BY_SIDE};
pub(crate) use rejection::Rejection;
pub(crate) use validation::ValidBatch;

/// Replicas by topic id and partition number.
type Hosted = BTreeMap<(Uuid, i32), Arc<Replica>>;

/// A handle to this broker's replicas.
#[derive(Debug, Clone)]
pub(crate) struct Replicas {
    host: Arc<Host>,
    /// Empty until the first image.
    applied: Arc<RwLock<Option<Applied>>>,
}

#[derive(Debug, Clone)]
struct Applied {
    image: Arc<Image>,
    hosted: Arc<Hosted>,
}

/// How a request names a topic, which depends on its version.
#[derive(Debug, Clone, Copy)]
pub(crate) enum TopicKey<'a> {
    Name(&'a str),
    Id(Uuid),
}

impl Replicas {
    pub(crate) fn new(
        environment: Environment,
        settings: Arc<Settings>,
        directory: Arc<DataDirectory>,
    ) -> Self {
        let syncs = Pool::new(environment.workers.clone());
        let host = Arc::new(Host { environment, settings, directory, syncs });
        Self { host, applied: Arc::default() }
    }

    /// The replica of a partition that this broker leads.
    pub(crate) fn leader(&self, topic: &str, index: i32) -> Result<Arc<Replica>, ResponseError> {
        self.leader_in(TopicKey::Name(topic), index, -1)
    }

    /// Like [`leader`](Self::leader), for a client that believes `epoch` to be current.
    pub(crate) fn leader_in(
        &self,
        topic: TopicKey<'_>,
        index: i32,
        epoch: i32,
    ) -> Result<Arc<Replica>, ResponseError> {
        let applied = self.applied.read();
        let Applied { image, hosted } =
            applied.as_ref().ok_or(ResponseError::NotLeaderOrFollower)?;
        let topic = match topic {
            TopicKey::Name(name) => image.topic(name).ok_or(ResponseError::UnknownTopicOrPartition),
            TopicKey::Id(id) => image.topic_by_id(id).ok_or(ResponseError::UnknownTopicId),
        }?;
        topic.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        let replica = hosted.get(&(topic.id, index)).ok_or(ResponseError::NotLeaderOrFollower)?;
        replica.status().check_leader(epoch)?;
        Ok(replica.clone())
    }

    /// Does what `image` asks of this broker. Calls must not overlap.
    ///
    /// The first call recovers the logs on disk, and sets aside those that `image` doesn't know, so
    /// it must have all the metadata that this broker has ever acted on.
    pub(crate) async fn apply(&self, image: &Arc<Image>) -> Result<(), StorageError> {
        let before = self.applied.read().clone();
        let before = match before {
            Some(before) => before,
            None => Applied { image: Arc::default(), hosted: Arc::new(self.recover(image).await?) },
        };
        let (host, image) = (self.host.clone(), image.clone());
        let change = move || Applied { hosted: Arc::new(reassign(&host, &before, &image)), image };
        let after = self.host.environment.run_blocking(change).await;
        *self.applied.write() = Some(after);
        Ok(())
    }

    /// Syncs every log, and marks the data directory as clean.
    pub(crate) async fn close(&self) -> Result<(), StorageError> {
        // Logs that were never recovered are not known to be clean.
        let Some(Applied { hosted, .. }) = self.applied.write().take() else { return Ok(()) };
        let replicas = hosted.values().cloned().collect();
        self.side_by_side(replicas, |_, replica: Arc<Replica>| replica.retire(Log::close)).await?;
        let directory = self.host.directory.clone();
        self.host.environment.run_blocking(move || directory.close()).await
    }

    async fn recover(&self, image: &Arc<Image>) -> Result<Hosted, StorageError> {
        let directory = self.host.directory.clone();
        let found = self.host.environment.run_blocking(move || directory.survey()).await?;
        let image = image.clone();
        let recovered = self.side_by_side(found, move |host, id| {
            let Some(topic) = assigned_topic(host, &image, &id) else {
                return discard(host, &image, &id).map(|()| None);
            };
            let settings = Arc::new(host.settings.for_topic(&topic.configs));
            let log = Log::recover(&host.directory, &id, &settings, host.environment.now_ms())?;
            Ok(Some(((id.topic_id, id.index), Replica::new(host.clone(), id, log, settings))))
        });
        Ok(recovered.await?.into_iter().flatten().collect())
    }

    /// Runs blocking `work` on every item, even if some fail.
    async fn side_by_side<I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<I>,
        work: impl Fn(&Arc<Host>, I) -> Result<T, StorageError> + Clone + Send + Sync + 'static,
    ) -> Result<Vec<T>, StorageError> {
        let start = |item| {
            let (host, work) = (self.host.clone(), work.clone());
            self.host.environment.run_blocking(move || work(&host, item))
        };
        let results = stream::iter(items).map(start).buffered(SIDE_BY_SIDE).boxed();
        results.collect::<Vec<_>>().await.into_iter().collect()
    }
}

/// The replicas that `image` calls for. Blocks. Those that go free their names for those that come.
fn reassign(host: &Arc<Host>, before: &Applied, image: &Image) -> Hosted {
    let mut hosted = Hosted::clone(&before.hosted);
    hosted.retain(|_, replica| {
        let stays = assigned_topic(host, image, &replica.id).is_some();
        if !stays && let Err(error) = replica.retire(|_| discard(host, image, &replica.id)) {
            tracing::error!("{error}; the next start tries again");
        }
        stays
    });
    let unchanged = |topic: &Arc<Topic>| {
        before.image.topic_by_id(topic.id).is_some_and(|old| Arc::ptr_eq(old, topic))
    };
    for topic in image.topics().filter(|topic| !unchanged(topic)) {
        let settings = Arc::new(host.settings.for_topic(&topic.configs));
        for (index, partition) in topic.numbered_partitions() {
            if partition.replicas.contains(&host.settings.node_id) {
                let replica = hosted.entry((topic.id, index)).or_insert_with(|| {
                    let id =
                        PartitionId { topic: topic.name.to_string(), topic_id: topic.id, index };
                    let log = Log::new(&host.directory, &id);
                    Replica::new(host.clone(), id, log, settings.clone())
                });
                replica.assign(partition, &settings);
            }
        }
    }
    hosted
}

/// The partition's topic, if `image` puts the partition on this broker.
fn assigned_topic<'a>(host: &Host, image: &'a Image, id: &PartitionId) -> Option<&'a Arc<Topic>> {
    let topic = image.topic_by_id(id.topic_id).filter(|topic| topic.name.as_str() == id.topic)?;
    topic.partition(id.index)?.replicas.contains(&host.settings.node_id).then_some(topic)
}

fn discard(host: &Host, image: &Image, id: &PartitionId) -> Result<(), StorageError> {
    if image.is_deleted(id.topic_id) {
        host.directory.delete(id)
    } else {
        host.directory.set_aside(id)
    }
}
