//! A segment's indexes, in Kafka's formats. They are searched where they lie, and only
//! their newest entries are held in memory. They are never synced: a start checks them against
//! the log.

use std::ops::ControlFlow;

use bytes::{Buf, BufMut, Bytes};

use super::error::Result;
use super::files::StoredFile;

/// How many entries share one write.
const ENTRIES_PER_WRITE: usize = 64;

pub(super) trait Entry: Copy {
    const SIZE: usize;
    /// Whether an index with no entries has no file either.
    const OPTIONAL: bool = false;

    fn encode(&self, out: &mut Vec<u8>);
    fn decode(bytes: &[u8]) -> Self;
}

/// Where the batch that ends with an offset starts.
#[derive(Debug, Clone, Copy)]
pub(super) struct OffsetEntry {
    pub(super) relative_offset: u32,
    pub(super) position: u32,
}

impl Entry for OffsetEntry {
    const SIZE: usize = 8;

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.relative_offset);
        out.put_u32(self.position);
    }

    fn decode(mut bytes: &[u8]) -> Self {
        Self { relative_offset: bytes.get_u32(), position: bytes.get_u32() }
    }
}

/// The latest time so far, and the last offset of the first batch that has it.
#[derive(Debug, Clone, Copy)]
pub(super) struct TimeEntry {
    pub(super) timestamp: i64,
    pub(super) relative_offset: u32,
}

impl Entry for TimeEntry {
    const SIZE: usize = 12;

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.timestamp);
        out.put_u32(self.relative_offset);
    }

    fn decode(mut bytes: &[u8]) -> Self {
        Self { timestamp: bytes.get_i64(), relative_offset: bytes.get_u32() }
    }
}

/// Entries in the order of the log.
#[derive(Debug)]
pub(super) struct Index<E> {
    file: StoredFile,
    written: u64,
    unwritten: Vec<E>,
    last: Option<E>,
}

impl<E: Entry> Index<E> {
    /// An index with no entries. Its file is of no use until [`store`](Self::store).
    pub(super) fn new(file: StoredFile) -> Self {
        Self { file, written: 0, unwritten: Vec::new(), last: None }
    }

    pub(super) fn last(&self) -> Option<E> {
        self.last
    }

    pub(super) fn push(&mut self, entry: E) {
        self.unwritten.push(entry);
        self.last = Some(entry);
    }

    /// Makes the file hold exactly the entries pushed since [`new`](Self::new).
    pub(super) fn store(&mut self) -> Result<()> {
        if E::OPTIONAL && self.unwritten.is_empty() {
            return self.file.remove();
        }
        self.file.refresh(self.encode_unwritten())?;
        self.written = std::mem::take(&mut self.unwritten).len() as u64;
        Ok(())
    }

    pub(super) fn write_if_due(&mut self) -> Result<()> {
        if self.unwritten.len() < ENTRIES_PER_WRITE { Ok(()) } else { self.write() }
    }

    pub(super) fn write(&mut self) -> Result<()> {
        if self.written == 0 && !self.unwritten.is_empty() {
            return self.store();
        }
        if !self.unwritten.is_empty() {
            self.file.write_at(self.written * E::SIZE as u64, &[self.encode_unwritten()])?;
            self.written += std::mem::take(&mut self.unwritten).len() as u64;
        }
        Ok(())
    }

    /// The last entry that is `early`, which holds for the entries up to some point.
    pub(super) fn last_where(&self, early: impl Fn(&E) -> bool) -> Result<Option<E>> {
        // Most readers are near the end, and cost no read at all.
        let recent = self.unwritten[..self.unwritten.partition_point(&early)].last().copied();
        if let Some(entry) = recent.or(self.last.filter(&early)) {
            return Ok(Some(entry));
        }
        Ok(self.search_file(early)?.1)
    }

    /// Shows `visit` the entries after those that are `early`, until it breaks off.
    pub(super) fn visit_after(
        &self,
        early: impl Fn(&E) -> bool,
        mut visit: impl FnMut(E) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let recent = self.unwritten.partition_point(&early);
        let is_past_file = recent > 0 || self.last.as_ref().is_some_and(&early);
        let first = if is_past_file { self.written } else { self.search_file(early)?.0 };
        for start in (first..self.written).step_by(ENTRIES_PER_WRITE) {
            let count = ENTRIES_PER_WRITE.min((self.written - start) as usize);
            let entries = self.file.read_at(start * E::SIZE as u64, count * E::SIZE)?;
            if entries.chunks_exact(E::SIZE).map(E::decode).try_for_each(&mut visit).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(self.unwritten[recent..].iter().copied().try_for_each(visit))
    }

    /// How many of the written entries are `early`, and the last of those.
    fn search_file(&self, early: impl Fn(&E) -> bool) -> Result<(u64, Option<E>)> {
        let (mut low, mut high, mut found) = (0, self.written, None);
        while low < high {
            let middle = low.midpoint(high);
            let entry = E::decode(&self.file.read_at(middle * E::SIZE as u64, E::SIZE)?);
            if early(&entry) {
                (low, found) = (middle + 1, Some(entry));
            } else {
                high = middle;
            }
        }
        Ok((low, found))
    }

    fn encode_unwritten(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(self.unwritten.len() * E::SIZE);
        self.unwritten.iter().for_each(|entry| entry.encode(&mut bytes));
        bytes.into()
    }
}
