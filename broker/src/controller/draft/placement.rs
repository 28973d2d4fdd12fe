//! Which brokers hold a partition.

use std::collections::BTreeSet;

use klamm_protocol::messages::BrokerId;

use super::Draft;
use crate::controller::refusal::{Refusal, refuse};

impl Draft<'_> {
    /// Deals `factor` replicas for each of `partitions` round the brokers, from a random one.
    pub(super) fn place(
        &self,
        partitions: usize,
        factor: usize,
    ) -> Result<Vec<Vec<BrokerId>>, Refusal> {
        let brokers: Vec<_> = self.image.brokers().keys().copied().collect();
        let count = brokers.len();
        if factor > count {
            refuse!(
                InvalidReplicationFactor,
                "A replication factor of {factor} needs as many brokers; this cluster has {count}."
            );
        }
        let start = self.random.below(count);
        let from = |first| (first..first + factor).map(|turn| brokers[turn % count]).collect();
        Ok((start..start + partitions).map(from).collect())
    }

    /// Checks that each partition is given `factor` different brokers, all of which exist.
    pub(super) fn check_assignment(
        &self,
        assignment: &[Vec<BrokerId>],
        factor: usize,
    ) -> Result<(), Refusal> {
        for replicas in assignment {
            let mut seen = BTreeSet::new();
            for broker @ BrokerId(id) in replicas {
                if !self.image.brokers().contains_key(broker) {
                    refuse!(
                        InvalidReplicaAssignment,
                        "The assignment names broker {id}, which is not in this cluster."
                    );
                }
                if !seen.insert(broker) {
                    refuse!(
                        InvalidReplicaAssignment,
                        "The assignment gives broker {id} the same partition twice."
                    );
                }
            }
            if replicas.is_empty() || replicas.len() != factor {
                refuse!(
                    InvalidReplicaAssignment,
                    "Each partition needs the same number of replicas, and at least one."
                );
            }
        }
        Ok(())
    }
}
