//! A batch from its first record to its outcome: open, then sealed, perhaps split, then settled.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::records::{
    Attributes, BatchError, BatchHeader, Compression, Headers, Record, Records,
};
use tokio::time::Instant;

use super::buffer_pool::Buffer;
use super::delivery::{Completion, Delivery, Settlement, Stored};
use super::gate::Pass;
use super::sequence::{Sequenced, Stamp};
use crate::error::{Result, contain_panic};
use crate::telemetry::spans::SendSpan;

/// A serialized record.
#[derive(Debug, Clone, Copy)]
pub(super) struct Draft<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: i64,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) headers: Headers<'a>,
}

impl Draft<'_> {
    /// The most bytes that it can take in a batch.
    #[inline]
    pub(super) fn max_size(&self) -> usize {
        self.record((0, 0)).content_len() + Record::MAX_OVERHEAD
    }

    #[inline]
    fn record(&self, (offset_delta, timestamp_delta): (i32, i64)) -> Record<'_> {
        Record {
            offset_delta,
            timestamp_delta,
            key: self.key,
            value: self.value,
            headers: self.headers,
        }
    }
}

/// Who is told of a record's outcome.
pub(super) enum Watch {
    Nobody,
    Delivery,
    Callback(Box<dyn FnOnce(Result<Stored>) + Send>),
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nobody => "Nobody",
            Self::Delivery => "Delivery",
            Self::Callback(_) => "Callback",
        })
    }
}

/// A caller's interest in a record. Appending takes the watch, and leaves the delivery if that is
/// what it asks for. It is passed by reference since moving it would cost more than appending.
#[derive(Debug)]
pub(super) struct Interest {
    pub(super) watch: Watch,
    pub(super) span: SendSpan,
    pub(super) delivery: Option<Delivery>,
    /// The transaction that the record belongs to.
    pub(super) pass: Pass,
}

impl Interest {
    /// All but the delivery.
    #[inline]
    pub(super) fn take(&mut self) -> Self {
        let watch = std::mem::replace(&mut self.watch, Watch::Nobody);
        Self { watch, span: std::mem::take(&mut self.span), delivery: None, pass: self.pass }
    }

    #[inline]
    pub(super) fn into_delivery(self) -> Delivery {
        self.delivery.expect("a record that is watched for gets a delivery")
    }
}

impl From<Watch> for Interest {
    #[inline]
    fn from(watch: Watch) -> Self {
        Self { watch, span: SendSpan::default(), delivery: None, pass: Pass::PLAIN }
    }
}

#[derive(Debug)]
pub(super) struct Watcher {
    pub(super) index: i32,
    pub(super) timestamp: i64,
    pub(super) watch: Watch,
    pub(super) span: SendSpan,
}

/// Those who wait for the outcome of a batch, or of a piece of one.
#[derive(Debug)]
pub(super) struct Audience {
    /// The batch's number among all that this producer has opened.
    pub(super) serial: u64,
    /// The index of this piece's first record in the batch as it was opened.
    pub(super) first_index: i32,
    pub(super) watchers: Vec<Watcher>,
    pub(super) completion: Option<Arc<Completion>>,
}

impl Audience {
    /// Tells each watcher, after `observe`, and gives the number of records that had none.
    pub(super) fn tell(
        self,
        settlement: &Settlement,
        observe: Option<impl Fn(&Result<Stored>)>,
    ) -> usize {
        let mut untold = settlement.records.len();
        for Watcher { index, timestamp, watch, span } in self.watchers {
            span.end(|| settlement.of(index, timestamp).map(|at| (at.partition, at.offset)));
            if let Some(observe) = &observe {
                observe(&settlement.of(index, timestamp));
            }
            let told = match watch {
                Watch::Nobody => false,
                Watch::Delivery => true,
                Watch::Callback(call) => {
                    contain_panic(|| call(settlement.of(index, timestamp))).is_some()
                }
            };
            untold -= usize::from(told);
        }
        if let Some(completion) = self.completion {
            completion.settle(settlement);
        }
        untold
    }

    fn split_off(&mut self, records: i32) -> Self {
        let first_index = self.first_index + records;
        let kept = self.watchers.partition_point(|watcher| watcher.index < first_index);
        let watchers = self.watchers.split_off(kept);
        Self { serial: self.serial, first_index, watchers, completion: self.completion.clone() }
    }
}

/// A batch that can take more records.
#[derive(Debug)]
pub(super) struct OpenBatch {
    header: BatchHeader,
    pub(super) buffer: Buffer,
    pub(super) opened_at: Instant,
    pub(super) audience: Audience,
}

impl OpenBatch {
    pub(super) fn new(buffer: Buffer, serial: u64, opened_at: Instant) -> Self {
        let audience = Audience { serial, first_index: 0, watchers: Vec::new(), completion: None };
        Self { header: BatchHeader::EMPTY, buffer, opened_at, audience }
    }

    /// Appends a record, and gives its index.
    #[inline]
    pub(super) fn push(&mut self, draft: &Draft<'_>) -> i32 {
        push(&mut self.header, &mut self.buffer, draft)
    }

    pub(super) fn record_count(&self) -> i32 {
        self.header.record_count
    }

    /// Closes the batch and compresses it where it lies.
    pub(super) fn seal(mut self, compression: Compression) -> SealedBatch {
        let uncompressed_size = self.buffer.len();
        compress(&mut self.header, &mut self.buffer, compression);
        let body = Bytes::from_owner(self.buffer);
        SealedBatch {
            header: self.header,
            uncompressed_size,
            lease: body.clone(),
            body,
            audience: self.audience,
        }
    }
}

/// A batch whose records are final. Only its header changes, if it is numbered anew.
#[derive(Debug)]
pub(super) struct SealedBatch {
    header: BatchHeader,
    body: Bytes,
    pub(super) uncompressed_size: usize,
    /// Keeps the pool's buffer on loan while any piece of the batch is unsettled.
    lease: Bytes,
    pub(super) audience: Audience,
}

impl SealedBatch {
    pub(super) fn size(&self) -> usize {
        BatchHeader::SIZE + self.body.len()
    }

    /// The header and the body as they go on the wire.
    pub(super) fn encode(&self, stamp: Option<Stamp>, is_transactional: bool) -> [Bytes; 2] {
        let mut header = self.header;
        if is_transactional {
            header.attributes = header.attributes.with(Attributes::TRANSACTIONAL);
        }
        if let Some(Stamp { identity, sequence }) = stamp {
            (header.producer_id, header.producer_epoch) = (identity.id, identity.epoch);
            header.base_sequence = sequence;
        }
        [Bytes::copy_from_slice(&header.seal(&self.body)), self.body.clone()]
    }

    fn halves(&self) -> Result<[(BatchHeader, Vec<u8>); 2], BatchError> {
        let mut records = Vec::new();
        self.header.attributes.compression()?.decompress(
            &self.body,
            &mut records,
            self.uncompressed_size,
        )?;
        let mut halves = [(BatchHeader::EMPTY, Vec::new()), (BatchHeader::EMPTY, Vec::new())];
        for record in Records::new(&records, self.header.record_count) {
            let Record { offset_delta, timestamp_delta, key, value, headers } = record?;
            let (header, body) =
                &mut halves[usize::from(offset_delta >= self.header.record_count / 2)];
            let timestamp = self.header.timestamp_of(timestamp_delta);
            push(
                header,
                body,
                &Draft { topic: "", partition: None, timestamp, key, value, headers },
            );
        }
        Ok(halves)
    }
}

impl Sequenced for SealedBatch {
    fn record_count(&self) -> i32 {
        self.header.record_count
    }

    fn split_off(&mut self) -> Option<Self> {
        let compression = self.header.attributes.compression().ok()?;
        let [first, second] = self.halves().ok()?.map(|(mut header, mut body)| {
            let uncompressed_size = body.len();
            compress(&mut header, &mut body, compression);
            (header, Bytes::from(body), uncompressed_size)
        });
        (self.header, self.body, self.uncompressed_size) = first;
        let (header, body, uncompressed_size) = second;
        let audience = self.audience.split_off(self.header.record_count);
        Some(Self { header, body, uncompressed_size, lease: self.lease.clone(), audience })
    }
}

#[inline(always)]
fn push(header: &mut BatchHeader, body: &mut Vec<u8>, draft: &Draft<'_>) -> i32 {
    let deltas = header.next_deltas(draft.timestamp);
    draft.record(deltas).encode(body);
    header.count_record(draft.timestamp);
    deltas.0
}

fn compress(header: &mut BatchHeader, body: &mut Vec<u8>, compression: Compression) {
    if compression == Compression::None {
        return;
    }
    let mut compressed = Vec::with_capacity(body.len() / 2);
    match compression.compress(body, &mut compressed) {
        Ok(()) => {
            header.attributes = header.attributes.with_compression(compression);
            body.clone_from(&compressed);
        }
        Err(error) => tracing::error!(%error, "cannot compress a batch, so it is sent as it is"),
    }
}
