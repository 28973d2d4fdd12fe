//! Membership under the classic protocol, in which members join in rounds and their leader assigns.
//!
//! Heartbeats aside, one thing happens at a time: a join, a sync, a leave, or a handover of
//! partitions to or from the program. No commit overlaps a join or a sync.

use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::ResponseError;
use tokio::time::Instant;

use super::attempts::Attempts;
use super::holdings::Holdings;
use super::membership::{
    Action, Answer, Application, Handover, Joined, Membership, NO_GENERATION, PartitionCounts,
    Round, Seat, Synced,
};
use crate::cluster::Backoff;
use crate::config::ConsumerSettings;
use crate::error::{Error, Result};
use crate::topic::TopicPartition;

#[derive(Debug)]
pub(crate) struct ClassicMembership {
    is_cooperative: bool,
    session_timeout: Duration,
    heartbeat_interval: Duration,
    /// `None` while the program wants no part in the group.
    topics: Option<Vec<Arc<str>>>,
    seat: Seat,
    outside: Seat,
    instance_id: Option<Arc<str>>,
    /// The id of a static member that is out, which the coordinator keeps for a session. Coming
    /// back without it would fence a successor, where coming back with it is fenced by one.
    kept_id: Option<String>,
    step: Step,
    holdings: Holdings,
    previous: (Vec<TopicPartition>, i32),
    /// What the leader assigned from. When it changes, the group must rebalance.
    assigned_from: PartitionCounts,
    must_join: bool,
    /// From the first join to a successful sync, when the generation is in doubt.
    is_rebalancing: bool,
    retry_at: Instant,
    abandon_at: Instant,
    attempts: Attempts,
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

impl ClassicMembership {
    pub(crate) fn new(
        settings: &ConsumerSettings,
        is_cooperative: bool,
        patience: Duration,
        backoff: Backoff,
        now: Instant,
    ) -> Self {
        Self {
            is_cooperative,
            session_timeout: settings.session_timeout_or_default(),
            heartbeat_interval: settings.heartbeat_interval_or_default(),
            topics: None,
            seat: Seat::outside(settings),
            outside: Seat::outside(settings),
            instance_id: settings.instance_id.as_deref().map(Arc::from),
            kept_id: None,
            step: Step::Free,
            holdings: Holdings::default(),
            previous: (Vec::new(), NO_GENERATION),
            assigned_from: PartitionCounts::new(),
            must_join: false,
            is_rebalancing: false,
            retry_at: now,
            abandon_at: now,
            attempts: Attempts::new(patience, backoff),
            renewed_at: now,
            heartbeat: Heartbeat::DueAt(now),
        }
    }
}

impl Membership for ClassicMembership {
    /// The join comes after any round that is under way.
    fn subscribe(&mut self, topics: Vec<Arc<str>>) {
        self.must_join |= self.topics.as_ref() != Some(&topics);
        self.topics = Some(topics);
    }

    /// The last commit needs a generation that is not in doubt, so a round under way may end first.
    /// One that is held past `abandon_at` has not started its generation, and the old one still serves.
    fn leave(&mut self, abandon_at: Instant) {
        (self.topics, self.abandon_at) = (None, abandon_at);
    }

    fn desert(&mut self, now: Instant) {
        self.leave(now);
        self.expel();
    }

    fn is_out(&self) -> bool {
        let is_free = matches!(self.step, Step::Free) && self.holdings.is_empty();
        is_free && self.topics.is_none() && self.seat.member_id.is_empty()
    }

    fn seat_for_commit(&self) -> Option<&Seat> {
        (matches!(self.step, Step::Handing) || !self.is_rebalancing).then_some(&self.seat)
    }

    fn watched_topics(&self) -> Vec<Arc<str>> {
        self.assigned_from.keys().cloned().collect()
    }

    fn poll(&mut self, now: Instant, is_committing: bool) -> Option<Action> {
        if self.session_ends_at().is_some_and(|end| now >= end) {
            tracing::warn!("the coordinator was out of reach for the whole session timeout");
            self.expel();
        }
        if self.holdings.take_fence() {
            return Some(Action::Fence);
        }
        if self.heartbeat_at().is_some_and(|due| now >= due) {
            self.heartbeat = Heartbeat::SentAt(now);
            return Some(Action::Heartbeat(self.seat.clone()));
        }
        let is_impatient =
            self.topics.is_none() && (self.holdings.owned.is_empty() || now >= self.abandon_at);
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

    fn wake_at(&self, now: Instant) -> Option<Instant> {
        let pauses = [self.retry_at, self.abandon_at].into_iter().filter(|end| *end > now);
        pauses.chain(self.session_ends_at()).chain(self.heartbeat_at()).min()
    }

    fn on_answer(&mut self, answer: Answer, now: Instant) -> Result<()> {
        match answer {
            Answer::Join(answer) => self.on_joined(answer, now),
            Answer::Sync(answer) => self.on_synced(answer, now),
            Answer::Heartbeat(seat, answer) => self.on_heartbeat(&seat, answer, now),
            Answer::CommitRefused(seat, error) => self.on_refused(&seat, &error).map(drop),
            Answer::Beat(..) => Ok(()),
        }
    }

    fn on_done(&mut self) {
        self.step = Step::Free;
    }

    fn on_partition_counts(&mut self, counts: &PartitionCounts) {
        let changed = |(topic, count)| {
            self.assigned_from.get(topic).is_some_and(|assigned| assigned != count)
        };
        self.must_join |= !self.is_rebalancing && counts.iter().any(changed);
    }
}

impl ClassicMembership {
    fn next_handover(&mut self) -> Option<(Handover, Vec<TopicPartition>)> {
        self.holdings.target.take_if(|_| self.topics.is_none());
        let keeps = |partition: &TopicPartition| {
            self.topics.as_ref().is_some_and(|topics| {
                !self.must_join
                    || (self.is_cooperative && topics.binary_search(&partition.topic).is_ok())
            })
        };
        let (handover, partitions) = self.holdings.next_handover(keeps)?;
        // Their next owner gets them in another round.
        self.must_join |= handover == Handover::Revoked;
        Some((handover, partitions))
    }

    fn next_request(&mut self, now: Instant) -> (Step, Option<Action>) {
        match &self.topics {
            None => {
                let seat = std::mem::replace(&mut self.seat, self.outside.clone());
                (self.is_rebalancing, self.assigned_from) = (false, PartitionCounts::new());
                if seat.member_id.is_empty() {
                    (Step::Free, None)
                } else if seat.instance_id.is_some() {
                    self.kept_id = Some(seat.member_id);
                    (Step::Free, None)
                } else {
                    (Step::Leaving, Some(Action::Leave(seat)))
                }
            }
            Some(topics) if self.must_join && now >= self.retry_at => {
                (self.must_join, self.is_rebalancing) = (false, true);
                self.seat.instance_id.clone_from(&self.instance_id);
                if let Some(member_id) = self.kept_id.take() {
                    self.seat.member_id = member_id;
                }
                let application = Application {
                    seat: self.seat.clone(),
                    topics: topics.clone(),
                    owned: self.holdings.owned.iter().cloned().collect(),
                    previous: self.previous.clone(),
                };
                (Step::Joining, Some(Action::Join(application)))
            }
            Some(_) => (Step::Free, None),
        }
    }

    /// The coordinator does not time a member out while it holds that member's join or sync. One
    /// that keeps partitions meanwhile must still know that the coordinator is there.
    fn session_ends_at(&self) -> Option<Instant> {
        let is_held = matches!(self.step, Step::Joining | Step::Joined(_) | Step::Syncing);
        let is_at_stake = !is_held || !self.holdings.owned.is_empty();
        (self.seat.generation != NO_GENERATION && is_at_stake)
            .then(|| self.renewed_at + self.session_timeout)
    }

    fn heartbeat_at(&self) -> Option<Instant> {
        let Heartbeat::DueAt(due) = self.heartbeat else { return None };
        self.session_ends_at().map(|_| due)
    }

    fn on_joined(&mut self, answer: Result<Joined>, now: Instant) -> Result<()> {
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

    fn on_synced(&mut self, answer: Result<Synced>, now: Instant) -> Result<()> {
        self.step = Step::Free;
        match answer {
            // The session ran out meanwhile.
            Ok(_) if self.seat.generation == NO_GENERATION => Ok(()),
            Ok(Synced { mut partitions, counts }) => {
                // A static member is given what it had before, whatever it subscribes to now.
                let topics = self.topics.as_deref().unwrap_or_default();
                let is_unwanted = |p: &mut TopicPartition| topics.binary_search(&p.topic).is_err();
                self.must_join |= partitions.extract_if(.., is_unwanted).count() > 0;
                self.holdings.target = Some(partitions.iter().cloned().collect());
                (self.previous, self.assigned_from) = ((partitions, self.seat.generation), counts);
                (self.is_rebalancing, self.renewed_at) = (false, now);
                if let Heartbeat::DueAt(due) = &mut self.heartbeat {
                    *due = now + self.heartbeat_interval;
                }
                self.attempts.on_success();
                Ok(())
            }
            Err(error) => self.on_round_failed(error, now),
        }
    }

    fn on_round_failed(&mut self, error: Error, now: Instant) -> Result<()> {
        self.must_join = true;
        self.retry_at = now + self.attempts.next_pause();
        tracing::debug!(%error, "joining the group failed");
        self.heed(&error)?;
        if is_about_membership(&error) { Ok(()) } else { self.attempts.on_failure(error, now) }
    }

    fn on_heartbeat(&mut self, seat: &Seat, answer: Result<()>, now: Instant) -> Result<()> {
        let Heartbeat::SentAt(sent_at) = self.heartbeat else { return Ok(()) };
        self.heartbeat = Heartbeat::DueAt(sent_at + self.heartbeat_interval);
        let code = answer.as_ref().err().and_then(Error::response_error);
        if *seat == self.seat
            && (answer.is_ok() || code == Some(ResponseError::RebalanceInProgress))
        {
            self.renewed_at = self.renewed_at.max(sent_at);
            if !self.is_rebalancing {
                self.attempts.on_success();
            }
        }
        match answer {
            Err(error) if error.is_retriable() => {
                self.heartbeat =
                    Heartbeat::DueAt(now + self.attempts.next_pause().min(self.heartbeat_interval));
                Ok(())
            }
            Err(error) if !self.on_refused(seat, &error)? => Err(error),
            _ => Ok(()),
        }
    }

    /// Takes the refusal of a heartbeat or commit, and tells whether it was about membership.
    fn on_refused(&mut self, seat: &Seat, error: &Error) -> Result<bool> {
        // During a rebalance, or from an earlier generation, it is old news.
        if *seat == self.seat && seat.generation != NO_GENERATION && !self.is_rebalancing {
            self.heed(error)?;
        }
        Ok(is_about_membership(error))
    }

    fn heed(&mut self, error: &Error) -> Result<()> {
        match error.response_error() {
            Some(ResponseError::RebalanceInProgress) => self.must_join = true,
            Some(ResponseError::IllegalGeneration) => self.expel(),
            Some(ResponseError::UnknownMemberId) => {
                self.seat.member_id.clear();
                self.expel();
            }
            Some(ResponseError::FencedInstanceId) => {
                self.topics = None;
                self.expel();
                return Err(self.seat.fenced(error.clone()));
            }
            _ => {}
        }
        Ok(())
    }

    fn expel(&mut self) {
        self.seat.generation = NO_GENERATION;
        self.holdings.lose_all();
        self.must_join = true;
    }
}

fn is_about_membership(error: &Error) -> bool {
    use ResponseError::*;
    matches!(
        error.response_error(),
        Some(RebalanceInProgress | IllegalGeneration | UnknownMemberId | FencedInstanceId)
    )
}

#[cfg(test)]
mod tests;
