//! Membership of a classic group, as a state machine: answers and the time go in, actions come out.
//!
//! Heartbeats aside, one thing happens at a time: a join, a sync, a leave, or a handover of
//! partitions to or from the program. No commit overlaps a join or a sync.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::ResponseError;
use tokio::time::Instant;

use crate::cluster::Backoff;
use crate::config::ConsumerSettings;
use crate::error::{Error, Result};
use crate::topic::TopicPartition;

const NO_GENERATION: i32 = -1;

/// By topic. One that does not exist counts 0.
pub(crate) type PartitionCounts = BTreeMap<Arc<str>, i32>;

/// Who a request comes from, as far as the coordinator is concerned.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Seat {
    /// Empty for a consumer that is not a member.
    pub(crate) member_id: String,
    pub(crate) generation: i32,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Join(Application),
    Sync(Round),
    Heartbeat(Seat),
    Leave(Seat),
    /// Stop waiting for the join or sync under way.
    Abandon,
    /// Stop delivering and committing at once: the partitions are no longer this member's.
    Fence,
    Hand(Handover, Vec<TopicPartition>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Handover {
    Assigned,
    Revoked,
    Lost,
}

/// What a member tells the group when it joins.
#[derive(Debug, PartialEq)]
pub(crate) struct Application {
    pub(crate) seat: Seat,
    pub(crate) topics: Vec<Arc<str>>,
    pub(crate) owned: Vec<TopicPartition>,
    /// Its last assignment and that one's generation.
    pub(crate) previous: (Vec<TopicPartition>, i32),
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
    pub(crate) seat: Seat,
    pub(crate) assignor: String,
    /// Each member's id, instance id and subscription, if this one leads.
    pub(crate) members: Option<Vec<(String, Option<String>, Bytes)>>,
}

/// The coordinator's answer to a sync.
#[derive(Debug)]
pub(crate) struct Synced {
    pub(crate) partitions: Vec<TopicPartition>,
    /// What the assignment was made from, if this member made it.
    pub(crate) counts: PartitionCounts,
}

#[derive(Debug)]
pub(crate) struct Membership {
    is_cooperative: bool,
    session_timeout: Duration,
    heartbeat_interval: Duration,
    /// `None` while the program wants no part in the group.
    topics: Option<Vec<Arc<str>>>,
    seat: Seat,
    step: Step,
    owned: BTreeSet<TopicPartition>,
    /// An assignment that is not yet handed to the program.
    target: Option<BTreeSet<TopicPartition>>,
    previous: (Vec<TopicPartition>, i32),
    /// What the leader assigned from. When it changes, the group must rebalance.
    assigned_from: PartitionCounts,
    /// Partitions that were taken away, of which the program has not been told.
    lost: Vec<TopicPartition>,
    must_fence: bool,
    must_join: bool,
    /// From the first join to a successful sync, when the generation is in doubt.
    is_rebalancing: bool,
    retry_at: Instant,
    abandon_at: Instant,
    /// How long joining may fail in passing ways before the program is told, and since when it has.
    patience: Duration,
    failing_since: Option<Instant>,
    backoff: Backoff,
    /// When the last request was sent that is known to have renewed the session.
    renewed_at: Instant,
    heartbeat: Heartbeat,
}

#[derive(Debug)]
enum Step {
    Free,
    Joining,
    Joined(Round),
    Syncing,
    Handing,
    Leaving,
}

#[derive(Debug, Clone, Copy)]
enum Heartbeat {
    DueAt(Instant),
    SentAt(Instant),
}

impl Seat {
    pub(crate) const NONE: Self = Self { member_id: String::new(), generation: NO_GENERATION };
}

impl Membership {
    pub(crate) fn new(
        settings: &ConsumerSettings,
        is_cooperative: bool,
        patience: Duration,
        backoff: Backoff,
        now: Instant,
    ) -> Self {
        Self {
            is_cooperative,
            session_timeout: settings.session_timeout,
            heartbeat_interval: settings.heartbeat_interval_or_default(),
            topics: None,
            seat: Seat::NONE,
            step: Step::Free,
            owned: BTreeSet::new(),
            target: None,
            previous: (Vec::new(), NO_GENERATION),
            assigned_from: PartitionCounts::new(),
            lost: Vec::new(),
            must_fence: false,
            must_join: false,
            is_rebalancing: false,
            retry_at: now,
            abandon_at: now,
            patience,
            failing_since: None,
            backoff,
            renewed_at: now,
            heartbeat: Heartbeat::DueAt(now),
        }
    }

    /// Joins for `topics`, which are in order, after any round that is under way.
    pub(crate) fn subscribe(&mut self, topics: Vec<Arc<str>>) {
        self.must_join |= self.topics.as_ref() != Some(&topics);
        self.topics = Some(topics);
    }

    /// Gives up the partitions and leaves. Their last commit needs a generation that is not in
    /// doubt, so a round under way has until `abandon_at` to end. One that is held for longer has
    /// not started its generation, and the old one still serves.
    pub(crate) fn leave(&mut self, abandon_at: Instant) {
        (self.topics, self.abandon_at) = (None, abandon_at);
    }

    /// Leaves without a commit, since the program has stopped reading.
    pub(crate) fn desert(&mut self, now: Instant) {
        self.leave(now);
        self.expel();
    }

    /// Whether it is out of the group, with nothing left to do.
    pub(crate) fn is_out(&self) -> bool {
        let is_free =
            matches!(self.step, Step::Free) && self.owned.is_empty() && self.lost.is_empty();
        is_free && self.topics.is_none() && self.seat.member_id.is_empty()
    }

    /// The seat to commit from, or `None` if commits must wait.
    pub(crate) fn seat_for_commit(&self) -> Option<&Seat> {
        (matches!(self.step, Step::Handing) || !self.is_rebalancing).then_some(&self.seat)
    }

    /// The topics of the whole group, if this member leads it.
    pub(crate) fn watched_topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.assigned_from.keys()
    }

    /// The next thing to do. `is_committing` tells whether a commit is in flight.
    pub(crate) fn poll(&mut self, now: Instant, is_committing: bool) -> Option<Action> {
        if self.session_ends_at().is_some_and(|end| now >= end) {
            tracing::warn!("the coordinator was out of reach for the whole session timeout");
            self.expel();
        }
        if std::mem::take(&mut self.must_fence) {
            return Some(Action::Fence);
        }
        if self.heartbeat_at().is_some_and(|due| now >= due) {
            self.heartbeat = Heartbeat::SentAt(now);
            return Some(Action::Heartbeat(self.seat.clone()));
        }
        let is_impatient =
            self.topics.is_none() && (self.owned.is_empty() || now >= self.abandon_at);
        let (step, action) = match std::mem::replace(&mut self.step, Step::Free) {
            Step::Joining | Step::Joined(_) | Step::Syncing if is_impatient => {
                (Step::Free, Some(Action::Abandon))
            }
            Step::Joined(round) => (Step::Syncing, Some(Action::Sync(round))),
            Step::Free => match self.next_handover() {
                Some((handover, partitions)) => {
                    (Step::Handing, Some(Action::Hand(handover, partitions)))
                }
                None if is_committing => (Step::Free, None),
                None => self.next_request(now),
            },
            busy => (busy, None),
        };
        self.step = step;
        action
    }

    fn next_handover(&mut self) -> Option<(Handover, Vec<TopicPartition>)> {
        if !self.lost.is_empty() {
            return Some((Handover::Lost, std::mem::take(&mut self.lost)));
        }
        let keeps = |partition: &TopicPartition| match (&self.topics, &self.target) {
            (None, _) => false,
            (Some(_), Some(target)) => target.contains(partition),
            (Some(topics), None) => {
                !self.must_join
                    || (self.is_cooperative && topics.binary_search(&partition.topic).is_ok())
            }
        };
        let revoked: Vec<_> = self.owned.extract_if(.., |partition| !keeps(partition)).collect();
        if !revoked.is_empty() {
            // Their next owner gets them in another round.
            self.must_join = true;
            return Some((Handover::Revoked, revoked));
        }
        let target = self.target.take().filter(|_| self.topics.is_some())?;
        let added = target.difference(&self.owned).cloned().collect();
        self.owned = target;
        Some((Handover::Assigned, added))
    }

    fn next_request(&mut self, now: Instant) -> (Step, Option<Action>) {
        match &self.topics {
            None => {
                let seat = std::mem::replace(&mut self.seat, Seat::NONE);
                (self.is_rebalancing, self.assigned_from) = (false, PartitionCounts::new());
                if seat.member_id.is_empty() {
                    (Step::Free, None)
                } else {
                    (Step::Leaving, Some(Action::Leave(seat)))
                }
            }
            Some(topics) if self.must_join && now >= self.retry_at => {
                (self.must_join, self.is_rebalancing) = (false, true);
                let application = Application {
                    seat: self.seat.clone(),
                    topics: topics.clone(),
                    owned: self.owned.iter().cloned().collect(),
                    previous: self.previous.clone(),
                };
                (Step::Joining, Some(Action::Join(application)))
            }
            Some(_) => (Step::Free, None),
        }
    }

    /// When [`poll`](Self::poll) will next have something to do without any answer.
    pub(crate) fn wake_at(&self, now: Instant) -> Option<Instant> {
        let pauses = [self.retry_at, self.abandon_at].into_iter().filter(|end| *end > now);
        pauses.chain(self.session_ends_at()).chain(self.heartbeat_at()).min()
    }

    /// The coordinator does not time a member out while it holds that member's join or sync. One
    /// that keeps partitions meanwhile must still know that the coordinator is there.
    fn session_ends_at(&self) -> Option<Instant> {
        let is_held = matches!(self.step, Step::Joining | Step::Joined(_) | Step::Syncing);
        let is_at_stake = !is_held || !self.owned.is_empty();
        (self.seat.generation != NO_GENERATION && is_at_stake)
            .then(|| self.renewed_at + self.session_timeout)
    }

    fn heartbeat_at(&self) -> Option<Instant> {
        let Heartbeat::DueAt(due) = self.heartbeat else { return None };
        self.session_ends_at().map(|_| due)
    }

    /// Gives back an error that the program should hear of.
    pub(crate) fn on_joined(&mut self, answer: Result<Joined>, now: Instant) -> Result<()> {
        self.step = Step::Free;
        match answer {
            Ok(Joined::Round(round)) => {
                (self.seat, self.renewed_at) = (round.seat.clone(), now);
                self.step = Step::Joined(round);
            }
            Ok(Joined::Renamed(member_id)) => {
                (self.seat.member_id, self.must_join) = (member_id, true)
            }
            Err(error) => return self.on_round_failed(error, now),
        }
        Ok(())
    }

    /// Gives back an error that the program should hear of.
    pub(crate) fn on_synced(&mut self, answer: Result<Synced>, now: Instant) -> Result<()> {
        self.step = Step::Free;
        match answer {
            // The session ran out meanwhile.
            Ok(_) if self.seat.generation == NO_GENERATION => Ok(()),
            Ok(Synced { partitions, counts }) => {
                self.failing_since = None;
                self.target = Some(partitions.iter().cloned().collect());
                (self.previous, self.assigned_from) = ((partitions, self.seat.generation), counts);
                (self.is_rebalancing, self.renewed_at) = (false, now);
                if let Heartbeat::DueAt(due) = &mut self.heartbeat {
                    *due = now + self.heartbeat_interval;
                }
                self.backoff.reset();
                Ok(())
            }
            Err(error) => self.on_round_failed(error, now),
        }
    }

    fn on_round_failed(&mut self, error: Error, now: Instant) -> Result<()> {
        self.must_join = true;
        self.retry_at = now + self.backoff.next_pause();
        tracing::debug!(%error, "joining the group failed");
        let is_stalled = now >= *self.failing_since.get_or_insert(now) + self.patience;
        if self.heed(&error) || (error.is_retriable() && !is_stalled) {
            return Ok(());
        }
        self.failing_since = None;
        Err(error)
    }

    /// Gives back an error that the program should hear of.
    pub(crate) fn on_heartbeat(
        &mut self,
        seat: &Seat,
        answer: Result<()>,
        now: Instant,
    ) -> Result<()> {
        let Heartbeat::SentAt(sent_at) = self.heartbeat else { return Ok(()) };
        self.heartbeat = Heartbeat::DueAt(sent_at + self.heartbeat_interval);
        let code = answer.as_ref().err().and_then(Error::response_error);
        if *seat == self.seat
            && (answer.is_ok() || code == Some(ResponseError::RebalanceInProgress))
        {
            self.renewed_at = self.renewed_at.max(sent_at);
            self.backoff.reset();
        }
        match answer {
            Err(error) if error.is_retriable() => {
                self.heartbeat =
                    Heartbeat::DueAt(now + self.backoff.next_pause().min(self.heartbeat_interval));
                Ok(())
            }
            Err(error) if !self.on_refused(seat, &error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Takes the refusal of a heartbeat or commit, and tells whether it was about membership.
    pub(crate) fn on_refused(&mut self, seat: &Seat, error: &Error) -> bool {
        // During a rebalance, or from an earlier generation, it is old news.
        if *seat == self.seat && seat.generation != NO_GENERATION && !self.is_rebalancing {
            self.heed(error);
        }
        is_about_membership(error)
    }

    fn heed(&mut self, error: &Error) -> bool {
        match error.response_error() {
            Some(ResponseError::RebalanceInProgress) => self.must_join = true,
            Some(ResponseError::IllegalGeneration) => self.expel(),
            Some(ResponseError::UnknownMemberId) => {
                self.seat.member_id.clear();
                self.expel();
            }
            _ => {}
        }
        is_about_membership(error)
    }

    /// The handover or the leave has ended.
    pub(crate) fn on_done(&mut self) {
        self.step = Step::Free;
    }

    pub(crate) fn on_partition_counts(&mut self, counts: &PartitionCounts) {
        let changed = |(topic, count)| {
            self.assigned_from.get(topic).is_some_and(|assigned| assigned != count)
        };
        self.must_join |= !self.is_rebalancing && counts.iter().any(changed);
    }

    fn expel(&mut self) {
        self.seat.generation = NO_GENERATION;
        self.lost.extend(std::mem::take(&mut self.owned));
        (self.target, self.must_fence, self.must_join) = (None, true, true);
    }
}

fn is_about_membership(error: &Error) -> bool {
    use ResponseError::{IllegalGeneration, RebalanceInProgress, UnknownMemberId};
    matches!(
        error.response_error(),
        Some(RebalanceInProgress | IllegalGeneration | UnknownMemberId)
    )
}

#[cfg(test)]
mod tests;
