//! Producing. A record passes through the interceptors, its topic's serializers and the
//! partitioner, and is copied once, into its partition's open batch. A background task sends the
//! batches, in order and each exactly once.

mod accumulator;
mod admission;
mod batch;
mod buffer_pool;
mod builder;
mod delivery;
mod dispatch;
mod enlistment;
mod gate;
mod inbox;
mod interceptor;
mod lane;
mod partitioner;
mod queue;
mod record;
mod request;
mod scope;
mod scratch;
mod sender;
mod sequence;
mod table;
mod topics;
mod waiter;

use std::sync::Arc;

use accumulator::{Accumulator, Offer};
use batch::{Draft, Interest, Watch};
pub use builder::ProducerBuilder;
pub use delivery::{Delivery, Stored};
pub(crate) use enlistment::Opening;
pub use interceptor::{InterceptedRecord, ProducerInterceptor};
pub use partitioner::{Crc32, Murmur2, Partitioner, Partitions, RoundRobin};
pub use record::ProducerRecord;
pub(crate) use request::LAST_INIT_PRODUCER_ID_VERSION;
pub(crate) use scope::{Ending, Scope};
pub(crate) use sequence::Identity;

use crate::codec::Serializer;
use crate::error::Result;

/// Sends records to any topic. Clones are cheap and share one buffer; use one per program.
///
/// Records that are sent one after another to one partition are stored in that order. A call that
/// is cancelled leaves its record enqueued wholly or not at all.
///
/// Call [`close`](Self::close) before the program ends. Dropping the last clone sends what is
/// buffered in the background, for as long as the runtime lives, and can only log failures.
#[derive(Debug, Clone)]
pub struct Producer(Arc<Handle>);

#[derive(Debug)]
struct Handle(Arc<Accumulator>);

impl Producer {
    /// Sends a record and waits until the broker has stored it.
    pub async fn send<K: Serializer, V: Serializer>(
        &self,
        record: ProducerRecord<'_, K, V>,
    ) -> Result<Stored> {
        self.submit(record).await?.await
    }

    /// Buffers a record, waiting only if the buffer is full.
    ///
    /// If its delivery fails, the next `enqueue`, [`flush`](Self::flush) or [`close`](Self::close)
    /// returns that error. An `enqueue` that returns any error has not buffered its own record.
    #[inline]
    #[expect(clippy::manual_async_fn, reason = "an `async fn` would move the record twice")]
    pub fn enqueue<K: Serializer, V: Serializer>(
        &self,
        record: ProducerRecord<'_, K, V>,
    ) -> impl Future<Output = Result<()>> + Send {
        async move {
            self.accumulator().unseen().take()?;
            self.accept(&record, &mut Watch::Nobody.into()).await
        }
    }

    /// Buffers a record, and gives a [`Delivery`] to await later. A delivery that is dropped
    /// instead reports its failure as with [`enqueue`](Self::enqueue).
    #[inline]
    pub async fn submit<K: Serializer, V: Serializer>(
        &self,
        record: ProducerRecord<'_, K, V>,
    ) -> Result<Delivery> {
        let mut interest = Interest::from(Watch::Delivery);
        self.accept(&record, &mut interest).await?;
        Ok(interest.into_delivery())
    }

    /// Buffers a record, and calls `on_delivery` once it is stored or has failed. If this returns
    /// an error, nothing was buffered and there is no call.
    ///
    /// The callbacks of one partition run in order, on the sending task, so they must be quick.
    pub async fn enqueue_with<K: Serializer, V: Serializer>(
        &self,
        record: ProducerRecord<'_, K, V>,
        on_delivery: impl FnOnce(Result<Stored>) + Send + 'static,
    ) -> Result<()> {
        self.accept(&record, &mut Watch::Callback(Box::new(on_delivery)).into()).await
    }

    /// Sends at once, and waits until each record buffered so far is stored or has failed.
    /// Returns the first failure that nobody has seen.
    pub async fn flush(&self) -> Result<()> {
        self.accumulator().flush().await
    }

    /// Refuses further records from every clone, and [flushes](Self::flush). That takes at most
    /// the delivery timeout.
    pub async fn close(self) -> Result<()> {
        self.accumulator().inbox.close();
        self.flush().await
    }

    #[inline]
    fn accumulator(&self) -> &Accumulator {
        &self.0.0
    }

    #[inline]
    async fn accept<K: Serializer, V: Serializer>(
        &self,
        record: &ProducerRecord<'_, K, V>,
        interest: &mut Interest,
    ) -> Result<()> {
        let accumulator = self.accumulator();
        let append =
            |draft: &Draft<'_>, interest: &mut Interest| accumulator.offer(draft, interest);
        let offer = if accumulator.interceptors().is_empty() {
            record.serialize(accumulator.now_ms(), |draft| append(draft, interest))?
        } else {
            accumulator.interceptors().run(record, accumulator.now_ms(), interest, append)?
        };
        match offer {
            Offer::Appended => {}
            // A loop that never has to wait would otherwise keep the sender off this thread.
            Offer::AppendedAfterFullBatch => tokio::task::yield_now().await,
            Offer::Waiting(admitted) => {
                interest.delivery = admitted.await.map_err(|_| delivery::closed())??
            }
        }
        Ok(())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.inbox.close();
    }
}
