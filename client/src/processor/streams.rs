//! A stream of records for each partition, which ends when the partition is revoked.
//!
//! It is a processor whose job is to hand records to a stream and wait until they are taken, so the
//! memory bound, the pausing of slow partitions and the draining at a revocation are the engine's.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::engine::Engine;
use super::scheduler::{Limits, OrderedBy};
use super::shutdown::Shutdown;
use crate::consumer::{ConsumerBuilder, Notice, Notices, RawRecord};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Handover;
use crate::topic::TopicPartition;

/// A member of a group that gives a [`PartitionStream`] for each partition that it is assigned.
///
/// It reads ahead by `fetch.buffer.bytes`. Partitions whose streams are slow are paused, and the
/// others go on. Dropping it does what [`close`](Self::close) does, in the background.
///
/// ```no_run
/// # use futures_util::StreamExt;
/// # async fn read(kafka: klamm::Client) -> klamm::Result<()> {
/// let mut streams = kafka.consumer().group("audit").subscribe("orders").build_streams().await?;
/// loop {
///     let mut stream = streams.recv().await?;
///     tokio::spawn(async move {
///         while let Some(record) = stream.next().await {
///             println!("{record:?}");
///             record.done();
///         }
///     });
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct PartitionStreams {
    outlets: Arc<Outlets>,
    /// `None` once its outcome has been given.
    engine: Option<JoinHandle<Result<()>>>,
    shutdown: DropGuard,
}

/// The records of one partition, in order, until it is revoked or lost. Commits do not pass a
/// record until it is [`done`](RawRecord::done).
///
/// A revocation waits, for up to `close.timeout.ms`, until a stream that has given a record is
/// asked for the next or is dropped. What is done by then is committed.
#[derive(Debug)]
pub struct PartitionStream {
    partition: TopicPartition,
    parcels: mpsc::Receiver<(Parcel, oneshot::Sender<()>)>,
    parcel: Option<Parcel>,
}

#[derive(Debug)]
struct Parcel {
    records: std::vec::IntoIter<RawRecord>,
    stop: CancellationToken,
    /// Tells the job that the stream was asked for a record after the last.
    emptied: oneshot::Sender<()>,
}

#[derive(Debug, Default)]
struct Outlets {
    partitions: Mutex<Partitions>,
    has_news: Notify,
}

#[derive(Debug, Default)]
struct Partitions {
    /// Each parcel comes with the way to say that it was opened.
    senders: BTreeMap<TopicPartition, mpsc::Sender<(Parcel, oneshot::Sender<()>)>>,
    /// What the program has yet to receive.
    news: BTreeMap<TopicPartition, Result<PartitionStream>>,
}

impl ConsumerBuilder {
    /// Like [`build`](Self::build), for a stream of records for each partition. It needs a group
    /// and a subscription.
    pub async fn build_streams(self) -> Result<PartitionStreams> {
        let settings = self.settings().clone();
        if settings.group.is_none() || !self.has_subscription() {
            let mistake = "a stream for each partition needs a group and a subscription";
            return Err(Error::new(ErrorKind::Setting, mistake));
        }
        let limits = Limits {
            order: OrderedBy::Partition,
            concurrency: usize::MAX,
            job_size: settings.max_poll_records,
            lanes_per_partition: 1,
            buffer_bytes: settings.fetch_buffer_bytes_or_default(),
        };
        // What is read ahead for a slow stream is not the program's to finish.
        let unfinished = settings
            .max_unfinished_records
            .saturating_add(limits.buffer_bytes / super::scheduler::RECORD_OVERHEAD * 2);
        let builder =
            self.for_processor().max_unfinished_records(unfinished.min(i32::MAX as usize));
        let (consumer, notices) = builder.build_with_notices().await?;

        let (trigger, mut shutdown) = (CancellationToken::new(), Shutdown::default());
        shutdown.add(trigger.clone().cancelled_owned());
        let (relay, relayed) = mpsc::channel(1);
        let engine = Engine::new(consumer, relayed, limits, shutdown, settings.close_timeout);
        let outlets = Arc::<Outlets>::default();
        let engine = tokio::spawn(outlets.clone().run(engine, notices, relay));
        Ok(PartitionStreams { outlets, engine: Some(engine), shutdown: trigger.drop_guard() })
    }
}

impl PartitionStreams {
    /// Waits for a partition to be assigned, and gives its stream. It is safe to cancel.
    ///
    /// If a stream is dropped while its partition has records, that is an error of the kind
    /// [`Usage`](ErrorKind::Usage), and the others go on. Any error of the consumer's that won't
    /// pass, such as lost or corrupt records, ends every stream and leaves the group.
    pub async fn recv(&mut self) -> Result<PartitionStream> {
        while let Some(engine) = &mut self.engine {
            if let Some((_, news)) = self.outlets.partitions.lock().news.pop_first() {
                return news;
            }
            tokio::select! {
                () = self.outlets.has_news.notified() => {}
                outcome = engine => {
                    self.engine = None;
                    outcome.map_err(|_| ended())??;
                }
            }
        }
        Err(ended())
    }

    /// Ends every stream as a revocation does, commits what is done, and leaves the group.
    pub async fn close(self) -> Result<()> {
        drop(self.shutdown);
        let Some(engine) = self.engine else { return Ok(()) };
        engine.await.map_err(|_| ended())?
    }
}

impl PartitionStream {
    /// Where its records come from.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }
}

impl Stream for PartitionStream {
    type Item = RawRecord;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<RawRecord>> {
        loop {
            if let Some(parcel) = &mut self.parcel {
                if parcel.stop.is_cancelled() {
                    self.parcels.close();
                } else if let Some(record) = parcel.records.next() {
                    return Poll::Ready(Some(record));
                }
            }
            if let Some(parcel) = self.parcel.take() {
                _ = parcel.emptied.send(());
            }
            let Some((parcel, opened)) = ready!(self.parcels.poll_recv(context)) else {
                return Poll::Ready(None);
            };
            _ = opened.send(());
            self.parcel = Some(parcel);
        }
    }
}

impl Outlets {
    /// Runs the engine, which hears of each rebalance once the streams have been seen to.
    async fn run(
        self: Arc<Self>,
        engine: Engine,
        mut notices: Notices,
        relay: mpsc::Sender<Notice>,
    ) -> Result<()> {
        let relaying = async {
            while let Some(notice) = notices.recv().await {
                self.on_notice(&notice);
                _ = relay.send(notice).await;
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = engine.run(|records, stop| self.hand_over(records, stop)) => outcome,
            never = relaying => never,
        };
        *self.partitions.lock() = Partitions::default();
        outcome
    }

    fn on_notice(&self, notice: &Notice) {
        let Partitions { senders, news } = &mut *self.partitions.lock();
        for partition in &notice.partitions {
            if notice.handover == Handover::Assigned {
                let (sender, parcels) = mpsc::channel(1);
                let stream =
                    PartitionStream { partition: partition.clone(), parcels, parcel: None };
                senders.insert(partition.clone(), sender);
                news.insert(partition.clone(), Ok(stream));
            } else {
                senders.remove(partition);
                news.remove(partition);
            }
        }
        self.has_news.notify_one();
    }

    /// Ends when the program has come back from the last of `records` that it will be given.
    async fn hand_over(&self, records: Vec<RawRecord>, stop: CancellationToken) -> Result<()> {
        let Some(first) = records.first() else { return Ok(()) };
        let partition = first.view().topic_partition().clone();
        let ((opened, is_opened), (emptied, is_emptied)) = (oneshot::channel(), oneshot::channel());
        let parcel = Parcel { records: records.into_iter(), stop: stop.clone(), emptied };
        // There is room, since a partition has one job at a time.
        let sender = self.partitions.lock().senders.get(&partition).cloned();
        drop(sender.map(|sender| sender.try_send((parcel, opened))));
        tokio::select! {
            biased;
            _ = is_opened => {}
            () = stop.cancelled() => return Ok(()),
        }
        if is_emptied.await.is_err() {
            self.on_abandoned(partition);
            stop.cancelled().await;
        }
        Ok(())
    }

    fn on_abandoned(&self, partition: TopicPartition) {
        let Partitions { senders, news } = &mut *self.partitions.lock();
        if senders.contains_key(&partition) {
            let message = format!("{partition} is not being read, since its stream was dropped");
            let error = Error::new(ErrorKind::Usage, message).in_partition(&partition);
            news.insert(partition, Err(error));
            self.has_news.notify_one();
        }
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Closed, "the streams have ended")
}
