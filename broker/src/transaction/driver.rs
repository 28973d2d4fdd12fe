//! Fits a shard of transactional ids into a coordinator: brings it producer ids, and sees each of
//! its decisions through to completion.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::records::Marker;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::markers::Partitions;
use super::producer_ids::ProducerIds;
use super::shard::{Decision, Shard};
use super::state::{Denial, Protocol};
use crate::coordinator::{self, Barrier, Driver, Node, Outlet, Pending};
use crate::log::{EndMarker, Producer};
use crate::tasks::Tasks;

/// This node's part in coordinating transactions.
pub(crate) type Coordinator = coordinator::Coordinator<Completions>;

/// What a producer is from now on.
type Answer = Pending<Result<Producer, ResponseError>>;

impl Coordinator {
    pub(crate) fn writing_to(node: Node, partitions: Partitions) -> Self {
        let tasks = node.tasks.clone();
        Self::start(node, move |coordinator_epoch| Completions {
            tasks: tasks.clone(),
            partitions: partitions.clone(),
            coordinator_epoch,
            under_way: BTreeMap::new(),
        })
    }

    pub(crate) async fn init(
        &self,
        id: &str,
        known: Option<Producer>,
        timeout_ms: i32,
        ids: &ProducerIds,
    ) -> Answer {
        self.renew(id, ids, |shard, unused_id| shard.init(id, known, timeout_ms, unused_id)).await
    }

    pub(crate) async fn end(
        &self,
        id: &str,
        producer: Producer,
        outcome: Marker,
        protocol: Protocol,
        ids: &ProducerIds,
    ) -> Answer {
        self.renew(id, ids, |shard, unused| shard.end(id, producer, outcome, protocol, unused))
            .await
    }

    /// Waits a little for the markers of the last transaction of `id`. They seldom take as long as
    /// the back-off of a client that is told CONCURRENT_TRANSACTIONS.
    pub(crate) async fn await_completion(&self, id: &str) {
        let Ok(driver) = self.driver(id).await else { return };
        let under_way = driver.step(|_, completions, _| {
            completions.under_way.get(id).map(|completion| completion.token().clone())
        });
        if let Some(Some(over)) = under_way {
            let _ = timeout(self.node().settings.transaction_patience, over.cancelled()).await;
        }
    }

    /// Applies `request`, and again with an unused producer id if it needs one.
    async fn renew(
        &self,
        id: &str,
        ids: &ProducerIds,
        request: impl Fn(&mut Shard, Option<i64>) -> Result<Producer, Denial>,
    ) -> Answer {
        self.await_completion(id).await;
        let mut answer = self.apply(id, |shard, _| request(shard, None)).await;
        if answer.peek() == Some(&Err(Denial::NeedsProducerId)) {
            let unused_id = ids.next().await.ok();
            answer = self.apply(id, |shard, _| request(shard, unused_id)).await;
        }
        answer.map(|answer| {
            answer.map_err(|denial| match denial {
                Denial::Error(error) => error,
                Denial::NeedsProducerId => ProducerIds::UNAVAILABLE,
            })
        })
    }
}

/// The tasks that write one shard's markers. They end with it.
#[derive(Debug)]
pub(crate) struct Completions {
    tasks: Tasks,
    partitions: Partitions,
    coordinator_epoch: i32,
    under_way: BTreeMap<String, DropGuard>,
}

impl Outlet for Completions {
    type Shard = Shard;

    fn check_key(id: &str) -> Result<(), ResponseError> {
        let is_valid = !id.is_empty() && i16::try_from(id.len()).is_ok();
        if is_valid { Ok(()) } else { Err(ResponseError::InvalidRequest) }
    }

    fn drain(&mut self, shard: &mut Shard, barrier: &Barrier, driver: &Arc<Driver<Self>>) {
        for Decision { id, producer, outcome, protocol, partitions } in shard.take_decisions() {
            let (coordinator_epoch, bumps_epoch) =
                (self.coordinator_epoch, protocol == Protocol::V2);
            let marker = EndMarker { producer, outcome, coordinator_epoch, bumps_epoch };
            let over = CancellationToken::new();
            self.under_way.insert(id.clone(), over.clone().drop_guard());

            let (mut barrier, driver) = (barrier.clone(), driver.clone());
            let all = self.partitions.clone();
            let complete = async move {
                if barrier.passed().await.is_ok() {
                    all.mark(partitions, marker).await;
                    driver.step(|shard, completions, _| {
                        shard.complete(&id);
                        completions.under_way.remove(&id);
                    });
                }
            };
            self.tasks.spawn(async move { over.run_until_cancelled(complete).await.unwrap_or(()) });
        }
    }
}
