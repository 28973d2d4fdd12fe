use klamm_protocol::ResponseError;

use super::*;
use crate::error::Error;

const NOW: i64 = 10_000_000;

fn record(offset: i64, age_ms: i64, producer: Option<i64>) -> Result<Option<FirstRecord>> {
    let timestamp = Some(NOW - age_ms);
    Ok(Some(FirstRecord { offset, timestamp, transactional_producer: producer }))
}

fn log(end: i64, first_records: impl Into<Findings>) -> Log {
    Log { stable_end: end, end, first_records: first_records.into(), ..Log::default() }
}

/// The lag of a group with these commits in the partitions of one topic.
fn lag(partitions: impl IntoIterator<Item = (Option<i64>, Result<Log>)>) -> GroupLag {
    let (mut commits, mut logs) = (BTreeMap::new(), Logs::new());
    for ((commit, log), number) in partitions.into_iter().zip(0..) {
        let partition = TopicPartition::new("t", number);
        commits.extend(commit.map(|commit| (partition.clone(), commit.into())));
        logs.insert(partition, log);
    }
    let description = Err(Error::refused(ResponseError::GroupIdNotFound, None));
    group_lag(GroupReading { group: "g".into(), description, commits: Ok(commits) }, &logs, NOW)
}

fn row(commit: i64, log: Log) -> PartitionLag {
    lag([(Some(commit), Ok(log))]).partitions.remove(0)
}

#[test]
fn markers_alone_are_no_lag() {
    let row = row(9, log(10, [(9, Ok(None))]));
    assert_eq!((row.lag, row.age, row.status), (Some(0), Some(Duration::ZERO), LagStatus::Ok));
}

#[test]
fn expired_records_are_counted_apart() {
    let row = row(2, Log { start: 6, ..log(10, [(6, record(6, 5, None))]) });
    assert_eq!((row.lag, row.expired, row.status), (Some(4), Some(4), LagStatus::Expired));
}

#[test]
fn commit_past_the_end_is_not_clamped_and_hides_no_other_lag() {
    let behind = log(3, [(0, record(0, 5, None))]);
    let group = lag([(Some(0), Ok(behind)), (Some(50), Ok(log(10, [])))]);
    assert_eq!((group.lag, group.status), (Some(3), LagStatus::Ahead));
    assert_eq!(group.partitions[0].lag, Some(-40));
}

#[test]
fn partition_without_a_commit_marks_the_group_only_if_it_has_records() {
    let status = |end| lag([(Some(0), Ok(log(0, []))), (None, Ok(log(end, [])))]).status;
    assert_eq!([status(0), status(1)], [LagStatus::Ok, LagStatus::Uncommitted]);
}

#[test]
fn aborted_records_alone_are_named() {
    let first_committed = [(4, Ok(None))].into();
    let row = row(4, Log { first_committed, ..log(10, [(4, record(4, 5, Some(7)))]) });
    assert_eq!((row.lag, row.status), (Some(6), LagStatus::AbortedOnly));
}

#[test]
fn open_transaction_holds_up_only_a_group_that_has_reached_it() {
    let firsts = || [2, 4, 6].map(|at| (at, record(at, 5, (at >= 4).then_some(7))));
    let rows = [2, 4, 6].map(|commit| row(commit, Log { stable_end: 4, ..log(10, firsts()) }));
    assert!(rows.iter().all(|row| row.held_by_producer == Some(7)));
    assert_eq!(rows.map(|r| r.status), [LagStatus::Ok, LagStatus::OpenTransaction, LagStatus::Ok]);
}

#[test]
fn unreadable_record_costs_the_age_and_not_the_lag() {
    let denied = Error::refused(ResponseError::TopicAuthorizationFailed, None);
    let row = row(4, log(10, [(4, Err(denied))]));
    assert_eq!((row.lag, row.age, row.status), (Some(6), None, LagStatus::Ok));
    assert_eq!(row.age_error.unwrap().code(), Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
}

#[test]
fn record_from_the_future_has_no_negative_age() {
    assert_eq!(row(0, log(1, [(0, record(0, -500, None))])).age, Some(Duration::ZERO));
}

#[test]
fn faults_come_first_then_the_stuck_then_the_busy() {
    let behind = |end, age_ms| (Some(0), Ok(log(end, [(0, record(0, age_ms, None))])));
    let down = (Some(0), Err(Error::refused(ResponseError::LeaderNotAvailable, None)));
    let group = lag([behind(10, 4_000), behind(900, 1_000), behind(2, 3_600_000), down]);
    let order: Vec<_> = group.partitions.iter().map(|row| row.partition.partition).collect();
    assert_eq!(order, [3, 2, 1, 0]);
    assert_eq!((group.lag, group.is_complete()), (Some(912), false));
}
