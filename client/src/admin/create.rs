//! Creating topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::connection::Connection;
use klamm_protocol::messages::create_topics_request::{
    CreatableTopic, CreatableTopicConfig, CreateTopicsRequest,
};
use klamm_protocol::{ResponseError, Uuid};

use super::configs::same_value;
use super::controller::outcome;
use super::{Admin, PerName, TopicDescription, explained, only};
use crate::cluster::TopicMetadata;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::{wire_name, wire_text};

/// From this version on, -1 asks for the broker's default.
const FIRST_VERSION_WITH_DEFAULTS: i16 = 4;

/// A topic to create. What is not stated takes the cluster's default.
#[derive(Debug, Clone)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    configs: BTreeMap<String, String>,
}

impl NewTopic {
    /// The topic with this name, which may be given as a [`Topic`](crate::Topic).
    pub fn new(name: impl AsRef<str>) -> Self {
        let name = name.as_ref().to_owned();
        Self { name, partitions: None, replication_factor: None, configs: BTreeMap::new() }
    }

    /// How many partitions it has.
    pub fn partitions(self, count: i32) -> Self {
        Self { partitions: Some(count), ..self }
    }

    /// How many brokers hold each partition.
    pub fn replication_factor(self, count: i16) -> Self {
        Self { replication_factor: Some(count), ..self }
    }

    /// One of its settings, such as `retention.ms`.
    pub fn config(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.configs.insert(name.into(), value.to_string());
        self
    }

    fn to_wire(&self, defaults: (i32, i16)) -> CreatableTopic {
        let configs = self.configs.iter().map(|(name, value)| {
            let config = CreatableTopicConfig::default().with_name(wire_text(name));
            config.with_value(Some(wire_text(value)))
        });
        CreatableTopic::default()
            .with_name(wire_name(&self.name))
            .with_num_partitions(self.partitions.unwrap_or(defaults.0))
            .with_replication_factor(self.replication_factor.unwrap_or(defaults.1))
            .with_configs(configs.collect())
    }

    fn could_have_made(&self, topic: &TopicDescription) -> bool {
        let has_configs = |found: &BTreeMap<String, Option<String>>| {
            let has = |(name, value): (&String, &String)| {
                found.get(name).is_some_and(|found| same_value(found, value))
            };
            self.configs.iter().all(has)
        };
        self.partitions.is_none_or(|count| count as usize == topic.partitions.len())
            && self.replication_factor.is_none_or(|n| n as usize == topic.replication_factor())
            && topic.configs.as_ref().is_none_or(has_configs)
    }
}

impl Admin {
    /// Creates a topic, and returns once the leader of each of its partitions answers.
    ///
    /// If it exists, the error's code is
    /// [`TOPIC_ALREADY_EXISTS`](crate::ErrorCode::TOPIC_ALREADY_EXISTS). When an answer is lost and
    /// the request is resent, a topic that was not there before and is just as asked for counts as
    /// made by this call.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<()> {
        only(self.create_topics([topic]).await)
    }

    /// Creates topics in one request, each as [`create_topic`](Self::create_topic) does.
    pub async fn create_topics(&self, topics: impl IntoIterator<Item = NewTopic>) -> PerName<()> {
        let (wanted, mut results) = without_repeats(topics);
        let names: Vec<_> = wanted.keys().cloned().collect();
        let before = self.look_up(&names).await;
        let send = |connection, names| self.send_creations(connection, names, &wanted);

        let mut ids = BTreeMap::new();
        for (name, verdict) in self.ask_controller(names, send).await {
            let answer = if verdict.is_refusal_of_resend(&[ResponseError::TopicAlreadyExists])
                && self.is_own_work(&wanted[&name], &before[&name]).await
            {
                Ok(Uuid::nil())
            } else {
                verdict.answer
            };
            match answer {
                Ok(id) => drop(ids.insert(name, id)),
                Err(error) => drop(results.insert(name, Err(error))),
            }
        }
        // A broker that lags may still show a deleted topic of the same name.
        let is_new = |topic: &TopicMetadata| {
            ids.get(&*topic.name).is_none_or(|id| id.is_nil() || *id == topic.id)
        };
        results.extend(self.await_usable(ids.keys().cloned().collect(), is_new).await);
        explained(results, "create topic")
    }

    async fn send_creations(
        &self,
        connection: Connection,
        names: Vec<String>,
        wanted: &BTreeMap<String, NewTopic>,
    ) -> Result<PerName<Uuid>> {
        let version = connection.version::<CreateTopicsRequest>(2..=i16::MAX)?;
        let is_vague = |t: &NewTopic| t.partitions.is_none() || t.replication_factor.is_none();
        let defaults = if version < FIRST_VERSION_WITH_DEFAULTS && wanted.values().any(is_vague) {
            let unknown = |e: Error| e.context("state its partitions and replication factor");
            self.creation_defaults(&connection).await.map_err(unknown)?
        } else {
            (-1, -1)
        };
        let request = CreateTopicsRequest::default()
            .with_topics(names.iter().map(|name| wanted[name].to_wire(defaults)).collect())
            .with_timeout_ms(self.hold_ms());
        let answers = self.call_held(&connection, &request, version).await?.topics.into_iter();
        let results = answers.map(|topic| {
            let id = outcome(topic.error_code, &topic.error_message).map(|()| topic.topic_id);
            (topic.name.to_string(), id)
        });
        Ok(results.collect())
    }

    /// Whether the topic in the way of a resent request is the one that its first sending made.
    async fn is_own_work(&self, wanted: &NewTopic, before: &Result<Arc<TopicMetadata>>) -> bool {
        if !before.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownTopic) {
            return false;
        }
        self.await_metadata(vec![wanted.name.clone()], |_, seen| seen.is_ok()).await;
        self.describe_topic(&wanted.name).await.is_ok_and(|topic| wanted.could_have_made(&topic))
    }
}

/// The topics by name, and an error for each name that is given more than once.
fn without_repeats(
    topics: impl IntoIterator<Item = NewTopic>,
) -> (BTreeMap<String, NewTopic>, PerName<()>) {
    let (mut wanted, mut repeats) = (BTreeMap::new(), PerName::new());
    for topic in topics {
        if let Some(earlier) = wanted.insert(topic.name.clone(), topic) {
            repeats.insert(earlier.name, Err(Error::new(ErrorKind::Usage, "it is listed twice")));
        }
    }
    wanted.retain(|name, _| !repeats.contains_key(name));
    (wanted, repeats)
}
