//! The entries of the metadata log. They are stored, so a field may be added with a default, but
//! never renamed or given another meaning.

use std::collections::BTreeMap;

use klamm_protocol::Uuid;
use serde::{Deserialize, Serialize};

/// One fact about the cluster, which replaces any earlier fact about the same thing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Record {
    Cluster {
        id: String,
    },
    Broker {
        id: i32,
        epoch: i64,
        /// Host and port, by listener name.
        endpoints: BTreeMap<String, (String, u16)>,
        rack: Option<String>,
    },
    Topic {
        id: Uuid,
        name: String,
    },
    TopicConfigs {
        topic: Uuid,
        configs: BTreeMap<String, String>,
    },
    Partition {
        topic: Uuid,
        index: usize,
        leader: Option<i32>,
        leader_epoch: i32,
        replicas: Vec<i32>,
        isr: Vec<i32>,
    },
    TopicDeleted {
        topic: Uuid,
    },
    ProducerIds {
        next: i64,
    },
}
