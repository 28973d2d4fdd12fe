//! The consumer protocol's one request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use klamm_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use klamm_protocol::{ResponseError, Uuid};

use super::{Requests, instance_id};
use crate::cluster::Lookup;
use crate::config::wire_ms;
use crate::error::{Error, ErrorKind, Result};
use crate::group::membership::{Guidance, NumbersByTopic, Report, Seat};
use crate::topic::{wire_name, wire_text};

/// No answer makes a member beat without a pause.
const MIN_INTERVAL_MS: i32 = 10;

impl Requests {
    pub(crate) async fn beat(self, seat: &Seat, report: Option<Report>) -> Result<Guidance> {
        let request = self.beat_request(seat, report.as_ref());
        let answer =
            self.within_session(self.call(0..=i16::MAX, Duration::ZERO, |_| request, read));
        let verb = match seat.generation {
            ..0 => "leave",
            0 => "join",
            1.. => "stay in",
        };
        let mut guidance = answer.await.map_err(|error| self.failed(verb, explain(error)))?;
        let Some(assigned) = &guidance.assignment else { return Ok(guidance) };

        guidance.names = self.names(assigned);
        if let Some(report) = report.filter(|_| guidance.names.len() < assigned.len()) {
            // The answer must get through whatever comes of this. The member will ask again.
            let (lookup, limit) = (Lookup::Existing(report.topics), self.session_timeout / 8);
            let _ = tokio::time::timeout(limit, self.cluster.refresh(&lookup)).await;
            guidance.names = self.names(assigned);
        }
        Ok(guidance)
    }

    fn beat_request(&self, seat: &Seat, report: Option<&Report>) -> ConsumerGroupHeartbeatRequest {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(wire_text(&seat.group).into())
            .with_member_id(wire_text(&seat.member_id))
            .with_member_epoch(seat.generation)
            .with_instance_id(instance_id(seat));
        let Some(Report { topics, claimed }) = report else { return request };
        let claimed = claimed.iter().map(|(&topic, numbers)| {
            TopicPartitions::default().with_topic_id(topic).with_partitions(numbers.clone())
        });
        request
            .with_rack_id(self.rack.as_deref().map(wire_text))
            .with_rebalance_timeout_ms(wire_ms(self.rebalance_timeout))
            .with_subscribed_topic_names(Some(topics.iter().map(|t| wire_name(t)).collect()))
            .with_server_assignor(self.remote_assignor.as_deref().map(wire_text))
            .with_topic_partitions(Some(claimed.collect()))
    }

    fn names(&self, assigned: &NumbersByTopic) -> BTreeMap<Uuid, Arc<str>> {
        let metadata = self.cluster.metadata();
        let known = metadata.topics.values().filter(|topic| assigned.contains_key(&topic.id));
        known.map(|topic| (topic.id, topic.name.clone())).collect()
    }
}

fn read(response: ConsumerGroupHeartbeatResponse) -> Result<Guidance> {
    if let Some(error) = ResponseError::try_from_code(response.error_code) {
        return Err(Error::refused(error, response.error_message.as_deref()));
    }
    let topics = response.assignment.map(|assignment| assignment.topic_partitions.into_iter());
    let interval_ms = response.heartbeat_interval_ms.max(MIN_INTERVAL_MS);
    Ok(Guidance {
        epoch: response.member_epoch.max(0),
        interval: Duration::from_millis(interval_ms.unsigned_abs().into()),
        assignment: topics.map(|topics| topics.map(|t| (t.topic_id, t.partitions)).collect()),
        names: BTreeMap::new(),
    })
}

/// A broker may lack the request, or have it switched off.
fn explain(error: Error) -> Error {
    let is_off = error.response_error() == Some(ResponseError::UnsupportedVersion);
    if !is_off && error.kind() != ErrorKind::Unsupported {
        return error;
    }
    error.of_kind(ErrorKind::Unsupported).context(
        "the cluster lacks group.protocol=consumer (KIP-848), which needs Kafka 4.0 and the \
         feature group.version=1; use group.protocol=classic",
    )
}
