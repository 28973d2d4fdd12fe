//! A group under the classic protocol, in which the members' leader computes the assignment.
//!
//! ```text
//! Empty -> PreparingRebalance -> CompletingRebalance -> Stable
//!          all members join      the leader assigns     until the members change
//! ```

mod join;
mod members;
mod rebalance;
mod session;
mod view;

use std::collections::{BTreeMap, BTreeSet};

use klamm_protocol::{ResponseError, StrBytes};
use tokio::time::Instant;

use super::context::{Context, Ticket};
use crate::coordinator::Deadlines;
pub(crate) use join::Join;
use members::Members;
use rebalance::InitialDelay;

#[derive(Debug)]
pub(super) struct ClassicGroup {
    id: StrBytes,
    state: State,
    /// When it entered its state, as Unix time, or -1.
    since_ms: i64,
    generation: i32,
    /// Empty if the group has only ever stored offsets.
    protocol_type: StrBytes,
    protocol: Option<StrBytes>,
    leader: Option<StrBytes>,
    members: Members,
    /// Ids that were given out and have not come back in a join.
    pending: BTreeSet<StrBytes>,
    /// Joins that wait for the other members.
    joining: BTreeMap<StrBytes, Ticket>,
    /// Syncs that wait for the leader's.
    syncing: BTreeMap<StrBytes, Ticket>,
    /// Members that have not asked for this generation's assignment.
    unsynced: BTreeSet<StrBytes>,
    timers: Deadlines<Timer>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Empty,
    PreparingRebalance(Option<InitialDelay>),
    CompletingRebalance,
    Stable,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// A member, or a pending one, has been silent for too long.
    Session(StrBytes),
    /// The time for joining is up.
    Join,
    /// The time for fetching assignments is up.
    Sync,
}

impl ClassicGroup {
    pub(super) fn new(id: StrBytes) -> Self {
        Self {
            id,
            state: State::Empty,
            since_ms: -1,
            generation: 0,
            protocol_type: StrBytes::new(),
            protocol: None,
            leader: None,
            members: Members::default(),
            pending: BTreeSet::new(),
            joining: BTreeMap::new(),
            syncing: BTreeMap::new(),
            unsynced: BTreeSet::new(),
            timers: Deadlines::default(),
        }
    }

    pub(super) fn id(&self) -> &StrBytes {
        &self.id
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    /// Whether it has never had a member, and expects none.
    pub(super) fn is_unused(&self) -> bool {
        self.protocol_type.is_empty() && self.pending.is_empty()
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.timers.earliest()
    }

    /// Acts on every deadline that has come.
    pub(super) fn expire(&mut self, context: &mut Context) {
        while let Some(timer) = self.timers.pop_due(context.now.instant) {
            match timer {
                Timer::Session(member) => self.expire_session(&member, context),
                Timer::Join => self.expire_join(context),
                Timer::Sync => self.expire_sync(context),
            }
        }
    }

    fn enter(&mut self, state: State, context: &Context) {
        (self.state, self.since_ms) = (state, context.now.unix_ms);
    }

    fn is_leader(&self, member: &StrBytes) -> bool {
        self.leader.as_ref() == Some(member)
    }

    /// Forgets a member, or a pending one, and answers its waiting requests with `error`.
    fn remove(&mut self, member: &StrBytes, error: ResponseError, context: &mut Context) {
        if let Some(ticket) = self.joining.remove(member) {
            context.answers.refuse_join(ticket, &StrBytes::new(), error);
        }
        if let Some(ticket) = self.syncing.remove(member) {
            context.answers.refuse_sync(ticket, error);
        }
        self.members.remove(member);
        self.pending.remove(member);
        self.unsynced.remove(member);
        self.timers.cancel(&Timer::Session(member.clone()));
        self.leader.take_if(|leader| leader == member);
    }
}
