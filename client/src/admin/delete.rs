//! Deleting topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::connection::Connection;
use klamm_protocol::messages::delete_topics_request::{DeleteTopicState, DeleteTopicsRequest};
use klamm_protocol::{ResponseError, Uuid};

use super::controller::outcome;
use super::{Admin, PerName, explained, only, owned};
use crate::cluster::TopicMetadata;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::wire_name;

const FIRST_VERSION_WITH_IDS: i16 = 6;
const GONE: [ResponseError; 2] =
    [ResponseError::UnknownTopicOrPartition, ResponseError::UnknownTopicId];

impl Admin {
    /// Deletes a topic with all its records, and returns once it is gone. An internal topic is
    /// refused.
    ///
    /// From Kafka 2.8 on the topic is named by its id, so a request that has to be resent cannot
    /// hit a new topic of the same name.
    pub async fn delete_topic(&self, topic: impl AsRef<str>) -> Result<()> {
        only(self.delete_topics([topic]).await)
    }

    /// Deletes topics in one request, each as [`delete_topic`](Self::delete_topic) does.
    pub async fn delete_topics(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> PerName<()> {
        let (mut ids, mut results) = (BTreeMap::new(), PerName::new());
        for (name, found) in self.look_up(&owned(topics)).await {
            match found.and_then(|topic| deletable_id(&topic)) {
                Ok(id) => drop(ids.insert(name, id)),
                Err(error) => drop(results.insert(name, Err(error))),
            }
        }

        let send = |connection, names| self.send_deletions(connection, names, &ids);
        let mut deleted = Vec::new();
        for (name, verdict) in self.ask_controller(ids.keys().cloned().collect(), send).await {
            let answer = if verdict.is_refusal_of_resend(&GONE) { Ok(()) } else { verdict.answer };
            deleted.extend(answer.is_ok().then(|| name.clone()));
            results.insert(name, answer);
        }

        let is_gone = |name: &str, seen: &Result<Arc<TopicMetadata>>| match seen {
            Ok(topic) => topic.id != ids[name],
            Err(error) => error.kind() == ErrorKind::UnknownTopic,
        };
        // The controller's word stands even if a broker is slow to hear it.
        self.await_metadata(deleted, is_gone).await;
        explained(results, "delete topic")
    }

    async fn send_deletions(
        &self,
        connection: Connection,
        names: Vec<String>,
        ids: &BTreeMap<String, Uuid>,
    ) -> Result<PerName<()>> {
        let version = connection.version::<DeleteTopicsRequest>(1..=i16::MAX)?;
        let mut request = DeleteTopicsRequest::default().with_timeout_ms(self.hold_ms());
        for name in &names {
            let topic = DeleteTopicState::default();
            match ids[name] {
                _ if version < FIRST_VERSION_WITH_IDS => request.topic_names.push(wire_name(name)),
                id if id.is_nil() => request.topics.push(topic.with_name(Some(wire_name(name)))),
                id => request.topics.push(topic.with_name(None).with_topic_id(id)),
            }
        }
        let response = self.call_held(&connection, &request, version).await?;

        let name_of: BTreeMap<_, _> = ids.iter().map(|(name, id)| (id, name)).collect();
        let results = response.responses.iter().filter_map(|topic| {
            let name = match &topic.name {
                Some(name) if !name.is_empty() => name.to_string(),
                _ => name_of.get(&topic.topic_id)?.to_string(),
            };
            Some((name, outcome(topic.error_code, &topic.error_message)))
        });
        Ok(results.collect())
    }
}

fn deletable_id(topic: &TopicMetadata) -> Result<Uuid> {
    if topic.internal {
        let reason = "it is internal: the cluster keeps its groups or transactions there";
        return Err(Error::new(ErrorKind::Usage, reason));
    }
    Ok(topic.id)
}
