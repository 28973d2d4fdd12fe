//! Finds the shard of a group: on which node, and if on this one, its driver.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::messages::{BrokerId, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use klamm_protocol::{Environment, ResponseError};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout_at};

use super::classic::Join;
use super::driver::{Driver, Held, Pending};
use super::shard::Shard;
use super::tenure::{Leadership, Tenures};
use crate::controller::{Controller, NewTopic, Refusal};
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::replica::Replicas;
use crate::settings::Settings;
use crate::tasks::Tasks;

/// How long a request waits for shards to load. Most take less than a client's back-off would.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);

/// This node's part in coordinating groups. An operation is applied by the time that its method
/// returns, so requests take effect in order however long their answers wait.
#[derive(Debug)]
pub(crate) struct Coordinator {
    tenures: Arc<Tenures>,
    /// Held while the offsets topic is created, so that a crowd of first users asks once.
    creation: Mutex<()>,
}

impl Coordinator {
    pub(crate) fn start(
        environment: Environment,
        settings: Arc<Settings>,
        tasks: &Tasks,
        controller: Controller,
        replicas: Replicas,
    ) -> Self {
        let loaded = watch::Sender::default();
        let tenures = Arc::new(Tenures { environment, settings, controller, replicas, loaded });
        tasks.spawn(start_tenures(tenures.clone(), tasks.clone()));
        Self { tenures, creation: Mutex::new(()) }
    }

    /// Creates the offsets topic unless it is there.
    pub(crate) async fn create_topic(&self) -> Result<(), Refusal> {
        let Tenures { controller, settings, .. } = &*self.tenures;
        let _alone = self.creation.lock().await;
        if controller.image().topic(OFFSETS_TOPIC).is_some() {
            return Ok(());
        }
        let configs = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("segment.bytes", settings.offsets_topic_segment_bytes.to_string()),
        ];
        let topic = NewTopic {
            name: OFFSETS_TOPIC.to_owned(),
            partitions: Some(settings.offsets_topic_partitions),
            replication_factor: settings.offsets_topic_replication_factor,
            configs: configs.map(|(name, value)| (name.to_owned(), value)).into(),
            ..NewTopic::default()
        };
        match controller.create_topic(topic).await {
            Err(refusal) if refusal.error != ResponseError::TopicAlreadyExists => Err(refusal),
            _ => Ok(()),
        }
    }

    /// The node that coordinates `group`.
    pub(crate) fn locate(image: &Image, group: &str) -> Option<BrokerId> {
        image.topic(OFFSETS_TOPIC)?.partition(place(image, group)?)?.leader
    }

    /// Applies `operation` to the shard of `group`.
    pub(crate) async fn apply<T>(
        &self,
        group: &str,
        operation: impl FnOnce(&mut Shard, &Image) -> T,
    ) -> Pending<T> {
        let driver = self.driver(group, Instant::now() + LOAD_PATIENCE).await;
        driver.map_or_else(Pending::refused, |driver| driver.apply(operation))
    }

    /// Applies `operation` for each of `items`, to the shard of that item's `group`.
    pub(crate) async fn apply_each<I, T>(
        &self,
        items: &[I],
        group: impl Fn(&I) -> &str,
        operation: impl Fn(&I, &mut Shard, &Image) -> T,
    ) -> Vec<Pending<T>> {
        let deadline = Instant::now() + LOAD_PATIENCE;
        let mut results = Vec::with_capacity(items.len());
        for item in items {
            results.push(match self.driver(group(item), deadline).await {
                Ok(driver) => driver.apply(|shard, image| operation(item, shard, image)),
                Err(error) => Pending::refused(error),
            });
        }
        results
    }

    /// Applies `operation` to each shard that this node leads.
    pub(crate) async fn apply_all<T>(&self, operation: impl Fn(&Shard) -> T) -> Vec<Pending<T>> {
        let (image, deadline) = (self.tenures.controller.image(), Instant::now() + LOAD_PATIENCE);
        let mut results = Vec::new();
        for partition in 0..partition_count(&image) {
            match self.driver_of_partition(&image, partition, deadline).await {
                Ok(driver) => results.push(driver.apply(|shard, _| operation(shard))),
                Err(ResponseError::NotCoordinator) => {}
                Err(error) => results.push(Pending::refused(error)),
            }
        }
        results
    }

    pub(crate) async fn join(&self, join: &Join) -> Held<JoinGroupResponse> {
        let driver = self.driver(&join.request.group_id, Instant::now() + LOAD_PATIENCE).await;
        driver.map_or_else(Held::refused, |driver| driver.join(join))
    }

    pub(crate) async fn sync(&self, request: &SyncGroupRequest) -> Held<SyncGroupResponse> {
        let driver = self.driver(&request.group_id, Instant::now() + LOAD_PATIENCE).await;
        driver.map_or_else(Held::refused, |driver| driver.sync(request))
    }

    async fn driver(&self, group: &str, deadline: Instant) -> Result<Arc<Driver>, ResponseError> {
        // No record could hold the name.
        if i16::try_from(group.len()).is_err() {
            return Err(ResponseError::InvalidGroupId);
        }
        let image = self.tenures.controller.image();
        let partition = place(&image, group).ok_or(ResponseError::NotCoordinator)?;
        self.driver_of_partition(&image, partition, deadline).await
    }

    async fn driver_of_partition(
        &self,
        image: &Image,
        partition: i32,
        deadline: Instant,
    ) -> Result<Arc<Driver>, ResponseError> {
        let leadership = Leadership::of(image, partition, self.tenures.settings.node_id);
        let leadership = leadership.ok_or(ResponseError::NotCoordinator)?;
        let find = |loaded: &BTreeMap<i32, (Leadership, Arc<Driver>)>| {
            let (_, driver) = loaded.get(&partition).filter(|(held, _)| *held == leadership)?;
            Some(driver.clone())
        };
        let mut loaded = self.tenures.loaded.subscribe();
        let waited = timeout_at(deadline, loaded.wait_for(|loaded| find(loaded).is_some())).await;
        let driver = waited.ok().and_then(Result::ok).and_then(|loaded| find(&loaded));
        driver.ok_or(ResponseError::CoordinatorLoadInProgress)
    }
}

/// Starts a task for each partition of the offsets topic, once there is such a topic.
async fn start_tenures(tenures: Arc<Tenures>, tasks: Tasks) {
    let mut images = tenures.controller.watch();
    let mut started = 0;
    loop {
        let count = partition_count(&images.borrow_and_update());
        (started..count).for_each(|partition| tasks.spawn(tenures.clone().run(partition)));
        started = started.max(count);
        if images.changed().await.is_err() {
            return;
        }
    }
}

fn partition_count(image: &Image) -> i32 {
    image.topic(OFFSETS_TOPIC).map_or(0, |topic| topic.partitions.len() as i32)
}

fn place(image: &Image, group: &str) -> Option<i32> {
    hash(group).checked_rem(partition_count(image))
}

/// Java's `String.hashCode`, made non-negative in Kafka's way.
fn hash(group: &str) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    group.encode_utf16().fold(0, step).checked_abs().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::hash;

    #[test]
    fn groups_are_placed_by_javas_hash() {
        assert_eq!(hash(""), 0);
        assert_eq!(hash("hello"), 99_162_322);
        assert_eq!(hash("\u{1F600}"), 1_772_899);
        // In Java these come to -862545276 and to `Integer.MIN_VALUE`.
        assert_eq!(hash("Hello World"), 862_545_276);
        assert_eq!(hash("polygenelubricants"), 0);
    }
}
