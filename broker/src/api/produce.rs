//! Produce. Batches are written before the connection's next request is applied, and the answer
//! waits for their sync, which later requests can therefore share.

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
use crate::metadata;
use crate::replica::{Acks, Appended, Rejection, Replica, Replicas, TopicKey};
use crate::server::{Call, Reply};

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
    let ProduceRequest { acks, timeout_ms, topic_data, .. } = request;
    let (replicas, version) = (services.replicas.clone(), call.version);
    let write_all = move || {
        let write = |topic| write_topic(&replicas, topic, acks, version);
        topic_data.into_iter().map(write).collect::<Vec<_>>()
    };
    let written = services.environment.run_blocking(write_all).await;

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

fn write_topic(replicas: &Replicas, topic: TopicProduceData, acks: i16, version: i16) -> Written {
    let key = match version {
        TOPIC_IDS_SINCE.. => TopicKey::Id(topic.topic_id),
        _ => TopicKey::Name(&topic.name),
    };
    let write = |partition: &PartitionProduceData| {
        let acks = parse_acks(acks)?;
        let replica = replicas.leader_in(key, partition.index, -1)?;
        let batch = partition.records.clone().unwrap_or_default();
        check_allowed(&replica, &batch, version)?;
        let appended = replica.write(&batch, acks)?;
        Ok((replica, appended))
    };
    Written {
        partitions: topic.partition_data.iter().map(|data| (data.index, write(data))).collect(),
        topic: TopicProduceResponse::default().with_name(topic.name).with_topic_id(topic.topic_id),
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
