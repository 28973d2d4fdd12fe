//! A transactional producer's dealings with its coordinator, as a state machine.
//!
//! A commit whose outcome is unknown is only ever sent again: it is never reported as a success,
//! and never turned into an abort.

use klamm_protocol::ResponseError;

use crate::error::{Error, ErrorKind, Result};
use crate::producer::Identity;

/// The two protocols of KIP-890.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    /// The producer adds each partition, and keeps its epoch from one transaction to the next.
    First,
    /// Leaders add their partitions, and each transaction has an epoch of its own.
    Second,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Commit,
    Abort,
}

/// An identity, and the protocol to use it under.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Licence {
    pub(super) identity: Identity,
    pub(super) protocol: Protocol,
}

/// The request that must succeed before anything else can happen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Get a new epoch: the first, which fences older instances, or the one after this.
    Initialize(Option<Identity>),
    End(Licence, Verdict),
}

#[derive(Debug)]
pub(super) struct Machine {
    phase: Phase,
    /// How the last commit went, once that is known.
    outcome: Option<Result<()>>,
}

#[derive(Debug)]
enum Phase {
    NeedsEpoch(Option<Identity>),
    Ready(Licence),
    Ending {
        licence: Licence,
        verdict: Verdict,
        /// Whether an attempt got no clear answer, and so may have worked or may yet.
        is_in_doubt: bool,
    },
    Broken(Error),
}

impl Machine {
    pub(super) fn new() -> Self {
        Self { phase: Phase::NeedsEpoch(None), outcome: None }
    }

    pub(super) fn step(&self) -> Option<Step> {
        match self.phase {
            Phase::NeedsEpoch(current) => Some(Step::Initialize(current)),
            Phase::Ending { licence, verdict, .. } => Some(Step::End(licence, verdict)),
            Phase::Ready(_) | Phase::Broken(_) => None,
        }
    }

    /// What transactions run under, once no [`step`](Self::step) is left.
    pub(super) fn licence(&self) -> Result<Licence> {
        match &self.phase {
            Phase::Ready(licence) => Ok(*licence),
            Phase::Broken(error) => Err(error.clone()),
            _ => Err(Error::new(ErrorKind::Usage, "the last transaction has not ended")),
        }
    }

    /// Whether a commit has been decided on, and its outcome is not known yet.
    pub(super) fn is_committing(&self) -> bool {
        matches!(self.phase, Phase::Ending { verdict: Verdict::Commit, .. })
    }

    pub(super) fn outcome(&self) -> Option<&Result<()>> {
        self.outcome.as_ref()
    }

    /// Ends the open transaction: with a commit, unless something has doomed it. `is_started` is
    /// false only if the coordinator cannot have heard of it.
    pub(super) fn end(&mut self, doom: Option<Error>, is_started: bool, may_have_timed_out: bool) {
        let Phase::Ready(licence) = self.phase else { return };
        // A coordinator would take an abort for a retry, and hand back the epoch of a new instance.
        if let Some(doom) = doom.as_ref().filter(|doom| is_stale_epoch(doom) && !may_have_timed_out)
        {
            let fenced = fenced_if_so(doom.clone()).retriable(false);
            (self.outcome, self.phase) = (Some(Err(fenced.clone())), Phase::Broken(fenced));
            return;
        }
        let verdict = if doom.is_some() { Verdict::Abort } else { Verdict::Commit };
        self.outcome = doom.map(Err).or((!is_started).then_some(Ok(())));
        if is_started {
            self.phase = Phase::Ending { licence, verdict, is_in_doubt: false };
        }
    }

    pub(super) fn on_initialized(&mut self, answer: Result<Licence>) {
        match answer {
            Ok(licence) => self.phase = Phase::Ready(licence),
            Err(error) if error.is_retriable() => {}
            Err(error) => self.phase = Phase::Broken(fenced_if_so(error)),
        }
    }

    /// Takes the answer to an EndTxn, which under the second protocol has the next identity.
    pub(super) fn on_ended(&mut self, answer: Result<Option<Identity>>) {
        use ResponseError::*;
        let Phase::Ending { licence, verdict, ref mut is_in_doubt } = self.phase else { return };
        let error = match answer {
            Ok(next) => {
                // Without a new epoch, a late copy of the request, or of an aborted batch, could
                // land in the next transaction.
                let is_clean = verdict == Verdict::Commit && !*is_in_doubt;
                self.phase = match next {
                    Some(identity) => Phase::Ready(Licence { identity, ..licence }),
                    None if is_clean => Phase::Ready(licence),
                    None => Phase::NeedsEpoch(Some(licence.identity)),
                };
                self.outcome.get_or_insert(Ok(()));
                return;
            }
            Err(error) => error,
        };
        let is_unclear = matches!(error.kind(), ErrorKind::Connection | ErrorKind::TimedOut)
            || matches!(
                error.response_error(),
                Some(
                    UnknownServerError | RequestTimedOut | NotCoordinator | CoordinatorNotAvailable
                )
            );
        *is_in_doubt |= is_unclear;
        if is_unclear || error.is_retriable() {
            return;
        }
        let is_in_doubt = *is_in_doubt && verdict == Verdict::Commit;
        match error.response_error() {
            // The coordinator has no such transaction open. Had an earlier attempt committed it, it
            // would say so, unless it has forgotten the producer.
            Some(
                code @ (InvalidTxnState
                | TransactionAbortable
                | InvalidProducerIdMapping
                | UnknownProducerId),
            ) if !is_in_doubt || code == InvalidTxnState => {
                self.phase = Phase::NeedsEpoch(Some(licence.identity));
                self.outcome.get_or_insert(Err(error.aborting(true)));
            }
            _ => {
                let error = fenced_if_so(error);
                self.outcome = Some(Err(if is_in_doubt {
                    error.clone().perhaps_stored()
                } else {
                    error.clone()
                }));
                self.phase = Phase::Broken(error);
            }
        }
    }
}

fn is_stale_epoch(error: &Error) -> bool {
    matches!(
        error.response_error(),
        Some(ResponseError::InvalidProducerEpoch | ResponseError::ProducerFenced)
    )
}

fn fenced_if_so(error: Error) -> Error {
    if !is_stale_epoch(&error) {
        return error;
    }
    error
        .context("another producer has this transactional id, or a transaction timed out")
        .of_kind(ErrorKind::Fenced)
}

#[cfg(test)]
mod tests;
