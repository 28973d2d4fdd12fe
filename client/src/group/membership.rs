//! What membership of a group is under either protocol: answers and the time go in, and actions
//! come out.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::Uuid;
use tokio::time::Instant;

use crate::config::ConsumerSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

pub(super) const NO_GENERATION: i32 = -1;

/// By topic. One that does not exist counts 0.
pub(crate) type PartitionCounts = BTreeMap<Arc<str>, i32>;
/// Partitions as the consumer protocol names them.
pub(super) type NumbersByTopic = BTreeMap<Uuid, Vec<i32>>;

pub(crate) trait Membership: Debug + Send {
    /// Joins for `topics`, which are in order.
    fn subscribe(&mut self, topics: Vec<Arc<str>>);

    /// Gives up the partitions and leaves. A request under way has until `abandon_at` to end.
    fn leave(&mut self, abandon_at: Instant);

    /// Leaves without a commit, since the program has stopped reading.
    fn desert(&mut self, now: Instant);

    /// Whether it is out of the group, with nothing left to do.
    fn is_out(&self) -> bool;

    /// The seat to commit from, or `None` if commits must wait.
    fn seat_for_commit(&self) -> Option<&Seat>;

    /// The next thing to do. `is_committing` tells whether a commit is in flight.
    fn poll(&mut self, now: Instant, is_committing: bool) -> Option<Action>;

    /// When [`poll`](Self::poll) will next have something to do without any answer.
    fn wake_at(&self, now: Instant) -> Option<Instant>;

    /// Gives back an error that the program should hear of. One of the kind
    /// [`Fenced`](ErrorKind::Fenced) has taken the member out, and it must not subscribe again.
    fn on_answer(&mut self, answer: Answer, now: Instant) -> Result<()>;

    /// The handover or the [leave](Action::Leave) has ended.
    fn on_done(&mut self);

    /// The topics of the whole group, if it is for this member to notice when they change.
    fn watched_topics(&self) -> Vec<Arc<str>> {
        Vec::new()
    }

    fn on_partition_counts(&mut self, _counts: &PartitionCounts) {}
}

/// Who a request comes from, as far as the coordinator is concerned.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Seat {
    pub(crate) group: Arc<str>,
    /// Empty for a consumer that is not a member.
    pub(crate) member_id: String,
    /// Under the consumer protocol, the member's epoch.
    pub(crate) generation: i32,
    pub(crate) instance_id: Option<Arc<str>>,
}

impl Seat {
    /// That of a consumer which only keeps its offsets in the group.
    pub(super) fn outside(settings: &ConsumerSettings) -> Self {
        Self {
            group: settings.group.as_deref().unwrap_or_default().into(),
            member_id: String::new(),
            generation: NO_GENERATION,
            instance_id: None,
        }
    }

    /// The last word to a static member whose place another has, given the coordinator's refusal.
    pub(super) fn fenced(&self, refusal: Error) -> Error {
        let (group, instance) = (&self.group, self.instance_id.as_deref().unwrap_or_default());
        refusal.of_kind(ErrorKind::Fenced).retriable(false).context(format_args!(
            "this consumer has stopped, since another has group.instance.id {instance:?} in group \
             {group:?}"
        ))
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Join(Application),
    Sync(Round),
    Heartbeat(Seat),
    Leave(Seat),
    /// Stop waiting for the join or sync under way.
    Abandon,
    /// The consumer protocol's one request. Without a report, nothing has changed.
    Beat(Seat, Option<Report>),
    /// Stop delivering and committing at once: the partitions are no longer this member's.
    Fence,
    Hand(Handover, Vec<TopicPartition>),
}

#[derive(Debug)]
pub(crate) enum Answer {
    Join(Result<Joined>),
    Sync(Result<Synced>),
    Heartbeat(Seat, Result<()>),
    Beat(Seat, Result<Guidance>),
    CommitRefused(Seat, Error),
}

impl Answer {
    pub(crate) fn error(&self) -> Option<&Error> {
        match self {
            Self::Join(answer) => answer.as_ref().err(),
            Self::Sync(answer) => answer.as_ref().err(),
            Self::Heartbeat(_, answer) => answer.as_ref().err(),
            Self::Beat(_, answer) => answer.as_ref().err(),
            Self::CommitRefused(_, error) => Some(error),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Handover {
    Assigned,
    Revoked,
    Lost,
}

/// What a member tells a classic group when it joins.
#[derive(Debug, PartialEq)]
pub(crate) struct Application {
    pub(super) seat: Seat,
    pub(super) topics: Vec<Arc<str>>,
    pub(super) owned: Vec<TopicPartition>,
    /// Its last assignment and that one's generation.
    pub(super) previous: (Vec<TopicPartition>, i32),
}

/// The coordinator's answer to a join.
#[derive(Debug, PartialEq)]
pub(crate) enum Joined {
    Round(Round),
    /// Join again, under this member id.
    Renamed(String),
}

/// A generation that has formed and is waiting for its assignment.
#[derive(Debug, PartialEq)]
pub(crate) struct Round {
    pub(super) seat: Seat,
    pub(super) assignor: String,
    /// Each member's id, instance id and subscription, if this one leads.
    pub(super) members: Option<Vec<(String, Option<String>, Bytes)>>,
    /// Whether the group has its assignment already, as when a static leader comes back.
    pub(super) is_settled: bool,
}

/// The coordinator's answer to a sync.
#[derive(Debug)]
pub(crate) struct Synced {
    pub(super) partitions: Vec<TopicPartition>,
    /// What the assignment was made from, if this member leads.
    pub(super) counts: PartitionCounts,
}

/// All that a member has to say under the consumer protocol. The answer states its assignment.
#[derive(Debug, PartialEq)]
pub(crate) struct Report {
    pub(super) topics: Vec<Arc<str>>,
    /// What the coordinator must not yet give to another.
    pub(super) claimed: NumbersByTopic,
}

/// The coordinator's answer to a beat.
#[derive(Debug)]
pub(crate) struct Guidance {
    pub(super) epoch: i32,
    pub(super) interval: Duration,
    /// `None` if it has not changed.
    pub(super) assignment: Option<NumbersByTopic>,
    /// The names of its topics, as far as brokers could tell.
    pub(super) names: BTreeMap<Uuid, Arc<str>>,
}
