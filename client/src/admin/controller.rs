//! Takes changes of topics to the controller, and waits for the brokers to learn of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::connection::Connection;
use klamm_protocol::{Address, Api, ResponseError, StrBytes};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Admin, PerName};
use crate::cluster::{Lookup, TopicMetadata};
use crate::config::wire_ms;
use crate::error::{Error, ErrorKind, Result};

/// How a change of one topic ended.
#[derive(Debug)]
pub(super) struct Verdict<T> {
    pub(super) answer: Result<T>,
    /// An earlier attempt may have made the change, and so caused this one to be refused.
    pub(super) resent: bool,
}

impl<T> Verdict<T> {
    pub(super) fn is_refusal_of_resend(&self, codes: &[ResponseError]) -> bool {
        let code = self.answer.as_ref().err().and_then(Error::response_error);
        self.resent && code.is_some_and(|code| codes.contains(&code))
    }
}

impl Admin {
    /// Has the controller change each of `topics`, resending until each has a final answer.
    pub(super) async fn ask_controller<T, F>(
        &self,
        topics: Vec<String>,
        send: impl Fn(Connection, Vec<String>) -> F,
    ) -> BTreeMap<String, Verdict<T>>
    where
        F: Future<Output = Result<PerName<T>>>,
    {
        let sends = Mutex::new(BTreeMap::<String, u32>::new());
        let locate = |topics: Vec<String>, may_use_cache| async move {
            let controller = self.controller(may_use_cache).await?;
            Ok(vec![Ok((controller, ())); topics.len()])
        };
        let ask = |connection, topics: Vec<(String, ())>| {
            let topics: Vec<_> = topics.into_iter().map(|(topic, ())| topic).collect();
            for topic in &topics {
                *sends.lock().entry(topic.clone()).or_default() += 1;
            }
            send(connection, topics)
        };
        let answers = self.cluster.ask_each(topics, self.limit, locate, ask).await;

        let sends = sends.into_inner();
        let verdicts = answers.into_iter().map(|(topic, answer)| {
            let sends = sends.get(&topic).copied().unwrap_or(0);
            let answer = answer.map_err(|error| match error.kind() {
                ErrorKind::TimedOut if sends > 0 => error.context("it may or may not be done"),
                _ => error,
            });
            (topic, Verdict { answer, resent: sends > 1 })
        });
        verdicts.collect()
    }

    /// Where changes go. A cluster without ZooKeeper names any broker, which passes them on.
    pub(super) async fn controller(&self, may_use_cache: bool) -> Result<Address> {
        if !may_use_cache || self.cluster.metadata().controller.is_none() {
            self.cluster.refresh(&Lookup::Existing(Vec::new())).await?;
        }
        let metadata = self.cluster.metadata();
        let none = || Error::new(ErrorKind::Connection, "the cluster has no controller");
        metadata.address(metadata.controller.ok_or_else(none)?)
    }

    /// How long the controller may hold a request while it makes the change.
    pub(super) fn hold_ms(&self) -> i32 {
        wire_ms(self.limit)
    }

    /// Sends a request that carries [`hold_ms`](Self::hold_ms).
    pub(super) async fn call_held<R: Api>(
        &self,
        connection: &Connection,
        request: &R,
        version: i16,
    ) -> Result<R::Response> {
        Ok(connection.call_held(request, version, self.limit).await?)
    }

    /// What a broker says of each of `topics` now.
    pub(crate) async fn look_up(&self, topics: &[String]) -> PerName<Arc<TopicMetadata>> {
        if topics.is_empty() {
            return PerName::new();
        }
        let lookup = Lookup::Existing(topics.iter().map(|topic| topic.as_str().into()).collect());
        let found = self.cluster.topics(&lookup).await;
        let result = |topic: &str| match &found {
            Ok(found) => found.get(topic).cloned().unwrap_or(Err(Error::unknown_topic(topic))),
            Err(error) => Err(error.clone()),
        };
        topics.iter().map(|topic| (topic.clone(), result(topic))).collect()
    }

    /// Looks `topics` up until each `is_settled`, and gives what was last seen of it.
    pub(super) async fn await_metadata(
        &self,
        mut topics: Vec<String>,
        is_settled: impl Fn(&str, &Result<Arc<TopicMetadata>>) -> bool,
    ) -> PerName<Arc<TopicMetadata>> {
        let deadline = Instant::now() + self.limit;
        let mut backoff = self.cluster.backoff();
        let mut seen = PerName::new();
        loop {
            seen.extend(self.look_up(&topics).await);
            topics.retain(|topic| !is_settled(topic, &seen[topic]) && !is_hidden(&seen[topic]));
            if topics.is_empty() || !backoff.sleep_before(deadline).await {
                break;
            }
        }
        for topic in topics {
            let late = Error::new(ErrorKind::TimedOut, "the brokers do not show it yet");
            seen.insert(topic, Err(late.gave_up(self.limit)));
        }
        seen
    }

    /// Waits until each of `topics` is as `is_expected`, and the leader of each partition answers.
    pub(super) async fn await_usable(
        &self,
        topics: Vec<String>,
        is_expected: impl Fn(&TopicMetadata) -> bool,
    ) -> PerName<()> {
        let seen = self.await_metadata(topics, |_, seen| seen.as_deref().is_ok_and(&is_expected));
        let seen = seen.await;
        let partitions: Vec<_> =
            seen.values().flatten().flat_map(|t| t.partition_names()).collect();
        let ends = self.offsets(partitions, super::OffsetAt::End).await;

        let mut usable: PerName<()> =
            seen.into_iter().map(|(topic, seen)| (topic, seen.map(drop))).collect();
        for (partition, end) in ends {
            if let Err(error) = end {
                usable.insert(partition.topic.to_string(), Err(error));
            }
        }
        for result in usable.values_mut() {
            *result = match result.clone() {
                _ if is_hidden(result) => Ok(()),
                other => other.map_err(|error| error.context("it is done, but not yet usable")),
            };
        }
        usable
    }
}

/// A client may have the right to change a topic and lack the right to see it.
fn is_hidden<T>(seen: &Result<T>) -> bool {
    let code = seen.as_ref().err().and_then(Error::response_error);
    code == Some(ResponseError::TopicAuthorizationFailed)
}

/// Turns the code and message that a response gives for one topic into a result.
pub(super) fn outcome(code: i16, message: &Option<StrBytes>) -> Result<()> {
    let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
    let error = Error::refused(error, message.as_deref());
    // The controller's word that a topic is missing is final.
    Err(if error.kind() == ErrorKind::UnknownTopic { error.retriable(false) } else { error })
}
