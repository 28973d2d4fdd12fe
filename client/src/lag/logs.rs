//! Reads from the leaders what the calculation needs: each log's ends, and a few of its records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use klamm_protocol::connection::Connection;
use klamm_protocol::messages::fetch_request::{FetchPartition, FetchRequest, FetchTopic};
use klamm_protocol::messages::fetch_response::PartitionData;
use tokio::time::Instant;

use super::calculation::{Log, Logs};
use super::search::{Aborted, Findings, Search};
use crate::admin::{Admin, OffsetAt};
use crate::cluster::{PerPartition, Route};
use crate::config::Isolation;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::{TopicPartition, by_topic, wire_name};

const RESPONSE_BYTES: i32 = 16 << 20;
const LAST_FETCH_VERSION_WITH_NAMES: i16 = 12;

/// Where any group has committed, in each partition of interest.
type Commits = BTreeMap<TopicPartition, BTreeSet<i64>>;

/// Reads every partition of the topics in `commits`.
pub(super) async fn read(admin: &Admin, mut commits: Commits) -> Logs {
    let topics: BTreeSet<_> = commits.keys().map(|p| p.topic.to_string()).collect();
    let topics: Vec<_> = topics.into_iter().collect();
    for topic in admin.look_up(&topics).await.into_values().flatten() {
        for partition in topic.partition_names() {
            commits.entry(partition).or_default();
        }
    }

    let (mut logs, policies) = tokio::join!(
        read_ends(admin, commits.keys().cloned().collect()),
        admin.config_values(&topics, "cleanup.policy"),
    );
    // A leader that has just taken over may be behind for a moment, so it gets a second chance.
    let passed = logs.iter().filter(|(partition, log)| {
        log.as_ref().is_ok_and(|log| commits[*partition].last().is_some_and(|at| *at > log.end))
    });
    let passed = passed.map(|(partition, _)| partition.clone()).collect();
    logs.extend(read_ends(admin, passed).await);

    let searches = each_log(&logs, |p, log| Search::new(log.places(&commits[p]), log.end));
    let mut findings = search(admin, searches, Isolation::ReadUncommitted).await;
    update(&mut logs, |partition, log| {
        log.first_records = findings.remove(partition).unwrap_or_default();
        log.compacted =
            matches!(policies.get(&*partition.topic), Some(Ok(p)) if p.contains("compact"));
    });

    let searches = each_log(&logs, |_, log| Search::new(log.doubtful_places(), log.stable_end));
    let mut findings = search(admin, searches, Isolation::ReadCommitted).await;
    update(&mut logs, |p, log| log.first_committed = findings.remove(p).unwrap_or_default());
    logs
}

async fn read_ends(admin: &Admin, partitions: Vec<TopicPartition>) -> Logs {
    let offsets = |at| admin.offsets(partitions.clone(), at);
    let (starts, ends, stable_ends) = tokio::join!(
        offsets(OffsetAt::Start),
        offsets(OffsetAt::End),
        offsets(OffsetAt::StableEnd)
    );
    let rows = ends.into_iter().zip(starts.into_values().zip(stable_ends.into_values()));
    let logs = rows.map(|((partition, end), (start, stable_end))| {
        // The three were not read at one instant, so the end bounds the others.
        let log = end.and_then(|end| {
            let (start, stable_end) = (start?.min(end), stable_end?.min(end));
            Ok(Log { start, stable_end, end, ..Log::default() })
        });
        (partition, log)
    });
    logs.collect()
}

fn each_log<T>(
    logs: &Logs,
    make: impl Fn(&TopicPartition, &Log) -> T,
) -> BTreeMap<TopicPartition, T> {
    logs.iter().filter_map(|(p, log)| Some((p.clone(), make(p, log.as_ref().ok()?)))).collect()
}

fn update(logs: &mut Logs, mut change: impl FnMut(&TopicPartition, &mut Log)) {
    for (partition, log) in logs {
        log.iter_mut().for_each(|log| change(partition, log));
    }
}

/// Runs the searches side by side, with one fetch to each leader in each round.
async fn search(
    admin: &Admin,
    mut searches: BTreeMap<TopicPartition, Search>,
    isolation: Isolation,
) -> BTreeMap<TopicPartition, Findings> {
    let deadline = Instant::now() + admin.limit;
    let inflation_limit = admin.cluster.settings().consumer.max_inflated_batch_bytes;
    let mut last_round = BTreeMap::new();
    loop {
        let round = searches.iter().filter_map(|(p, s)| Some((p.clone(), s.next_fetch()?)));
        let round: BTreeMap<_, _> = round.collect();
        let time_left = deadline.saturating_duration_since(Instant::now());
        if round.is_empty() || round == last_round || time_left.is_zero() {
            break;
        }
        let ask = |connection, routes| fetch(connection, routes, &round, isolation);
        let mut answers = admin.cluster.ask_leaders(round.keys().cloned(), time_left, ask).await;
        for (partition, search) in &mut searches {
            if let Some(answer) = answers.remove(partition)
                && let Err(error) = answer.and_then(|data| absorb(search, data, inflation_limit))
            {
                search.fail(error);
            }
        }
        last_round = round;
    }
    let findings = searches.into_iter().map(|(partition, mut search)| {
        search.fail(Error::new(ErrorKind::TimedOut, "the leader did not give it in time"));
        (partition, search.into_findings())
    });
    findings.collect()
}

fn absorb(search: &mut Search, data: PartitionData, inflation_limit: usize) -> Result<()> {
    let aborted = data.aborted_transactions.iter().flatten();
    let aborted =
        aborted.map(|t| Aborted { producer: t.producer_id.0, first_offset: t.first_offset });
    search
        .absorb(&data.records.unwrap_or_default(), aborted.collect(), inflation_limit)
        .map_err(|error| Error::new(ErrorKind::CorruptRecords, error.to_string()))
}

async fn fetch(
    connection: Connection,
    routes: Vec<(TopicPartition, Route)>,
    round: &BTreeMap<TopicPartition, (i64, i32)>,
    isolation: Isolation,
) -> Result<PerPartition<PartitionData>> {
    let partitions = routes.iter().map(|(partition, route)| {
        let (offset, bytes) = round[partition];
        let wanted = FetchPartition::default()
            .with_partition(partition.partition)
            .with_current_leader_epoch(route.leader_epoch)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(bytes);
        (&partition.topic, wanted)
    });
    let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
        FetchTopic::default().with_topic(wire_name(name)).with_partitions(partitions)
    });
    let request = FetchRequest::default()
        .with_max_bytes(RESPONSE_BYTES)
        .with_isolation_level(isolation as i8)
        .with_topics(topics.collect());
    let version = connection.version::<FetchRequest>(4..=LAST_FETCH_VERSION_WITH_NAMES)?;
    let response = connection.call(&request, version).await?;
    Error::check(response.error_code)?;

    let mut answers = PerPartition::new();
    for topic in response.responses {
        let name = Arc::<str>::from(topic.topic.as_str());
        for data in topic.partitions {
            let partition = TopicPartition::new(name.clone(), data.partition_index);
            answers.insert(partition, Error::check(data.error_code).map(|()| data));
        }
    }
    Ok(answers)
}
