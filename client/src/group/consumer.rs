//! Membership under the consumer protocol (KIP-848), in which heartbeats carry everything and the
//! coordinator assigns.
//!
//! The coordinator gives a partition to another as soon as a report leaves it out. So reports claim
//! it from the answer that assigns it until its revocation has committed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::{ResponseError, Uuid};
use tokio::time::Instant;

use super::attempts::Attempts;
use super::holdings::Holdings;
use super::membership::{
    Action, Answer, Guidance, Handover, Membership, NO_GENERATION, NumbersByTopic, Report, Seat,
};
use crate::cluster::Backoff;
use crate::config::ConsumerSettings;
use crate::error::{Error, Result};
use crate::topic::TopicPartition;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member leaves with this one, which keeps its partitions for its next incarnation.
const AWAY_EPOCH: i32 = -2;

#[derive(Debug)]
pub(crate) struct ConsumerMembership {
    /// Its epoch is 0 from when the coordinator may know of the member until that has answered.
    seat: Seat,
    outside: Seat,
    topics: Vec<Arc<str>>,
    is_wanted: bool,
    /// The coordinator's last word, less what is not subscribed to or has no known name.
    assignment: Option<BTreeSet<TopicPartition>>,
    topic_ids: BTreeMap<Arc<str>, Uuid>,
    holdings: Holdings,
    /// During a handover, the partitions that it gives up.
    handing: Option<Vec<TopicPartition>>,
    must_report: bool,
    /// Whether to find out, by leaving, if the instance id is held by this member's own last join.
    must_release: bool,
    /// When the beat in flight was sent.
    sent_at: Option<Instant>,
    due_at: Instant,
    interval: Duration,
    /// The coordinator does not tell its own, which is at least this unless it was set otherwise.
    session_timeout: Duration,
    /// When the last beat was sent that is known to have renewed the session.
    renewed_at: Instant,
    abandon_at: Instant,
    /// When a leave that failed may be sent again.
    leave_at: Instant,
    attempts: Attempts,
}

impl ConsumerMembership {
    pub(crate) fn new(
        settings: &ConsumerSettings,
        id: Uuid,
        patience: Duration,
        backoff: Backoff,
        now: Instant,
    ) -> Self {
        let (outside, instance_id) = (Seat::outside(settings), settings.instance_id.as_deref());
        let (member_id, instance_id) = (id.to_string(), instance_id.map(Arc::from));
        Self {
            seat: Seat { member_id, instance_id, ..outside.clone() },
            outside,
            topics: Vec::new(),
            is_wanted: false,
            assignment: None,
            topic_ids: BTreeMap::new(),
            holdings: Holdings::default(),
            handing: None,
            must_report: true,
            must_release: false,
            sent_at: None,
            due_at: now,
            interval: settings.heartbeat_interval_or_default(),
            session_timeout: settings.session_timeout_or_default(),
            renewed_at: now,
            abandon_at: now,
            leave_at: now,
            attempts: Attempts::new(patience, backoff),
        }
    }
}

impl Membership for ConsumerMembership {
    fn subscribe(&mut self, topics: Vec<Arc<str>>) {
        if self.is_wanted && self.topics == topics {
            return;
        }
        (self.topics, self.is_wanted) = (topics, true);
        if let Some(assignment) = self.assignment.clone() {
            self.assign(assignment);
        }
        self.report_at_once();
    }

    fn leave(&mut self, abandon_at: Instant) {
        (self.is_wanted, self.abandon_at) = (false, abandon_at);
        (self.assignment, self.holdings.target) = (None, None);
    }

    fn desert(&mut self, now: Instant) {
        self.leave(now);
        self.expel();
    }

    fn is_out(&self) -> bool {
        let is_idle = self.handing.is_none() && self.sent_at.is_none() && self.holdings.is_empty();
        is_idle && !self.is_wanted && self.seat.generation == NO_GENERATION
    }

    fn seat_for_commit(&self) -> Option<&Seat> {
        match self.seat.generation {
            NO_GENERATION => Some(&self.outside),
            JOIN_EPOCH => None,
            _ => Some(&self.seat),
        }
    }

    fn poll(&mut self, now: Instant, is_committing: bool) -> Option<Action> {
        if self.session_ends_at().is_some_and(|end| now >= end) {
            tracing::warn!("the coordinator was out of reach for the whole session timeout");
            self.expel();
        }
        if self.holdings.take_fence() {
            return Some(Action::Fence);
        }
        if self.handing.is_none()
            && let Some((handover, partitions)) = self.holdings.next_handover(|_| self.is_wanted)
        {
            let is_revocation = handover == Handover::Revoked;
            self.handing = Some(if is_revocation { partitions.clone() } else { Vec::new() });
            return Some(Action::Hand(handover, partitions));
        }
        let is_done = !self.is_wanted && self.handing.is_none() && !is_committing;
        if is_done && self.seat.generation != NO_GENERATION {
            // A leave that overtook a join would leave a ghost behind.
            let may_leave =
                (self.sent_at.is_none() && now >= self.leave_at) || now >= self.abandon_at;
            return may_leave.then(|| self.part(now));
        }
        self.beat_at().is_some_and(|due| now >= due).then(|| self.beat(now))
    }

    fn wake_at(&self, now: Instant) -> Option<Instant> {
        let pauses = [self.abandon_at, self.leave_at].into_iter().filter(|at| *at > now);
        pauses.chain(self.session_ends_at()).chain(self.beat_at()).min()
    }

    fn on_answer(&mut self, answer: Answer, now: Instant) -> Result<()> {
        match answer {
            Answer::Beat(seat, answer) => self.on_beat(&seat, answer, now),
            Answer::CommitRefused(seat, error) if seat == self.seat => self.heed(&error).map(drop),
            _ => Ok(()),
        }
    }

    fn on_done(&mut self) {
        if self.handing.take().is_some_and(|revoked| !revoked.is_empty()) && self.is_wanted {
            self.report_at_once();
        }
    }
}

impl ConsumerMembership {
    fn session_ends_at(&self) -> Option<Instant> {
        let timeout = self.session_timeout.max(3 * self.interval);
        (self.seat.generation > JOIN_EPOCH).then(|| self.renewed_at + timeout)
    }

    /// A member joins with nothing, so the program must first have heard of what it lost.
    fn beat_at(&self) -> Option<Instant> {
        let may_join = self.is_wanted && self.handing.is_none();
        let may_beat = self.seat.generation > JOIN_EPOCH || may_join;
        (may_beat && self.sent_at.is_none()).then_some(self.due_at)
    }

    fn beat(&mut self, now: Instant) -> Action {
        if self.must_release {
            return self.part(now);
        }
        self.seat.generation = self.seat.generation.max(JOIN_EPOCH);
        (self.sent_at, self.due_at) = (Some(now), now + self.interval);
        let is_full = std::mem::take(&mut self.must_report) || self.seat.generation == JOIN_EPOCH;
        let report = || Report { topics: self.topics.clone(), claimed: self.claimed() };
        Action::Beat(self.seat.clone(), is_full.then(report))
    }

    fn part(&mut self, now: Instant) -> Action {
        let generation = if self.seat.instance_id.is_some() { AWAY_EPOCH } else { LEAVE_EPOCH };
        (self.seat.generation, self.assignment) = (NO_GENERATION, None);
        (self.sent_at, self.must_release) = (Some(now), false);
        Action::Beat(Seat { generation, ..self.seat.clone() }, None)
    }

    fn report_at_once(&mut self) {
        (self.must_report, self.due_at) = (true, self.due_at.min(self.renewed_at));
    }

    /// What the program has, or has not finished giving up.
    fn held(&self) -> impl Iterator<Item = &TopicPartition> {
        self.holdings.owned.iter().chain(self.handing.iter().flatten())
    }

    fn claimed(&self) -> NumbersByTopic {
        let mut claimed = NumbersByTopic::new();
        for partition in BTreeSet::from_iter(self.held().chain(self.assignment.iter().flatten())) {
            if let Some(id) = self.topic_ids.get(&partition.topic) {
                claimed.entry(*id).or_default().push(partition.partition);
            }
        }
        claimed
    }

    fn on_beat(&mut self, seat: &Seat, answer: Result<Guidance>, now: Instant) -> Result<()> {
        let is_leave = seat.generation < JOIN_EPOCH;
        // The leave that took over from it is the one in flight.
        if !is_leave && self.seat.generation == NO_GENERATION && !self.is_wanted {
            return Ok(());
        }
        let sent_at = self.sent_at.take().unwrap_or(self.renewed_at);
        match answer {
            Err(error) if is_leave && self.is_wanted && is_fencing(&error) => Err(self.stop(error)),
            // Until the coordinator has heard, it would fence this member's next incarnation.
            Err(error)
                if seat.generation == AWAY_EPOCH
                    && !self.is_wanted
                    && error.is_retriable()
                    && now < self.abandon_at =>
            {
                (self.seat.generation, self.leave_at) =
                    (JOIN_EPOCH, now + self.attempts.next_pause());
                Ok(())
            }
            // If another leave fails, the coordinator notices at the session timeout.
            _ if is_leave || *seat != self.seat => Ok(()),
            Ok(guidance) => {
                (self.seat.generation, self.renewed_at) = (guidance.epoch, sent_at);
                self.follow(guidance, now);
                Ok(())
            }
            Err(error) => {
                tracing::debug!(%error, "a heartbeat failed");
                self.report_after_pause(now);
                if self.heed(&error)? { Ok(()) } else { self.attempts.on_failure(error, now) }
            }
        }
    }

    fn follow(&mut self, guidance: Guidance, now: Instant) {
        self.interval = guidance.interval;
        if !self.must_report {
            self.due_at = self.renewed_at + self.interval;
        }
        let Some(assigned) = guidance.assignment.filter(|_| self.is_wanted) else {
            return self.attempts.on_success();
        };
        let (partitions, is_whole) = self.name(assigned, guidance.names);
        if self.assign(partitions) {
            self.report_at_once();
        }
        // The coordinator repeats an assignment only in answer to a report.
        if is_whole { self.attempts.on_success() } else { self.report_after_pause(now) }
    }

    fn report_after_pause(&mut self, now: Instant) {
        self.must_report = true;
        self.due_at = now + self.attempts.next_pause().min(self.interval);
    }

    /// The partitions of `assigned` that can be named, and whether that is all of them. A topic
    /// that was made anew waits until its namesake has been given up.
    fn name(
        &mut self,
        assigned: NumbersByTopic,
        mut names: BTreeMap<Uuid, Arc<str>>,
    ) -> (BTreeSet<TopicPartition>, bool) {
        let held: BTreeSet<_> = self.held().map(|partition| partition.topic.clone()).collect();
        self.topic_ids.retain(|name, id| held.contains(name) || assigned.contains_key(id));
        names.extend(self.topic_ids.iter().map(|(name, id)| (*id, name.clone())));

        let (mut partitions, mut is_whole) = (BTreeSet::new(), true);
        for (id, numbers) in assigned {
            let is_free =
                |name: &&Arc<str>| *self.topic_ids.entry((*name).clone()).or_insert(id) == id;
            match names.get(&id).filter(is_free) {
                Some(name) => {
                    partitions
                        .extend(numbers.iter().map(|&n| TopicPartition::new(name.clone(), n)));
                }
                None => is_whole = false,
            }
        }
        (partitions, is_whole)
    }

    /// Tells whether the assignment has changed.
    fn assign(&mut self, mut partitions: BTreeSet<TopicPartition>) -> bool {
        partitions.retain(|partition| self.topics.binary_search(&partition.topic).is_ok());
        let is_new = self.assignment.as_ref() != Some(&partitions);
        if is_new {
            (self.holdings.target, self.assignment) = (Some(partitions.clone()), Some(partitions));
        }
        is_new
    }

    /// Acts on the refusal of a beat or a commit, and tells whether that has dealt with it.
    fn heed(&mut self, error: &Error) -> Result<bool> {
        use ResponseError::*;
        let is_member = self.seat.generation > JOIN_EPOCH;
        match error.response_error() {
            Some(FencedInstanceId) => return Err(self.stop(error.clone())),
            Some(UnreleasedInstanceId) => self.must_release = true,
            Some(StaleMemberEpoch) => self.report_at_once(),
            Some(FencedMemberEpoch | UnknownMemberId | GroupIdNotFound) if is_member => {
                self.expel()
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn expel(&mut self) {
        self.holdings.lose_all();
        (self.seat.generation, self.assignment) = (self.seat.generation.min(JOIN_EPOCH), None);
        self.report_at_once();
    }

    fn stop(&mut self, refusal: Error) -> Error {
        self.expel();
        (self.is_wanted, self.seat.generation, self.sent_at) = (false, NO_GENERATION, None);
        self.seat.fenced(refusal)
    }
}

fn is_fencing(error: &Error) -> bool {
    error.response_error() == Some(ResponseError::FencedInstanceId)
}

#[cfg(test)]
mod tests;
