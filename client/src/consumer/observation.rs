//! What the consumer's tasks note in passing, for health and metrics. No delivery depends on it.

use std::time::Duration;

use klamm_protocol::ResponseError;
use tokio::time::Instant;

use crate::error::Error;

/// A partition's ends, as a broker gave them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Watermarks {
    pub(super) high: i64,
    /// Where an open transaction begins, or else the high watermark.
    pub(super) stable: i64,
}

impl Watermarks {
    /// Takes a response's fields, in which -1 is unknown.
    pub(super) fn new(high: i64, stable: i64) -> Option<Self> {
        (high >= 0).then_some(Self { high, stable: if stable < 0 { high } else { stable } })
    }
}

/// Of one partition. Times are those of reviews, so that fetching and delivering read no clock.
#[derive(Debug, Default)]
pub(super) struct Observation {
    pub(super) watermarks: Option<Watermarks>,
    /// Why the last attempt for it failed, unless it succeeded.
    pub(super) failure: Option<Error>,
    has_news: bool,
    heard_at: Option<Instant>,
    position: Option<i64>,
    moved_at: Option<Instant>,
    stalled_since: Option<Instant>,
}

impl Observation {
    /// A broker has answered. A fetch session leaves out watermarks that have not changed.
    pub(super) fn hear(&mut self, watermarks: Option<Watermarks>) {
        (self.watermarks, self.has_news) = (watermarks.or(self.watermarks), true);
    }

    pub(super) fn review(&mut self, position: Option<i64>, now: Instant) {
        if std::mem::take(&mut self.has_news) {
            self.heard_at = Some(now);
        }
        let before = std::mem::replace(&mut self.position, position);
        if before.is_some() && before != position {
            self.moved_at = Some(now);
        }
        if before != position || self.lag() == Some(0) || self.stalled_since.is_none() {
            self.stalled_since = Some(now);
        }
    }

    pub(super) fn lag(&self) -> Option<i64> {
        Some(self.watermarks?.high.saturating_sub(self.position?).max(0))
    }

    pub(super) fn was_heard_within(&self, span: Duration, now: Instant) -> bool {
        self.heard_at.is_some_and(|at| now - at < span)
    }

    pub(super) fn has_moved_within(&self, span: Duration, now: Instant) -> bool {
        self.moved_at.is_some_and(|at| now - at < span)
    }

    pub(super) fn stalled_for(&self, now: Instant) -> Duration {
        now - self.stalled_since.unwrap_or(now)
    }
}

/// Where the consumer stands with its subscription and its group.
#[derive(Debug, Default)]
pub(super) struct Standing {
    pub(super) is_subscribed: bool,
    pub(super) is_joining: bool,
    /// Why the last request to the coordinator failed, unless it succeeded.
    pub(super) failure: Option<Error>,
}

/// Whether `error` is more than a coordinator's way of telling a member to join again.
pub(super) fn is_group_failure(error: &Error) -> bool {
    use ResponseError::*;
    !matches!(
        error.response_error(),
        Some(
            RebalanceInProgress
                | MemberIdRequired
                | UnknownMemberId
                | IllegalGeneration
                | FencedMemberEpoch
        )
    )
}
