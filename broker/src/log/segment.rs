//! One `.log` file with its indexes. Positions, and offsets counted from its base, fit in 31 bits.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::records::BatchHeader;

use super::error::Result;
use super::extent::FileRange;
use super::files::{Files, StoredFile};
use super::index::{Index, OffsetEntry, TimeEntry};
use super::scan::Scan;
use super::transactions::Aborted;

/// A segment's files. The `.log` is made first and removed last.
pub(super) const EXTENSIONS: [&str; 4] = ["log", "index", "timeindex", "txnindex"];

/// The name of one of the files of the segment that starts at `base_offset`.
pub(super) fn file_name(base_offset: i64, extension: &str) -> String {
    format!("{base_offset:020}.{extension}")
}

/// The base offset of the segment, if `name` is that of a `.log` file.
pub(super) fn base_offset_of(name: &str) -> Option<i64> {
    let base_offset = name.strip_suffix(".log")?.parse().ok()?;
    (base_offset >= 0 && name == file_name(base_offset, "log")).then_some(base_offset)
}

/// How much one read may give.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadLimit {
    pub(crate) max_bytes: usize,
    /// Whether the first batch is given even if it is larger, so that its reader can get past it.
    pub(crate) at_least_one: bool,
}

/// What a read found.
#[derive(Debug, Default)]
pub(crate) struct Slice {
    pub(crate) batches: Option<FileRange>,
    /// The offsets in them that were asked for.
    pub(crate) offsets: Range<i64>,
    /// Whether some of the offsets that were asked for are left.
    pub(crate) more: bool,
}

#[derive(Debug)]
pub(super) struct Segment {
    pub(super) base_offset: i64,
    pub(super) next_offset: i64,
    pub(super) size: u64,
    pub(super) file: Arc<StoredFile>,
    offsets: Index<OffsetEntry>,
    times: Index<TimeEntry>,
    pub(super) aborted: Index<Aborted>,
    latest: TimeEntry,
}

impl Segment {
    /// A segment that knows of no batches. It touches no file.
    pub(super) fn new(files: &Arc<Files>, directory: &Path, base_offset: i64) -> Self {
        let [log, offsets, times, aborted] = EXTENSIONS
            .map(|extension| files.file(directory.join(file_name(base_offset, extension))));
        Self {
            base_offset,
            next_offset: base_offset,
            size: 0,
            file: Arc::new(log),
            offsets: Index::new(offsets),
            times: Index::new(times),
            aborted: Index::new(aborted),
            latest: TimeEntry { timestamp: -1, relative_offset: 0 },
        }
    }

    /// Makes an empty segment on the disk.
    pub(super) fn create(files: &Arc<Files>, directory: &Path, base_offset: i64) -> Result<Self> {
        let mut segment = Self::new(files, directory, base_offset);
        segment.file.refresh(Bytes::new())?;
        segment.store_indexes()?;
        Ok(segment)
    }

    pub(super) fn max_timestamp(&self) -> i64 {
        self.latest.timestamp
    }

    /// Whether the batch can follow, in a segment that is meant to stay within `max_bytes`.
    pub(super) fn has_room(&self, header: &BatchHeader, max_bytes: u64) -> bool {
        let within = self.size + header.size as u64 <= max_bytes.min(i32::MAX as u64);
        (within || self.size == 0) && header.last_offset() - self.base_offset <= i32::MAX.into()
    }

    /// Writes a batch for which there is room. On failure the segment is as it was.
    pub(super) fn append(
        &mut self,
        header: &BatchHeader,
        body: Bytes,
        interval: u64,
    ) -> Result<()> {
        self.offsets.write_if_due()?;
        self.times.write_if_due()?;
        self.aborted.write_if_due()?;
        self.file.append(self.size, &[Bytes::copy_from_slice(&header.encode()), body])?;
        self.count(header, interval);
        Ok(())
    }

    /// Takes in the next batch of the file, indexing one every `interval` bytes.
    pub(super) fn count(&mut self, header: &BatchHeader, interval: u64) {
        let relative_offset = (header.last_offset() - self.base_offset) as u32;
        if header.max_timestamp > self.latest.timestamp {
            self.latest = TimeEntry { timestamp: header.max_timestamp, relative_offset };
        }
        if self.size - self.offsets.last().map_or(0, |entry| entry.position.into()) > interval {
            self.offsets.push(OffsetEntry { relative_offset, position: self.size as u32 });
            self.index_latest_time();
        }
        self.size += header.size as u64;
        self.next_offset = header.next_offset();
    }

    /// Kafka takes a finished segment's latest time from the last entry of its index.
    pub(super) fn index_latest_time(&mut self) {
        if self.latest.timestamp > self.times.last().map_or(-1, |entry| entry.timestamp) {
            self.times.push(self.latest);
        }
    }

    /// Makes the index files agree with the batches counted since [`new`](Self::new).
    pub(super) fn store_indexes(&mut self) -> Result<()> {
        self.offsets.store()?;
        self.times.store()?;
        self.aborted.store()
    }

    /// Writes the index entries that are only in memory.
    pub(super) fn write_indexes(&mut self) -> Result<()> {
        self.offsets.write()?;
        self.times.write()?;
        self.aborted.write()
    }

    /// Whole batches, from the one that holds the first of `offsets`, and none past their end.
    pub(super) fn read(&self, offsets: Range<i64>, limit: ReadLimit) -> Result<Slice> {
        let first =
            self.scan_near(offsets.start)?.find(|b| b.header.next_offset() > offsets.start)?;
        let Some(first) = first else { return Ok(Slice::default()) };
        let mut max_end = first.position.saturating_add(limit.max_bytes as u64);
        if limit.at_least_one {
            max_end = max_end.max(first.end());
        }
        let (end, next_offset) = self.boundary(first.position, max_end, offsets.end)?;
        let (position, length) = (first.position, (end - first.position) as usize);
        let batches = match length {
            0 => None,
            _ => Some(FileRange { file: self.file.open()?, position, length }),
        };
        Ok(Slice { batches, offsets: offsets.start..next_offset, more: next_offset < offsets.end })
    }

    /// The first batch with a record at or after `timestamp`.
    pub(super) fn batch_at_time(&self, timestamp: i64) -> Result<Option<Bytes>> {
        let earlier = self.times.last_where(|entry| entry.timestamp < timestamp)?;
        let from = self.base_offset + earlier.map_or(0, |entry| entry.relative_offset.into());
        let mut scan = self.scan_near(from)?;
        let found = scan.find(|batch| batch.header.max_timestamp >= timestamp)?;
        found.map(|batch| scan.verified(&batch)).transpose()
    }

    /// The position and offset of the first batch from `start` on that passes either end.
    fn boundary(&self, start: u64, max_end: u64, end_offset: i64) -> Result<(u64, i64)> {
        let whole = (self.size, self.next_offset);
        if self.size <= max_end && self.next_offset <= end_offset {
            return Ok(whole);
        }
        let near = self.indexed(|offset, position| offset < end_offset && position <= max_end)?;
        let beyond = Scan::new(&self.file, near.max(start)..self.size)
            .find(|batch| batch.end() > max_end || batch.header.next_offset() > end_offset)?;
        Ok(beyond.map_or(whole, |batch| (batch.position, batch.header.base_offset)))
    }

    /// A scan that starts at the batch with `target`, or shortly before it.
    fn scan_near(&self, target: i64) -> Result<Scan<'_>> {
        Ok(Scan::new(&self.file, self.indexed(|offset, _| offset <= target)?..self.size))
    }

    /// The position of the last indexed batch whose last offset and position are `early`.
    fn indexed(&self, early: impl Fn(i64, u64) -> bool) -> Result<u64> {
        let entry = self.offsets.last_where(|entry| {
            early(self.base_offset + i64::from(entry.relative_offset), entry.position.into())
        })?;
        Ok(entry.map_or(0, |entry| entry.position.into()))
    }
}
