//! AddPartitionsToTxn. Up to version 3 a producer adds partitions to its transaction. From version 4
//! a broker does so for several, or only asks whether they have been added.

use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::add_partitions_to_txn_request::*;
use klamm_protocol::messages::add_partitions_to_txn_response::*;
use klamm_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::{Services, fenced_code};
use crate::log::Producer;
use crate::metadata::{Image, is_internal};
use crate::server::{Call, Reply};
use crate::transaction::{Protocol, Shard};

const PRODUCER_FENCED_SINCE: i16 = 2;
const FROM_BROKERS_SINCE: i16 = 4;

type Outcome = Result<(), ResponseError>;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: AddPartitionsToTxnRequest,
) -> Reply {
    let version = call.version;
    let asked = if version >= FROM_BROKERS_SINCE {
        request.transactions
    } else {
        services.transactions.await_completion(&request.v3_and_below_transactional_id).await;
        vec![batch(request)]
    };
    let add = |asked: &_, shard: &mut Shard, image: &Image| add(asked, version, shard, image);
    let pending = services.transactions.apply_each(&asked, |t| &t.transactional_id, add).await;
    Reply::later(async move {
        let mut results = Vec::with_capacity(asked.len());
        for (asked, pending) in asked.into_iter().zip(pending) {
            let topics = match pending.durable().await {
                Ok(outcomes) => respond(&asked, outcomes.into_iter(), version),
                Err(error) => respond(&asked, std::iter::repeat(Err(error)), version),
            };
            let result = AddPartitionsToTxnResult::default().with_topic_results(topics);
            results.push(result.with_transactional_id(asked.transactional_id));
        }
        let response = AddPartitionsToTxnResponse::default();
        call.reply(&match results.pop_if(|_| version < FROM_BROKERS_SINCE) {
            Some(only) => response.with_results_by_topic_v3_and_below(only.topic_results),
            None => response.with_results_by_transaction(results),
        })
    })
}

/// One outcome for each partition, in order.
fn add(
    asked: &AddPartitionsToTxnTransaction,
    version: i16,
    shard: &mut Shard,
    image: &Image,
) -> Vec<Outcome> {
    let named = || asked.topics.iter().flat_map(|t| t.partitions.iter().map(|&i| (&t.name, i)));
    let fault = |topic: &str, index| match image.topic(topic).and_then(|t| t.partition(index)) {
        _ if version < FROM_BROKERS_SINCE && is_internal(topic) => {
            Some(ResponseError::TopicAuthorizationFailed)
        }
        None => Some(ResponseError::UnknownTopicOrPartition),
        Some(_) => None,
    };
    if named().any(|(topic, index)| fault(topic, index).is_some()) {
        let faults = named().map(|(topic, index)| fault(topic, index));
        return faults.map(|f| Err(f.unwrap_or(ResponseError::OperationNotAttempted))).collect();
    }

    let id = &asked.transactional_id;
    let producer = Producer { id: asked.producer_id.0, epoch: asked.producer_epoch };
    let partitions: Vec<_> = named().map(|(topic, index)| (topic.to_string(), index)).collect();
    if asked.verify_only {
        return partitions.iter().map(|partition| shard.verify(id, producer, partition)).collect();
    }
    let protocol = Protocol::of(version, FROM_BROKERS_SINCE);
    vec![shard.add(id, producer, &partitions, protocol); partitions.len()]
}

fn respond(
    asked: &AddPartitionsToTxnTransaction,
    mut outcomes: impl Iterator<Item = Outcome>,
    version: i16,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let topic = |topic: &AddPartitionsToTxnTopic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(&index, outcome)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(fenced_code(outcome, version >= PRODUCER_FENCED_SINCE))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    };
    asked.topics.iter().map(topic).collect()
}

fn batch(request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnTransaction {
    AddPartitionsToTxnTransaction::default()
        .with_transactional_id(request.v3_and_below_transactional_id)
        .with_producer_id(request.v3_and_below_producer_id)
        .with_producer_epoch(request.v3_and_below_producer_epoch)
        .with_topics(request.v3_and_below_topics)
}
