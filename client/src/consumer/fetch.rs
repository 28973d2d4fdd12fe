//! One fetch from one broker, and what its response says of each partition.

use std::collections::BTreeMap;

use klamm_protocol::ResponseError;
use klamm_protocol::connection::Connection;
use klamm_protocol::messages::fetch_request::FetchRequest;
use klamm_protocol::messages::fetch_response::{FetchResponse, PartitionData};

use super::decoder::{Chunk, Reach};
use super::observation::Watermarks;
use super::plan::{Fetch, Want};
use super::session::Session;
use crate::cluster::{Hints, NodeId, TopicKey};
use crate::config::{ConsumerSettings, Isolation, wire_ms, wire_size};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::wire_text;

/// The first with record batches and isolation levels.
const OLDEST_VERSION: i16 = 4;

#[derive(Debug)]
pub(super) struct Answer {
    pub(super) session_id: i32,
    /// One for each partition of the fetch, in its order.
    pub(super) outcomes: Vec<Outcome>,
    pub(super) hints: Hints,
}

#[derive(Debug)]
pub(super) enum Outcome {
    Fetched(Option<(Box<Chunk>, Reach)>, Option<Watermarks>),
    /// The leader sends the consumer to this follower.
    Referred(NodeId),
    /// By the word of the leader.
    OutOfRange,
    Failed(Error),
}

pub(super) fn request(
    fetch: &Fetch,
    session: &mut Session,
    settings: &ConsumerSettings,
) -> FetchRequest {
    let rack = settings.rack.as_deref().filter(|_| !fetch.shuns_followers);
    session
        .request(&fetch.wants, wire_size(settings.max_partition_fetch_bytes))
        .with_max_wait_ms(wire_ms(settings.fetch_max_wait))
        .with_min_bytes(wire_size(settings.fetch_min_bytes.min(fetch.max_bytes)))
        .with_max_bytes(wire_size(fetch.max_bytes))
        .with_isolation_level(settings.isolation as i8)
        .with_rack_id(wire_text(rack.unwrap_or_default()))
}

pub(super) async fn send(
    connection: &Connection,
    fetch: &Fetch,
    request: &FetchRequest,
    settings: &ConsumerSettings,
) -> Result<Answer> {
    let newest = TopicKey::newest_version(fetch.wants.iter().map(|want| want.route.topic_id));
    let version = connection.version::<FetchRequest>(OLDEST_VERSION..=newest)?;
    let response = connection.call_held(request, version, settings.fetch_max_wait).await?;
    Error::check(response.error_code)?;
    Ok(answer(&response, version, fetch, settings.isolation))
}

/// Sends a request that only closes a session.
pub(super) async fn close(connection: &Connection, request: &FetchRequest) -> Result<()> {
    let version = connection.version::<FetchRequest>(OLDEST_VERSION..=i16::MAX)?;
    Error::check(connection.call(request, version).await?.error_code)
}

fn answer(response: &FetchResponse, version: i16, fetch: &Fetch, isolation: Isolation) -> Answer {
    let key = |name, id, partition| (TopicKey::new(version, name, id), partition);
    let mut found = BTreeMap::new();
    for topic in &response.responses {
        let (name, partitions) = (topic.topic.as_str(), topic.partitions.iter());
        found.extend(partitions.map(|p| (key(name, topic.topic_id, p.partition_index), p)));
    }
    let mut hints = Hints::default();
    for broker in &response.node_endpoints {
        hints.add_broker(broker.node_id.0, &broker.host, broker.port);
    }
    let outcomes = fetch.wants.iter().map(|want| {
        let (name, topic_id) = (&want.ticket.partition, want.route.topic_id);
        // A session leaves out partitions without news, and a broker that throttles leaves out all.
        let Some(data) = found.get(&key(&name.topic, topic_id, name.partition)) else {
            return Outcome::Fetched(None, None);
        };
        let leader = &data.current_leader;
        hints.add_leader(name, topic_id, leader.leader_id.0, leader.leader_epoch);
        outcome(data, want, fetch.node, isolation)
    });
    Answer { session_id: response.session_id, outcomes: outcomes.collect(), hints }
}

fn outcome(data: &PartitionData, want: &Want, node: NodeId, isolation: Isolation) -> Outcome {
    if let Some(code) = ResponseError::try_from_code(data.error_code) {
        return refusal(code, want, node);
    }
    let replica = data.preferred_read_replica.0;
    if replica >= 0 && replica != node && node == want.route.leader {
        return Outcome::Referred(replica);
    }
    let aborted = data.aborted_transactions.iter().flatten();
    let aborted = aborted.filter(|_| isolation == Isolation::ReadCommitted);
    let aborted = aborted.map(|aborted| (aborted.first_offset, aborted.producer_id.0)).collect();
    Outcome::Fetched(
        data.records.clone().and_then(|records| Chunk::new(records, want.offset, aborted)),
        Watermarks::new(data.high_watermark, data.last_stable_offset),
    )
}

fn refusal(code: ResponseError, want: &Want, node: NodeId) -> Outcome {
    let doing = format_args!("cannot fetch {} at offset {}", want.ticket.partition, want.offset);
    let error = Error::refused(code, None).context(doing);
    match code {
        // A follower may lag or be damaged. The leader is asked next, and its word counts.
        _ if node != want.route.leader => Outcome::Failed(error.retriable(true)),
        ResponseError::OffsetOutOfRange => Outcome::OutOfRange,
        ResponseError::CorruptMessage => {
            Outcome::Failed(error.of_kind(ErrorKind::CorruptRecords).retriable(false))
        }
        _ => Outcome::Failed(error),
    }
}
