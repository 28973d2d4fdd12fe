//! The one queue that all of a consumer's commits pass through, as a state machine.
//!
//! One commit is in flight at a time, and those that come meanwhile merge into the next, where the
//! later offset of a partition wins. So no older offset can land last, and the queue stays short.

use std::collections::BTreeMap;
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

#[derive(Debug)]
struct Commit {
    offsets: Offsets,
    replies: Vec<oneshot::Sender<Result<()>>>,
    is_background: bool,
    deadline: Instant,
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
        let commit = self.next.get_or_insert_with(|| Commit::new(now + self.timeout));
        commit.offsets.extend(offsets);
        match origin {
            Origin::Automatic => {}
            Origin::Background => commit.is_background = true,
            Origin::Awaited(reply) => commit.replies.push(reply),
        }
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
        if let Some(empty) = self.next.take_if(|next| next.offsets.is_empty()) {
            self.finish(empty, Ok(()));
        } else if let Some(mut late) = self.next.take_if(|next| now >= next.deadline) {
            let cause = late.last_error.take();
            let cause = cause
                .unwrap_or_else(|| Error::new(ErrorKind::TimedOut, "the group is rebalancing"));
            self.finish(late, Err(cause.gave_up(self.timeout)));
        } else if may_send && self.retry_at.is_none_or(|retry_at| now >= retry_at) {
            self.in_flight = self.next.take();
        }
        self.in_flight.as_ref().map(|commit| commit.offsets.clone())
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
        Some(
            self.retry_at
                .filter(|retry_at| *retry_at > now)
                .map_or(next.deadline, |at| at.min(next.deadline)),
        )
    }

    fn finish(&mut self, commit: Commit, outcome: Result<()>) {
        let withdrawn =
            commit.withdrawn.as_ref().map_or(Ok(()), |gone| Err(Error::not_assigned(gone)));
        let outcome =
            outcome.and(withdrawn).map_err(|error| error.context("cannot commit offsets"));
        // A refusal will not pass by itself, so even an automatic commit's must be heard.
        let is_lasting = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Refused);
        let mut is_owed = commit.is_background || (is_lasting && commit.replies.is_empty());
        for reply in commit.replies {
            is_owed |= reply.send(outcome.clone()).is_err();
        }
        match outcome {
            Err(error) if is_owed => self.unseen = Some(error),
            Err(error) => tracing::warn!(%error, "a commit failed"),
            Ok(()) => {}
        }
    }
}

impl Commit {
    fn new(deadline: Instant) -> Self {
        Self {
            offsets: Offsets::new(),
            replies: Vec::new(),
            is_background: false,
            deadline,
            last_error: None,
            withdrawn: None,
        }
    }

    fn absorb(&mut self, later: Self) {
        self.offsets.extend(later.offsets);
        self.replies.extend(later.replies);
        self.is_background |= later.is_background;
        self.withdrawn = self.withdrawn.take().or(later.withdrawn);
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
    fn failure_of_a_cancelled_commit_is_kept_for_the_program() {
        let (mut queue, now) = queue();
        queue.push(offsets(&[(0, 5)]), Origin::Awaited(oneshot::channel().0), now);
        assert_eq!(queue.poll(now + 30 * SECOND, false), None);
        assert_eq!(queue.take_unseen().unwrap().kind(), ErrorKind::TimedOut);
    }
}
