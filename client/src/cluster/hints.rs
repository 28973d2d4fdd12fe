//! What a broker that refuses a Produce or Fetch says of the new leader (KIP-951). It saves waiting
//! for metadata, and like metadata it never brings back an older leader.

use std::sync::Arc;

use klamm_protocol::{Address, Uuid};

use super::metadata::{Metadata, NodeId, Route};
use crate::topic::TopicPartition;

#[derive(Debug, Default)]
pub(crate) struct Hints {
    brokers: Vec<(NodeId, Address)>,
    leaders: Vec<(TopicPartition, Route)>,
}

impl Hints {
    pub(crate) fn add_broker(&mut self, node: NodeId, host: &str, port: i32) {
        self.brokers.extend(port.try_into().ok().map(|port| (node, Address::new(host, port))));
    }

    /// Adds nothing for the -1 that stands for no hint.
    pub(crate) fn add_leader(
        &mut self,
        partition: &TopicPartition,
        topic_id: Uuid,
        leader: NodeId,
        leader_epoch: i32,
    ) {
        if leader >= 0 && leader_epoch >= 0 {
            self.leaders.push((partition.clone(), Route { leader, leader_epoch, topic_id }));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.leaders.is_empty()
    }

    pub(super) fn apply(self, metadata: &mut Metadata) {
        for (name, route) in self.leaders {
            let hinted = self.brokers.iter().find(|(node, _)| *node == route.leader);
            let address = hinted.map(|(_, address)| address);
            if let Some(address) = address.or(metadata.brokers.get(&route.leader)).cloned()
                && let Some(topic) = metadata.topics.get_mut(&name.topic)
                && topic.id == route.topic_id
                && let Some(known) =
                    Arc::make_mut(topic).partitions.get_mut(name.partition as usize)
                && known.leader_epoch < route.leader_epoch
            {
                (known.leader, known.leader_epoch) = (Some(route.leader), route.leader_epoch);
                metadata.brokers.insert(route.leader, address);
            }
        }
    }
}
