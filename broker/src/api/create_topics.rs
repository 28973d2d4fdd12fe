//! CreateTopics. A topic can be used by the time that its creation is answered.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::messages::create_topics_request::CreatableTopic;
use klamm_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use klamm_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};

use super::Services;
use super::repeats::Distinct;
use crate::controller::{Draft, Intent, NewTopic, Refusal, refuse};
use crate::metadata::{Topic, is_internal};
use crate::server::{Call, Reply};
use crate::settings::{Settings, TopicConfig};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: CreateTopicsRequest,
) -> Reply {
    let wanted = Distinct::by(&request.topics, |topic| &topic.name);
    let intent = Intent::of(request.validate_only);
    let outcomes = services.controller.change_each(intent, &wanted, create).await;
    let results = wanted.iter().zip(outcomes).map(|(wanted, outcome)| {
        let (code, message) = Refusal::report(&outcome);
        let result = CreatableTopicResult::default()
            .with_name(wanted.item.name.clone())
            .with_error_code(code)
            .with_error_message(message);
        let Ok(topic) = outcome else { return result };
        if intent == Intent::Apply && !is_internal(&topic.name) {
            TopicConfig::warn_of_unenforced(&topic.name, topic.configs.keys().map(String::as_str));
        }
        described(result, &topic, &services.settings)
    });
    call.reply(&CreateTopicsResponse::default().with_topics(results.collect()))
}

fn create(
    draft: &mut Draft<'_>,
    wanted: &Distinct<'_, CreatableTopic>,
) -> Result<Arc<Topic>, Refusal> {
    let topic = wanted.only("topic")?;
    let mut configs = BTreeMap::new();
    for config in &topic.configs {
        let Some(value) = &config.value else {
            refuse!(InvalidConfig, "The topic config {:?} has a null value.", config.name);
        };
        configs.insert(config.name.to_string(), value.to_string());
    }
    draft.create_topic(&NewTopic {
        name: topic.name.to_string(),
        partitions: Some(topic.num_partitions).filter(|&count| count != -1),
        replication_factor: Some(topic.replication_factor).filter(|&factor| factor != -1),
        assignment: topic
            .assignments
            .iter()
            .map(|a| (a.partition_index, a.broker_ids.clone()))
            .collect(),
        configs,
    })
}

fn described(
    result: CreatableTopicResult,
    topic: &Topic,
    settings: &Settings,
) -> CreatableTopicResult {
    let configs = TopicConfig::all().map(|config| {
        let (value, source) = settings.topic_value(config, &topic.configs);
        CreatableTopicConfigs::default()
            .with_name(config.name.into())
            .with_value(Some(value.to_owned().into()))
            .with_config_source(source as i8)
    });
    result
        .with_topic_id(topic.id)
        .with_num_partitions(topic.partitions.len() as i32)
        .with_replication_factor(topic.partitions.first().map_or(0, |p| p.replicas.len() as i16))
        .with_configs(Some(configs.collect()))
}
