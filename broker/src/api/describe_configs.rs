//! DescribeConfigs, for topics and for this broker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use klamm_protocol::StrBytes;
use klamm_protocol::messages::describe_configs_request::DescribeConfigsResource;
use klamm_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Entry, DescribeConfigsResult, DescribeConfigsSynonym,
};
use klamm_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::Services;
use super::repeats::Distinct;
use crate::controller::{Refusal, check_topic_name, refuse};
use crate::server::{Call, Reply};
use crate::settings::{Kind, Settings, Source, TopicConfig};

pub(super) const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const UNENFORCED: &str = "Klamm stores this setting but does not enforce it.";

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: DescribeConfigsRequest,
) -> Reply {
    // An answer is a hundred times its question, so a repeated question is not answered again.
    let resources = Distinct::by(&request.resources, |r| (r.resource_type, &r.resource_name));
    let results = resources.into_iter().map(|Distinct { item: resource, .. }| {
        let outcome = entries(services, resource);
        let (code, message) = Refusal::report(&outcome);
        DescribeConfigsResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_configs(as_asked(outcome.unwrap_or_default(), resource, &request))
    });
    call.reply(&DescribeConfigsResponse::default().with_results(results.collect()))
}

fn entries(services: &Services, resource: &DescribeConfigsResource) -> Result<Vec<Entry>, Refusal> {
    let (settings, name) = (&services.settings, resource.resource_name.as_str());
    match resource.resource_type {
        TOPIC => {
            check_topic_name(name)?;
            let image = services.controller.image();
            let topic = image.topic(name).ok_or_else(Refusal::unknown_topic)?;
            Ok(TopicConfig::all()
                .map(|config| of_topic(settings, config, &topic.configs))
                .collect())
        }
        // No name means the defaults that were set for all brokers while running. There are none.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name.parse() == Ok(settings.node_id.0) => {
            // Tools expect a number here, also where it follows the number of brokers.
            let factor = services.controller.image().default_replication_factor().to_string();
            let in_force = settings.described().map(|(name, value, source)| match (name, value) {
                ("default.replication.factor", "") => (name, factor.as_str(), source),
                _ => (name, value, source),
            });
            Ok(in_force.map(of_broker).collect())
        }
        BROKER => refuse!(InvalidRequest, "This is broker {}, not {name:?}.", settings.node_id.0),
        other => refuse!(InvalidRequest, "This broker has no configs for resource type {other}."),
    }
}

fn of_topic(settings: &Settings, config: &TopicConfig, own: &BTreeMap<String, String>) -> Entry {
    let (value, source) = settings.topic_value(config, own);
    let synonyms = settings.topic_values(config, own).map(synonym);
    Entry::default()
        .with_name(config.name.into())
        .with_value(Some(value.to_owned().into()))
        .with_config_source(source as i8)
        .with_synonyms(synonyms.collect())
        .with_config_type(config_type(config.kind))
        .with_documentation((!config.enforced).then(|| UNENFORCED.into()))
}

fn of_broker(setting @ (name, value, source): (&'static str, &str, Source)) -> Entry {
    Entry::default()
        .with_name(name.into())
        .with_value((!value.is_empty()).then(|| value.to_owned().into()))
        .with_read_only(true)
        .with_config_source(source as i8)
        .with_synonyms(vec![synonym(setting)])
        .with_documentation(None)
}

fn synonym((name, value, source): (&'static str, &str, Source)) -> DescribeConfigsSynonym {
    DescribeConfigsSynonym::default()
        .with_name(name.into())
        .with_value(Some(value.to_owned().into()))
        .with_source(source as i8)
}

fn config_type(kind: Kind) -> i8 {
    match kind {
        Kind::Boolean => 1,
        Kind::Word(_) => 2,
        Kind::Int(..) => 3,
        Kind::Long(_) => 5,
        Kind::Ratio => 6,
        Kind::Words(_) | Kind::Replicas => 7,
    }
}

/// `entries` without what the request did not ask for.
fn as_asked(
    mut entries: Vec<Entry>,
    resource: &DescribeConfigsResource,
    request: &DescribeConfigsRequest,
) -> Vec<Entry> {
    let keys: BTreeSet<&StrBytes> = resource.configuration_keys.iter().flatten().collect();
    entries.retain(|entry| keys.is_empty() || keys.contains(&entry.name));
    for entry in &mut entries {
        entry.synonyms.retain(|_| request.include_synonyms);
        entry.documentation.take_if(|_| !request.include_documentation);
    }
    entries
}
