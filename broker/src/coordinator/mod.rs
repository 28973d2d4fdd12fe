//! What the coordinators of groups and of transactions share: state that is spread by key over the
//! partitions of an internal topic, and served by whichever node leads each.
//!
//! Each partition has a shard, a [`Machine`] that changes at once and writes down what it did. No
//! answer leaves a shard until all that it wrote before is durable, so nobody learns of a change
//! that a crash could undo. If a write fails, the shard is loaded afresh.

mod codec;
mod deadlines;
mod driver;
mod journal;
mod machine;
mod pending;
mod tenure;

use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::BrokerId;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout_at};

use crate::controller::{NewTopic, Refusal};
use crate::metadata::Image;
pub(crate) use codec::{MalformedRecord, Reader, Writer};
pub(crate) use deadlines::Deadlines;
pub(crate) use driver::{Driver, Node, Outlet};
pub(crate) use journal::{Journal, Storable};
pub(crate) use machine::{Entry, Layout, Machine, Now};
pub(crate) use pending::{Barrier, Pending};
#[cfg(test)]
pub(crate) use tenure::replay;
use tenure::{Loaded, Tenures};

/// How long a request waits for shards to load. Most take less than a client's back-off would.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);

/// This node's shards of one internal topic. An operation is applied by the time that its method
/// returns, so requests take effect in order however long their answers wait.
#[derive(Debug)]
pub(crate) struct Coordinator<O: Outlet> {
    tenures: Arc<Tenures<O>>,
    /// Held while the topic is created, so that a crowd of first users asks once.
    creation: Mutex<()>,
}

impl<O: Outlet> Coordinator<O> {
    /// Each shard that is loaded gets an `outlet`, made for that leader epoch of its partition.
    pub(crate) fn start(
        node: Node,
        outlet: impl Fn(i32) -> O + Clone + Send + Sync + 'static,
    ) -> Self {
        let tenures = Arc::new(Tenures { node, loaded: watch::Sender::default() });
        tenures.node.tasks.spawn(Self::start_tenures(tenures.clone(), outlet));
        Self { tenures, creation: Mutex::new(()) }
    }

    pub(crate) fn node(&self) -> &Node {
        &self.tenures.node
    }

    /// Creates the topic unless it is there.
    pub(crate) async fn create_topic(&self) -> Result<(), Refusal> {
        let Node { controller, settings, .. } = &self.tenures.node;
        let _alone = self.creation.lock().await;
        if controller.image().topic(O::Shard::TOPIC).is_some() {
            return Ok(());
        }
        let Layout { partitions, replication_factor, segment_bytes } = O::Shard::layout(settings);
        let configs = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("segment.bytes", segment_bytes.to_string()),
        ];
        let topic = NewTopic {
            name: O::Shard::TOPIC.to_owned(),
            partitions: Some(partitions),
            replication_factor,
            configs: configs.map(|(name, value)| (name.to_owned(), value)).into(),
            ..NewTopic::default()
        };
        match controller.create_topic(topic).await {
            Err(refusal) if refusal.error != ResponseError::TopicAlreadyExists => {
                let reason = format!("cannot create {}: {refusal}", O::Shard::TOPIC);
                Err(Refusal::new(ResponseError::CoordinatorNotAvailable, reason))
            }
            _ => Ok(()),
        }
    }

    /// The partition that holds `key`, once there is a topic.
    pub(crate) fn place(image: &Image, key: &str) -> Option<i32> {
        hash(key).checked_rem(Self::partition_count(image))
    }

    /// The node that coordinates `key`.
    pub(crate) fn locate(image: &Image, key: &str) -> Option<BrokerId> {
        image.topic(O::Shard::TOPIC)?.partition(Self::place(image, key)?)?.leader
    }

    /// Applies `operation` to the shard of `key`.
    pub(crate) async fn apply<T>(
        &self,
        key: &str,
        operation: impl FnOnce(&mut O::Shard, &Image) -> T,
    ) -> Pending<T> {
        self.driver(key).await.map_or_else(Pending::refused, |driver| driver.apply(operation))
    }

    /// Applies `operation` for each of `items`, to the shard of that item's `key`.
    pub(crate) async fn apply_each<I, T>(
        &self,
        items: &[I],
        key: impl Fn(&I) -> &str,
        operation: impl Fn(&I, &mut O::Shard, &Image) -> T,
    ) -> Vec<Pending<T>> {
        let deadline = Instant::now() + LOAD_PATIENCE;
        let mut results = Vec::with_capacity(items.len());
        for item in items {
            results.push(match self.driver_by(key(item), deadline).await {
                Ok(driver) => driver.apply(|shard, image| operation(item, shard, image)),
                Err(error) => Pending::refused(error),
            });
        }
        results
    }

    /// Applies `operation` to each shard that this node leads.
    pub(crate) async fn apply_all<T>(&self, operation: impl Fn(&O::Shard) -> T) -> Vec<Pending<T>> {
        let (image, deadline) = (self.image(), Instant::now() + LOAD_PATIENCE);
        let mut results = Vec::new();
        for partition in 0..Self::partition_count(&image) {
            match self.driver_of_partition(&image, partition, deadline).await {
                Ok(driver) => results.push(driver.apply(|shard, _| operation(shard))),
                Err(ResponseError::NotCoordinator) => {}
                Err(error) => results.push(Pending::refused(error)),
            }
        }
        results
    }

    /// The driver of the shard of `key`, for several steps that must all meet the same shard.
    pub(crate) async fn driver(&self, key: &str) -> Found<O> {
        self.driver_by(key, Instant::now() + LOAD_PATIENCE).await
    }

    pub(crate) async fn driver_of(&self, partition: i32) -> Found<O> {
        self.driver_of_partition(&self.image(), partition, Instant::now() + LOAD_PATIENCE).await
    }

    async fn driver_by(&self, key: &str, deadline: Instant) -> Found<O> {
        O::check_key(key)?;
        let image = self.image();
        let partition = Self::place(&image, key).ok_or(ResponseError::NotCoordinator)?;
        self.driver_of_partition(&image, partition, deadline).await
    }

    async fn driver_of_partition(
        &self,
        image: &Image,
        partition: i32,
        deadline: Instant,
    ) -> Found<O> {
        let leadership = self.tenures.leadership(image, partition);
        let leadership = leadership.ok_or(ResponseError::NotCoordinator)?;
        let find = |loaded: &Loaded<O>| {
            let (_, driver) = loaded.get(&partition).filter(|(held, _)| *held == leadership)?;
            Some(driver.clone())
        };
        let mut loaded = self.tenures.loaded.subscribe();
        let waited = timeout_at(deadline, loaded.wait_for(|loaded| find(loaded).is_some())).await;
        let driver = waited.ok().and_then(Result::ok).and_then(|loaded| find(&loaded));
        driver.ok_or(ResponseError::CoordinatorLoadInProgress)
    }

    /// Starts a task for each partition of the topic, once there is such a topic.
    async fn start_tenures(
        tenures: Arc<Tenures<O>>,
        outlet: impl Fn(i32) -> O + Clone + Send + Sync + 'static,
    ) {
        let mut images = tenures.node.controller.watch();
        let mut started = 0;
        loop {
            let count = Self::partition_count(&images.borrow_and_update());
            for partition in started..count {
                tenures.node.tasks.spawn(tenures.clone().run(partition, outlet.clone()));
            }
            started = started.max(count);
            if images.changed().await.is_err() {
                return;
            }
        }
    }

    fn image(&self) -> Arc<Image> {
        self.tenures.node.controller.image()
    }

    fn partition_count(image: &Image) -> i32 {
        image.topic(O::Shard::TOPIC).map_or(0, |topic| topic.partitions.len() as i32)
    }
}

type Found<O> = Result<Arc<Driver<O>>, ResponseError>;

/// Java's `String.hashCode`, made non-negative in Kafka's way.
fn hash(key: &str) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    key.encode_utf16().fold(0, step).checked_abs().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::hash;

    #[test]
    fn keys_are_placed_by_javas_hash() {
        assert_eq!(hash(""), 0);
        assert_eq!(hash("hello"), 99_162_322);
        assert_eq!(hash("\u{1F600}"), 1_772_899);
        // In Java these come to -862545276 and to `Integer.MIN_VALUE`.
        assert_eq!(hash("Hello World"), 862_545_276);
        assert_eq!(hash("polygenelubricants"), 0);
    }
}
