//! Fits a shard of groups into a coordinator, and hands its late answers to those who wait.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use tokio::sync::oneshot;

use super::classic::Join;
use super::context::Ticket;
use super::shard::Shard;
use crate::coordinator::{self, Barrier, Driver, Outlet, Pending};

/// This node's part in coordinating groups.
pub(crate) type Coordinator = coordinator::Coordinator<Callers>;

impl Coordinator {
    pub(crate) async fn join(&self, join: &Join) -> Held<JoinGroupResponse> {
        let (sender, answer) = oneshot::channel();
        let driver = self.driver(&join.request.group_id).await;
        Held(driver.map(|driver| {
            driver.step(|shard, callers, _| {
                let ticket = callers.issue_ticket();
                callers.joins.insert(ticket, sender);
                shard.join(ticket, join);
            });
            answer
        }))
    }

    pub(crate) async fn sync(&self, request: &SyncGroupRequest) -> Held<SyncGroupResponse> {
        let (sender, answer) = oneshot::channel();
        let driver = self.driver(&request.group_id).await;
        Held(driver.map(|driver| {
            driver.step(|shard, callers, _| {
                let ticket = callers.issue_ticket();
                callers.syncs.insert(ticket, sender);
                shard.sync(ticket, request);
            });
            answer
        }))
    }
}

/// Those who wait for one shard's answers.
#[derive(Debug, Default)]
pub(crate) struct Callers {
    tickets_issued: u64,
    joins: BTreeMap<Ticket, oneshot::Sender<Pending<JoinGroupResponse>>>,
    syncs: BTreeMap<Ticket, oneshot::Sender<Pending<SyncGroupResponse>>>,
}

impl Callers {
    fn issue_ticket(&mut self) -> Ticket {
        self.tickets_issued += 1;
        Ticket(self.tickets_issued)
    }
}

impl Outlet for Callers {
    type Shard = Shard;

    fn check_key(group: &str) -> Result<(), ResponseError> {
        i16::try_from(group.len()).map(drop).map_err(|_| ResponseError::InvalidGroupId)
    }

    fn drain(&mut self, shard: &mut Shard, barrier: &Barrier, _: &Arc<Driver<Self>>) {
        let answers = shard.take_answers();
        // A caller that has gone needs no answer.
        for (ticket, answer) in answers.joins {
            if let Some(caller) = self.joins.remove(&ticket) {
                let _ = caller.send(barrier.hold(answer));
            }
        }
        for (ticket, answer) in answers.syncs {
            if let Some(caller) = self.syncs.remove(&ticket) {
                let _ = caller.send(barrier.hold(answer));
            }
        }
    }
}

/// An answer that may have to wait for the group's other members. Its timeouts bound the wait.
#[derive(Debug)]
#[must_use]
pub(crate) struct Held<T>(Result<oneshot::Receiver<Pending<T>>, ResponseError>);

impl<T> Held<T> {
    /// The answer, once it is given and no crash can undo it.
    pub(crate) async fn durable(self) -> Result<T, ResponseError> {
        self.0?.await.map_err(|_closed| ResponseError::NotCoordinator)?.durable().await
    }
}
