//! Walks the batches of a segment by their headers, without reading the records between.

use std::fmt::Display;
use std::ops::Range;

use bytes::Bytes;
use klamm_protocol::records::{Batch, BatchHeader};

use super::error::{Result, StorageError};
use super::files::StoredFile;

/// One read of this size covers the distance between two index entries.
const WINDOW_BYTES: u64 = 8 * 1024;

/// A batch's header, and where the batch is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Located {
    pub(super) position: u64,
    pub(super) header: BatchHeader,
}

impl Located {
    pub(super) fn end(&self) -> u64 {
        self.position + self.header.size as u64
    }
}

#[derive(Debug)]
pub(super) struct Scan<'a> {
    file: &'a StoredFile,
    rest: Range<u64>,
    window: Bytes,
    window_start: u64,
}

impl<'a> Scan<'a> {
    /// The batches in `range`, which starts with one.
    pub(super) fn new(file: &'a StoredFile, range: Range<u64>) -> Self {
        Self { file, window_start: range.start, rest: range, window: Bytes::new() }
    }

    /// The next batch, all of which is there.
    pub(super) fn next(&mut self) -> Result<Option<Located>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let position = self.rest.start;
        let front =
            self.read(position, (self.rest.end - position).min(BatchHeader::SIZE as u64))?;
        let batch = BatchHeader::parse(&front)
            .map_err(|error| self.damage(position, error))?
            .map(|header| Located { position, header })
            .filter(|batch| batch.end() <= self.rest.end)
            .ok_or_else(|| self.damage(position, "the file ends inside the batch"))?;
        self.rest.start = batch.end();
        Ok(Some(batch))
    }

    /// The next batch that is `wanted`.
    pub(super) fn find(&mut self, wanted: impl Fn(&Located) -> bool) -> Result<Option<Located>> {
        while let Some(batch) = self.next()? {
            if wanted(&batch) {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// The whole of the batch that was given last, checked against its checksum.
    pub(super) fn verified(&mut self, batch: &Located) -> Result<Bytes> {
        let bytes = self.read(batch.position, batch.header.size as u64)?;
        Batch::parse(&bytes)
            .and_then(|parsed| parsed.map_or(Ok(()), |parsed| parsed.verify()))
            .map_err(|error| self.damage(batch.position, error))?;
        Ok(bytes)
    }

    pub(super) fn damage(&self, position: u64, reason: impl Display) -> StorageError {
        StorageError::damaged(self.file.path(), format!("at byte {position}, {reason}"))
    }

    fn read(&mut self, position: u64, length: u64) -> Result<Bytes> {
        if position + length > self.window_start + self.window.len() as u64 {
            let window = length.max(WINDOW_BYTES).min(self.rest.end - position);
            self.window = self.file.read_at(position, window as usize)?;
            self.window_start = position;
        }
        let start = (position - self.window_start) as usize;
        Ok(self.window.slice(start..start + length as usize))
    }
}
