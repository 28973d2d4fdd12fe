//! Says which records a change to topics would destroy. A count that is unknown never counts as 0.

use std::collections::BTreeMap;

use klamm::admin::{Admin, OffsetAt, TopicDescription};
use klamm::{Environment, TopicPartition};

use crate::exit::tell;

/// A setting's name and new value, or `None` for the cluster's default.
pub(super) type Edit<'a> = (&'a str, Option<&'a str>);

pub(super) async fn tell_of_deletion(admin: &Admin, topics: &[TopicDescription]) {
    let counts = count_before(admin, topics, OffsetAt::End).await;
    for (TopicDescription { name, partitions, .. }, count) in topics.iter().zip(counts) {
        let (partitions, records) = (partitions.len(), at_most(count));
        tell(format_args!("this deletes {name:?} (partitions: {partitions}, records: {records})"));
    }
}

/// Names each of `edits` that would let the cluster remove records, and tells whether there are any.
pub(super) async fn tell_of_edits(
    admin: &Admin,
    topic: &TopicDescription,
    edits: &[Edit<'_>],
) -> bool {
    let mut is_destructive = false;
    for &(setting, new) in edits {
        let old = topic.configs.as_ref().and_then(|configs| configs.get(setting)?.as_deref());
        let Some(end) = exposed(setting, old, new, Environment::default().now_ms()) else {
            continue;
        };
        let count = count_before(admin, std::slice::from_ref(topic), end).await[0];
        if count != Some(0) {
            let (name, records) = (&topic.name, at_most(count));
            tell(format_args!(
                "this change of {setting} lets the cluster remove records from {name:?} \
                 (records: {records})"
            ));
            is_destructive = true;
        }
    }
    is_destructive
}

/// Where the records end that a setting's new value may condemn. `None` stands for the cluster's
/// default, which could be anything.
fn exposed(setting: &str, old: Option<&str>, new: Option<&str>, now_ms: i64) -> Option<OffsetAt> {
    if old == new {
        return None;
    }
    match (setting, new) {
        ("retention.ms" | "retention.bytes" | "cleanup.policy", None) => Some(OffsetAt::End),
        ("retention.ms", Some(new)) => {
            lowered(old, new).map(|ms| OffsetAt::Time((now_ms - ms).max(0)))
        }
        ("retention.bytes", Some(new)) => lowered(old, new).map(|_| OffsetAt::End),
        ("cleanup.policy", Some(new)) => {
            let is_new = |policy| new.contains(policy) && !old.is_some_and(|o| o.contains(policy));
            ["compact", "delete"].into_iter().any(is_new).then_some(OffsetAt::End)
        }
        _ => None,
    }
}

/// The new limit, unless it is known to be no lower. A negative number sets no limit.
fn lowered(old: Option<&str>, new: &str) -> Option<i64> {
    let limit = |text: &str| text.trim().parse::<i64>().ok().filter(|limit| *limit >= 0);
    limit(new).filter(|&new| old.and_then(limit).is_none_or(|old| new < old))
}

/// For each topic, how many offsets lie between its partitions' starts and `end`.
async fn count_before(
    admin: &Admin,
    topics: &[TopicDescription],
    end: OffsetAt,
) -> Vec<Option<i64>> {
    let partitions = topics.iter().flat_map(|topic| {
        let led = topic.partitions.iter().filter(|partition| partition.leader.is_some());
        led.map(|partition| TopicPartition::new(topic.name.as_str(), partition.partition))
    });
    let (starts, ends) = tokio::join!(
        admin.offsets(partitions.clone(), OffsetAt::Start),
        admin.offsets(partitions, end),
    );
    let mut sizes = BTreeMap::<_, Vec<i64>>::new();
    for ((partition, start), end) in starts.iter().zip(ends.values()) {
        if let (Ok(start), Ok(end)) = (start, end) {
            sizes.entry(&*partition.topic).or_default().push(end.saturating_sub(*start).max(0));
        }
    }
    let total = |topic: &TopicDescription| {
        let sizes =
            sizes.get(&*topic.name).filter(|sizes| sizes.len() == topic.partitions.len())?;
        Some(sizes.iter().copied().fold(0, i64::saturating_add))
    };
    topics.iter().map(total).collect()
}

fn at_most(count: Option<i64>) -> String {
    count.map_or_else(|| "unknown".to_owned(), |count| format!("up to {count}"))
}
