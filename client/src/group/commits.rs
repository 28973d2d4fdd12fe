//! The one queue that all of a consumer's commits pass through, as a state machine.
//!
//! One commit is in flight at a time, and those that come meanwhile merge into the next, where the
//! later offset of a partition wins. So no older offset can land last, and the queue stays short.

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::cluster::{Backoff, CommittedOffset};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

pub(crate) type Offsets = BTreeMap<TopicPartition, CommittedOffset>;

/// Who asked for a commit, and so who hears if it fails.
#[derive(Debug)]
pub(crate) enum Origin {
    /// The timer. The next commit makes up for one that fails in passing.
    Automatic,
    /// The program, which hears at its next call.
    Background,
    Awaited(oneshot::Sender<Result<()>>),
}

#[derive(Debug)]
pub(crate) struct CommitQueue {
    in_flight: Option<Commit>,
    next: Option<Commit>,
    timeout: Duration,
    retry_at: Option<Instant>,
    backoff: Backoff,
    /// A failure that nobody was waiting for.
    unseen: Option<Error>,
}

#[derive(Debug, Default)]
struct Commit {
    offsets: Offsets,
    /// Who asked, and until when each will wait. Of the unawaited, only the first of a kind is kept.
    origins: Vec<(Origin, Instant)>,
    last_error: Option<Error>,
    /// A partition that was given up before its offset could be sent.
    withdrawn: Option<TopicPartition>,
}

impl CommitQueue {
    pub(crate) fn new(timeout: Duration, backoff: Backoff) -> Self {
        Self { in_flight: None, next: None, timeout, retry_at: None, backoff, unseen: None }
    }

    /// Adds a commit. One without offsets just waits for those before it.
    pub(crate) fn push(&mut self, offsets: Offsets, origin: Origin, now: Instant) {
        let commit =
            Commit { offsets, origins: vec![(origin, now + self.timeout)], ..Commit::default() };
        self.next.get_or_insert_default().absorb(commit);
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.in_flight.is_none() && self.next.is_none()
    }

    /// The offsets to send now, if any. `may_send` is false during a rebalance.
    pub(crate) fn poll(&mut self, now: Instant, may_send: bool) -> Option<Offsets> {
        if self.in_flight.is_some() {
            return None;
        }
        self.expire(now);
        if let Some(empty) = self.next.take_if(|next| next.offsets.is_empty()) {
            self.finish(empty, Ok(()));
        } else if may_send && self.retry_at.is_none_or(|retry_at| now >= retry_at) {
            self.in_flight = self.next.take();
        }
        self.in_flight.as_ref().map(|commit| commit.offsets.clone())
    }

    /// Fails those whose time is up. The offsets stay for as long as anyone is left.
    fn expire(&mut self, now: Instant) {
        let Some(next) = &mut self.next else { return };
        let origins: Vec<_> =
            next.origins.extract_if(.., |(_, deadline)| now >= *deadline).collect();
        if !origins.is_empty() {
            let rebalancing = || Error::new(ErrorKind::TimedOut, "the group is rebalancing");
            let error = next.last_error.clone().unwrap_or_else(rebalancing).gave_up(self.timeout);
            self.next.take_if(|next| next.origins.is_empty());
            self.finish(Commit { origins, ..Commit::default() }, Err(error));
        }
    }

    pub(crate) fn on_answer(&mut self, answer: Result<()>, now: Instant) {
        let Some(mut commit) = self.in_flight.take() else { return };
        match answer {
            Err(error) if error.is_retriable() => {
                self.retry_at = Some(now + self.backoff.next_pause());
                commit.last_error = Some(error);
                if let Some(later) = self.next.take() {
                    commit.absorb(later);
                }
                self.next = Some(commit);
            }
            answer => {
                self.backoff.reset();
                self.finish(commit, answer);
            }
        }
    }

    /// Makes sure that nothing more is sent for partitions that are no longer owned.
    pub(crate) fn withdraw(&mut self, is_gone: impl Fn(&TopicPartition) -> bool) {
        for commit in self.in_flight.iter_mut().chain(&mut self.next) {
            let gone = commit.offsets.extract_if(.., |partition, _| is_gone(partition)).last();
            commit.withdrawn = gone.map(|(partition, _)| partition).or(commit.withdrawn.take());
        }
    }

    pub(crate) fn take_unseen(&mut self) -> Option<Error> {
        self.unseen.take()
    }

    pub(crate) fn wake_at(&self, now: Instant) -> Option<Instant> {
        let next = self.next.as_ref().filter(|_| self.in_flight.is_none())?;
        let deadlines = next.origins.iter().map(|(_, deadline)| *deadline);
        deadlines.chain(self.retry_at.filter(|retry_at| *retry_at > now)).min()
    }

    fn finish(&mut self, commit: Commit, outcome: Result<()>) {
        let withdrawn =
            commit.withdrawn.as_ref().map_or(Ok(()), |gone| Err(Error::not_assigned(gone)));
        let outcome =
            outcome.and(withdrawn).map_err(|error| error.context("cannot commit offsets"));
        let mut is_owed = false;
        for (origin, _) in commit.origins {
            is_owed |= match origin {
                // A refusal will not pass by itself.
                Origin::Automatic => {
                    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Refused)
                }
                Origin::Background => true,
                Origin::Awaited(reply) => reply.send(outcome.clone()).is_err(),
            };
        }
        match outcome {
            Err(error) if is_owed => self.unseen = Some(error),
            Err(error) => tracing::warn!(%error, "a commit failed"),
            Ok(()) => {}
        }
    }
}

impl Commit {
    fn absorb(&mut self, later: Self) {
        self.offsets.extend(later.offsets);
        self.withdrawn = self.withdrawn.take().or(later.withdrawn);
        for (origin, deadline) in later.origins {
            let is_alike = |(other, _): &(Origin, _)| discriminant(other) == discriminant(&origin);
            if matches!(origin, Origin::Awaited(_)) || !self.origins.iter().any(is_alike) {
                self.origins.push((origin, deadline));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use klamm_protocol::{Environment, ResponseError};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn queue() -> (CommitQueue, Instant) {
        (
            CommitQueue::new(
                30 * SECOND,
                Backoff::new(SECOND / 2, SECOND / 2, &Environment::default()),
            ),
            Instant::now(),
        )
    }

    fn offsets(pairs: &[(i32, i64)]) -> Offsets {
        pairs
            .iter()
            .map(|&(partition, offset)| (TopicPartition::new("t", partition), offset.into()))
            .collect()
    }

    #[test]
    fn retried_commit_never_lands_after_a_later_one() {
        let (mut queue, now) = queue();
        queue.push(offsets(&[(0, 5), (1, 5)]), Origin::Background, now);
        queue.poll(now, true).unwrap();
        queue.push(offsets(&[(0, 9)]), Origin::Background, now);
        assert_eq!(queue.poll(now, true), None);

        queue.on_answer(Error::check(ResponseError::NotCoordinator.code()), now);
        assert_eq!(queue.poll(now + SECOND, true), Some(offsets(&[(0, 9), (1, 5)])));
    }

    #[test]
    fn empty_commit_waits_for_the_one_in_flight() {
        let (mut queue, now) = queue();
        queue.push(offsets(&[(0, 5)]), Origin::Background, now);
        queue.poll(now, true).unwrap();
        let (reply, mut outcome) = oneshot::channel();
        queue.push(Offsets::new(), Origin::Awaited(reply), now);
        queue.poll(now, true);
        assert!(outcome.try_recv().is_err());

        queue.on_answer(Ok(()), now);
        queue.poll(now, false);
        outcome.try_recv().unwrap().unwrap();
    }

    #[test]
    fn offset_of_a_partition_that_was_given_up_is_not_sent() {
        let (mut queue, now) = queue();
        queue.push(offsets(&[(0, 5), (1, 5)]), Origin::Background, now);
        queue.withdraw(|partition| partition.partition == 0);
        assert_eq!(queue.poll(now, true), Some(offsets(&[(1, 5)])));
        queue.on_answer(Ok(()), now);
        assert_eq!(queue.take_unseen().unwrap().kind(), ErrorKind::NotAssigned);
    }

    #[test]
    fn commit_has_its_own_time_however_long_an_earlier_one_has_waited() {
        let (mut queue, now) = queue();
        queue.push(offsets(&[(0, 5)]), Origin::Automatic, now);
        queue.push(offsets(&[(0, 9)]), Origin::Background, now + 29 * SECOND);
        assert_eq!(queue.poll(now + 31 * SECOND, true), Some(offsets(&[(0, 9)])));
    }

    #[test]
    fn failure_of_a_cancelled_commit_is_kept_for_the_program() {
        let (mut queue, now) = queue();
        queue.push(offsets(&[(0, 5)]), Origin::Awaited(oneshot::channel().0), now);
        assert_eq!(queue.poll(now + 30 * SECOND, false), None);
        assert_eq!(queue.take_unseen().unwrap().kind(), ErrorKind::TimedOut);
    }
}
