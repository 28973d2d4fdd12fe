//! Settings for a consumer, and its start.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::fetcher::Fetcher;
use super::health::Health;
use super::interceptor::{ConsumerInterceptor, Interceptors};
use super::member::Member;
use super::notices::{Notices, Notifier};
use super::reader::Reader;
use super::rebalance::RebalanceListener;
use super::shared::Shared;
use super::{Consumer, sampler};
use crate::assignor::{self, Assignor};
use crate::cluster::Cluster;
use crate::config::{
    AssignorName, ConsumerSettings, GroupProtocol, Isolation, OffsetReset, Scope, Settings, setters,
};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Requests;
use crate::topic::TopicPartition;

/// Settings for a [`Consumer`]. A mistake in any of them is reported by [`build`](Self::build).
#[derive(Debug, Clone)]
#[must_use]
pub struct ConsumerBuilder {
    cluster: Cluster,
    settings: Box<Settings>,
    topics: Vec<String>,
    pattern: Option<String>,
    partitions: Vec<TopicPartition>,
    assignors: Vec<Arc<dyn Assignor>>,
    listener: Option<Arc<dyn RebalanceListener>>,
    interceptors: Interceptors,
    health: Health,
    mistake: Option<Error>,
}

impl ConsumerBuilder {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            settings: Box::new(cluster.settings().clone()),
            topics: Vec::new(),
            pattern: None,
            partitions: Vec::new(),
            assignors: Vec::new(),
            listener: None,
            interceptors: Interceptors::default(),
            health: Health::default(),
            mistake: None,
        }
    }

    /// The group that it shares partitions with and commits for (`group.id`). Default: none.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.settings.consumer.group = Some(group.into());
        self
    }

    /// Makes it a static member (`group.instance.id`), whose partitions wait for it if it restarts
    /// within the session timeout. No two consumers of a group may have one id. Default: none.
    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.settings.consumer.instance_id = Some(id.into());
        self
    }

    /// The rack that it runs in (`client.rack`), as brokers name it. Assignors prefer to give it
    /// partitions that have a replica there, and leaders may send it to that replica. Default: none.
    pub fn rack(mut self, rack: impl Into<String>) -> Self {
        self.settings.consumer.rack = Some(rack.into()).filter(|rack| !rack.is_empty());
        self
    }

    /// The broker's assignor that it asks for under the consumer protocol, such as `uniform` or
    /// `range` (`group.remote.assignor`). Default: the broker's choice.
    pub fn remote_assignor(mut self, name: impl Into<String>) -> Self {
        self.settings.consumer.remote_assignor = Some(name.into());
        self
    }

    /// Adds a topic to [subscribe](Consumer::subscribe) to.
    pub fn subscribe(mut self, topic: impl AsRef<str>) -> Self {
        self.topics.push(topic.as_ref().to_owned());
        self
    }

    /// [Subscribes](Consumer::subscribe_matching) to every topic whose name matches `pattern`.
    pub fn subscribe_matching(mut self, pattern: impl Into<String>) -> Self {
        self.pattern = Some(pattern.into());
        self
    }

    /// Adds partitions to [assign](Consumer::assign).
    pub fn assign(mut self, partitions: impl IntoIterator<Item = TopicPartition>) -> Self {
        self.partitions.extend(partitions);
        self
    }

    setters! {
        /// How its group rebalances (`group.protocol`). Under the consumer protocol the broker
        /// decides the session timeout and the heartbeat interval, and assigns. Default: classic.
        protocol(GroupProtocol) => consumer.protocol;
        /// Where it starts without a usable offset (`auto.offset.reset`). Default: earliest.
        offset_reset(OffsetReset) => consumer.offset_reset;
        /// Which records of transactions it sees (`isolation.level`). Default: committed ones.
        isolation(Isolation) => consumer.isolation;
        /// Whether it verifies each batch's checksum (`check.crcs`). Default: yes.
        check_crcs(bool) => consumer.check_crcs;
        /// Whether finished records are committed periodically, on revocation and at close
        /// (`enable.auto.commit`). Default: yes.
        auto_commit(bool) => consumer.auto_commit;
        /// The time between automatic commits (`auto.commit.interval.ms`). Default: 5 s.
        auto_commit_interval(Duration) => consumer.auto_commit_interval;
        /// How long the group waits for a silent member (`session.timeout.ms`). Default: 45 s.
        session_timeout(Duration) => consumer.session_timeout;
        /// The time between heartbeats, which is also how soon a rebalance is noticed
        /// (`heartbeat.interval.ms`). Default: 1 s, or a third of the session timeout if less.
        heartbeat_interval(Duration) => consumer.heartbeat_interval;
        /// How long the program may go without asking for records before the consumer leaves its
        /// group (`max.poll.interval.ms`). Default: 5 min.
        max_poll_interval(Duration) => consumer.max_poll_interval;
        /// How long closing may take (`close.timeout.ms`). Default: 10 s.
        close_timeout(Duration) => consumer.close_timeout;
        /// The most records that one poll gives (`max.poll.records`). Default: 500.
        max_poll_records(usize) => consumer.max_poll_records;
        /// How many records of a partition may be delivered past an unfinished one before that is
        /// an error (`max.unfinished.records`). Default: a million.
        max_unfinished_records(usize) => consumer.max_unfinished_records;
        /// How many bytes a broker waits for (`fetch.min.bytes`). Default: 1.
        fetch_min_bytes(usize) => consumer.fetch_min_bytes;
        /// How long it waits for them (`fetch.max.wait.ms`). Default: 500 ms.
        fetch_max_wait(Duration) => consumer.fetch_max_wait;
        /// The most bytes in one fetch, unless one batch is larger (`fetch.max.bytes`).
        /// Default: 8 MiB.
        fetch_max_bytes(usize) => consumer.fetch_max_bytes;
        /// The same for each partition (`max.partition.fetch.bytes`). Default: 1 MiB.
        max_partition_fetch_bytes(usize) => consumer.max_partition_fetch_bytes;
        /// The most bytes fetched ahead, over all brokers (`fetch.buffer.bytes`). Fetches shrink
        /// to fit in half of it. Default: twice `fetch.max.bytes`.
        fetch_buffer_bytes(usize) => consumer.fetch_buffer_bytes;
    }

    /// Offers the group an assignor, after those offered before and in place of
    /// `partition.assignment.strategy`. Default: range, then cooperative-sticky.
    ///
    /// Partitions are kept through rebalances only if every assignor offered is cooperative.
    pub fn assignor(mut self, assignor: impl Assignor) -> Self {
        self.assignors.push(Arc::new(assignor));
        self
    }

    /// Hears when the group gives or takes partitions.
    pub fn listener(mut self, listener: impl RebalanceListener) -> Self {
        self.listener = Some(Arc::new(listener));
        self
    }

    /// Adds an interceptor after those added before.
    pub fn interceptor(mut self, interceptor: impl ConsumerInterceptor) -> Self {
        self.interceptors.push(interceptor);
        self
    }

    /// Makes `health`, and its clones, tell of this consumer once it is built.
    pub fn health(mut self, health: &Health) -> Self {
        self.health = health.clone();
        self
    }

    /// Sets a consumer property by its Kafka name.
    pub fn set(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        let outcome = self.settings.set(Scope::Consumer, name.as_ref(), &value.to_string());
        self.mistake = self.mistake.or(outcome.err());
        self
    }

    /// Checks the settings and that the topics exist, and starts joining and fetching.
    pub async fn build(self) -> Result<Consumer> {
        self.check()?;
        let Self {
            cluster,
            settings,
            topics,
            pattern,
            partitions,
            mut assignors,
            listener,
            interceptors,
            health,
            ..
        } = self;
        if assignors.is_empty() {
            assignors = settings
                .consumer
                .assignors_or_default()
                .iter()
                .copied()
                .map(named_assignor)
                .collect();
        }
        let shared = Arc::new(Shared::new(cluster, settings.consumer, interceptors));
        health.follow(&shared);
        let requests = shared
            .coordinator
            .as_ref()
            .map(|c| Requests::new(&shared.cluster, c, assignors, &shared.settings));
        let (member, commands) = mpsc::channel(1);
        let sampler = tokio::spawn(sampler::run(shared.clone()));
        let membership = Member::new(shared.clone(), requests, listener).run(commands);
        let end = tokio::spawn(async move {
            membership.await;
            sampler.abort();
        });
        tokio::spawn(Fetcher::new(shared.clone()).run(end));

        let mut consumer = Consumer {
            reader: Reader::new(shared.clone()),
            shared,
            member,
            is_subscribed: false,
            unfinished_command: None,
        };
        match pattern {
            Some(pattern) => consumer.subscribe_matching(&pattern).await?,
            None if !topics.is_empty() => consumer.subscribe(topics).await?,
            None if !partitions.is_empty() => consumer.assign(partitions).await?,
            None => {}
        }
        Ok(consumer)
    }

    /// Suits it to a processor, which keeps records, bounds them itself, and pauses partitions.
    pub(crate) fn for_processor(mut self) -> Self {
        let settings = &mut self.settings.consumer;
        (settings.detaches_batches, settings.max_unfinished_records) = (true, i32::MAX as usize);
        // Properties that are shared with plain consumers must not keep it from ever committing.
        settings.auto_commit = true;
        // A partition that is resumed has to wait for the fetch in flight.
        if settings.fetch_max_wait == ConsumerSettings::default().fetch_max_wait {
            settings.fetch_max_wait = Duration::from_millis(100);
        }
        self
    }

    pub(crate) fn settings(&self) -> &ConsumerSettings {
        &self.settings.consumer
    }

    pub(crate) fn has_subscription(&self) -> bool {
        !self.topics.is_empty() || self.pattern.is_some()
    }

    pub(crate) fn reads_uncommitted(&self) -> bool {
        self.settings.consumer.isolation == Isolation::ReadUncommitted
    }

    pub(crate) fn subscribes_to(&self, topic: &str) -> bool {
        self.topics.iter().any(|subscribed| subscribed == topic)
    }

    /// Builds a consumer whose rebalances wait for the caller's loop.
    pub(crate) async fn build_with_notices(mut self) -> Result<(Consumer, Notices)> {
        let (notifier, notices) = Notifier::around(self.listener.take());
        Ok((self.listener(notifier).build().await?, notices))
    }

    fn check(&self) -> Result<()> {
        self.mistake.clone().map_or_else(|| self.settings.consumer.check(), Err)?;
        let sources =
            [!self.topics.is_empty(), self.pattern.is_some(), !self.partitions.is_empty()];
        let is_for_group = self.listener.is_some() || !self.assignors.is_empty();
        let mistake = if sources.into_iter().filter(|given| *given).count() > 1 {
            "a consumer takes topics, a pattern or partitions, and only one of them"
        } else if is_for_group && self.settings.consumer.group.is_none() {
            "a rebalance listener or an assignor needs a group"
        } else if !self.assignors.is_empty()
            && self.settings.consumer.protocol == GroupProtocol::Consumer
        {
            "an assignor has no effect under group.protocol=consumer; use group.remote.assignor"
        } else if self.assignors.is_empty()
            && self.settings.consumer.assignors_or_default().is_empty()
        {
            "partition.assignment.strategy must name at least one assignor"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Setting, mistake))
    }
}

fn named_assignor(name: AssignorName) -> Arc<dyn Assignor> {
    match name {
        AssignorName::Range => Arc::new(assignor::Range),
        AssignorName::RoundRobin => Arc::new(assignor::RoundRobin),
        AssignorName::Sticky => Arc::new(assignor::Sticky),
        AssignorName::CooperativeSticky => Arc::new(assignor::CooperativeSticky),
    }
}
