//! How a group's leader shares out partitions. The four assignors here have Java's names and user
//! data, so members of other clients can be in the same group, and any of them can lead it.

mod balance;
mod pool;
mod range;
mod roster;
mod round_robin;
mod sticky;
mod topics;
pub(crate) mod wire;

use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;

use crate::TopicPartition;
pub use range::Range;
pub use round_robin::RoundRobin;
pub use sticky::{CooperativeSticky, Sticky};
pub use topics::Topics;

/// The generation of a member that has never had an assignment.
const NO_GENERATION: i32 = -1;

/// A way to share partitions among the members of a group.
pub trait Assignor: Debug + Send + Sync + 'static {
    /// The name under which members offer it. A group uses one that all of its members offer.
    fn name(&self) -> &str;

    /// Whether members keep their partitions during a rebalance. Such an assignor must not give
    /// out a partition that another member still [owns](Member::owned).
    fn is_cooperative(&self) -> bool {
        false
    }

    /// User data for this member's subscription, given its last assignment and that one's
    /// generation, which is -1 if there was none.
    fn user_data(&self, last: &[TopicPartition], generation: i32) -> Option<Bytes> {
        let _ = (last, generation);
        None
    }

    /// One list for each of `members`, in the same order.
    fn assign(&self, topics: &Topics, members: &[Member]) -> Vec<Vec<TopicPartition>>;
}

/// A member of a group, as it described itself on joining.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// The id that the coordinator gave it.
    pub id: String,
    /// The id that it keeps across restarts, if it is a static member.
    pub instance_id: Option<String>,
    /// The topics that it subscribes to.
    pub topics: Vec<Arc<str>>,
    /// The partitions that it has not given up. Only cooperative members have any.
    pub owned: Vec<TopicPartition>,
    /// The generation of its last assignment, or -1.
    pub generation: i32,
    /// The rack that it runs in.
    pub rack: Option<String>,
    /// What its assignor's [`user_data`](Assignor::user_data) gave.
    pub user_data: Option<Bytes>,
}

impl Member {
    /// A new member that subscribes to `topics` and owns nothing.
    pub fn new(id: impl Into<String>, topics: impl IntoIterator<Item: Into<Arc<str>>>) -> Self {
        Self {
            id: id.into(),
            instance_id: None,
            topics: topics.into_iter().map(Into::into).collect(),
            owned: Vec::new(),
            generation: NO_GENERATION,
            rack: None,
            user_data: None,
        }
    }
}

#[cfg(test)]
mod tests;
