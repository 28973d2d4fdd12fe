//! One assigned partition: where it is fetched from next, and whether it may be.

use std::time::Duration;

use klamm_protocol::Uuid;
use tokio::time::Instant;

use super::ledger::Ledger;
use super::observation::Observation;
use super::source::Source;
use crate::cluster::{CommittedOffset, Route};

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

/// What a leader says of a position that was reached under an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Validity {
    Intact,
    /// Its log has other records from `offset` on. The one before is of `record_epoch`.
    CutAt {
        offset: i64,
        record_epoch: i32,
    },
    UnknownEpoch,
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
    /// The leader epoch of the record before the offset in `need`, if it is known.
    pub(super) record_epoch: Option<i32>,
    /// The epoch of a leader whose log is known to hold all that was fetched.
    pub(super) validated_in: Option<i32>,
    pub(super) source: Source,
    pub(super) activity: Activity,
    /// `None` until it has a position.
    pub(super) ledger: Option<Ledger>,
    pub(super) is_paused: bool,
    /// Held back while the rebalance listener has it.
    pub(super) is_frozen: bool,
    /// Whether it came into being after the consumer subscribed.
    pub(super) is_newborn: bool,
    /// The topic that `need` is an offset in. Nil if unknown.
    topic_id: Uuid,
    /// The topic that the ledger's offsets are in.
    delivered_topic_id: Uuid,
    /// How many of the things that are ready for the program are this partition's.
    pub(super) ready_items: usize,
    /// Since when no attempt for it has succeeded.
    pub(super) failing_since: Option<Instant>,
    /// When it last gave records, by a counter. Those that waited longest go first in a fetch.
    pub(super) served: u64,
    pub(super) observation: Observation,

    ahead_since: Option<Instant>,
    first_need: Need,
}

impl Partition {
    pub(super) fn new(course: Course, has_group: bool) -> Self {
        let first_need = if has_group {
            Need::CommittedOffset
        } else {
            Need::Reset(ResetCause::NothingCommitted)
        };
        Self {
            course,
            need: first_need,
            record_epoch: None,
            validated_in: None,
            source: Source::Leader,
            activity: Activity::Idle,
            ledger: None,
            is_paused: false,
            is_frozen: false,
            is_newborn: false,
            topic_id: Uuid::nil(),
            served: 0,
            observation: Observation::default(),
            delivered_topic_id: Uuid::nil(),
            ready_items: 0,
            failing_since: None,
            ahead_since: None,
            first_need,
        }
    }

    pub(super) fn start_at(&mut self, start: CommittedOffset) {
        self.need = Need::RecordsAt(start.offset);
        (self.record_epoch, self.validated_in) = (start.leader_epoch, None);
        self.ledger = Some(Ledger::at(start));
    }

    /// Puts it at an offset that the program chose, in whichever topic now has its name.
    pub(super) fn seek(&mut self, offset: i64) {
        self.start_at(offset.into());
        self.delivered_topic_id = Uuid::nil();
    }

    /// An offset in a topic of the same name and another id would skip or misread records.
    pub(super) fn notice_topic_id(&mut self, id: Uuid) {
        if id.is_nil() || id == self.topic_id {
            return;
        }
        match self.need {
            Need::RecordsAt(offset)
            | Need::Reset(ResetCause::OutOfRange(offset) | ResetCause::Recreated(offset))
                if !self.topic_id.is_nil() =>
            {
                self.need = Need::Reset(ResetCause::Recreated(offset));
            }
            _ => self.delivered_topic_id = id,
        }
        self.topic_id = id;
    }

    /// The program has been told of a jump, so a rewind no longer goes back before it.
    pub(super) fn confirm_jump(&mut self) {
        (self.delivered_topic_id, self.validated_in) = (self.topic_id, None);
    }

    /// What may be committed, once it has a position.
    pub(super) fn finished(&mut self) -> Option<CommittedOffset> {
        let finished = self.ledger.as_mut()?.finished().clone();
        Some(CommittedOffset { topic_id: self.delivered_topic_id, ..finished })
    }

    /// Whether its position comes from a later leader than `route`'s, which would call it out of
    /// range. Metadata gets only so long to catch up, since an offset may be another cluster's.
    pub(super) fn is_ahead_of(&mut self, route: &Route, now: Instant) -> bool {
        const PATIENCE: Duration = Duration::from_secs(10);
        let is_ahead =
            self.record_epoch.is_some_and(|epoch| (0..epoch).contains(&route.leader_epoch));
        self.ahead_since = is_ahead.then(|| self.ahead_since.unwrap_or(now));
        self.ahead_since.is_some_and(|since| now < since + PATIENCE)
    }

    /// The epoch to ask the leader about before a fetch, if it may have cut the log since.
    pub(super) fn epoch_to_validate(&self, route: &Route) -> Option<i32> {
        let is_validated = self.validated_in == Some(route.leader_epoch);
        self.record_epoch.filter(|epoch| !is_validated && *epoch < route.leader_epoch)
    }

    /// Starts a new course, just after what has been delivered.
    pub(super) fn rewind(&mut self, course: Course) {
        (self.course, self.topic_id) = (course, self.delivered_topic_id);
        self.activity = Activity::Idle;
        self.record_epoch = self.ledger.as_ref().and_then(Ledger::delivered_epoch);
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

    /// Brings the observation up to date, and gives the offset of the first unfinished record.
    pub(super) fn review(&mut self, now: Instant) -> Option<i64> {
        let position = self.ledger.as_mut().map(|ledger| ledger.finished().offset);
        self.observation.review(position, now);
        position
    }

    /// Notes a failure, and tells whether `patience` has passed without success since that was last so.
    pub(super) fn is_stalled(&mut self, now: Instant, patience: Duration) -> bool {
        let is_stalled = now >= *self.failing_since.get_or_insert(now) + patience;
        self.failing_since.take_if(|_| is_stalled).is_some()
    }
}
