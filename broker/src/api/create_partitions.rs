//! CreatePartitions: grows topics.

use std::sync::Arc;

use klamm_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use klamm_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use klamm_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::Services;
use super::repeats::Distinct;
use crate::controller::{Draft, Intent, Refusal};
use crate::server::{Call, Reply};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: CreatePartitionsRequest,
) -> Reply {
    let wanted = Distinct::by(&request.topics, |topic| &topic.name);
    let outcomes =
        services.controller.change_each(Intent::of(request.validate_only), &wanted, grow).await;
    let results = wanted.iter().zip(outcomes).map(|(wanted, outcome)| {
        let (code, message) = Refusal::report(&outcome);
        CreatePartitionsTopicResult::default()
            .with_name(wanted.item.name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    call.reply(&CreatePartitionsResponse::default().with_results(results.collect()))
}

fn grow(
    draft: &mut Draft<'_>,
    wanted: &Distinct<'_, CreatePartitionsTopic>,
) -> Result<(), Refusal> {
    let topic = wanted.only("topic")?;
    let assignment = topic
        .assignments
        .as_ref()
        .map(|added| added.iter().map(|partition| partition.broker_ids.clone()).collect());
    draft.grow_topic(&topic.name, topic.count, assignment)
}
