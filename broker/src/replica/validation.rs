//! Checks a produced batch, record by record, so that every consumer can read what is stored.
//! Its records are not copied, unless the topic asks for another codec.

use bytes::Bytes;
use klamm_protocol::ResponseError::{self, InvalidRecord, InvalidTimestamp, MessageTooLarge};
use klamm_protocol::records::{Attributes, Batch, BatchHeader, Compression, Record};

use super::Rejection;
use crate::settings::TopicSettings;

/// How many faulty records a producer is told of.
const MAX_RECORD_FAULTS: usize = 100;

/// A batch that is fit to store once it has its offset and leader epoch.
#[derive(Debug, Clone)]
pub(crate) struct ValidBatch {
    pub(super) header: BatchHeader,
    pub(super) body: Bytes,
}

impl ValidBatch {
    /// A control batch of the broker's own making, to which no setting of a topic applies.
    pub(super) fn control(bytes: &Bytes) -> Option<Self> {
        let header = BatchHeader::parse(bytes).ok()??;
        let is_control = header.attributes.has(Attributes::CONTROL);
        is_control.then(|| Self { header, body: bytes.slice(BatchHeader::SIZE..) })
    }

    pub(crate) fn header(&self) -> &BatchHeader {
        &self.header
    }
}

#[derive(Debug)]
pub(super) struct Validator<'a> {
    pub(super) settings: &'a TopicSettings,
    pub(super) max_inflated_bytes: usize,
    pub(super) now_ms: i64,
}

impl Validator<'_> {
    pub(super) fn validate(&self, bytes: &Bytes) -> Result<ValidBatch, Rejection> {
        let batch = Batch::parse(bytes)?
            .filter(|batch| batch.header.size == bytes.len())
            .ok_or_else(|| invalid("a partition's records must be exactly one whole batch"))?;
        self.check_size(bytes.len())?;
        batch.verify()?;
        check_header(&batch.header)?;
        let mut inflated = Vec::new();
        let max_timestamp = self.check_records(&batch, &mut inflated)?;

        let mut header = BatchHeader { max_timestamp, ..batch.header };
        if self.settings.log_append_time {
            header.attributes = header.attributes.with(Attributes::LOG_APPEND_TIME);
            header.max_timestamp = self.now_ms;
        }
        let mut body = bytes.slice(BatchHeader::SIZE..);
        let sent = header.attributes.compression()?;
        if let Some(codec) = self.settings.compression.filter(|&codec| codec != sent) {
            let mut recoded = Vec::new();
            codec.compress(
                if sent == Compression::None { &body } else { &inflated },
                &mut recoded,
            )?;
            self.check_size(BatchHeader::SIZE + recoded.len())?;
            header.attributes = header.attributes.with_compression(codec);
            body = recoded.into();
        }
        if header != batch.header {
            header.seal(&body);
        }
        Ok(ValidBatch { header, body })
    }

    fn check_size(&self, size: usize) -> Result<(), Rejection> {
        let exceeds = |error, setting, limit| {
            let message = format!("the batch has {size} bytes, and {setting} is {limit}");
            if size as u64 > limit { Err(Rejection::new(error, message)) } else { Ok(()) }
        };
        exceeds(MessageTooLarge, "max.message.bytes", self.settings.max_message_bytes as u64)?;
        exceeds(ResponseError::RecordListTooLarge, "segment.bytes", self.settings.segment_bytes)
    }

    /// Gives the latest timestamp, which not every client puts in the header.
    fn check_records(&self, batch: &Batch<'_>, inflated: &mut Vec<u8>) -> Result<i64, Rejection> {
        let mut max_timestamp = -1;
        let mut rejection: Option<Rejection> = None;
        for (index, record) in (0..).zip(batch.records(inflated, self.max_inflated_bytes)?) {
            let record = record?;
            if record.offset_delta != index {
                return Err(invalid("the records' offsets must count up from 0"));
            }
            let timestamp = batch.header.timestamp_of(record.timestamp_delta);
            max_timestamp = max_timestamp.max(timestamp);
            if let Some((error, fault)) = self.fault(&record, timestamp) {
                let first = || Rejection::new(error, format!("record {index} is refused: {fault}"));
                let records = &mut rejection.get_or_insert_with(first).records;
                records.push((index, fault));
                if records.len() == MAX_RECORD_FAULTS {
                    break;
                }
            }
        }
        rejection.map_or(Ok(max_timestamp), Err)
    }

    #[inline]
    fn fault(&self, record: &Record<'_>, timestamp: i64) -> Option<(ResponseError, String)> {
        if self.settings.compacted && record.key.is_none() {
            return Some((InvalidRecord, "it has no key, and the topic is compacted".to_owned()));
        }
        let earliest = self.now_ms.saturating_sub(self.settings.timestamp_before_max_ms);
        let latest = self.now_ms.saturating_add(self.settings.timestamp_after_max_ms);
        let setting = match timestamp {
            _ if timestamp == -1 || self.settings.log_append_time => return None,
            _ if timestamp < earliest => "message.timestamp.before.max.ms",
            _ if timestamp > latest => "message.timestamp.after.max.ms",
            _ => return None,
        };
        let now = self.now_ms;
        Some((
            InvalidTimestamp,
            format!("its time {timestamp} is further from {now} than {setting}"),
        ))
    }
}

fn check_header(header: &BatchHeader) -> Result<(), Rejection> {
    if header.base_offset != 0 {
        Err(invalid("a produced batch must have base offset 0"))
    } else if header.record_count - 1 != header.last_offset_delta {
        Err(invalid("the batch's record count does not match its last offset"))
    } else if header.attributes.has(Attributes::CONTROL) {
        Err(invalid("only a broker may write a control batch"))
    } else if header.attributes.has(Attributes::TRANSACTIONAL) && header.producer_id < 0 {
        Err(invalid("a transactional batch needs a producer id"))
    } else if header.attributes.has(Attributes::LOG_APPEND_TIME) {
        Err(Rejection::new(InvalidTimestamp, "only a broker may set log-append time"))
    } else if header.producer_id >= 0 && (header.base_sequence < 0 || header.producer_epoch < 0) {
        Err(invalid("a batch with a producer id needs an epoch and a sequence number"))
    } else {
        Ok(())
    }
}

fn invalid(message: &str) -> Rejection {
    Rejection::new(InvalidRecord, message)
}
