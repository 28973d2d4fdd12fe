//! DescribeProducers: what partitions remember of their producers, and whose transactions are open.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::messages::describe_producers_request::TopicRequest;
use klamm_protocol::messages::describe_producers_response::*;
use klamm_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::Services;
use crate::controller::check_topic_name;
use crate::log::ActiveProducer;
use crate::replica::Replicas;
use crate::server::{Call, Reply};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: DescribeProducersRequest,
) -> Reply {
    let (environment, replicas) = (services.environment.clone(), services.replicas.clone());
    let answer = move || {
        // Repeats would let a short request ask for an answer of any size.
        let mut seen = BTreeSet::new();
        let topic = |topic: &TopicRequest| {
            let indexes = topic.partition_indexes.iter();
            let indexes = indexes.filter(|&&index| seen.insert((topic.name.clone(), index)));
            let partitions =
                indexes.map(|&index| describe(&replicas, &topic.name, index)).collect();
            TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions)
        };
        let topics = request.topics.iter().map(topic).collect();
        call.reply(&DescribeProducersResponse::default().with_topics(topics))
    };
    Reply::later(async move { environment.run_blocking(answer).await })
}

fn describe(replicas: &Replicas, topic: &str, index: i32) -> PartitionResponse {
    let response = PartitionResponse::default().with_partition_index(index);
    let named = check_topic_name(topic).map_err(|refusal| refusal.error);
    match named.and_then(|()| replicas.leader(topic, index)?.producers()) {
        Ok(producers) => response.with_active_producers(producers.into_iter().map(state).collect()),
        Err(error) => response.with_error_code(error.code()),
    }
}

fn state(active: ActiveProducer) -> ProducerState {
    ProducerState::default()
        .with_producer_id(active.producer.id.into())
        .with_producer_epoch(active.producer.epoch.into())
        .with_last_sequence(active.last_sequence)
        .with_last_timestamp(active.last_timestamp)
        .with_coordinator_epoch(active.coordinator_epoch)
        .with_current_txn_start_offset(active.transaction_start.unwrap_or(-1))
}
