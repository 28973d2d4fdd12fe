//! Connects a loaded shard to the clock, the cluster's metadata and its callers.

use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::{Environment, ResponseError};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use super::machine::{Machine, Now};
use super::pending::{Barrier, Pending};
use crate::controller::Controller;
use crate::metadata::Image;
use crate::replica::Replicas;
use crate::settings::Settings;
use crate::tasks::Tasks;

/// The parts of a node that coordinators work with.
#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub(crate) environment: Environment,
    pub(crate) settings: Arc<Settings>,
    pub(crate) tasks: Tasks,
    pub(crate) controller: Controller,
    pub(crate) replicas: Replicas,
}

/// Acts on what a shard gives out besides records. It lives as long as that shard.
pub(crate) trait Outlet: Debug + Send + Sized + 'static {
    type Shard: Machine;

    /// Refuses a key that no record could hold.
    fn check_key(key: &str) -> Result<(), ResponseError>;

    /// Takes the shard's output after an event. None may leave the node before `barrier` is passed.
    fn drain(&mut self, shard: &mut Self::Shard, barrier: &Barrier, driver: &Arc<Driver<Self>>);
}

#[derive(Debug)]
pub(crate) struct Driver<O: Outlet> {
    node: Node,
    /// `None` once the driver is closed.
    running: Mutex<Option<Running<O>>>,
    has_records: Notify,
    has_earlier_deadline: Notify,
}

#[derive(Debug)]
struct Running<O: Outlet> {
    shard: O::Shard,
    outlet: O,
    /// How many of the shard's records are durable.
    durable: watch::Sender<u64>,
    /// The version of the last image that the shard was shown.
    image_version: Option<u64>,
    /// When the timer task will next look at the shard.
    alarm: Option<Instant>,
}

impl<O: Outlet> Driver<O> {
    pub(super) fn new(mut shard: O::Shard, outlet: O, node: Node) -> Arc<Self> {
        shard.start(Now::read(&node.environment));
        let durable = watch::Sender::new(0);
        let running = Running { shard, outlet, durable, image_version: None, alarm: None };
        let (has_records, has_earlier_deadline) = Default::default();
        Arc::new(Self { node, running: Some(running).into(), has_records, has_earlier_deadline })
    }

    /// Applies `operation` at once. No later image than the one it is given has reached the shard.
    pub(crate) fn apply<T>(
        self: &Arc<Self>,
        operation: impl FnOnce(&mut O::Shard, &Image) -> T,
    ) -> Pending<T> {
        match self.run(|running, image| operation(&mut running.shard, image)) {
            Some((value, barrier)) => barrier.hold(value),
            None => Pending::refused(ResponseError::NotCoordinator),
        }
    }

    /// Runs `event` unless the driver is closed. A crash may undo what it sees.
    pub(crate) fn step<T>(
        self: &Arc<Self>,
        event: impl FnOnce(&mut O::Shard, &mut O, &Image) -> T,
    ) -> Option<T> {
        let ran = self.run(|running, image| event(&mut running.shard, &mut running.outlet, image));
        ran.map(|(value, _)| value)
    }

    /// Waits for records, and gives all that there are with the position that they lead to.
    pub(super) async fn next_write(&self) -> (Vec<Bytes>, u64) {
        self.has_records.notified().await;
        let mut running = self.running.lock();
        let journal = running.as_mut().map(|running| running.shard.journal());
        journal.map(|journal| (journal.take(), journal.position())).unwrap_or_default()
    }

    /// Releases the answers that waited for the records before `position`.
    pub(super) fn mark_durable(&self, position: u64) {
        if let Some(running) = &*self.running.lock() {
            running.durable.send_replace(position);
        }
    }

    /// Shows the shard each deadline and each new image. With neither, it does not wake.
    pub(super) async fn keep_time(self: &Arc<Self>) -> Infallible {
        let mut images = self.node.controller.watch();
        loop {
            let set = self.run(|running, _| {
                running.alarm = running.shard.next_deadline();
                running.alarm
            });
            let alarm = set.and_then(|(alarm, _)| alarm);
            let ring = async {
                match alarm {
                    Some(alarm) => sleep_until(alarm).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = ring => {}
                () = self.has_earlier_deadline.notified() => {}
                Ok(()) = images.changed() => {}
            }
        }
    }

    /// Drops the shard. Whoever waits is told to find the coordinator again.
    pub(super) fn close(&self) {
        self.running.lock().take();
    }

    /// Brings the shard up to date, runs `event`, and passes on whatever came of both.
    fn run<T>(
        self: &Arc<Self>,
        event: impl FnOnce(&mut Running<O>, &Image) -> T,
    ) -> Option<(T, Barrier)> {
        let mut running = self.running.lock();
        let running = running.as_mut()?;
        let Node { environment, settings, controller, .. } = &self.node;
        let (image, now) = (controller.image(), Now::read(environment));
        let before = running.shard.journal().position();
        let is_new = running.image_version.replace(image.version()) != Some(image.version());
        if is_new && let Some(topic) = image.topic(O::Shard::TOPIC) {
            running.shard.journal().limit(settings.for_topic(&topic.configs).max_message_bytes);
        }
        running.shard.advance(now);
        if is_new {
            running.shard.observe(&image);
        }

        let result = event(running, &image);

        let barrier = Barrier {
            position: running.shard.journal().position(),
            durable: running.durable.subscribe(),
            deadline: now.instant + settings.offsets_commit_timeout,
        };
        running.outlet.drain(&mut running.shard, &barrier, self);
        if barrier.position > before {
            self.has_records.notify_one();
        }
        let deadline = running.shard.next_deadline();
        if deadline.is_some_and(|deadline| running.alarm.is_none_or(|alarm| deadline < alarm)) {
            self.has_earlier_deadline.notify_one();
        }
        Some((result, barrier))
    }
}
