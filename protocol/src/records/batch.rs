//! Whole batches: finding them in a run of bytes, checking them, and building one.

use super::header::SUMMED_FROM;
use super::{BatchError, BatchHeader, Compression, Headers, Record, Records};

/// One whole batch, borrowed. Its header is well formed; the rest is not yet checked.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    /// Its header.
    pub header: BatchHeader,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch at the front of `bytes`, or `None` if they end before it does.
    pub fn parse(bytes: &'a [u8]) -> Result<Option<Self>, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        Ok(header.and_then(|header| Some(Self { header, bytes: bytes.get(..header.size)? })))
    }

    /// The whole batch as it is on the wire.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// What follows the header: the records, perhaps compressed.
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[BatchHeader::SIZE..]
    }

    /// Compares the checksum with the bytes.
    pub fn verify(&self) -> Result<(), BatchError> {
        let stored = self.header.checksum;
        let computed = crc_fast::crc32_iscsi(&self.bytes[SUMMED_FROM..]);
        if stored == computed { Ok(()) } else { Err(BatchError::Checksum { stored, computed }) }
    }

    /// The records. If they are compressed, at most `limit` bytes are inflated into `scratch`.
    pub fn records<'b>(
        &self,
        scratch: &'b mut Vec<u8>,
        limit: usize,
    ) -> Result<Records<'b>, BatchError>
    where
        'a: 'b,
    {
        let body = match self.header.attributes.compression()? {
            Compression::None => self.body(),
            // Compaction leaves an emptied batch with no body at all.
            _ if self.body().is_empty() => &[],
            codec => {
                codec.decompress(self.body(), scratch, limit)?;
                scratch
            }
        };
        Ok(Records::new(body, self.header.record_count))
    }
}

/// The whole batches in a run of bytes. It ends at a fragment, and after the first error.
#[derive(Debug, Clone)]
pub struct Batches<'a> {
    rest: &'a [u8],
}

impl<'a> Batches<'a> {
    /// The batches at the front of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// What has not been read: once the batches end without an error, the fragment.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = Batch::parse(self.rest).transpose()?;
        self.rest = batch.as_ref().map_or(&[], |batch| &self.rest[batch.bytes.len()..]);
        Some(batch)
    }
}

/// Builds one batch in a buffer of its own.
#[derive(Debug, Clone)]
pub struct BatchBuilder {
    /// The header so far. Set the producer, the flags and the base offset here.
    pub header: BatchHeader,
    body: Vec<u8>,
}

impl BatchBuilder {
    /// A batch with no records and no producer.
    pub fn new() -> Self {
        Self { header: BatchHeader::EMPTY, body: Vec::new() }
    }

    /// Appends a record.
    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: Headers<'_>,
    ) -> &mut Self {
        let (offset_delta, timestamp_delta) = self.header.next_deltas(timestamp);
        Record { offset_delta, timestamp_delta, key, value, headers }.encode(&mut self.body);
        self.header.count_record(timestamp);
        self
    }

    /// The batch's size so far, before compression.
    pub fn size(&self) -> usize {
        BatchHeader::SIZE + self.body.len()
    }

    /// The batch as it goes on the wire.
    pub fn finish(&self, compression: Compression) -> Result<Vec<u8>, BatchError> {
        let mut header = self.header;
        header.attributes = header.attributes.with_compression(compression);
        let mut bytes = vec![0; BatchHeader::SIZE];
        compression.compress(&self.body, &mut bytes)?;
        let (front, body) = bytes.split_at_mut(BatchHeader::SIZE);
        front.copy_from_slice(&header.seal(body));
        Ok(bytes)
    }
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests;
