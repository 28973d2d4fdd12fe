//! Decides what to ask brokers next: positions for partitions that lack one, and a fetch for each
//! idle leader while the buffer has room.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::assignment::{Assignment, Ticket};
use super::fetch::Want;
use super::partition::{Activity, Need, Partition, ResetCause};
use crate::cluster::{Metadata, NodeId, OffsetQuery};
use crate::config::{ConsumerSettings, OffsetReset};
use crate::error::{Error, ErrorKind};
use crate::topic::TopicPartition;

/// For each broker with a fetch in flight, the bytes that it may bring.
pub(super) type InFlight = BTreeMap<NodeId, usize>;

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) committed: Vec<Ticket>,
    pub(super) resets: Vec<(Ticket, OffsetQuery)>,
    pub(super) fetches: Vec<(NodeId, Vec<Want>)>,
    /// The most that each of the fetches may bring.
    pub(super) fetch_bytes: usize,
    /// Whether a fetch is held back for want of room.
    pub(super) is_starved: bool,
    /// Whether a partition's leader is unknown.
    pub(super) lacks_route: bool,
    pub(super) wake_at: Option<Instant>,
}

impl Plan {
    /// Plans, and marks the partitions in the plan as being asked for.
    pub(super) fn make(
        assignment: &mut Assignment,
        metadata: &Metadata,
        in_flight: &InFlight,
        settings: &ConsumerSettings,
        now: Instant,
    ) -> Self {
        let (mut plan, buffer_bytes) = (Self::default(), settings.fetch_buffer_bytes_or_default());
        let mut free_bytes = buffer_bytes
            .saturating_sub(assignment.buffered_bytes() + in_flight.values().sum::<usize>());
        let mut by_leader = BTreeMap::<NodeId, Vec<(&mut Partition, Want)>>::new();
        let mut failed = Vec::new();
        for (name, partition) in assignment.partitions_mut() {
            if !partition.is_due(now) {
                if let Activity::RestingUntil(until) = partition.activity
                    && until > now
                {
                    plan.wake_at = Some(plan.wake_at.map_or(until, |wake_at| wake_at.min(until)));
                }
                continue;
            }
            let route = match metadata.route(name) {
                Ok(route) => route,
                Err(error) => {
                    plan.lacks_route = true;
                    failed.push((
                        Ticket { partition: name.clone(), course: partition.course },
                        error,
                    ));
                    continue;
                }
            };
            partition.notice_topic_id(route.topic_id);
            let ticket = || Ticket { partition: name.clone(), course: partition.course };
            match partition.need {
                Need::RecordsAt(_) if in_flight.contains_key(&route.leader) => continue,
                Need::RecordsAt(offset) => {
                    let want = Want { ticket: ticket(), route, offset };
                    by_leader.entry(route.leader).or_default().push((partition, want));
                    continue;
                }
                Need::CommittedOffset => plan.committed.push(ticket()),
                Need::Reset(cause) => {
                    match reset_query(name, cause, partition.is_newborn, settings.offset_reset) {
                        Ok(query) => plan.resets.push((ticket(), query)),
                        Err(error) => failed.push((ticket(), error)),
                    }
                }
            }
            partition.activity = Activity::Asking;
        }

        // Half the buffer is for fetches in flight, so that the other half can be read meanwhile.
        let leaders = (by_leader.len() + in_flight.len()).max(1);
        plan.fetch_bytes = (buffer_bytes / 2 / leaders).clamp(1, settings.fetch_max_bytes);
        let mut leaders: Vec<_> = by_leader.into_iter().collect();
        leaders.sort_by_cached_key(|(_, wants)| {
            wants.iter().map(|(partition, _)| partition.served).max()
        });
        for (leader, mut wants) in leaders {
            let Some(left) = free_bytes.checked_sub(plan.fetch_bytes) else {
                plan.is_starved = true;
                break;
            };
            free_bytes = left;
            // Brokers fill a response in the request's order.
            wants.sort_by_key(|(partition, _)| partition.served);
            wants.iter_mut().for_each(|(partition, _)| partition.activity = Activity::Asking);
            plan.fetches.push((leader, wants.into_iter().map(|(_, want)| want).collect()));
        }
        failed
            .into_iter()
            .for_each(|(ticket, error)| assignment.on_failure(ticket, error, now, now));
        plan
    }
}

fn reset_query(
    name: &TopicPartition,
    cause: ResetCause,
    is_newborn: bool,
    policy: OffsetReset,
) -> Result<OffsetQuery, Error> {
    let no_offset = |why| {
        Error::new(
            ErrorKind::NoOffset,
            format!("{why}, and auto.offset.reset is none; seek to go on"),
        )
    };
    match (policy, cause) {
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
        _ => Ok(OffsetQuery::Earliest),
    }
}
