//! Reads a status off the consumer's state. The first cause that applies is the one given.

use std::sync::atomic::Ordering;
use std::time::Duration;

use klamm_protocol::ResponseError;
use tokio::time::Instant;

use super::snapshot::{HealthSnapshot, PartitionHealth, Status};
use crate::config::{ConsumerSettings, Isolation};
use crate::consumer::assignment::Assignment;
use crate::consumer::observation::{Standing, Watermarks};
use crate::consumer::partition::Partition;
use crate::consumer::shared::Shared;
use crate::topic::TopicPartition;

/// A partition that moved this lately counts as moving.
const MOVING: Duration = Duration::from_secs(1);

/// A leader that is silent for this long beyond a fetch's wait no longer vouches for the end.
const SILENCE: Duration = Duration::from_secs(5);

/// What the partitions of one snapshot have in common.
struct Scene<'a> {
    settings: &'a ConsumerSettings,
    is_program_asking: bool,
    is_buffer_full: bool,
    now: Instant,
}

pub(super) fn examine(shared: &Shared) -> HealthSnapshot {
    let mut state = shared.lock();
    let scene = Scene {
        settings: &shared.settings,
        is_program_asking: shared.pulse.is_waiting(),
        is_buffer_full: state.is_fetcher_starved,
        now: Instant::now(),
    };
    let partitions = state.assignment.partitions_mut();
    let partitions: Vec<_> =
        partitions.map(|(name, partition)| scene.row(name, partition)).collect();
    let has_left = shared.pulse.is_missed.load(Ordering::SeqCst);
    let status = if has_left || holds_up_handover(&state.assignment) {
        Status::WaitingForProgram
    } else {
        overall(&state.standing, &partitions)
    };
    HealthSnapshot { status, partitions }
}

/// Whether a partition that is changing hands has a record with the program.
fn holds_up_handover(assignment: &Assignment) -> bool {
    let mut frozen = assignment.partitions().iter().filter(|(_, partition)| partition.is_frozen);
    frozen.any(|(name, _)| assignment.is_lending_any(std::slice::from_ref(name)))
}

fn overall(standing: &Standing, partitions: &[PartitionHealth]) -> Status {
    let most_pressing = partitions.iter().map(|row| &row.status).min_by_key(|status| rank(status));
    match (most_pressing, &standing.failure) {
        (None, _) if !standing.is_subscribed => Status::NotSubscribed,
        (_, Some(error)) if standing.is_subscribed => Status::Failing(error.clone()),
        (None, _) if standing.is_joining => Status::Joining,
        (None, _) => Status::Unassigned,
        (Some(status), _) => status.clone(),
    }
}

/// Faults come first. Then one partition that moves outranks those that wait their turn.
fn rank(status: &Status) -> u8 {
    match status {
        Status::Failing(_) => 0,
        Status::NoLeader => 1,
        Status::Held { .. } => 2,
        Status::Joining | Status::Stopped | Status::NotSubscribed | Status::Unassigned => 3,
        Status::Moving => 4,
        Status::WaitingForProgram => 5,
        Status::BehindTransaction { .. } => 6,
        Status::Fetching => 7,
        Status::Paused => 8,
        Status::CaughtUp => 9,
    }
}

impl Scene<'_> {
    fn row(&self, name: &TopicPartition, partition: &mut Partition) -> PartitionHealth {
        let position = partition.review(self.now);
        let status = self.status(partition, position);
        let seen = &partition.observation;
        PartitionHealth {
            partition: name.clone(),
            status,
            position,
            high_watermark: seen.watermarks.map(|watermarks| watermarks.high),
            lag: seen.lag(),
            stalled_for: seen.stalled_for(self.now),
        }
    }

    fn status(&self, partition: &mut Partition, position: Option<i64>) -> Status {
        let is_moving = partition.observation.has_moved_within(MOVING, self.now);
        let unfinished = partition.ledger.as_mut().map_or(0, |ledger| ledger.outstanding());
        // A program that asks for more has finished all that it was lent, so the rest is owned.
        let is_held = unfinished > 0
            && (self.is_program_asking
                || partition.ledger.as_ref().is_some_and(|ledger| ledger.is_overtaken()));
        match (&partition.observation.failure, position) {
            _ if partition.is_frozen => Status::Joining,
            (_, Some(offset)) if is_held && !is_moving => Status::Held { offset },
            _ if partition.is_paused => Status::Paused,
            (Some(error), _) => match error.response_error() {
                Some(ResponseError::LeaderNotAvailable) => Status::NoLeader,
                _ => Status::Failing(error.clone()),
            },
            (None, Some(position)) if let Some(status) = self.at_end(partition, position) => status,
            _ if is_moving => Status::Moving,
            _ if unfinished > 0 || partition.ready_items > 0 || self.is_buffer_full => {
                Status::WaitingForProgram
            }
            _ => Status::Fetching,
        }
    }

    fn at_end(&self, partition: &Partition, position: i64) -> Option<Status> {
        let seen = &partition.observation;
        let is_fresh = seen.was_heard_within(self.settings.fetch_max_wait + SILENCE, self.now);
        let Watermarks { high, stable } = seen.watermarks.filter(|_| is_fresh)?;
        if position >= high {
            return Some(Status::CaughtUp);
        }
        let is_behind = self.settings.isolation == Isolation::ReadCommitted && position >= stable;
        is_behind.then_some(Status::BehindTransaction { offset: stable })
    }
}
