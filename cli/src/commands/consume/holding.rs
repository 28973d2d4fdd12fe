//! Which partitions the command has to read to their end before it may stop.

use std::collections::BTreeSet;

use klamm::consumer::{Rebalance, RebalanceListener};
use klamm::{BoxError, TopicPartition};
use tokio::sync::watch;

#[derive(Debug)]
pub(super) struct Holding(watch::Receiver<State>);

#[derive(Debug, Default)]
struct State {
    partitions: BTreeSet<TopicPartition>,
    /// Not during a rebalance, when holding nothing does not mean having nothing to do.
    is_settled: bool,
}

impl Holding {
    pub(super) fn of(partitions: Vec<TopicPartition>) -> Self {
        let state = State { partitions: partitions.into_iter().collect(), is_settled: true };
        Self(watch::channel(state).1)
    }

    /// Follows the rebalances of a consumer that is given the listener.
    pub(super) fn of_member() -> (Self, impl RebalanceListener) {
        let (sender, receiver) = watch::channel(State::default());
        (Self(receiver), Listener(sender))
    }

    pub(super) async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }

    pub(super) fn is_within(&self, partitions: &BTreeSet<TopicPartition>) -> bool {
        let state = self.0.borrow();
        state.is_settled && state.partitions.is_subset(partitions)
    }
}

struct Listener(watch::Sender<State>);

#[klamm::async_trait]
impl RebalanceListener for Listener {
    async fn assigned(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        self.0.send_modify(|state| {
            state.partitions.extend(rebalance.partitions().iter().cloned());
            state.is_settled = true;
        });
        Ok(())
    }

    async fn revoked(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        self.0.send_modify(|state| {
            rebalance
                .partitions()
                .iter()
                .for_each(|partition| _ = state.partitions.remove(partition));
            state.is_settled = false;
        });
        Ok(())
    }

    async fn lost(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        self.revoked(rebalance).await
    }
}
