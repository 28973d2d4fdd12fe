//! DeleteTopics, by name or by id.

use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::delete_topics_request::DeleteTopicState;
use klamm_protocol::messages::delete_topics_response::DeletableTopicResult;
use klamm_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};

use super::Services;
use super::repeats::Distinct;
use crate::controller::{Draft, Intent, Refusal, refuse};
use crate::metadata::Topic;
use crate::server::{Call, Reply};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: DeleteTopicsRequest,
) -> Reply {
    let named = request
        .topic_names
        .into_iter()
        .map(|name| DeleteTopicState::default().with_name(Some(name)));
    let topics: Vec<_> = named.chain(request.topics).collect();
    let wanted = Distinct::by(&topics, |topic| (&topic.name, topic.topic_id));
    let outcomes = if services.settings.delete_topics {
        services.controller.change_each(Intent::Apply, &wanted, delete).await
    } else {
        vec![Err(disabled(call.version)); wanted.len()]
    };
    let results = wanted.iter().zip(outcomes).map(|(wanted, outcome)| {
        let (code, message) = Refusal::report(&outcome);
        let (name, id) = match outcome {
            Ok(topic) => (Some(topic.name.clone()), topic.id),
            Err(_) => (wanted.item.name.clone(), wanted.item.topic_id),
        };
        DeletableTopicResult::default()
            .with_name(name)
            .with_topic_id(id)
            .with_error_code(code)
            .with_error_message(message)
    });
    call.reply(&DeleteTopicsResponse::default().with_responses(results.collect()))
}

fn delete(
    draft: &mut Draft<'_>,
    wanted: &Distinct<'_, DeleteTopicState>,
) -> Result<Arc<Topic>, Refusal> {
    let DeleteTopicState { name, topic_id, .. } = wanted.only("topic")?;
    let topic = match name {
        Some(name) if topic_id.is_nil() => draft.topic(name)?,
        None if !topic_id.is_nil() => draft.topic_by_id(*topic_id)?,
        _ => refuse!(InvalidRequest, "Give either a topic's name or its id."),
    };
    draft.delete_topic(topic)
}

fn disabled(version: i16) -> Refusal {
    let error = if version < 3 {
        ResponseError::InvalidRequest
    } else {
        ResponseError::TopicDeletionDisabled
    };
    Refusal::new(error, "This broker has delete.topic.enable=false.")
}
