//! Turns what was read of groups and logs into lag. It does no I/O and reads no clock.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::search::{Findings, FirstRecord};
use super::{GroupLag, LagStatus, PartitionLag};
use crate::admin::GroupDescription;
use crate::cluster::CommittedOffset;
use crate::error::{ErrorCode, ErrorKind, Result};
use crate::topic::TopicPartition;

/// What a coordinator said of a group.
#[derive(Debug)]
pub(super) struct GroupReading {
    pub(super) group: String,
    pub(super) description: Result<GroupDescription>,
    pub(super) commits: Result<BTreeMap<TopicPartition, CommittedOffset>>,
}

impl GroupReading {
    /// The partitions that the group has committed in or is assigned, with its commit in each.
    pub(super) fn partitions(&self) -> BTreeMap<TopicPartition, Option<i64>> {
        let Ok(commits) = &self.commits else { return BTreeMap::new() };
        let assigned = self.owners().into_keys().map(|partition| (partition.clone(), None));
        assigned.chain(commits.iter().map(|(p, commit)| (p.clone(), Some(commit.offset)))).collect()
    }

    fn owners(&self) -> BTreeMap<&TopicPartition, usize> {
        let members = self.description.iter().flat_map(|group| group.members.iter().enumerate());
        let owned = members.flat_map(|(index, member)| {
            member.assignment.iter().flatten().map(move |partition| (partition, index))
        });
        owned.collect()
    }
}

/// What a leader said of a partition.
#[derive(Debug, Default)]
pub(super) struct Log {
    pub(super) start: i64,
    pub(super) stable_end: i64,
    pub(super) end: i64,
    pub(super) compacted: bool,
    /// The first record from each of [`places`](Self::places) on.
    pub(super) first_records: Findings,
    /// The first that is not aborted, from each of [`doubtful_places`](Self::doubtful_places) on.
    pub(super) first_committed: Findings,
}

pub(super) type Logs = BTreeMap<TopicPartition, Result<Log>>;

impl Log {
    /// The offsets whose first record matters: where groups go on, and where a transaction is open.
    pub(super) fn places(&self, commits: &BTreeSet<i64>) -> BTreeSet<i64> {
        let places = commits.iter().chain([&self.stable_end]).map(|&at| at.max(self.start));
        places.filter(|place| *place < self.end).collect()
    }

    /// Those places whose first record belongs to a transaction that has ended, one way or the other.
    pub(super) fn doubtful_places(&self) -> BTreeSet<i64> {
        let is_doubtful = |first: FirstRecord| {
            first.transactional_producer.is_some() && first.offset < self.stable_end
        };
        let places = self.first_records.keys().copied();
        places.filter(|place| self.first_record(*place).is_some_and(is_doubtful)).collect()
    }

    fn first_record(&self, from: i64) -> Option<FirstRecord> {
        *self.first_records.get(&from)?.as_ref().ok()?
    }

    fn holder(&self) -> Option<i64> {
        self.first_record(self.stable_end.max(self.start))?.transactional_producer
    }

    /// The status of a group whose next record, from the offset `from` on, is `first`.
    fn status_before(&self, from: i64, first: FirstRecord) -> LagStatus {
        let all_aborted = matches!(self.first_committed.get(&from), Some(Ok(None)));
        let at_stable_end = from <= self.stable_end && first.offset >= self.stable_end;
        match self.holder() {
            Some(_) if all_aborted || at_stable_end => LagStatus::OpenTransaction,
            _ if all_aborted => LagStatus::AbortedOnly,
            _ => LagStatus::Ok,
        }
    }
}

pub(super) fn group_lag(reading: GroupReading, logs: &Logs, now_ms: i64) -> GroupLag {
    let (commits, owners) = (reading.partitions(), reading.owners());
    let topics: BTreeSet<_> = commits.keys().map(|partition| &partition.topic).collect();
    let rows = topics.into_iter().flat_map(|topic| {
        let whole = |number| TopicPartition::new(topic.clone(), number);
        logs.range(whole(i32::MIN)..=whole(i32::MAX))
    });
    let mut partitions: Vec<_> = rows
        // Another group's commit in a partition that is gone is not this group's concern.
        .filter(|(partition, log)| commits.contains_key(partition) || !is_gone(log))
        .map(|(partition, log)| PartitionLag {
            owner: owners.get(partition).copied(),
            ..partition_lag(partition, commits.get(partition).copied().flatten(), log, now_ms)
        })
        .collect();
    partitions.sort_by_key(|row| Reverse(badness(row.status, row.age, row.lag)));

    // Kinds of group that cannot be described, such as those of Kafka Streams, have offsets too.
    let undescribed = reading.description.as_ref().err().filter(|error| {
        partitions.is_empty() || error.code() != Some(ErrorCode::GROUP_ID_NOT_FOUND)
    });
    let error = reading.commits.as_ref().err().or(undescribed).cloned();
    let telling = partitions.iter().filter(|row| {
        row.status != LagStatus::Uncommitted || row.available().is_some_and(|count| count > 0)
    });
    let statuses = telling.map(|row| row.status).chain(error.iter().map(|_| LagStatus::Error));
    let lags = partitions.iter().filter_map(|row| row.lag).filter(|lag| *lag >= 0);
    let (state, members) = reading.description.ok().map(|g| (g.state, g.members)).unzip();
    GroupLag {
        group: reading.group,
        state,
        members,
        lag: lags.reduce(i64::saturating_add),
        age: partitions.iter().filter_map(|row| row.age).max(),
        status: statuses.max().unwrap_or(LagStatus::Ok),
        error,
        partitions,
    }
}

pub(super) fn worst_groups_first(mut groups: Vec<GroupLag>) -> Vec<GroupLag> {
    groups.sort_by_key(|group| Reverse(badness(group.status, group.age, group.lag)));
    groups
}

/// Faults come first. Then age counts, so that a partition that is stuck on a few records outranks
/// a busy one; but only in whole minutes, as healthy ages differ by a commit interval.
fn badness(status: LagStatus, age: Option<Duration>, lag: Option<i64>) -> impl Ord {
    let fault = (status >= LagStatus::Expired).then_some(status);
    (fault, age.unwrap_or_default().as_secs() / 60, lag)
}

fn is_gone(log: &Result<Log>) -> bool {
    log.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownTopic)
}

fn partition_lag(
    partition: &TopicPartition,
    committed: Option<i64>,
    log: &Result<Log>,
    now_ms: i64,
) -> PartitionLag {
    let known = log.as_ref().ok();
    let row = PartitionLag {
        partition: partition.clone(),
        start: known.map(|log| log.start),
        committed,
        stable_end: known.map(|log| log.stable_end),
        end: known.map(|log| log.end),
        lag: None,
        is_upper_bound: known.is_some_and(|log| log.compacted),
        expired: None,
        age: None,
        age_error: None,
        held_by_producer: known.and_then(Log::holder),
        owner: None,
        status: LagStatus::Error,
        error: log.as_ref().err().cloned(),
    };
    match (known, committed) {
        (None, _) => row,
        (Some(_), None) => PartitionLag { status: LagStatus::Uncommitted, ..row },
        (Some(log), Some(committed)) if committed > log.end => {
            PartitionLag { lag: Some(log.end - committed), status: LagStatus::Ahead, ..row }
        }
        (Some(log), Some(committed)) => behind(row, committed, log, now_ms),
    }
}

fn behind(mut row: PartitionLag, committed: i64, log: &Log, now_ms: i64) -> PartitionLag {
    let from = committed.max(log.start);
    row.lag = Some(log.end - from);
    row.expired = Some(from - committed);
    row.status = LagStatus::Ok;
    match log.first_records.get(&from) {
        None | Some(Ok(None)) => (row.lag, row.age) = (Some(0), Some(Duration::ZERO)),
        Some(Ok(Some(first))) => {
            let since = |time: i64| now_ms.saturating_sub(time).try_into().unwrap_or(0);
            row.age = first.timestamp.map(|time| Duration::from_millis(since(time)));
            row.status = log.status_before(from, *first);
        }
        Some(Err(error)) => row.age_error = Some(error.clone()),
    }
    if from > committed {
        row.status = LagStatus::Expired;
    }
    row
}

#[cfg(test)]
mod tests;
