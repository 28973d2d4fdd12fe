//! Fetch. The answer refers to batches where they lie. One that would be too small waits until a
//! high watermark moves. A session fills in the request, and thins out the answer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use klamm_protocol::ResponseError;
use klamm_protocol::frame::{self, Frame, Payload};
use klamm_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use klamm_protocol::messages::fetch_response::*;
use klamm_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::{Instant, timeout_at};

use super::Services;
use crate::log::{Aborted, EpochOffset, Extent, ReadLimit};
use crate::replica::{READ_COMMITTED, Replica, Replicas, Status, TopicKey};
use crate::server::{Call, Reply};

const STORAGE_ERROR_SINCE: i16 = 6;
const TOPIC_IDS_SINCE: i16 = 13;
/// How many files one answer may keep open. Further partitions are read into memory.
const MAX_FILES: usize = 32;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    mut request: FetchRequest,
) -> Reply {
    let (has_topic_ids, random) = (call.version >= TOPIC_IDS_SINCE, &*services.environment.random);
    let turn =
        services.fetch_sessions.lock().begin(&mut request, has_topic_ids, random, Instant::now());
    let turn = match turn {
        Ok(turn) => turn,
        Err(error) => return call.reply(&FetchResponse::default().with_error_code(error.code())),
    };
    let deadline = Instant::now() + Duration::from_millis(size(request.max_wait_ms) as u64);
    let services = services.clone();
    let fetch = Arc::new(Fetch {
        replicas: services.replicas.clone(),
        version: call.version,
        max_bytes: size(request.max_bytes).min(services.settings.fetch_max_bytes),
        request,
    });
    Reply::later(async move {
        loop {
            let reading = fetch.clone();
            let mut answer = services.environment.run_blocking(move || reading.read()).await;
            if answer.is_enough(&fetch.request)
                || Instant::now() >= deadline
                || timeout_at(deadline, answer.outdated()).await.is_err()
            {
                if let Some(turn) = turn {
                    let Answer { response, records, .. } = &mut answer;
                    services.fetch_sessions.lock().end(turn, response, records);
                }
                return answer.into_reply(&call);
            }
        }
    })
}

struct Fetch {
    replicas: Replicas,
    request: FetchRequest,
    version: i16,
    max_bytes: usize,
}

/// The result of reading each partition once.
#[derive(Default)]
struct Answer {
    response: FetchResponse,
    /// For each partition of the response, in order.
    records: Vec<Vec<Extent>>,
    bytes: usize,
    spare_files: usize,
    /// Whether a partition has an error to tell, or more records than this answer can take.
    urgent: bool,
    seen: Vec<(Arc<Replica>, Status)>,
}

impl Fetch {
    /// Blocks.
    fn read(&self) -> Answer {
        let mut answer = Answer { spare_files: MAX_FILES, ..Answer::default() };
        for topic in &self.request.topics {
            let mut response = FetchableTopicResponse::default()
                .with_topic(topic.topic.clone())
                .with_topic_id(topic.topic_id);
            for wanted in &topic.partitions {
                let read = self.read_partition(topic, wanted, &mut answer);
                answer.urgent |= read.is_err();
                let (data, records) = read.unwrap_or_else(|error| (self.refuse(error), Vec::new()));
                response.partitions.push(data.with_partition_index(wanted.partition));
                answer.bytes += records.iter().map(Extent::byte_len).sum::<usize>();
                answer.records.push(records);
            }
            answer.response.responses.push(response);
        }
        answer
    }

    fn read_partition(
        &self,
        topic: &FetchTopic,
        wanted: &FetchPartition,
        answer: &mut Answer,
    ) -> Result<(PartitionData, Vec<Extent>), ResponseError> {
        let key = match self.version {
            TOPIC_IDS_SINCE.. => TopicKey::Id(topic.topic_id),
            _ => TopicKey::Name(&topic.topic),
        };
        let replica =
            self.replicas.leader_in(key, wanted.partition, wanted.current_leader_epoch)?;
        let status = replica.status();
        let mut data = PartitionData::default()
            .with_high_watermark(status.high_watermark)
            .with_last_stable_offset(status.last_stable)
            .with_log_start_offset(status.log_start)
            .with_aborted_transactions(
                (self.request.isolation_level == READ_COMMITTED).then(Vec::new),
            );
        if let Some(EpochOffset { epoch, offset }) = divergence(&replica, wanted)? {
            answer.urgent = true;
            let end = EpochEndOffset::default().with_epoch(epoch).with_end_offset(offset);
            return Ok((data.with_diverging_epoch(end), Vec::new()));
        }
        if !(status.log_start..=status.log_end).contains(&wanted.fetch_offset) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        let room = self.max_bytes.saturating_sub(answer.bytes);
        let max_bytes = size(wanted.partition_max_bytes).min(room);
        let limit = ReadLimit { max_bytes, at_least_one: answer.bytes == 0 };
        let end = status.visible_end(self.request.isolation_level);
        let slice = replica.read(wanted.fetch_offset..end, limit)?;
        if let (Some(aborted), Some(_)) = (&mut data.aborted_transactions, &slice.batches) {
            aborted.extend(replica.aborted(slice.offsets)?.into_iter().map(aborted_transaction));
        }
        let records = slice.batches.map(|batches| batches.into_extents(&mut answer.spare_files));
        let records = records.transpose().map_err(|error| replica.failed(&error))?;
        answer.urgent |= slice.more;
        answer.seen.push((replica, status));
        Ok((data, records.unwrap_or_default()))
    }

    fn refuse(&self, error: ResponseError) -> PartitionData {
        let error = match error {
            ResponseError::KafkaStorageError if self.version < STORAGE_ERROR_SINCE => {
                ResponseError::NotLeaderOrFollower
            }
            error => error,
        };
        PartitionData::default().with_error_code(error.code()).with_high_watermark(-1)
    }
}

impl Answer {
    fn is_enough(&self, request: &FetchRequest) -> bool {
        self.urgent || self.seen.is_empty() || self.bytes >= size(request.min_bytes)
    }

    /// Waits until reading again would give another answer.
    async fn outdated(&self) {
        let moves = self.seen.iter().map(|(replica, status)| replica.moved_on(*status));
        moves.collect::<FuturesUnordered<_>>().next().await;
    }

    fn into_reply(self, call: &Call) -> Reply {
        let Self { mut response, records, .. } = self;
        let encode = |records: Option<Bytes>| {
            for partition in response.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
                partition.records.clone_from(&records);
            }
            frame::encode_response(&response, call.version, call.correlation_id)
        };
        Frame::splice(encode, records).into()
    }
}

/// Where the fetcher's log parts from this one, if it says what it last read and that is not here.
fn divergence(
    replica: &Replica,
    wanted: &FetchPartition,
) -> Result<Option<EpochOffset>, ResponseError> {
    let epoch = wanted.last_fetched_epoch;
    if epoch < 0 {
        return Ok(None);
    }
    let end = replica.end_of_epoch(epoch)?.ok_or(ResponseError::OffsetOutOfRange)?;
    Ok((end.epoch < epoch || end.offset < wanted.fetch_offset).then_some(end))
}

fn aborted_transaction(aborted: Aborted) -> AbortedTransaction {
    let transaction = AbortedTransaction::default().with_producer_id(aborted.producer_id.into());
    transaction.with_first_offset(aborted.first_offset)
}

fn size(number: i32) -> usize {
    number.try_into().unwrap_or(0)
}
