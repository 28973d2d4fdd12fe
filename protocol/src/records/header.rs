//! The fixed part of a batch.

use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, Digest};

use super::{BatchError, Compression};

const FORMAT: i8 = 2;
/// The base offset and the length field, which the length does not count.
const PREFIX_BYTES: usize = 12;
const FORMAT_AT: usize = 16;
const CHECKSUM_AT: usize = 17;
/// The checksum starts at the attributes, so a broker sets offset and epoch without summing again.
pub(super) const SUMMED_FROM: usize = 21;

/// What a batch says about itself before its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BatchHeader {
    /// The offset that the records' deltas count from.
    pub base_offset: i64,
    /// The length of the whole batch, header included.
    pub size: usize,
    /// The epoch of the leader that appended the batch, or -1.
    pub leader_epoch: i32,
    /// CRC-32C of everything from the attributes on.
    pub checksum: u32,
    /// The codec and the flags.
    pub attributes: Attributes,
    /// The last offset's delta. It stays when compaction removes that record.
    pub last_offset_delta: i32,
    /// The time that the records' deltas count from.
    pub base_timestamp: i64,
    /// The latest record's time, or the broker's under log-append time.
    pub max_timestamp: i64,
    /// The idempotent producer that wrote the batch, or -1.
    pub producer_id: i64,
    /// That producer's epoch, or -1.
    pub producer_epoch: i16,
    /// The first record's sequence number, or -1.
    pub base_sequence: i32,
    /// How many records follow.
    pub record_count: i32,
}

impl BatchHeader {
    /// The header's length in bytes.
    pub const SIZE: usize = 61;

    /// The header of a batch with no records and no producer.
    pub const EMPTY: Self = Self {
        base_offset: 0,
        size: Self::SIZE,
        leader_epoch: -1,
        checksum: 0,
        attributes: Attributes(0),
        last_offset_delta: -1,
        base_timestamp: -1,
        max_timestamp: -1,
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        record_count: 0,
    };

    /// Reads the header at the front of `bytes`, or gives `None` if they end before it does.
    ///
    /// Every offset of the batch, and the one after it, is known to fit in an `i64`.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, BatchError> {
        // Older formats have shorter headers, and must be named rather than waited for.
        match bytes.get(FORMAT_AT).map(|format| format.cast_signed()) {
            None | Some(FORMAT) => {}
            Some(format) => return Err(BatchError::Format(format)),
        }
        let Some(mut fields) = bytes.get(..Self::SIZE) else { return Ok(None) };
        let base_offset = fields.get_i64();
        let length = fields.get_i32();
        let size = usize::try_from(length).map_or(0, |length| length + PREFIX_BYTES);
        if size < Self::SIZE {
            return Err(BatchError::Length(length));
        }
        let leader_epoch = fields.get_i32();
        fields.advance(1);
        let header = Self {
            base_offset,
            size,
            leader_epoch,
            checksum: fields.get_u32(),
            attributes: Attributes(fields.get_i16()),
            last_offset_delta: fields.get_i32(),
            base_timestamp: fields.get_i64(),
            max_timestamp: fields.get_i64(),
            producer_id: fields.get_i64(),
            producer_epoch: fields.get_i16(),
            base_sequence: fields.get_i32(),
            record_count: fields.get_i32(),
        };
        if header.last_offset_delta < 0 || header.record_count < 0 {
            return Err(BatchError::Malformed("its record count or last offset is negative"));
        }
        if base_offset.checked_add(i64::from(header.last_offset_delta) + 1).is_none() {
            return Err(BatchError::Malformed("its offsets overflow"));
        }
        Ok(Some(header))
    }

    /// The header as it stands, with the size and checksum that it holds.
    pub fn encode(&self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset);
        out.put_i32((self.size - PREFIX_BYTES) as i32);
        out.put_i32(self.leader_epoch);
        out.put_i8(FORMAT);
        out.put_u32(self.checksum);
        out.put_i16(self.attributes.0);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        bytes
    }

    /// Sets the size and checksum for `body`, and encodes the header that goes before it.
    pub fn seal(&mut self, body: &[u8]) -> [u8; Self::SIZE] {
        self.size = Self::SIZE + body.len();
        let mut bytes = self.encode();
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&bytes[SUMMED_FROM..]);
        digest.update(body);
        self.checksum = digest.finalize() as u32;
        bytes[CHECKSUM_AT..SUMMED_FROM].copy_from_slice(&self.checksum.to_be_bytes());
        bytes
    }

    /// The offset delta and timestamp delta that the next record would have.
    #[inline]
    pub fn next_deltas(&self, timestamp: i64) -> (i32, i64) {
        let base = if self.record_count == 0 { timestamp } else { self.base_timestamp };
        (self.record_count, timestamp.wrapping_sub(base))
    }

    /// Counts one more record, written with the [`next_deltas`](Self::next_deltas).
    #[inline]
    pub fn count_record(&mut self, timestamp: i64) {
        if self.record_count == 0 {
            self.base_timestamp = timestamp;
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.last_offset_delta = self.record_count;
        self.record_count += 1;
    }

    /// The last offset that the batch covers.
    pub fn last_offset(&self) -> i64 {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    /// The offset after the batch.
    pub fn next_offset(&self) -> i64 {
        self.last_offset() + 1
    }

    /// The last record's sequence number, or -1 if the batch has none.
    pub fn last_sequence(&self) -> i32 {
        if self.base_sequence < 0 {
            -1
        } else {
            sequence_after(self.base_sequence, self.last_offset_delta)
        }
    }

    /// The time of a record of this batch.
    #[inline]
    pub fn timestamp_of(&self, timestamp_delta: i64) -> i64 {
        if self.attributes.has(Attributes::LOG_APPEND_TIME) {
            self.max_timestamp
        } else {
            self.base_timestamp.wrapping_add(timestamp_delta)
        }
    }
}

/// The sequence number `count` records after `sequence`. After `i32::MAX` comes 0.
pub fn sequence_after(sequence: i32, count: i32) -> i32 {
    sequence.wrapping_add(count) & i32::MAX
}

/// A batch's codec, in the low three bits, and its flags.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Attributes(i16);

impl Attributes {
    /// Every record takes the time at which the broker appended the batch.
    pub const LOG_APPEND_TIME: Self = Self(1 << 3);
    /// The batch is part of a transaction.
    pub const TRANSACTIONAL: Self = Self(1 << 4);
    /// The batch holds a marker and no data.
    pub const CONTROL: Self = Self(1 << 5);
    /// The base timestamp is when compaction may drop the batch's tombstones.
    pub const DELETE_HORIZON: Self = Self(1 << 6);

    const CODEC_BITS: i16 = 0b111;

    /// Whether `flag` is set.
    #[inline]
    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    /// These attributes with `flag` set.
    #[must_use]
    pub fn with(self, flag: Self) -> Self {
        Self(self.0 | flag.0)
    }

    /// These attributes with `flag` cleared.
    #[must_use]
    pub fn without(self, flag: Self) -> Self {
        Self(self.0 & !flag.0)
    }

    /// The codec of the batch's records.
    pub fn compression(self) -> Result<Compression, BatchError> {
        let number = self.0 & Self::CODEC_BITS;
        Compression::ALL.get(number as usize).copied().ok_or(BatchError::UnknownCodec(number))
    }

    /// These attributes with another codec.
    #[must_use]
    pub fn with_compression(self, compression: Compression) -> Self {
        Self(self.0 & !Self::CODEC_BITS | compression as i16)
    }
}
