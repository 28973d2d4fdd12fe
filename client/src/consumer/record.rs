//! Records as they were fetched: lent, one at a time or as a batch, or owned.

use std::fmt;
use std::iter::FusedIterator;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::records::{Attributes, BatchHeader, Header, Headers, Record, RecordSpan};

use super::run::{Entry, Receipts, Run, RunBatch};
use crate::cluster::CommittedOffset;
use crate::telemetry::Origin;
use crate::topic::{Topic, TopicPartition};

/// A record that the consumer lends. It counts as finished when the program asks for more
/// records, or commits.
#[derive(Clone, Copy)]
pub struct RecordRef<'a> {
    run: &'a Arc<Run>,
    index: usize,
    batch: &'a RunBatch,
    span: &'a RecordSpan,
}

impl<'a> RecordRef<'a> {
    #[inline]
    pub(super) fn new(run: &'a Arc<Run>, index: usize) -> Self {
        let entry = &run.entries[index];
        Self { run, index, batch: &run.batches[entry.batch], span: &entry.span }
    }

    /// Its key, or `None` for null.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.span.key(&self.batch.body)
    }

    /// Its value, or `None` for a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.span.value(&self.batch.body)
    }

    /// The name of its topic.
    #[inline]
    pub fn topic(&self) -> &'a str {
        &self.run.partition.topic
    }

    /// Whether it comes from `topic`.
    #[inline]
    pub fn is_from<K, V>(&self, topic: &Topic<K, V>) -> bool {
        self.topic() == topic.name()
    }

    /// The number of its partition.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.run.partition.partition
    }

    /// Its topic and partition.
    #[inline]
    pub fn topic_partition(&self) -> &'a TopicPartition {
        &self.run.partition
    }

    /// Its offset.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.batch.header.base_offset + i64::from(self.span.offset_delta)
    }

    /// Its time in milliseconds since the Unix epoch, unless its producer gave it none.
    #[inline]
    pub fn timestamp(&self) -> Option<i64> {
        Some(self.batch.header.timestamp_of(self.span.timestamp_delta)).filter(|ms| *ms >= 0)
    }

    /// Whether its time is the broker's rather than the producer's.
    pub fn has_log_append_time(&self) -> bool {
        self.batch.header.attributes.has(Attributes::LOG_APPEND_TIME)
    }

    /// Its headers, in order.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        self.span.headers(&self.batch.body)
    }

    /// The value of its last header called `key`, unless there is none or it is null.
    pub fn header(&self, key: &str) -> Option<&'a [u8]> {
        self.headers().filter(|header| header.key == key.as_bytes()).last()?.value
    }

    /// A `process` span for the work on this record, in the trace that sent it. Enter it, or
    /// instrument a future with it.
    #[cfg(feature = "opentelemetry")]
    pub fn span(&self) -> tracing::Span {
        crate::telemetry::spans::process(self.origin())
    }

    pub(crate) fn origin(&self) -> Origin<'a> {
        (self.topic_partition(), self.offset(), self.headers())
    }

    /// What to commit once this record and all before it are handled.
    pub fn offset_to_commit(&self) -> CommittedOffset {
        CommittedOffset { leader_epoch: self.run.leader_epoch, ..(self.offset() + 1).into() }
    }

    /// The same record, to keep. It shares the memory of the fetch that brought it, and is
    /// finished when the lent one is.
    #[inline]
    pub fn to_raw(&self) -> RawRecord {
        RawRecord { run: self.run.clone(), index: self.index }
    }

    /// What its key and value lie in.
    #[inline]
    pub(super) fn buffer(&self) -> &'a Bytes {
        &self.batch.body
    }
}

impl fmt::Debug for RecordRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.run.partition, self.offset())
    }
}

/// The methods that every form of record has, for a type with a `view` method.
macro_rules! record_methods {
    () => {
        /// The name of its topic.
        pub fn topic(&self) -> &str {
            self.view().topic()
        }

        /// The number of its partition.
        pub fn partition(&self) -> i32 {
            self.view().partition()
        }

        /// Its offset.
        pub fn offset(&self) -> i64 {
            self.view().offset()
        }

        /// Its time in milliseconds since the Unix epoch, unless its producer gave it none.
        pub fn timestamp(&self) -> Option<i64> {
            self.view().timestamp()
        }

        /// Its headers, in order.
        pub fn headers(&self) -> klamm_protocol::records::Headers<'_> {
            self.view().headers()
        }

        /// The value of its last header called `key`, unless there is none or it is null.
        pub fn header(&self, key: &str) -> Option<&[u8]> {
            self.view().header(key)
        }
    };
}

pub(crate) use record_methods;

/// An owned record that is not decoded. It shares the memory of the fetch that brought it.
#[derive(Clone)]
pub struct RawRecord {
    run: Arc<Run>,
    index: usize,
}

impl RawRecord {
    /// Its key, or `None` for null.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.view().key()
    }

    /// Its value, or `None` for a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        self.view().value()
    }

    record_methods!();

    /// A record with no key or value that no broker gave.
    pub(crate) fn made_up<'h>(
        partition: TopicPartition,
        offset: i64,
        timestamp: i64,
        headers: impl IntoIterator<Item = Header<'h>>,
    ) -> Self {
        let mut encoded = Vec::new();
        let count = headers.into_iter().map(|header| header.encode(&mut encoded)).count();
        let header =
            BatchHeader { base_offset: offset, base_timestamp: timestamp, ..BatchHeader::EMPTY };
        let (batch, span) = RunBatch::of_one(
            header,
            Record { headers: Headers::new(count as u32, &encoded), ..Record::default() },
        );
        let run = Run {
            batches: vec![batch],
            entries: vec![Entry { span, batch: 0 }],
            receipts: Receipts::from_iter([offset]),
            ..Run::empty(partition, offset)
        };
        Self { run: Arc::new(run), index: 0 }
    }

    /// All that there is to know of it.
    #[inline]
    pub fn view(&self) -> RecordRef<'_> {
        RecordRef::new(&self.run, self.index)
    }

    /// Marks it finished, so that commits may pass it. Dropping it does not.
    #[inline]
    pub fn done(self) {
        self.run.receipts.finish(self.index..self.index + 1);
    }
}

impl fmt::Debug for RawRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

/// Consecutive records of one partition, lent together. All of them count as finished when the
/// program asks for more records, or commits.
#[derive(Debug, Clone)]
pub struct Records<'a> {
    run: &'a Arc<Run>,
    indexes: Range<usize>,
}

impl<'a> Records<'a> {
    pub(super) fn new(run: &'a Arc<Run>, indexes: Range<usize>) -> Self {
        Self { run, indexes }
    }

    /// Where they come from.
    pub fn topic_partition(&self) -> &'a TopicPartition {
        &self.run.partition
    }

    /// The consumer's position after them, which may lie past markers and gaps.
    pub fn next_offset(&self) -> i64 {
        self.run.next_offset
    }

    /// Whether there are none left.
    pub fn is_empty(&self) -> bool {
        self.indexes.is_empty()
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = RecordRef<'a>;

    #[inline]
    fn next(&mut self) -> Option<RecordRef<'a>> {
        self.indexes.next().map(|index| RecordRef::new(self.run, index))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indexes.size_hint()
    }
}

impl ExactSizeIterator for Records<'_> {}

impl FusedIterator for Records<'_> {}
