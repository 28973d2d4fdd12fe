//! Connects a loaded shard to the clock, the cluster's metadata and its callers, and keeps each
//! answer back until the records before it are durable.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use klamm_protocol::{Environment, ResponseError};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::classic::Join;
use super::context::{Now, Ticket};
use super::shard::Shard;
use crate::controller::Controller;
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::settings::Settings;

#[derive(Debug)]
pub(super) struct Driver {
    environment: Environment,
    controller: Controller,
    settings: Arc<Settings>,
    /// `None` once the driver is closed.
    running: Mutex<Option<Running>>,
    has_records: Notify,
    has_earlier_deadline: Notify,
}

#[derive(Debug)]
struct Running {
    shard: Shard,
    /// How many of the shard's records are durable.
    durable: watch::Sender<u64>,
    /// The version of the last image that the shard was shown.
    image_version: Option<u64>,
    /// When the timer task will next look at the shard.
    alarm: Option<Instant>,
    tickets_issued: u64,
    joins: BTreeMap<Ticket, oneshot::Sender<Pending<JoinGroupResponse>>>,
    syncs: BTreeMap<Ticket, oneshot::Sender<Pending<SyncGroupResponse>>>,
}

impl Driver {
    pub(super) fn new(
        mut shard: Shard,
        environment: Environment,
        controller: Controller,
        settings: Arc<Settings>,
    ) -> Self {
        shard.start(now(&environment));
        let running = Mutex::new(Some(Running {
            shard,
            durable: watch::Sender::new(0),
            image_version: None,
            alarm: None,
            tickets_issued: 0,
            joins: BTreeMap::new(),
            syncs: BTreeMap::new(),
        }));
        let (has_records, has_earlier_deadline) = Default::default();
        Self { environment, controller, settings, running, has_records, has_earlier_deadline }
    }

    /// Applies `operation` at once. No later image than the one it is given has reached the shard.
    pub(super) fn apply<T>(&self, operation: impl FnOnce(&mut Shard, &Image) -> T) -> Pending<T> {
        let pending = self.step(|running, image| {
            let value = operation(&mut running.shard, image);
            running.pending(value, self.settings.offsets_commit_timeout)
        });
        pending.unwrap_or(Pending::refused(ResponseError::NotCoordinator))
    }

    pub(super) fn join(&self, join: &Join) -> Held<JoinGroupResponse> {
        let (sender, answer) = oneshot::channel();
        self.step(|running, _| {
            let ticket = running.issue_ticket();
            running.joins.insert(ticket, sender);
            running.shard.join(ticket, join);
        });
        Held(Ok(answer))
    }

    pub(super) fn sync(&self, request: &SyncGroupRequest) -> Held<SyncGroupResponse> {
        let (sender, answer) = oneshot::channel();
        self.step(|running, _| {
            let ticket = running.issue_ticket();
            running.syncs.insert(ticket, sender);
            running.shard.sync(ticket, request);
        });
        Held(Ok(answer))
    }

    /// Waits for records, and gives all that there are with the position that they lead to.
    pub(super) async fn next_write(&self) -> (Vec<Bytes>, u64) {
        self.has_records.notified().await;
        let mut running = self.running.lock();
        running.as_mut().map(|r| (r.shard.take_batches(), r.shard.position())).unwrap_or_default()
    }

    /// Releases the answers that waited for the records before `position`.
    pub(super) fn mark_durable(&self, position: u64) {
        if let Some(running) = &*self.running.lock() {
            running.durable.send_replace(position);
        }
    }

    /// Shows the shard each deadline and each new image. With neither, it does not wake.
    pub(super) async fn keep_time(&self) -> Infallible {
        let mut images = self.controller.watch();
        loop {
            let alarm = self.step(|running, _| {
                running.alarm = running.shard.next_deadline();
                running.alarm
            });
            let ring = async {
                match alarm.flatten() {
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
    fn step<T>(&self, event: impl FnOnce(&mut Running, &Image) -> T) -> Option<T> {
        let mut running = self.running.lock();
        let running = running.as_mut()?;
        let (image, position) = (self.controller.image(), running.shard.position());
        running.shard.advance(now(&self.environment));
        if running.image_version.replace(image.version()) != Some(image.version()) {
            self.show(&image, &mut running.shard);
        }

        let result = event(running, &image);

        running.deliver_answers(self.settings.offsets_commit_timeout);
        if running.shard.position() > position {
            self.has_records.notify_one();
        }
        let deadline = running.shard.next_deadline();
        if deadline.is_some_and(|deadline| running.alarm.is_none_or(|alarm| deadline < alarm)) {
            self.has_earlier_deadline.notify_one();
        }
        Some(result)
    }

    fn show(&self, image: &Image, shard: &mut Shard) {
        if let Some(topic) = image.topic(OFFSETS_TOPIC) {
            shard.limit_batches(self.settings.for_topic(&topic.configs).max_message_bytes);
        }
        shard.forget_topics(|id| id.is_nil() || image.is_deleted(id));
    }
}

impl Running {
    fn issue_ticket(&mut self) -> Ticket {
        self.tickets_issued += 1;
        Ticket(self.tickets_issued)
    }

    fn deliver_answers(&mut self, patience: Duration) {
        let answers = self.shard.take_answers();
        // A caller that has gone needs no answer.
        for (ticket, answer) in answers.joins {
            if let Some(caller) = self.joins.remove(&ticket) {
                let _ = caller.send(self.pending(answer, patience));
            }
        }
        for (ticket, answer) in answers.syncs {
            if let Some(caller) = self.syncs.remove(&ticket) {
                let _ = caller.send(self.pending(answer, patience));
            }
        }
    }

    fn pending<T>(&self, value: T, patience: Duration) -> Pending<T> {
        let (position, durable) = (self.shard.position(), self.durable.subscribe());
        Pending(Ok((value, Barrier { position, durable, deadline: Instant::now() + patience })))
    }
}

/// A result that may rest on records which are not yet durable.
#[derive(Debug)]
#[must_use]
pub(crate) struct Pending<T>(Result<(T, Barrier), ResponseError>);

#[derive(Debug)]
struct Barrier {
    position: u64,
    durable: watch::Receiver<u64>,
    deadline: Instant,
}

impl<T> Pending<T> {
    pub(super) fn refused(error: ResponseError) -> Self {
        Self(Err(error))
    }

    /// The result, once no crash can undo it. After an error the change may still take effect.
    pub(crate) async fn durable(self) -> Result<T, ResponseError> {
        let (value, Barrier { position, mut durable, deadline }) = self.0?;
        match timeout_at(deadline, durable.wait_for(|&durable| durable >= position)).await {
            Ok(Ok(_)) => Ok(value),
            Ok(Err(_closed)) => Err(ResponseError::NotCoordinator),
            Err(_elapsed) => Err(ResponseError::CoordinatorNotAvailable),
        }
    }
}

/// An answer that may have to wait for the group's other members. Its timeouts bound the wait.
#[derive(Debug)]
#[must_use]
pub(crate) struct Held<T>(Result<oneshot::Receiver<Pending<T>>, ResponseError>);

impl<T> Held<T> {
    pub(super) fn refused(error: ResponseError) -> Self {
        Self(Err(error))
    }

    /// The answer, once it is given and no crash can undo it.
    pub(crate) async fn durable(self) -> Result<T, ResponseError> {
        self.0?.await.map_err(|_closed| ResponseError::NotCoordinator)?.durable().await
    }
}

pub(super) fn now(environment: &Environment) -> Now {
    Now { instant: Instant::now(), unix_ms: environment.now_ms() }
}
