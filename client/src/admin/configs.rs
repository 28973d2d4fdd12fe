//! Reading and changing the settings of topics.

use std::collections::BTreeMap;
use std::str::FromStr;

use klamm_protocol::connection::Connection;
use klamm_protocol::messages::describe_configs_request::DescribeConfigsResource;
use klamm_protocol::messages::describe_configs_response::DescribeConfigsResourceResult as Entry;
use klamm_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest,
    alter_configs_request as whole, incremental_alter_configs_request as incremental,
};
use tokio::time::Instant;

use super::controller::outcome;
use super::{Admin, PerName, explained, only};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::wire_text;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
/// The source of a value that is set on the topic itself.
const SET_ON_TOPIC: i8 = 1;
const SET: i8 = 0;
const DELETE: i8 = 1;

/// Settings by name. The broker withholds the value of a secret.
type Configs = BTreeMap<String, Option<String>>;

/// A change to one of a topic's settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigChange {
    name: String,
    value: Option<String>,
}

impl ConfigChange {
    /// Gives the setting this value.
    pub fn set(name: impl Into<String>, value: impl ToString) -> Self {
        Self { name: name.into(), value: Some(value.to_string()) }
    }

    /// Returns the setting to the cluster's default.
    pub fn reset(name: impl Into<String>) -> Self {
        Self { name: name.into(), value: None }
    }

    fn shows_in(&self, configs: &Configs) -> bool {
        match (&self.value, configs.get(&self.name)) {
            (Some(wanted), Some(found)) => same_value(found, wanted),
            (wanted, found) => wanted.is_none() && found.is_none(),
        }
    }
}

impl Admin {
    /// Changes some of a topic's settings, all or none, and leaves the others as they are.
    pub async fn configure_topic(
        &self,
        topic: impl AsRef<str>,
        changes: impl IntoIterator<Item = ConfigChange>,
    ) -> Result<()> {
        let topic = topic.as_ref();
        let changes: Vec<_> = changes.into_iter().collect();
        let send = |connection, _| async {
            Ok(PerName::from([(topic.to_owned(), change(connection, topic, &changes).await)]))
        };
        let verdicts = self.ask_controller(vec![topic.to_owned()], send).await;
        let answers = verdicts.into_iter().map(|(name, verdict)| (name, verdict.answer));
        only(explained(answers.collect(), "change the settings of topic"))?;
        self.await_changes(topic, &changes).await;
        Ok(())
    }

    /// Gives the brokers a moment to show the changes. They may spell a value their own way, so
    /// not seeing it is no failure.
    async fn await_changes(&self, topic: &str, changes: &[ConfigChange]) {
        let deadline = Instant::now() + self.cluster.settings().cluster.topic_grace;
        let mut backoff = self.cluster.backoff();
        while let Ok(configs) = only(self.own_configs(&[topic.to_owned()]).await)
            && !changes.iter().all(|change| change.shows_in(&configs))
            && backoff.sleep_before(deadline).await
        {}
    }

    /// The settings that are set on each topic itself.
    pub(super) async fn own_configs(&self, topics: &[String]) -> PerName<Configs> {
        let entries = self.topic_entries(topics, None).await.into_iter();
        entries.map(|(topic, entries)| (topic, entries.map(own))).collect()
    }

    /// The value in force of the setting `name`, for each topic.
    pub(crate) async fn config_values(&self, topics: &[String], name: &str) -> PerName<String> {
        let entries = self.topic_entries(topics, Some(&[name])).await.into_iter();
        entries.map(|(topic, entries)| (topic, entries.and_then(|e| value(&e, name)))).collect()
    }

    /// The controller's defaults for a new topic's partitions and replication factor.
    pub(super) async fn creation_defaults(&self, controller: &Connection) -> Result<(i32, i16)> {
        let brokers = self.cluster.metadata().brokers.clone();
        let id = brokers.iter().find(|(_, address)| *address == controller.address());
        let id: Vec<_> = id.iter().map(|(id, _)| id.to_string()).collect();
        let names = ["num.partitions", "default.replication.factor"];
        let entries = only(describe(controller, BROKER, &id, Some(&names)).await?)?;
        Ok((value(&entries, names[0])?, value(&entries, names[1])?))
    }

    async fn topic_entries(
        &self,
        topics: &[String],
        names: Option<&[&str]>,
    ) -> PerName<Vec<Entry>> {
        if topics.is_empty() {
            return PerName::new();
        }
        let ask = |connection| async move { describe(&connection, TOPIC, topics, names).await };
        let entries = self.cluster.retry(|| self.cluster.ask_any(ask)).await;
        entries.unwrap_or_else(|error| {
            topics.iter().map(|topic| (topic.clone(), Err(error.clone()))).collect()
        })
    }
}

/// Whether a value that a broker shows is the one that was given to it.
pub(super) fn same_value(shown: &Option<String>, given: &str) -> bool {
    let plain = |text: &str| text.replace(char::is_whitespace, "").to_lowercase();
    shown.as_deref().is_none_or(|shown| plain(shown) == plain(given))
}

async fn describe(
    connection: &Connection,
    kind: i8,
    resources: &[String],
    names: Option<&[&str]>,
) -> Result<PerName<Vec<Entry>>> {
    let resources = resources.iter().map(|resource| {
        DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(wire_text(resource))
            .with_configuration_keys(names.map(|n| n.iter().map(|name| wire_text(name)).collect()))
    });
    let request = DescribeConfigsRequest::default().with_resources(resources.collect());
    let version = connection.version::<DescribeConfigsRequest>(1..=i16::MAX)?;
    let results = connection.call(&request, version).await?.results.into_iter().map(|result| {
        let entries = outcome(result.error_code, &result.error_message).map(|()| result.configs);
        (result.resource_name.to_string(), entries)
    });
    Ok(results.collect())
}

fn own(entries: Vec<Entry>) -> Configs {
    let own = entries.into_iter().filter(|entry| entry.config_source == SET_ON_TOPIC);
    own.map(|entry| (entry.name.to_string(), entry.value.map(|value| value.to_string()))).collect()
}

fn value<T: FromStr>(entries: &[Entry], name: &str) -> Result<T> {
    let entry = entries.iter().find(|entry| entry.name.as_str() == name);
    let value = entry.and_then(|entry| entry.value.as_ref()?.parse().ok());
    value.ok_or_else(|| Error::new(ErrorKind::Unsupported, format!("the broker hides {name}")))
}

async fn change(connection: Connection, topic: &str, changes: &[ConfigChange]) -> Result<()> {
    let Ok(version) = connection.version::<IncrementalAlterConfigsRequest>(0..=i16::MAX) else {
        return replace(&connection, topic, changes).await;
    };
    let configs = changes.iter().map(|change| {
        incremental::AlterableConfig::default()
            .with_name(wire_text(&change.name))
            .with_config_operation(if change.value.is_some() { SET } else { DELETE })
            .with_value(change.value.as_deref().map(wire_text))
    });
    let resource = incremental::AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(wire_text(topic))
        .with_configs(configs.collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let answers = connection.call(&request, version).await?.responses.into_iter();
    only(answers.map(|a| (topic.to_owned(), outcome(a.error_code, &a.error_message))).collect())
}

/// Before Kafka 2.3 a change replaces all of a topic's settings, so it must repeat those that stay.
async fn replace(connection: &Connection, topic: &str, changes: &[ConfigChange]) -> Result<()> {
    let mut configs = own(only(describe(connection, TOPIC, &[topic.to_owned()], None).await?)?);
    for ConfigChange { name, value } in changes {
        configs.remove(name);
        configs.extend(value.is_some().then(|| (name.clone(), value.clone())));
    }
    let configs = configs.iter().map(|(name, value)| {
        let lost =
            || Error::new(ErrorKind::Unsupported, format!("it would lose the secret {name}"));
        let value = wire_text(value.as_ref().ok_or_else(lost)?);
        Ok(whole::AlterableConfig::default().with_name(wire_text(name)).with_value(Some(value)))
    });
    let resource = whole::AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(wire_text(topic))
        .with_configs(configs.collect::<Result<_>>()?);
    let request = AlterConfigsRequest::default().with_resources(vec![resource]);
    let version = connection.version::<AlterConfigsRequest>(0..=i16::MAX)?;
    let answers = connection.call(&request, version).await?.responses.into_iter();
    only(answers.map(|a| (topic.to_owned(), outcome(a.error_code, &a.error_message))).collect())
}
