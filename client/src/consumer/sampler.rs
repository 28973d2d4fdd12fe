//! Sets the consumer's gauges once a second. It looks up the ends of partitions that are not being
//! fetched, or lag would stop growing just when the program stops.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::observation::Watermarks;
use super::partition::{Activity, Partition};
use super::shared::Shared;
use crate::cluster::OffsetQuery;
use crate::config::Isolation;
use crate::telemetry::Level;
use crate::topic::TopicPartition;

const INTERVAL: Duration = Duration::from_secs(1);

/// How old the end of a partition may get before it is looked up.
const MAX_AGE: Duration = Duration::from_secs(4);

/// Runs until it is dropped.
pub(super) async fn run(shared: Arc<Shared>) {
    let (mut buffer, mut lags) = (shared.meters.buffer(), BTreeMap::new());
    let mut next_lookup = Instant::now() + MAX_AGE;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let now = Instant::now();
        sample(&shared, &mut buffer, &mut lags, now);
        if now >= next_lookup && look_up_ends(&shared, now).await {
            next_lookup = now + MAX_AGE;
        }
    }
}

fn sample(
    shared: &Shared,
    buffer: &mut Level,
    lags: &mut BTreeMap<TopicPartition, Level>,
    now: Instant,
) {
    let mut state = shared.lock();
    let known = state.assignment.partitions_mut().filter_map(|(name, partition)| {
        partition.review(now);
        Some((name.clone(), partition.observation.lag()?))
    });
    let known: BTreeMap<_, _> = known.collect();
    let buffered_bytes = state.assignment.buffered_bytes();
    drop(state);

    buffer.set(buffered_bytes as f64);
    lags.retain(|name, _| known.contains_key(name));
    for (name, lag) in known {
        lags.entry(name).or_insert_with_key(|name| shared.meters.lag(name)).set(lag as f64);
    }
}

/// Tells whether there were any to look up.
async fn look_up_ends(shared: &Shared, now: Instant) -> bool {
    let is_unwatched = |partition: &Partition| {
        let observation = &partition.observation;
        // A fetch session says nothing of an idle partition that was revoked and has come back.
        let is_left_out =
            observation.watermarks.is_none() && observation.was_heard_within(MAX_AGE, now);
        let is_unasked =
            partition.activity != Activity::Asking && !observation.was_heard_within(MAX_AGE, now);
        observation.failure.is_none() && (is_left_out || is_unasked)
    };
    let queries: BTreeMap<_, _> = {
        let state = shared.lock();
        let unwatched = state.assignment.partitions().iter().filter(|(_, p)| is_unwatched(p));
        unwatched.map(|(name, _)| (name.clone(), OffsetQuery::Latest)).collect()
    };
    if queries.is_empty() {
        return false;
    }
    let ends = shared.cluster.list_offsets(&queries, Isolation::ReadUncommitted, INTERVAL).await;
    for (name, partition) in shared.lock().assignment.partitions_mut() {
        if let Some(Ok(Some(end))) = ends.get(name)
            && is_unwatched(partition)
        {
            partition.observation.hear(Watermarks::new(*end, *end));
        }
    }
    true
}
