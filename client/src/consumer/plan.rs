//! Decides what to ask brokers next: positions for partitions that lack one, a check of those whose
//! leader is new, and a fetch for each idle broker while the buffer has room.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::assignment::{Assignment, Ticket};
use super::partition::{Activity, Need, Partition, ResetCause};
use crate::cluster::{Metadata, NodeId, OffsetQuery, Route};
use crate::config::{ConsumerSettings, OffsetReset};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// For each broker with a fetch in flight, the bytes that it may bring.
pub(super) type InFlight = BTreeMap<NodeId, usize>;

/// What a plan is made from, besides the partitions.
pub(super) struct Situation<'a> {
    pub(super) metadata: &'a Metadata,
    pub(super) in_flight: &'a InFlight,
    pub(super) settings: &'a ConsumerSettings,
    pub(super) now: Instant,
    /// Milliseconds since the Unix epoch.
    pub(super) now_ms: i64,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) committed: Vec<Ticket>,
    pub(super) resets: Vec<(Ticket, OffsetQuery)>,
    /// For each leader, positions with the leader epoch of the record before them.
    pub(super) validations: BTreeMap<NodeId, Vec<(Want, i32)>>,
    pub(super) fetches: Vec<Fetch>,
    /// Whether a fetch is held back for want of room.
    pub(super) is_starved: bool,
    /// Whether a partition's leader is unknown.
    pub(super) lacks_route: bool,
    pub(super) wake_at: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Fetch {
    pub(super) node: NodeId,
    pub(super) wants: Vec<Want>,
    pub(super) max_bytes: usize,
    /// Whether the broker is to serve its partitions itself, wherever the consumer runs.
    pub(super) shuns_followers: bool,
}

/// A partition's part in a request.
#[derive(Debug)]
pub(super) struct Want {
    pub(super) ticket: Ticket,
    pub(super) route: Route,
    pub(super) offset: i64,
}

type Fetchable<'a> = BTreeMap<NodeId, Vec<(&'a mut Partition, Want)>>;

impl Plan {
    /// Plans, and marks the partitions in the plan as being asked for.
    pub(super) fn make(assignment: &mut Assignment, situation: &Situation<'_>) -> Self {
        let (mut plan, now) = (Self::default(), situation.now);
        let buffered_bytes = assignment.buffered_bytes();
        let (mut fetchable, mut failed) = (Fetchable::new(), Vec::new());
        for (name, partition) in assignment.partitions_mut() {
            if partition.is_due(now) {
                let course = partition.course;
                if let Err(error) = plan.add(name, partition, &mut fetchable, situation) {
                    failed.push((Ticket { partition: name.clone(), course }, error));
                }
            } else if let Activity::RestingUntil(until) = partition.activity
                && until > now
            {
                plan.wake_at = Some(plan.wake_at.map_or(until, |wake_at| wake_at.min(until)));
            }
        }
        plan.add_fetches(fetchable, buffered_bytes, situation);
        for (ticket, error) in failed {
            assignment.on_failure(ticket, error, now, now);
        }
        plan
    }

    /// Adds what a partition needs, unless that is a fetch, which has to find room first.
    fn add<'a>(
        &mut self,
        name: &TopicPartition,
        partition: &'a mut Partition,
        fetchable: &mut Fetchable<'a>,
        situation: &Situation<'_>,
    ) -> Result<()> {
        let route = situation.metadata.route(name).inspect_err(|_| self.lacks_route = true)?;
        partition.notice_topic_id(route.topic_id);
        let course = partition.course;
        let ticket = || Ticket { partition: name.clone(), course };
        match (partition.need, partition.epoch_to_validate(&route)) {
            (Need::CommittedOffset, _) => self.committed.push(ticket()),
            (Need::Reset(cause), _) => {
                let query = reset_query(name, cause, partition.is_newborn, situation)?;
                self.resets.push((ticket(), query));
            }
            (Need::RecordsAt(_), _) if partition.is_ahead_of(&route, situation.now) => {
                self.lacks_route = true;
                return Err(Error::new(
                    ErrorKind::Connection,
                    "its leader has changed, and the new one is not known yet",
                ));
            }
            (Need::RecordsAt(offset), Some(epoch)) => {
                let want = Want { ticket: ticket(), route, offset };
                self.validations.entry(route.leader).or_default().push((want, epoch));
            }
            (Need::RecordsAt(offset), None) => {
                // Brokers serve the fetch only in this epoch.
                partition.validated_in = Some(route.leader_epoch);
                let node = partition.source.node(&route, situation.now);
                if !situation.in_flight.contains_key(&node) {
                    let want = Want { ticket: ticket(), route, offset };
                    fetchable.entry(node).or_default().push((partition, want));
                }
                return Ok(());
            }
        }
        partition.activity = Activity::Asking;
        Ok(())
    }

    fn add_fetches(
        &mut self,
        fetchable: Fetchable<'_>,
        buffered_bytes: usize,
        Situation { in_flight, settings, .. }: &Situation<'_>,
    ) {
        let buffer_bytes = settings.fetch_buffer_bytes_or_default();
        let mut free_bytes =
            buffer_bytes.saturating_sub(buffered_bytes + in_flight.values().sum::<usize>());
        // Half the buffer is for fetches in flight, so that the other half can be read meanwhile.
        let brokers = (fetchable.len() + in_flight.len()).max(1);
        let max_bytes = (buffer_bytes / 2 / brokers).clamp(1, settings.fetch_max_bytes);
        let mut brokers: Vec<_> = fetchable.into_iter().collect();
        brokers.sort_by_cached_key(|(_, wants)| {
            wants.iter().map(|(partition, _)| partition.served).max()
        });
        for (node, mut wants) in brokers {
            let Some(left) = free_bytes.checked_sub(max_bytes) else {
                self.is_starved = true;
                break;
            };
            free_bytes = left;
            // Brokers fill a response in the request's order, and take turns within a session.
            wants.sort_by_key(|(partition, _)| partition.served);
            wants.iter_mut().for_each(|(partition, _)| partition.activity = Activity::Asking);
            let shuns_followers = wants.iter().any(|(p, _)| p.source.shuns_followers());
            let wants = wants.into_iter().map(|(_, want)| want).collect();
            self.fetches.push(Fetch { node, wants, max_bytes, shuns_followers });
        }
    }
}

fn reset_query(
    name: &TopicPartition,
    cause: ResetCause,
    is_newborn: bool,
    situation: &Situation<'_>,
) -> Result<OffsetQuery> {
    let no_offset = |why| {
        Error::new(
            ErrorKind::NoOffset,
            format!("{why}, and auto.offset.reset is none; seek to go on"),
        )
    };
    match (situation.settings.offset_reset, cause) {
        (OffsetReset::None, ResetCause::NothingCommitted) => {
            Err(no_offset(format!("{name} has no committed offset")))
        }
        (OffsetReset::None, ResetCause::OutOfRange(offset) | ResetCause::Recreated(offset)) => {
            Err(no_offset(format!("offset {offset} is not in {name}")))
        }
        (OffsetReset::Latest, ResetCause::OutOfRange(_)) => Ok(OffsetQuery::Latest),
        (OffsetReset::Latest, ResetCause::NothingCommitted) if !is_newborn => {
            Ok(OffsetQuery::Latest)
        }
        (OffsetReset::ByDuration(age), _) => {
            let age_ms = age.as_millis().try_into().unwrap_or(i64::MAX);
            Ok(OffsetQuery::Timestamp(situation.now_ms.saturating_sub(age_ms)))
        }
        _ => Ok(OffsetQuery::Earliest),
    }
}
