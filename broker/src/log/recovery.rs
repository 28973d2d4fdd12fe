//! Reads a partition's segments at start-up. What lies past the recovery point is checked, and cut
//! at the first fault. A fault before that point is damage: it is reported, and nothing is cut.

use bytes::Bytes;
use klamm_protocol::records::{Attributes, BatchHeader};

use super::epochs::LeaderEpochs;
use super::error::{Result, StorageError};
use super::marker::EndMarker;
use super::partition::PartitionDirectory;
use super::producers::Producers;
use super::scan::Scan;
use super::segment::{self, Segment};

/// One partition's log as it is being rebuilt.
#[derive(Debug)]
pub(super) struct Recovery<'a> {
    directory: &'a PartitionDirectory,
    index_interval: u64,
    now_ms: i64,
    pub(super) recovery_point: i64,
    pub(super) segments: Vec<Segment>,
    pub(super) epochs: LeaderEpochs,
    pub(super) producers: Producers,
}

impl<'a> Recovery<'a> {
    pub(super) fn run(
        directory: &'a PartitionDirectory,
        was_clean: bool,
        index_interval: u64,
        now_ms: i64,
    ) -> Result<Self> {
        let names = directory.files.list(&directory.path)?;
        let bases: Vec<_> = names.iter().filter_map(|name| segment::base_offset_of(name)).collect();
        let mut recovery = Self {
            directory,
            index_interval,
            now_ms,
            recovery_point: directory.recovery_point()?,
            segments: Vec::new(),
            epochs: LeaderEpochs::default(),
            producers: Producers::default(),
        };
        match recovery.read_segments(&bases, was_clean) {
            Err(StorageError::Damaged { path, reason }) if recovery.has_all_synced_data() => {
                tracing::warn!("cutting the unsynced end of {}: {reason}", path.display());
                recovery.cut(&bases)?;
            }
            read => read?,
        }
        if !recovery.has_all_synced_data() {
            let (end, synced) = (recovery.end_offset(), recovery.recovery_point);
            let reason = format!("its log ends at offset {end}, but was synced up to {synced}");
            return Err(StorageError::damaged(&directory.path, reason));
        }
        if let Some(start @ 1..) = bases.first() {
            tracing::warn!("{} has no segments before offset {start}", directory.path.display());
        }
        recovery.finish()?;
        Ok(recovery)
    }

    fn end_offset(&self) -> i64 {
        self.segments.last().map_or(0, |segment| segment.next_offset)
    }

    fn has_all_synced_data(&self) -> bool {
        self.end_offset() >= self.recovery_point
    }

    /// Takes in batches up to the first fault.
    fn read_segments(&mut self, bases: &[i64], was_clean: bool) -> Result<()> {
        for (number, &base_offset) in bases.iter().enumerate() {
            let mut segment =
                Segment::new(&self.directory.files, &self.directory.path, base_offset);
            if let Some(finished) = self.segments.last_mut() {
                if finished.next_offset != base_offset {
                    let reason =
                        format!("the log before it ends at offset {}", finished.next_offset);
                    return Err(StorageError::damaged(segment.file.path(), reason));
                }
                finished.index_latest_time();
                finished.store_indexes()?;
            }
            // A crash can harm what was synced only in a file that was being written.
            let written = bases.get(number + 1).is_none_or(|&next| next > self.recovery_point);
            let check_from = if written && !was_clean { 0 } else { self.recovery_point };
            let read = self.read_batches(&mut segment, check_from);
            self.segments.push(segment);
            read?;
        }
        Ok(())
    }

    /// Checksums are compared from the offset `check_from` on, and for markers.
    fn read_batches(&mut self, segment: &mut Segment, check_from: i64) -> Result<()> {
        let file = segment.file.clone();
        let mut scan = Scan::new(&file, 0..file.size()?);
        while let Some(batch) = scan.next()? {
            let header = &batch.header;
            // The checksum does not cover the offset.
            if header.base_offset != segment.next_offset || !segment.has_room(header, u64::MAX) {
                let (found, due) = (header.base_offset, segment.next_offset);
                let reason = format!("the batch has offset {found} where {due} is due");
                return Err(scan.damage(batch.position, reason));
            }
            let is_read =
                header.next_offset() > check_from || header.attributes.has(Attributes::CONTROL);
            let bytes = if is_read { scan.verified(&batch)? } else { Bytes::new() };
            let marker =
                EndMarker::parse(header, bytes.get(BatchHeader::SIZE..).unwrap_or_default());
            segment.count(header, self.index_interval);
            self.epochs.observe(header.leader_epoch, header.base_offset);
            if let Some(aborted) = self.producers.observe(header, marker, self.now_ms) {
                segment.aborted.push(aborted);
            }
            self.producers.settle(header.next_offset());
        }
        Ok(())
    }

    /// Removes whatever was not taken in, for good: it must not come back behind newer batches.
    fn cut(&self, bases: &[i64]) -> Result<()> {
        let PartitionDirectory { files, path, .. } = self.directory;
        for &base_offset in bases[self.segments.len()..].iter().rev() {
            for extension in segment::EXTENSIONS.iter().rev() {
                files.file(path.join(segment::file_name(base_offset, extension))).remove()?;
            }
        }
        files.sync_directory(path)?;
        if let Some(last) = self.segments.last() {
            last.file.truncate(last.size)?;
            last.file.sync()?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let PartitionDirectory { files, path, .. } = self.directory;
        match self.segments.last_mut() {
            Some(last) => last.store_indexes()?,
            None => self.segments.push(Segment::create(files, path, 0)?),
        }
        if self.recovery_point == 0 {
            self.directory.reset_recovery_point()?;
        }
        self.directory.store_epochs(&self.epochs)
    }
}
