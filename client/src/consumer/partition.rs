//! One assigned partition: where it is fetched from next, and whether it may be.

use klamm_protocol::Uuid;
use tokio::time::Instant;

use super::ledger::Ledger;
use crate::cluster::{Backoff, CommittedOffset};

/// Names one course of a partition. A seek, pause or revocation starts another, and every answer
/// or buffered record that belongs to an earlier one is dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) struct Course(pub(super) u64);

/// What a partition needs from a broker next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    CommittedOffset,
    Reset(ResetCause),
    RecordsAt(i64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ResetCause {
    NothingCommitted,
    /// This offset is no longer, or not yet, in the log.
    OutOfRange(i64),
    /// The topic was deleted and made again, when the partition was at this offset.
    Recreated(i64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Idle,
    Asking,
    RestingUntil(Instant),
    /// Nothing more is asked until the program has seen an error.
    Reporting,
}

#[derive(Debug)]
pub(super) struct Partition {
    pub(super) course: Course,
    pub(super) need: Need,
    pub(super) activity: Activity,
    /// `None` until it has a position.
    pub(super) ledger: Option<Ledger>,
    pub(super) is_paused: bool,
    /// Held back while the rebalance listener has it.
    pub(super) is_frozen: bool,
    /// Whether it came into being after the consumer subscribed.
    pub(super) is_newborn: bool,
    /// The topic that its position is in. Nil if unknown.
    pub(super) topic_id: Uuid,
    /// When it last gave records, by a counter. Those that waited longest go first in a fetch.
    pub(super) served: u64,
    pub(super) backoff: Backoff,
    first_need: Need,
}

impl Partition {
    pub(super) fn new(course: Course, has_group: bool, backoff: Backoff) -> Self {
        let first_need = if has_group {
            Need::CommittedOffset
        } else {
            Need::Reset(ResetCause::NothingCommitted)
        };
        Self {
            course,
            need: first_need,
            activity: Activity::Idle,
            ledger: None,
            is_paused: false,
            is_frozen: false,
            is_newborn: false,
            topic_id: Uuid::nil(),
            served: 0,
            backoff,
            first_need,
        }
    }

    pub(super) fn start_at(&mut self, start: CommittedOffset) {
        self.need = Need::RecordsAt(start.offset);
        self.ledger = Some(Ledger::at(start));
    }

    /// Starts a new course, just after what has been delivered.
    pub(super) fn rewind(&mut self, course: Course) {
        self.course = course;
        self.activity = Activity::Idle;
        self.need = self
            .ledger
            .as_ref()
            .map_or(self.first_need, |ledger| Need::RecordsAt(ledger.delivered()));
    }

    /// Whether to ask a broker for what it needs. A paused partition still finds its position.
    pub(super) fn is_due(&self, now: Instant) -> bool {
        let is_free = match self.activity {
            Activity::Idle => true,
            Activity::RestingUntil(until) => now >= until,
            Activity::Asking | Activity::Reporting => false,
        };
        is_free && !self.is_frozen && !(self.is_paused && self.ledger.is_some())
    }

    pub(super) fn rest(&mut self, now: Instant) {
        self.activity = Activity::RestingUntil(now + self.backoff.next_pause());
    }
}
