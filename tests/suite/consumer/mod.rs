//! Consuming assigned partitions: positions, limits, errors and what gets committed.

mod commits;
mod delivery;
mod positions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use klamm::admin::NewTopic;
use klamm::consumer::{ConsumerBuilder, ConsumerInterceptor, Position, RecordRef, Verdict};
use klamm::{CommittedOffset, Consumer, ErrorKind, OffsetReset, Topic, TopicPartition};
use klamm_protocol::ResponseError;
use klamm_protocol::messages::*;
use klamm_tests::{Reaction, Testbed, Text, eventually, unique, within};
use parking_lot::Mutex;

/// A topic of one partition that holds records 0 to 9, a group, and ways to read it.
struct Scene {
    bed: Testbed,
    topic: Text,
    partition: TopicPartition,
    group: String,
}

impl Scene {
    async fn new() -> Self {
        let bed = Testbed::start().await;
        let topic = bed.topic(1).await;
        bed.fill(&topic, 0, 0..5).await;
        bed.fill(&topic, 0, 5..10).await;
        Self { partition: topic.partition(0), bed, topic, group: unique("group") }
    }

    async fn consumer_with(
        &self,
        settings: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder,
    ) -> Consumer {
        let builder = self
            .bed
            .proxied_client()
            .await
            .consumer()
            .group(&self.group)
            .assign([self.partition.clone()]);
        settings(builder.fetch_max_wait(Duration::from_millis(20))).build().await.unwrap()
    }

    async fn consumer(&self) -> Consumer {
        self.consumer_with(|builder| builder).await
    }

    /// Commits for the group, past the proxy.
    async fn commit(&self, offset: i64) {
        let builder = self.bed.kafka.consumer().group(&self.group).auto_commit(false);
        let mut consumer = builder.assign([self.partition.clone()]).build().await.unwrap();
        consumer.commit_offsets([(self.partition.clone(), offset)]).await.unwrap();
    }

    async fn committed(&self) -> Option<i64> {
        self.bed.committed(&self.group, &self.partition).await
    }

    fn edit_next_fetch(
        &self,
        change: impl FnOnce(&mut fetch_response::PartitionData) + Send + 'static,
    ) {
        self.bed.proxy.once::<FetchRequest>(|_| {
            Reaction::edit(|answer: &mut FetchResponse| {
                change(&mut answer.responses[0].partitions[0])
            })
        });
    }
}

pub(crate) async fn take(consumer: &mut Consumer, count: usize) -> Vec<i64> {
    let mut offsets = Vec::new();
    while offsets.len() < count {
        offsets.push(within(consumer.recv()).await.unwrap().offset());
    }
    offsets
}
