//! The producer's requests, and what their responses say of each batch.

use std::collections::BTreeMap;

use bytes::Bytes;
use klamm_protocol::connection::{Connection, ConnectionError};
use klamm_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use klamm_protocol::messages::produce_response::PartitionProduceResponse;
use klamm_protocol::messages::{InitProducerIdRequest, ProduceRequest, ProduceResponse};
use klamm_protocol::records::Compression;
use klamm_protocol::{ResponseError, Uuid};

use super::delivery::Acknowledgement;
use super::sequence::{Failure, Identity};
use crate::cluster::{Cluster, Hints, TopicKey};
use crate::config::{ProducerSettings, wire_ms};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::{TopicPartition, by_topic, wire_name, wire_text};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;

/// Later versions concern two-phase transactions, and are not stable yet.
pub(crate) const LAST_INIT_PRODUCER_ID_VERSION: i16 = 5;

pub(super) type Answer = Result<Acknowledgement, Failure>;

/// One batch of a request.
#[derive(Debug)]
pub(super) struct Parcel {
    pub(super) partition: TopicPartition,
    pub(super) topic_id: Uuid,
    pub(super) batch: [Bytes; 2],
}

/// Puts a request in line at once, and gives an answer for each of `parcels`, in their order.
pub(super) fn produce(
    connection: &Connection,
    settings: &ProducerSettings,
    cluster: &Cluster,
    newest_version: i16,
    parcels: Vec<Parcel>,
) -> impl Future<Output = Vec<Answer>> + Send + use<> {
    let oldest =
        if settings.compression == Compression::Zstd { FIRST_VERSION_WITH_ZSTD } else { 0 };
    let newest = TopicKey::newest_version(parcels.iter().map(|parcel| parcel.topic_id));
    let version = connection.version::<ProduceRequest>(oldest..=newest.min(newest_version));

    let (targets, batches): (Vec<_>, _) = parcels
        .into_iter()
        .map(|parcel| ((parcel.partition, parcel.topic_id), parcel.batch))
        .unzip();
    let partitions = targets.iter().map(|(partition, topic_id)| {
        (
            (&partition.topic, *topic_id),
            PartitionProduceData::default().with_index(partition.partition),
        )
    });
    let topics = by_topic(partitions).into_iter().map(|((name, id), partitions)| {
        TopicProduceData::default()
            .with_name(wire_name(name))
            .with_topic_id(id)
            .with_partition_data(partitions)
    });
    let request = ProduceRequest::default()
        .with_transactional_id(settings.transactional_id.as_deref().map(|id| wire_text(id).into()))
        .with_acks(settings.acks as i16)
        .with_timeout_ms(wire_ms(cluster.settings().cluster.connection.request_timeout))
        .with_topic_data(topics.collect());
    let call = version.map(|version| (version, connection.produce(request, version, batches)));

    let cluster = cluster.clone();
    async move {
        let answered = match call {
            Ok((version, call)) => call.await.map(|response| (version, response)),
            Err(error) => Err(error),
        };
        match answered {
            Ok((version, Some(response))) => answers(&response, version, &targets, &cluster),
            Ok((_, None)) => vec![Ok(Acknowledgement::default()); targets.len()],
            Err(error) => vec![Err(unanswered(error)); targets.len()],
        }
    }
}

fn unanswered(error: ConnectionError) -> Failure {
    Failure { may_be_stored: error.may_have_arrived(), error: error.into() }
}

fn answers(
    response: &ProduceResponse,
    version: i16,
    targets: &[(TopicPartition, Uuid)],
    cluster: &Cluster,
) -> Vec<Answer> {
    let key = |name, id, partition| (TopicKey::new(version, name, id), partition);
    let mut found = BTreeMap::new();
    for topic in &response.responses {
        let partitions = topic.partition_responses.iter();
        found.extend(partitions.map(|p| (key(topic.name.as_str(), topic.topic_id, p.index), p)));
    }
    let left_out = || Failure {
        error: Error::new(ErrorKind::Connection, "the broker left the partition out of its answer"),
        may_be_stored: true,
    };
    let mut hints = Hints::default();
    for broker in &response.node_endpoints {
        hints.add_broker(broker.node_id.0, &broker.host, broker.port);
    }
    let answers = targets.iter().map(|(target, id)| {
        let found = found.get(&key(&target.topic, *id, target.partition)).ok_or_else(left_out)?;
        let leader = &found.current_leader;
        hints.add_leader(target, *id, leader.leader_id.0, leader.leader_epoch);
        answer(found)
    });
    let answers = answers.collect();
    cluster.take_hints(hints);
    answers
}

fn answer(response: &PartitionProduceResponse) -> Answer {
    use ResponseError::*;
    let known = |value: i64| (value >= 0).then_some(value);
    let error = match ResponseError::try_from_code(response.error_code) {
        None => {
            let (base_offset, log_append_time) =
                (known(response.base_offset), known(response.log_append_time_ms));
            return Ok(Acknowledgement { base_offset, log_append_time });
        }
        Some(DuplicateSequenceNumber) => return Ok(Acknowledgement::default()),
        Some(error) => error,
    };
    // A leader can give these after it has appended the batch.
    let may_be_stored = matches!(
        error,
        NotEnoughReplicasAfterAppend
            | RequestTimedOut
            | NotLeaderOrFollower
            | KafkaStorageError
            | NetworkException
            | UnknownServerError
            | Unknown(_)
    );
    let of_record = response
        .record_errors
        .iter()
        .find_map(|record| record.batch_index_error_message.as_deref());
    Err(Failure {
        error: Error::refused(error, of_record.or(response.error_message.as_deref())),
        may_be_stored,
    })
}

/// Asks the cluster for a new producer id.
pub(super) async fn new_identity(cluster: &Cluster) -> Result<Identity> {
    let ask = |connection: Connection| async move {
        let version =
            connection.version::<InitProducerIdRequest>(0..=LAST_INIT_PRODUCER_ID_VERSION)?;
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let response = connection.call(&request, version).await?;
        Error::check(response.error_code)?;
        Ok(Identity { id: response.producer_id.0, epoch: response.producer_epoch })
    };
    cluster
        .retry(|| cluster.ask_any(ask))
        .await
        .map_err(|error| error.context("cannot get a producer id"))
}
