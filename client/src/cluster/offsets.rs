//! Asks leaders for the offset at the start of a partition, at its end, or at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use klamm_protocol::connection::Connection;
use klamm_protocol::messages::list_offsets_request::{
    ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
};

use super::{Cluster, PerPartition, Route};
use crate::config::{Isolation, wire_ms};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::{TopicPartition, by_topic, wire_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OffsetQuery {
    Earliest,
    /// The high watermark, or the last stable offset when reading committed records.
    Latest,
    /// The first record at or after this many milliseconds since the Unix epoch.
    Timestamp(i64),
}

impl Cluster {
    /// The offset for each query, where a time after the last record gives the end.
    pub(crate) async fn find_offsets(
        &self,
        mut queries: BTreeMap<TopicPartition, OffsetQuery>,
        isolation: Isolation,
        limit: Duration,
    ) -> PerPartition<i64> {
        // The end is read first, so that a record which arrives between the two is not skipped.
        let is_time = |query: &OffsetQuery| matches!(query, OffsetQuery::Timestamp(_));
        let bounds = queries.iter().map(|(partition, query)| {
            (partition.clone(), if is_time(query) { OffsetQuery::Latest } else { *query })
        });
        let mut offsets = self.list_offsets(&bounds.collect(), isolation, limit).await;
        queries.retain(|partition, query| is_time(query) && offsets[partition].is_ok());
        let at_times = self.list_offsets(&queries, isolation, limit).await.into_iter();
        offsets.extend(at_times.filter(|(_, offset)| !matches!(offset, Ok(None))));

        let required = offsets.into_iter().map(|(partition, offset)| {
            let none = || format!("the leader of {partition} gave no offset");
            let offset =
                offset.and_then(|o| o.ok_or_else(|| Error::new(ErrorKind::Connection, none())));
            (partition, offset)
        });
        required.collect()
    }

    /// The offset for each query, found within `limit`. It is `None` for a time after the last record.
    pub(crate) async fn list_offsets(
        &self,
        queries: &BTreeMap<TopicPartition, OffsetQuery>,
        isolation: Isolation,
        limit: Duration,
    ) -> PerPartition<Option<i64>> {
        let ask = |connection, routes| ask_leader(connection, routes, queries, isolation, limit);
        let mut results = self.ask_leaders(queries.keys().cloned(), limit, ask).await;
        for (partition, result) in &mut results {
            if let Err(error) = result {
                let doing = format_args!("cannot look up an offset of {partition}");
                *error = error.clone().context(doing).in_partition(partition);
            }
        }
        results
    }
}

async fn ask_leader(
    connection: Connection,
    routes: Vec<(TopicPartition, Route)>,
    queries: &BTreeMap<TopicPartition, OffsetQuery>,
    isolation: Isolation,
    limit: Duration,
) -> Result<PerPartition<Option<i64>>> {
    let partitions = routes.iter().map(|(partition, route)| {
        let timestamp = match queries[partition] {
            OffsetQuery::Earliest => -2,
            OffsetQuery::Latest => -1,
            // Negative times are how the other queries are spelt.
            OffsetQuery::Timestamp(ms) => ms.max(0),
        };
        let query = ListOffsetsPartition::default()
            .with_partition_index(partition.partition)
            .with_current_leader_epoch(route.leader_epoch)
            .with_timestamp(timestamp);
        (&partition.topic, query)
    });
    let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
        ListOffsetsTopic::default().with_name(wire_name(name)).with_partitions(partitions)
    });
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_isolation_level(isolation as i8)
        .with_timeout_ms(wire_ms(limit))
        .with_topics(topics.collect());
    let version = connection.version::<ListOffsetsRequest>(2..=i16::MAX)?;

    let mut offsets = PerPartition::new();
    for topic in connection.call(&request, version).await?.topics {
        let name = std::sync::Arc::<str>::from(topic.name.as_str());
        for found in topic.partitions {
            let offset =
                Error::check(found.error_code).map(|()| Some(found.offset).filter(|o| *o >= 0));
            offsets.insert(TopicPartition::new(name.clone(), found.partition_index), offset);
        }
    }
    Ok(offsets)
}
