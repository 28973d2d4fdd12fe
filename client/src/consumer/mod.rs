//! Consuming. One task fetches ahead under a byte budget, another keeps the consumer in its group,
//! and the [`Consumer`] checks, decompresses and parses records as the program asks for them.

mod assignment;
mod builder;
mod decoder;
mod fetch;
mod fetcher;
mod health;
mod interceptor;
mod ledger;
mod member;
mod notices;
mod observation;
mod partition;
mod plan;
mod position;
mod reader;
mod rebalance;
mod record;
mod run;
mod sampler;
mod session;
mod shared;
mod source;
mod subscription;
mod typed;
mod validation;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use builder::ConsumerBuilder;
use futures_util::{FutureExt, Stream};
pub use health::{Health, HealthSnapshot, PartitionHealth, Status};
pub use interceptor::{ConsumerInterceptor, Verdict};
use member::Command;
pub(crate) use notices::{Notice, Notices};
pub use position::Position;
use reader::{Reader, Wanted};
pub use rebalance::{Rebalance, RebalanceListener};
pub(crate) use record::record_methods;
pub use record::{RawRecord, RecordRef, Records};
use shared::{Shared, closed};
use subscription::Subscription;
use tokio::sync::{mpsc, oneshot};
pub use typed::{DecodeError, Record};

use crate::cluster::{CommittedOffset, Coordinator};
use crate::error::{Error, ErrorKind, Result};
use crate::group::{Offsets, Origin, Seat};
use crate::topic::TopicPartition;

/// Reads records from the topics that it subscribes to, or the partitions that it is assigned.
///
/// It commits only what the program has finished with. A record or batch that it lends is finished
/// when the program asks for more, or commits. An owned record is finished by its `done` method.
///
/// The calls for records are safe to cancel, and an error from one does not end the consumer.
/// Dropping it does what [`close`](Self::close) does, in the background and without a result.
#[derive(Debug)]
pub struct Consumer {
    shared: Arc<Shared>,
    reader: Reader,
    member: mpsc::Sender<Command>,
    is_subscribed: bool,
    /// The outcome of a command whose caller has given up, which comes before any later one.
    unfinished_command: Option<oneshot::Receiver<Result<()>>>,
}

impl Consumer {
    /// Waits for the next record, and lends it.
    #[inline]
    pub async fn recv(&mut self) -> Result<RecordRef<'_>> {
        self.reader.advance(Wanted::Records).await?;
        let (run, indexes) = self.reader.lend(1);
        Ok(RecordRef::new(run, indexes.start))
    }

    /// Waits for records, and lends from one to `max.poll.records` of them, all of one partition.
    pub async fn poll(&mut self) -> Result<Records<'_>> {
        self.lend_run(Wanted::Records).await
    }

    /// Like [`poll`](Self::poll), but it also returns, with no records, when a partition finds its
    /// position or moves past markers and aborted records. That tells when an end is reached.
    pub async fn poll_progress(&mut self) -> Result<Records<'_>> {
        self.lend_run(Wanted::Progress).await
    }

    async fn lend_run(&mut self, wanted: Wanted) -> Result<Records<'_>> {
        self.reader.advance(wanted).await?;
        let (run, indexes) = self.reader.lend(usize::MAX);
        Ok(Records::new(run, indexes))
    }

    /// Waits for the next record, and gives it to keep. Commits do not pass it until it is
    /// [`done`](RawRecord::done).
    #[inline]
    pub async fn recv_owned(&mut self) -> Result<RawRecord> {
        self.reader.advance(Wanted::Records).await.map(|()| self.reader.give())
    }

    /// Like [`recv_owned`](Self::recv_owned), but only if a record has been fetched already.
    #[inline]
    pub fn try_recv_owned(&mut self) -> Result<Option<RawRecord>> {
        let advanced = self.reader.advance(Wanted::Fetched).now_or_never().transpose()?;
        Ok(advanced.map(|()| self.reader.give()))
    }

    /// Takes no records, yet stays in the group and holds up no revocation, until it is dropped.
    /// It is for a caller that has only owned records.
    pub(crate) async fn rest(&mut self) -> std::convert::Infallible {
        self.reader.rest();
        let _waiting = self.shared.pulse.waiting();
        std::future::pending().await
    }

    /// The group's coordinator and the seat from which a transaction may commit `offsets`.
    pub(crate) async fn seat_to_commit(&self, offsets: &Offsets) -> Result<(Coordinator, Seat)> {
        if self.shared.settings.auto_commit {
            return Err(Error::new(
                ErrorKind::Usage,
                "a consumer whose offsets go in transactions needs automatic commits off",
            ));
        }
        let coordinator = self.shared.coordinator()?.clone();
        Ok((
            coordinator,
            self.shared
                .cluster
                .retry(|| async { self.shared.lock().seat_to_commit(offsets) })
                .await?,
        ))
    }

    /// The records of [`recv_owned`](Self::recv_owned), as a stream that never ends.
    pub fn stream(&mut self) -> impl Stream<Item = Result<RawRecord>> + Send + Unpin {
        Box::pin(futures_util::stream::unfold(self, |consumer| async {
            Some((consumer.recv_owned().await, consumer))
        }))
    }

    /// Replaces the subscription. Each of `topics` must exist.
    ///
    /// With a group, the consumer shares their partitions with the other members. Without one, it
    /// reads them all.
    pub async fn subscribe(
        &mut self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<()> {
        self.subscribe_to(Subscription::topics(topics)?).await
    }

    /// Replaces the subscription with every topic whose whole name matches `pattern`, now or later.
    pub async fn subscribe_matching(&mut self, pattern: &str) -> Result<()> {
        self.subscribe_to(Subscription::pattern(
            pattern,
            self.shared.settings.exclude_internal_topics,
        )?)
        .await
    }

    async fn subscribe_to(&mut self, subscription: Subscription) -> Result<()> {
        self.finish_command().await?;
        if !self.is_subscribed && !self.assignment().is_empty() {
            return Err(Error::new(
                ErrorKind::Usage,
                "cannot subscribe while partitions are assigned; unsubscribe first",
            ));
        }
        let counts = subscription.first_counts(&self.shared.cluster).await?;
        self.is_subscribed = true;
        self.command(|reply| Command::Subscribe(subscription, counts, reply)).await
    }

    /// The channel has room, since each command is finished before the next.
    async fn command(
        &mut self,
        command: impl FnOnce(oneshot::Sender<Result<()>>) -> Command,
    ) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.member.try_send(command(reply)).map_err(|_| closed())?;
        self.unfinished_command = Some(outcome);
        self.finish_command().await
    }

    async fn finish_command(&mut self) -> Result<()> {
        let Some(outcome) = &mut self.unfinished_command else { return Ok(()) };
        let outcome = outcome.await.unwrap_or_else(|_| Err(closed()));
        self.unfinished_command = None;
        outcome
    }

    /// Reads exactly `partitions`, which must exist, without joining the group. Those that it had
    /// before keep their positions; new ones start at the group's offsets or by the reset policy.
    pub async fn assign(
        &mut self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<()> {
        self.finish_command().await?;
        if self.is_subscribed {
            return Err(Error::new(
                ErrorKind::Usage,
                "cannot assign partitions while subscribed; unsubscribe first",
            ));
        }
        let wanted: BTreeSet<_> = partitions.into_iter().collect();
        let topics: BTreeSet<_> = wanted.iter().map(|partition| partition.topic.clone()).collect();
        let counts = self.shared.cluster.partition_counts(topics.into_iter().collect()).await?;
        for TopicPartition { topic, partition } in &wanted {
            let count = counts.get(topic).copied().unwrap_or(0);
            if !(0..count).contains(partition) {
                return Err(Error::unknown_partition(topic, *partition, count as usize));
            }
        }

        let dropped: Vec<_> =
            self.assignment().into_iter().filter(|partition| !wanted.contains(partition)).collect();
        if self.shared.settings.auto_commit
            && self.shared.coordinator.is_some()
            && !dropped.is_empty()
        {
            self.shared
                .commit(|assignment| Ok(assignment.finished(|name, _| !wanted.contains(name))))
                .await?;
        }
        self.shared.unassign(&dropped);
        self.shared.reassign(|assignment| {
            wanted.into_iter().for_each(|partition| _ = assignment.add(partition))
        });
        Ok(())
    }

    /// Gives up every partition and leaves the group, within `close.timeout.ms`. If commits are
    /// automatic, it first commits what is finished, which the records lent last are not.
    pub async fn unsubscribe(&mut self) -> Result<()> {
        let earlier = self.finish_command().await;
        self.shared.reassign(|assignment| assignment.freeze_all());
        self.reader.let_go();
        self.is_subscribed = false;
        earlier.and(self.command(Command::Unsubscribe).await)
    }

    /// [Unsubscribes](Self::unsubscribe), and returns any failure that the program has not seen.
    ///
    /// The records lent last are not committed, since the program may be closing because it could
    /// not handle them. Call [`commit`](Self::commit) first if it has.
    pub async fn close(mut self) -> Result<()> {
        self.unsubscribe().await?;
        self.shared.take_failure()
    }

    /// A handle that tells any task or thread how this consumer is doing.
    pub fn health(&self) -> Health {
        Health::of(&self.shared)
    }

    /// The partitions that it has now, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared.assigned()
    }

    /// Moves an assigned partition. Nothing that was fetched for its old position is delivered.
    pub async fn seek(
        &mut self,
        partition: &TopicPartition,
        position: impl Into<Position>,
    ) -> Result<()> {
        self.seek_each([(partition.clone(), position.into())]).await
    }

    /// Moves several partitions, with one request to each broker. After an error, none has moved.
    pub async fn seek_each(
        &mut self,
        positions: impl IntoIterator<Item = (TopicPartition, Position)>,
    ) -> Result<()> {
        self.shared.seek(positions.into_iter().collect()).await
    }

    /// The offset of the next record that `partition` will give, or `None` while that is looked up.
    pub fn position(&self, partition: &TopicPartition) -> Result<Option<i64>> {
        self.reader.position(partition)
    }

    /// Stops fetching and delivering `partitions` until they are resumed or revoked.
    pub fn pause(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.set_paused(partitions, true)
    }

    /// Goes on with `partitions` after their last delivered record, if they are paused.
    pub fn resume(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.set_paused(partitions, false)
    }

    fn set_paused(&mut self, partitions: &[TopicPartition], paused: bool) -> Result<()> {
        self.shared.reassign(|assignment| {
            assignment.require(partitions).map(|()| assignment.set_paused(partitions, paused))
        })
    }

    /// The partitions that are paused, in order.
    pub fn paused(&self) -> Vec<TopicPartition> {
        let state = self.shared.lock();
        let paused =
            state.assignment.partitions().iter().filter(|(_, partition)| partition.is_paused);
        paused.map(|(name, _)| name.clone()).collect()
    }

    /// Finishes the records that are lent, commits all that is finished, and waits until the
    /// coordinator has stored it. If it is cancelled, the commit runs on.
    pub async fn commit(&mut self) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.reader.commit(Origin::Awaited(reply))?;
        outcome.await.unwrap_or_else(|_| Err(closed()))?;
        self.shared.take_failure()
    }

    /// Like [`commit`](Self::commit), without waiting. A later call returns its failure.
    pub fn commit_in_background(&mut self) -> Result<()> {
        self.reader.commit(Origin::Background)?;
        self.shared.take_failure()
    }

    /// Commits offsets of the program's choosing, each that of the next record to read, for
    /// partitions that it has. It is meant for a consumer whose automatic commits are off.
    pub async fn commit_offsets(
        &mut self,
        offsets: impl IntoIterator<Item = (TopicPartition, impl Into<CommittedOffset>)>,
    ) -> Result<()> {
        self.shared
            .commit_offsets(
                offsets.into_iter().map(|(partition, offset)| (partition, offset.into())).collect(),
            )
            .await
    }

    /// What the group has committed in each of `partitions`, which need not be assigned.
    pub async fn committed(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Option<CommittedOffset>>> {
        self.shared.cluster.retry(|| self.shared.committed(partitions)).await
    }
}
