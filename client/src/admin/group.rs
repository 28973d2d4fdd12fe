//! What the cluster tells of a group.

use std::fmt;

use crate::error::Error;
use crate::topic::TopicPartition;

/// The groups of a cluster, as far as its brokers answered.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GroupList {
    /// The groups, by name.
    pub groups: Vec<GroupListing>,
    /// Why groups may be missing. The list is whole if there is nothing here.
    pub gaps: Vec<Error>,
}

/// A group in a list.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    /// Its name.
    pub group: String,
    /// Its state. Unknown before Kafka 2.6.
    pub state: Option<GroupState>,
    /// How it rebalances, such as `classic` or KIP-848's `consumer`. Unknown before Kafka 3.8.
    pub group_type: Option<String>,
    /// What its members are, such as `consumer` or `connect`. Unknown if it never had any.
    pub protocol_type: Option<String>,
}

/// A group and its members.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Its name.
    pub group: String,
    /// Its state.
    pub state: GroupState,
    /// How it rebalances: `classic`, or KIP-848's `consumer`.
    pub group_type: String,
    /// What its members are, such as `consumer` or `connect`. Unknown if it never had any.
    pub protocol_type: Option<String>,
    /// The assignor in use, if one is.
    pub assignor: Option<String>,
    /// Its members, by id.
    pub members: Vec<MemberDescription>,
}

/// One member of a group.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberDescription {
    /// The id that it has in the group.
    pub member_id: String,
    /// The id that it keeps over restarts, if it is a static member.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// The host that it connects from.
    pub host: String,
    /// Its partitions, in order. Unknown if it is not a consumer, or they cannot be read.
    pub assignment: Option<Vec<TopicPartition>>,
}

/// A group's state. It displays as Kafka spells it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupState {
    /// It has no members, and may have offsets.
    Empty,
    /// A classic group waits for its members to join again.
    PreparingRebalance,
    /// A classic group waits for its leader's assignment.
    CompletingRebalance,
    /// The coordinator of a KIP-848 group works out an assignment.
    Assigning,
    /// The members of a KIP-848 group move to their assignment.
    Reconciling,
    /// Every member has its partitions.
    Stable,
    /// It is being removed.
    Dead,
    /// A state that this library has no name for.
    Other(String),
}

impl GroupState {
    pub(super) fn from_wire(name: &str) -> Self {
        use GroupState::*;
        [Empty, PreparingRebalance, CompletingRebalance, Assigning, Reconciling, Stable, Dead]
            .into_iter()
            .find(|state| state.to_string().eq_ignore_ascii_case(name))
            .unwrap_or_else(|| Other(name.to_owned()))
    }
}

impl fmt::Display for GroupState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(name) => name.escape_debug().fmt(f),
            known => fmt::Debug::fmt(known, f),
        }
    }
}
