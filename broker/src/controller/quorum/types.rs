//! What the quorum agrees on, in `openraft`'s terms.

use std::fmt;
use std::sync::Arc;

use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use serde::{Deserialize, Serialize};

use crate::metadata::Record;

openraft::declare_raft_types!(
    /// A proposal is answered with whether it took effect.
    pub(super) Types: D = Proposal, R = bool, NodeId = i32, Node = openraft::EmptyNode
);

/// The records of one change, which take effect together or not at all.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Proposal {
    /// The records take effect only on this version, against which they were decided.
    pub(super) based_on: u64,
    pub(super) records: Arc<[Record]>,
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records on version {}", self.records.len(), self.based_on)
    }
}

/// A whole image, which stands in for the entries that led to it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ImageRecords {
    pub(super) version: u64,
    pub(super) records: Arc<[Record]>,
}

pub(super) type Snapshot = SnapshotOf<Types, ImageRecords>;
pub(super) type SnapshotMeta = SnapshotMetaOf<Types>;
