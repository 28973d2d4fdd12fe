//! Asks a new leader whether its log still holds what was read under earlier ones (KIP-320). A log
//! that was cut and has grown again gives no other sign.

use std::collections::BTreeMap;

use klamm_protocol::connection::Connection;
use klamm_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use klamm_protocol::messages::offset_for_leader_epoch_response::EpochEndOffset;

use super::partition::Validity;
use super::plan::Want;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::{by_topic, wire_name};

/// Before it, only brokers may ask.
const OLDEST_VERSION: i16 = 3;

/// Judges each position, which comes with the leader epoch of the record before it.
pub(super) async fn validate(
    connection: &Connection,
    positions: &[(Want, i32)],
) -> Result<Vec<Result<Validity>>> {
    let Ok(version) = connection.version::<OffsetForLeaderEpochRequest>(OLDEST_VERSION..=i16::MAX)
    else {
        return Ok(vec![Ok(Validity::Intact); positions.len()]);
    };
    let response = connection.call(&request(positions), version).await?;
    let mut ends = BTreeMap::new();
    for topic in &response.topics {
        ends.extend(topic.partitions.iter().map(|p| ((topic.topic.as_str(), p.partition), p)));
    }
    let left_out = || Error::new(ErrorKind::Connection, "the leader left it out of its answer");
    let judged = positions.iter().map(|(Want { ticket, offset, .. }, _)| {
        let name = &ticket.partition;
        let end = ends.get(&(&*name.topic, name.partition)).ok_or_else(left_out);
        end.and_then(|end| judge(end, *offset))
            .map_err(|error| error.context(format_args!("cannot check offset {offset} of {name}")))
    });
    Ok(judged.collect())
}

fn request(positions: &[(Want, i32)]) -> OffsetForLeaderEpochRequest {
    let partitions = positions.iter().map(|(Want { ticket, route, .. }, record_epoch)| {
        let partition = OffsetForLeaderPartition::default()
            .with_partition(ticket.partition.partition)
            .with_current_leader_epoch(route.leader_epoch)
            .with_leader_epoch(*record_epoch);
        (&ticket.partition.topic, partition)
    });
    let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
        OffsetForLeaderTopic::default().with_topic(wire_name(name)).with_partitions(partitions)
    });
    OffsetForLeaderEpochRequest::default()
        .with_replica_id((-1).into())
        .with_topics(topics.collect())
}

fn judge(end: &EpochEndOffset, offset: i64) -> Result<Validity> {
    Error::check(end.error_code)?;
    Ok(if end.end_offset < 0 || end.leader_epoch < 0 {
        Validity::UnknownEpoch
    } else if end.end_offset < offset {
        Validity::CutAt { offset: end.end_offset, record_epoch: end.leader_epoch }
    } else {
        Validity::Intact
    })
}
