//! IncrementalAlterConfigs, for topics.

use std::sync::Arc;

use klamm_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use klamm_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use klamm_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::Services;
use super::describe_configs::TOPIC;
use super::repeats::Distinct;
use crate::controller::{ConfigEdit, Draft, Intent, Refusal, check_topic_name, refuse};
use crate::server::{Call, Reply};
use crate::settings::TopicConfig;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: IncrementalAlterConfigsRequest,
) -> Reply {
    let wanted = Distinct::by(&request.resources, |r| (r.resource_type, &r.resource_name));
    let intent = Intent::of(request.validate_only);
    let outcomes = services.controller.change_each(intent, &wanted, alter).await;
    let results = wanted.iter().zip(outcomes).map(|(Distinct { item: resource, .. }, outcome)| {
        if intent == Intent::Apply && outcome.is_ok() {
            let kept = resource.configs.iter().filter(|config| config.config_operation != DELETE);
            TopicConfig::warn_of_unenforced(&resource.resource_name, kept.map(|c| c.name.as_str()));
        }
        let (code, message) = Refusal::report(&outcome);
        AlterConfigsResourceResponse::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
    });
    call.reply(&IncrementalAlterConfigsResponse::default().with_responses(results.collect()))
}

fn alter(
    draft: &mut Draft<'_>,
    wanted: &Distinct<'_, AlterConfigsResource>,
) -> Result<(), Refusal> {
    let resource = wanted.only("resource")?;
    if resource.resource_type != TOPIC {
        refuse!(InvalidRequest, "Only topics' configs can be changed while this broker runs.");
    }
    check_topic_name(&resource.resource_name)?;
    let configs = Distinct::by(&resource.configs, |config| &config.name);
    let edits: Result<Vec<_>, _> =
        configs.iter().map(|config| edit(config.only("config")?)).collect();
    draft.alter_topic_configs(&resource.resource_name, &edits?)
}

fn edit(config: &AlterableConfig) -> Result<(&str, ConfigEdit<'_>), Refusal> {
    let name = config.name.as_str();
    let edit = match (config.config_operation, config.value.as_deref()) {
        (SET, Some(value)) => ConfigEdit::Set(value),
        (DELETE, _) => ConfigEdit::Delete,
        (APPEND, Some(items)) => ConfigEdit::Append(items),
        (SUBTRACT, Some(items)) => ConfigEdit::Subtract(items),
        (SET | APPEND | SUBTRACT, None) => refuse!(InvalidRequest, "{name:?} has a null value."),
        (other, _) => refuse!(InvalidRequest, "{other} is not an operation on a config."),
    };
    Ok((name, edit))
}
