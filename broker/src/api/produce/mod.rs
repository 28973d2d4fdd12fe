//! Produce. Batches are written before the connection's next request is applied, and the answer
//! waits for their sync, which later requests can therefore share.

mod transactional;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use klamm_protocol::messages::produce_response::*;
use klamm_protocol::messages::{ProduceRequest, ProduceResponse};
use klamm_protocol::records::{BatchHeader, Compression};
use klamm_protocol::{ResponseError, StrBytes};
use tokio::time::{Instant, timeout_at};

use super::Services;
use crate::log::SequenceError;
use crate::metadata;
use crate::replica::{Acks, Appended, Rejection, Replica, Replicas, TopicKey};
use crate::server::{Call, Reply};
use transactional::Opening;

const STORAGE_ERROR_SINCE: i16 = 4;
const ZSTD_SINCE: i16 = 7;
const TOPIC_IDS_SINCE: i16 = 13;

type Outcome = Result<(Arc<Replica>, Appended), Rejection>;

/// What became of one topic's batches, by partition.
struct Written {
    topic: TopicProduceResponse,
    partitions: Vec<(i32, Outcome)>,
}

pub(super) async fn handle(services: &Arc<Services>, call: Call, request: ProduceRequest) -> Reply {
    let ProduceRequest { acks, timeout_ms, topic_data, transactional_id, .. } = request;
    let (replicas, version) = (services.replicas.clone(), call.version);
    let write_all = move || {
        let mut writer = Writer { replicas, acks, version, openings: Vec::new() };
        let written = topic_data.into_iter().enumerate().map(|(n, topic)| writer.write(n, topic));
        (written.collect::<Vec<_>>(), writer.openings)
    };
    let (mut written, openings) = services.environment.run_blocking(write_all).await;

    if !openings.is_empty() {
        let id = transactional_id.as_ref().map(|id| id.as_str());
        let clearances = transactional::clear(&services.transactions, id, &openings, version).await;
        let write_rest = move || {
            for (opening, clearance) in openings.into_iter().zip(clearances) {
                let Opening { place: (topic, partition), replica, batch, acks } = opening;
                let appended = clearance.and_then(|given| replica.write(batch, acks, Some(given)));
                written[topic].partitions[partition].1 = appended.map(|at| (replica, at));
            }
            written
        };
        written = services.environment.run_blocking(write_rest).await;
    }

    if acks == 0 {
        // Closing is the only way to tell a producer that hears no answers.
        let mut outcomes = written.iter().flat_map(|topic| &topic.partitions);
        return match outcomes.find_map(|(_, outcome)| outcome.as_ref().err()) {
            Some(rejection) => Reply::Close(format!("its Produce with acks=0 failed: {rejection}")),
            None => Reply::Nothing,
        };
    }
    // As in Kafka, the timeout is for other replicas, and not for the leader's own disk.
    let timeout = Duration::from_millis(timeout_ms.try_into().unwrap_or(0));
    let deadline = Instant::now() + timeout;
    Reply::later(async move {
        let mut response = ProduceResponse::default();
        for Written { mut topic, partitions } in written {
            for (index, outcome) in partitions {
                let answer = acknowledge(outcome, deadline).await;
                let answer = answer.unwrap_or_else(|rejection| refuse(rejection, version));
                topic.partition_responses.push(answer.with_index(index));
            }
            response.responses.push(topic);
        }
        call.reply(&response)
    })
}

/// Writes a request's batches, but for those that must be cleared first.
struct Writer {
    replicas: Replicas,
    acks: i16,
    version: i16,
    openings: Vec<Opening>,
}

impl Writer {
    /// Writes the request's topic of that `number`. Blocks.
    fn write(&mut self, number: usize, topic: TopicProduceData) -> Written {
        let key = match self.version {
            TOPIC_IDS_SINCE.. => TopicKey::Id(topic.topic_id),
            _ => TopicKey::Name(&topic.name),
        };
        let write = |(n, data): (_, &PartitionProduceData)| {
            (data.index, self.write_partition((number, n), key, data))
        };
        Written {
            partitions: topic.partition_data.iter().enumerate().map(write).collect(),
            topic: TopicProduceResponse::default()
                .with_name(topic.name)
                .with_topic_id(topic.topic_id),
        }
    }

    fn write_partition(
        &mut self,
        place: (usize, usize),
        topic: TopicKey<'_>,
        data: &PartitionProduceData,
    ) -> Outcome {
        let acks = parse_acks(self.acks)?;
        let replica = self.replicas.leader_in(topic, data.index, -1)?;
        let batch = data.records.clone().unwrap_or_default();
        check_allowed(&replica, &batch, self.version)?;
        let batch = replica.validate(&batch)?;
        if replica.needs_clearance(&batch) {
            self.openings.push(Opening { place, replica, batch, acks });
            return Err(SequenceError::NotCleared.into());
        }
        let appended = replica.write(batch, acks, None)?;
        Ok((replica, appended))
    }
}

fn parse_acks(acks: i16) -> Result<Acks, Rejection> {
    match acks {
        -1 => Ok(Acks::All),
        0 | 1 => Ok(Acks::Leader),
        _ => Err(Rejection::new(ResponseError::InvalidRequiredAcks, "acks must be -1, 0 or 1")),
    }
}

fn check_allowed(replica: &Replica, batch: &Bytes, version: i16) -> Result<(), Rejection> {
    if metadata::is_internal(replica.topic()) {
        let message = format!("only the broker writes to {}", replica.topic());
        return Err(Rejection::new(ResponseError::InvalidTopicException, message));
    }
    if version < ZSTD_SINCE
        && let Some(header) = BatchHeader::parse(batch)?
        && header.attributes.compression() == Ok(Compression::Zstd)
    {
        let message = format!("zstd needs Produce v{ZSTD_SINCE} or later");
        return Err(Rejection::new(ResponseError::UnsupportedCompressionType, message));
    }
    Ok(())
}

async fn acknowledge(
    outcome: Outcome,
    deadline: Instant,
) -> Result<PartitionProduceResponse, Rejection> {
    let (replica, appended) = outcome?;
    replica.held(&appended).await?;
    let committed = timeout_at(deadline, replica.committed(&appended)).await;
    committed.unwrap_or(Err(ResponseError::RequestTimedOut))?;
    Ok(PartitionProduceResponse::default()
        .with_base_offset(appended.base_offset)
        .with_log_append_time_ms(appended.log_append_time.unwrap_or(-1))
        .with_log_start_offset(replica.status().log_start))
}

fn refuse(rejection: Rejection, version: i16) -> PartitionProduceResponse {
    let error = match rejection.error {
        ResponseError::KafkaStorageError if version < STORAGE_ERROR_SINCE => {
            ResponseError::NotLeaderOrFollower
        }
        error => error,
    };
    let record_error = |(index, message)| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(index)
            .with_batch_index_error_message(Some(StrBytes::from_string(message)))
    };
    PartitionProduceResponse::default()
        .with_error_code(error.code())
        .with_base_offset(-1)
        .with_error_message(Some(StrBytes::from_string(rejection.message)))
        .with_record_errors(rejection.records.into_iter().map(record_error).collect())
}
