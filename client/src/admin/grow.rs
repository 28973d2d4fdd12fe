//! Adding partitions to a topic.

use klamm_protocol::ResponseError;
use klamm_protocol::connection::Connection;
use klamm_protocol::messages::create_partitions_request::{
    CreatePartitionsRequest, CreatePartitionsTopic,
};

use super::controller::outcome;
use super::{Admin, PerName, only};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::wire_name;

impl Admin {
    /// Adds partitions until the topic has `partitions` in all, and returns once they are usable.
    /// Keys then map to other partitions than before, so their order holds only from now on.
    ///
    /// Fewer partitions than the topic has are refused, and so is an internal topic.
    pub async fn grow_topic(&self, topic: impl AsRef<str>, partitions: i32) -> Result<()> {
        let topic = topic.as_ref();
        self.grow(vec![topic.to_owned()], partitions).await.map_err(|error| {
            error.context(format_args!("cannot give topic {topic:?} {partitions} partitions"))
        })
    }

    async fn grow(&self, topic: Vec<String>, count: i32) -> Result<()> {
        let before = only(self.look_up(&topic).await)?;
        let refuse = |reason| Err(Error::new(ErrorKind::Usage, reason));
        match before.partition_count() {
            now if count < now => {
                return refuse(format!(
                    "it has {now}, and a topic cannot shrink, as the records of the others would \
                     be lost"
                ));
            }
            now if count == now => return Ok(()),
            _ if before.internal => {
                return refuse("it is internal, and its keys must stay where they are".to_owned());
            }
            _ => {}
        }

        let send = |connection, names| self.send_growth(connection, names, count);
        for verdict in self.ask_controller(topic.clone(), send).await.into_values() {
            if !verdict.is_refusal_of_resend(&[ResponseError::InvalidPartitions]) {
                verdict.answer?;
            }
        }
        only(self.await_usable(topic, |topic| topic.partition_count() >= count).await)
    }

    async fn send_growth(
        &self,
        connection: Connection,
        names: Vec<String>,
        count: i32,
    ) -> Result<PerName<()>> {
        let topics = names.iter().map(|name| {
            let topic = CreatePartitionsTopic::default().with_name(wire_name(name));
            topic.with_count(count).with_assignments(None)
        });
        let request = CreatePartitionsRequest::default()
            .with_topics(topics.collect())
            .with_timeout_ms(self.hold_ms());
        let version = connection.version::<CreatePartitionsRequest>(0..=i16::MAX)?;
        let answers = self.call_held(&connection, &request, version).await?.results.into_iter();
        Ok(answers.map(|t| (t.name.to_string(), outcome(t.error_code, &t.error_message))).collect())
    }
}
