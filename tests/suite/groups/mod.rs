//! Consumers that share a group.

mod classic;
mod consumer;
mod either;
mod peers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use klamm::admin::NewTopic;
use klamm::consumer::{ConsumerBuilder, Rebalance, RebalanceListener};
use klamm::{BoxError, Client, Consumer, ErrorKind, GroupProtocol, TopicPartition};
use klamm_broker::Cluster;
use klamm_protocol::ResponseError;
use klamm_protocol::messages::*;
use klamm_tests::{Reaction, Testbed, Text, eventually, unique, within};
use parking_lot::Mutex;

use crate::consumer::take;

const SOON: Duration = Duration::from_millis(20);

/// A topic, and a group that reads it.
pub(crate) struct Scene {
    pub(crate) bed: Testbed,
    pub(crate) topic: Text,
    pub(crate) group: String,
    protocol: GroupProtocol,
}

impl Scene {
    pub(crate) async fn new(partitions: i32) -> Self {
        Self::under(GroupProtocol::Classic, partitions).await
    }

    pub(crate) async fn under(protocol: GroupProtocol, partitions: i32) -> Self {
        let bed = Testbed::start().await;
        Self { topic: bed.topic(partitions).await, group: unique("group"), bed, protocol }
    }

    fn member_of(&self, kafka: &Client) -> ConsumerBuilder {
        let member =
            kafka.consumer().group(&self.group).subscribe(&self.topic).fetch_max_wait(SOON);
        match self.protocol {
            GroupProtocol::Classic => member.heartbeat_interval(SOON),
            GroupProtocol::Consumer => member.set("group.protocol", "consumer"),
        }
    }

    pub(crate) fn member(&self) -> ConsumerBuilder {
        self.member_of(&self.bed.kafka)
    }

    fn member_asking_for(&self, assignor: &str) -> ConsumerBuilder {
        match self.protocol {
            GroupProtocol::Classic => self.member().set("partition.assignment.strategy", assignor),
            GroupProtocol::Consumer => self.member().remote_assignor(assignor),
        }
    }

    /// The generation or epoch of each heartbeat that has passed the proxy.
    fn heartbeats(&self) -> Vec<i32> {
        let classic = self.bed.proxy.requests::<HeartbeatRequest>().into_iter();
        let consumer = self.bed.proxy.requests::<ConsumerGroupHeartbeatRequest>().into_iter();
        classic
            .map(|beat| beat.generation_id)
            .chain(consumer.map(|beat| beat.member_epoch))
            .collect()
    }

    /// Waits until a proxied member has had time to hear any news and to act on it.
    async fn await_heartbeats(&self) {
        let count = self.heartbeats().len();
        eventually(async || self.heartbeats().len() > count + 3).await;
    }

    async fn proxied_member(&self) -> ConsumerBuilder {
        self.member_of(&self.bed.proxied().metadata_max_age(SOON).connect().await.unwrap())
    }

    async fn committed(&self, partition: i32) -> Option<i64> {
        self.bed.committed(&self.group, &self.topic.partition(partition)).await
    }

    async fn member_count(&self) -> usize {
        self.bed
            .kafka
            .admin()
            .describe_group(&self.group)
            .await
            .map_or(0, |group| group.members.len())
    }
}

/// Our broker whatever the tests run on, with a topic `t` of one partition.
async fn own_cluster() -> (Cluster, Client) {
    let cluster = Cluster::builder().start().await.unwrap();
    let kafka = cluster.client().await.unwrap();
    kafka.admin().create_topic(NewTopic::new("t")).await.unwrap();
    (cluster, kafka)
}

fn assignors(protocol: GroupProtocol) -> &'static [&'static str] {
    match protocol {
        GroupProtocol::Classic => &["range", "roundrobin", "sticky", "cooperative-sticky"],
        GroupProtocol::Consumer => &["uniform", "range"],
    }
}

/// A listener that writes down what it hears, as in `+0,1` for assigned, `-0` and `!0` for lost.
#[derive(Clone, Default)]
struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    fn note(&self, sign: char, rebalance: &Rebalance) -> Result<(), BoxError> {
        let numbers: Vec<_> =
            rebalance.partitions().iter().map(|p| p.partition.to_string()).collect();
        self.0.lock().extend((!numbers.is_empty()).then(|| format!("{sign}{}", numbers.join(","))));
        Ok(())
    }

    async fn reads(&self, expected: &[&str]) {
        eventually(async || self.0.lock().len() >= expected.len()).await;
        assert_eq!(self.0.lock()[..expected.len()], *expected);
    }
}

#[klamm::async_trait]
impl RebalanceListener for Diary {
    async fn assigned(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        self.note('+', rebalance)
    }

    async fn revoked(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        self.note('-', rebalance)
    }

    async fn lost(&self, rebalance: &Rebalance) -> Result<(), BoxError> {
        self.note('!', rebalance)
    }
}

async fn until_shares_are(members: &[&Consumer], sizes: &[usize]) {
    eventually(async || {
        let shares: Vec<_> = members.iter().map(|member| member.assignment()).collect();
        let owned: BTreeSet<_> = shares.iter().flatten().collect();
        shares.iter().map(Vec::len).eq(sizes.iter().copied())
            && owned.len() == sizes.iter().sum::<usize>()
    })
    .await;
}
