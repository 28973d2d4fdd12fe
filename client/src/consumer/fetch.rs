//! One fetch from one broker, and what its response says of each partition.

use std::collections::BTreeMap;

use klamm_protocol::ResponseError;
use klamm_protocol::connection::Connection;
use klamm_protocol::messages::fetch_request::{FetchPartition, FetchRequest, FetchTopic};
use klamm_protocol::messages::fetch_response::{FetchResponse, PartitionData};

use super::assignment::Ticket;
use super::decoder::{Chunk, Reach};
use super::observation::Watermarks;
use crate::cluster::{Route, TopicKey};
use crate::config::{ConsumerSettings, Isolation, wire_ms, wire_size};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::{by_topic, wire_name};

/// The first with record batches and isolation levels.
const OLDEST_VERSION: i16 = 4;

/// A partition's part in a fetch.
#[derive(Debug)]
pub(super) struct Want {
    pub(super) ticket: Ticket,
    pub(super) route: Route,
    pub(super) offset: i64,
}

#[derive(Debug)]
pub(super) enum Outcome {
    Fetched(Option<(Box<Chunk>, Reach)>, Option<Watermarks>),
    OutOfRange,
    Failed(Error),
}

/// Gives an outcome for each of `wants`, in their order.
pub(super) async fn fetch(
    connection: &Connection,
    wants: &[Want],
    max_bytes: usize,
    settings: &ConsumerSettings,
) -> Result<Vec<Outcome>> {
    let newest = TopicKey::newest_version(wants.iter().map(|want| want.route.topic_id));
    let version = connection.version::<FetchRequest>(OLDEST_VERSION..=newest)?;
    let response = connection
        .call_held(&request(wants, max_bytes, settings), version, settings.fetch_max_wait)
        .await?;
    Error::check(response.error_code)?;
    Ok(outcomes(&response, version, wants, settings.isolation))
}

fn request(wants: &[Want], max_bytes: usize, settings: &ConsumerSettings) -> FetchRequest {
    let partitions = wants.iter().map(|Want { ticket, route, offset }| {
        let partition = FetchPartition::default()
            .with_partition(ticket.partition.partition)
            .with_current_leader_epoch(route.leader_epoch)
            .with_fetch_offset(*offset)
            .with_partition_max_bytes(wire_size(settings.max_partition_fetch_bytes));
        ((&ticket.partition.topic, route.topic_id), partition)
    });
    let topics = by_topic(partitions).into_iter().map(|((name, id), partitions)| {
        FetchTopic::default()
            .with_topic(wire_name(name))
            .with_topic_id(id)
            .with_partitions(partitions)
    });
    FetchRequest::default()
        .with_max_wait_ms(wire_ms(settings.fetch_max_wait))
        .with_min_bytes(wire_size(settings.fetch_min_bytes.min(max_bytes)))
        .with_max_bytes(wire_size(max_bytes))
        .with_isolation_level(settings.isolation as i8)
        .with_topics(topics.collect())
}

fn outcomes(
    response: &FetchResponse,
    version: i16,
    wants: &[Want],
    isolation: Isolation,
) -> Vec<Outcome> {
    let key = |name, id, partition| (TopicKey::new(version, name, id), partition);
    let mut found = BTreeMap::new();
    for topic in &response.responses {
        found.extend(
            topic
                .partitions
                .iter()
                .map(|p| (key(topic.topic.as_str(), topic.topic_id, p.partition_index), p)),
        );
    }
    let outcomes = wants.iter().map(|want| {
        let partition = &want.ticket.partition;
        // A broker that throttles answers with no partitions at all.
        let data = found.get(&key(&partition.topic, want.route.topic_id, partition.partition));
        data.map_or(Outcome::Fetched(None, None), |data| outcome(data, want, isolation))
    });
    outcomes.collect()
}

fn outcome(data: &PartitionData, want: &Want, isolation: Isolation) -> Outcome {
    let Some(code) = ResponseError::try_from_code(data.error_code) else {
        let aborted = data
            .aborted_transactions
            .iter()
            .flatten()
            .filter(|_| isolation == Isolation::ReadCommitted);
        let aborted =
            aborted.map(|aborted| (aborted.first_offset, aborted.producer_id.0)).collect();
        return Outcome::Fetched(
            data.records.clone().and_then(|records| Chunk::new(records, want.offset, aborted)),
            Watermarks::new(data.high_watermark, data.last_stable_offset),
        );
    };
    let doing = format_args!("cannot fetch {} at offset {}", want.ticket.partition, want.offset);
    let error = Error::refused(code, None).context(doing);
    match code {
        ResponseError::OffsetOutOfRange => Outcome::OutOfRange,
        ResponseError::CorruptMessage => {
            Outcome::Failed(error.of_kind(ErrorKind::CorruptRecords).retriable(false))
        }
        _ => Outcome::Failed(error),
    }
}
