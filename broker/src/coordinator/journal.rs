//! Records on their way to the log. All that gather during one sync leave together for the next.

use bytes::Bytes;
use klamm_protocol::ResponseError;
use klamm_protocol::records::{self, BatchBuilder, BatchHeader, Compression, Headers};

use crate::log::{EndMarker, Producer};

/// Once this much waits for a stalled log, further changes are refused.
const MAX_WAITING_BYTES: usize = 16 << 20;

/// A record of an internal topic.
pub(crate) trait Storable {
    /// The group or transactional id that it is about.
    fn subject(&self) -> &str;

    /// The key and the value, unless a string is too long for the format.
    fn encode(&self) -> Option<(Vec<u8>, Option<Vec<u8>>)>;
}

#[derive(Debug, Default)]
pub(crate) struct Journal {
    max_batch_bytes: usize,
    waiting: Vec<BatchBuilder>,
    waiting_bytes: usize,
    /// How many records were ever written.
    position: u64,
}

impl Journal {
    pub(crate) fn limit(&mut self, max_batch_bytes: usize) {
        self.max_batch_bytes = max_batch_bytes;
    }

    /// An answer may leave once the records before this position are durable.
    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// Queues all of `records` or none. If one batch can hold them, a crash won't part them either.
    pub(crate) fn write(
        &mut self,
        records: &[impl Storable],
        unix_ms: i64,
    ) -> Result<(), ResponseError> {
        self.write_like(&BatchBuilder::new(), records, unix_ms)
    }

    /// Like [`write`](Self::write), for records that count only if their transaction commits.
    pub(crate) fn write_in_transaction(
        &mut self,
        producer: Producer,
        records: &[impl Storable],
        unix_ms: i64,
    ) -> Result<(), ResponseError> {
        let mut empty = producer.transactional_batch();
        empty.header.base_sequence = 0;
        self.write_like(&empty, records, unix_ms)
    }

    /// A marker is never refused: there is at most one for each transaction that is being ended.
    pub(crate) fn write_marker(&mut self, marker: EndMarker, unix_ms: i64) {
        self.waiting.push(marker.batch(unix_ms));
        self.position += 1;
    }

    /// Queues `records` in batches that have the producer and the flags of `empty`.
    fn write_like(
        &mut self,
        empty: &BatchBuilder,
        records: &[impl Storable],
        unix_ms: i64,
    ) -> Result<(), ResponseError> {
        if self.waiting_bytes > MAX_WAITING_BYTES {
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        let encoded = records.iter().map(|r| self.encode(r)).collect::<Result<Vec<_>, _>>()?;
        let total = encoded.iter().map(Encoded::size).sum();
        for (index, record) in encoded.iter().enumerate() {
            let batch = self.batch_with_room(empty, if index == 0 { total } else { record.size() });
            batch.push(unix_ms, Some(&record.key), record.value.as_deref(), Headers::default());
        }
        self.waiting_bytes += total;
        self.position += records.len() as u64;
        Ok(())
    }

    /// The batches that bring the log up to the [`position`](Self::position).
    pub(crate) fn take(&mut self) -> Vec<Bytes> {
        self.waiting_bytes = 0;
        let finish = |batch: BatchBuilder| batch.finish(Compression::None).map(Bytes::from);
        let batches = self.waiting.drain(..).map(finish);
        batches.collect::<Result<_, _>>().expect("only compression can fail")
    }

    fn encode(&self, record: &impl Storable) -> Result<Encoded, ResponseError> {
        let encoded = record.encode().map(|(key, value)| Encoded { key, value });
        let fits = |encoded: &Encoded| BatchHeader::SIZE + encoded.size() <= self.max_batch_bytes;
        encoded.filter(fits).ok_or_else(|| {
            tracing::warn!(
                "cannot store the state of {:?}: it is over the max.message.bytes of \
                 its internal topic ({}), or has a name of over 32767 bytes",
                record.subject(),
                self.max_batch_bytes,
            );
            // Kafka has no more telling error for this either.
            ResponseError::UnknownServerError
        })
    }

    fn batch_with_room(&mut self, empty: &BatchBuilder, room: usize) -> &mut BatchBuilder {
        let kind = |batch: &BatchBuilder| (Producer::of(&batch.header), batch.header.attributes);
        let suits =
            |batch| kind(batch) == kind(empty) && batch.size() + room <= self.max_batch_bytes;
        if !self.waiting.last().is_some_and(suits) {
            self.waiting.push(empty.clone());
        }
        self.waiting.last_mut().expect("there is a batch")
    }
}

struct Encoded {
    key: Vec<u8>,
    value: Option<Vec<u8>>,
}

impl Encoded {
    fn size(&self) -> usize {
        records::Record::MAX_OVERHEAD + self.key.len() + self.value.as_ref().map_or(0, Vec::len)
    }
}
