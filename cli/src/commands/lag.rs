//! `klamm lag`.

use std::collections::BTreeSet;
use std::time::Duration;

use klamm::ErrorCode;
use klamm::lag::{GroupLag, LagStatus, PartitionLag};
use serde::Serialize;

use crate::exit::{Outcome, tell};
use crate::global::Global;
use crate::output::Layout;
use crate::selection::Selection;

/// A broker that is down fails many rows, and each of them holds its own error.
const MOST_ERRORS_TOLD: usize = 10;

const LAG: Layout = Layout {
    name: "groups",
    columns: &["group", "state", "members", "lag", "age_ms", "status", "note"],
    details: &[(
        "partitions",
        &["topic", "partition", "committed", "end", "lag", "age_ms", "status", "owner", "note"],
    )],
};

#[derive(Debug, clap::Args)]
#[command(mut_arg("names", |names| names.value_name("GROUP").help("The groups [default: all]")))]
pub(crate) struct Command {
    #[command(flatten)]
    groups: Selection,
}

impl Command {
    pub(crate) async fn run(self, global: &Global) -> anyhow::Result<Outcome> {
        let admin = global.connect().await?.admin();
        let (report, has_gaps) = if self.groups.names.is_empty() {
            (admin.lag_of_all().await?, false)
        } else {
            let (names, has_gaps) = super::group::selected(&admin, &self.groups).await?;
            (admin.lag(names).await, has_gaps)
        };

        let errors = report.groups.iter().flat_map(|group| {
            group.error.iter().chain(group.partitions.iter().flat_map(|row| &row.error))
        });
        let errors: BTreeSet<_> = report.gaps.iter().chain(errors).map(|e| e.to_string()).collect();
        errors.iter().take(MOST_ERRORS_TOLD).for_each(tell);
        if !report.groups.is_empty() && report.groups.iter().all(does_not_exist) {
            return Ok(Outcome::Failed);
        }
        global.output.print(&LAG, &report.groups.iter().map(Group::from).collect::<Vec<_>>())?;
        Ok(if report.is_complete() && !has_gaps { Outcome::Fine } else { Outcome::Incomplete })
    }
}

fn does_not_exist(group: &GroupLag) -> bool {
    group.error.as_ref().is_some_and(|error| error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND))
}

#[derive(Serialize)]
struct Group<'a> {
    group: &'a str,
    state: Option<String>,
    members: Option<usize>,
    lag: Option<i64>,
    age_ms: Option<u64>,
    status: String,
    complete: bool,
    error: Option<String>,
    note: Option<String>,
    partitions: Vec<Partition<'a>>,
}

impl<'a> From<&'a GroupLag> for Group<'a> {
    fn from(group: &'a GroupLag) -> Self {
        let error = group.error.as_ref().map(ToString::to_string);
        let incomplete = (!group.is_complete()).then(|| "the total is incomplete".to_owned());
        Self {
            group: &group.group,
            state: group.state.as_ref().map(ToString::to_string),
            members: group.members.as_ref().map(Vec::len),
            lag: group.lag,
            age_ms: group.age.map(milliseconds),
            status: group.status.to_string(),
            complete: group.is_complete(),
            note: error.clone().or(incomplete),
            error,
            partitions: group.partitions.iter().map(|row| Partition::new(group, row)).collect(),
        }
    }
}

#[derive(Serialize)]
struct Partition<'a> {
    topic: &'a str,
    partition: i32,
    start: Option<i64>,
    committed: Option<i64>,
    stable_end: Option<i64>,
    end: Option<i64>,
    lag: Option<i64>,
    age_ms: Option<u64>,
    status: String,
    upper_bound: bool,
    available: Option<i64>,
    expired: Option<i64>,
    held_by_producer: Option<i64>,
    owner: Option<String>,
    member_id: Option<&'a str>,
    error: Option<String>,
    note: Option<String>,
}

impl<'a> Partition<'a> {
    fn new(group: &'a GroupLag, row: &'a PartitionLag) -> Self {
        let owner = group.owner(row);
        Self {
            topic: &row.partition.topic,
            partition: row.partition.partition,
            start: row.start,
            committed: row.committed,
            stable_end: row.stable_end,
            end: row.end,
            lag: row.lag,
            age_ms: row.age.map(milliseconds),
            status: row.status.to_string(),
            upper_bound: row.is_upper_bound,
            available: row.available(),
            expired: row.expired,
            held_by_producer: row.held_by_producer,
            owner: owner.map(|member| format!("{}@{}", member.client_id, member.host)),
            member_id: owner.map(|member| member.member_id.as_str()),
            error: row.error.as_ref().map(ToString::to_string),
            note: note(row),
        }
    }
}

/// What the numbers of a row do not say.
fn note(row: &PartitionLag) -> Option<String> {
    let meaning = match row.status {
        LagStatus::Uncommitted => row.available().map(|count| format!("{count} available")),
        LagStatus::Expired => row.expired.map(|count| format!("{count} were removed unread")),
        LagStatus::Ahead => Some("the topic was made anew or its log was cut".to_owned()),
        LagStatus::AbortedOnly => Some("a read_committed group has nothing to read".to_owned()),
        _ => row.error.as_ref().map(ToString::to_string),
    };
    let transaction = row.held_by_producer.zip(row.stable_end).map(|(producer, offset)| {
        format!("producer {producer} has a transaction open from offset {offset}")
    });
    let is_overstated = row.is_upper_bound && row.lag > Some(0);
    let bound = is_overstated.then(|| "at most, as the topic is compacted".to_owned());
    let no_age = row.age_error.as_ref().map(ToString::to_string);
    [meaning, transaction, bound, no_age].into_iter().flatten().reduce(|a, b| format!("{a}; {b}"))
}

fn milliseconds(age: Duration) -> u64 {
    age.as_millis().try_into().unwrap_or(u64::MAX)
}
