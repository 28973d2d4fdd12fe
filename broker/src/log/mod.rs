//! Partitions on disk, in Kafka's format. A log's offsets have no gaps, and all else that is known
//! about it can be rebuilt from its batches. Its calls block, so callers run them as blocking work.

mod directory;
mod epochs;
mod error;
mod extent;
mod files;
mod identity;
mod index;
mod marker;
mod partition;
mod producers;
mod recovery;
mod scan;
mod segment;
mod sync;
mod transactions;

use std::mem;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::Uuid;
use klamm_protocol::records::BatchHeader;

use crate::settings::TopicSettings;
pub(crate) use directory::DataDirectory;
pub(crate) use epochs::EpochOffset;
use epochs::LeaderEpochs;
use error::Result;
pub use error::StorageError;
pub(crate) use extent::{Extent, FileRange};
pub(crate) use marker::{EndMarker, Producer};
use partition::PartitionDirectory;
pub(crate) use partition::PartitionId;
use producers::Producers;
pub(crate) use producers::{ActiveProducer, Admission, Clearance, SequenceError};
use recovery::Recovery;
use segment::Segment;
pub(crate) use segment::{ReadLimit, Slice};
use sync::{PendingSync, Synced};
pub(crate) use transactions::Aborted;

/// One partition's batches.
#[derive(Debug)]
pub(crate) struct Log {
    directory: Arc<PartitionDirectory>,
    topic_id: Uuid,
    /// Empty until the first append: a partition that was never written has nothing on disk.
    segments: Vec<Segment>,
    epochs: LeaderEpochs,
    producers: Producers,
    synced_end: i64,
    names_unsynced: bool,
    epochs_unstored: bool,
    recovery_point_unsynced: bool,
}

impl Log {
    /// An empty log.
    pub(crate) fn new(data: &DataDirectory, id: &PartitionId) -> Self {
        Self {
            directory: Arc::new(PartitionDirectory::new(&data.files, &id.to_string())),
            topic_id: id.topic_id,
            segments: Vec::new(),
            epochs: LeaderEpochs::default(),
            producers: Producers::default(),
            synced_end: 0,
            names_unsynced: true,
            epochs_unstored: false,
            recovery_point_unsynced: !data.was_clean,
        }
    }

    /// The log that is on disk, all of it synced.
    pub(crate) fn recover(
        data: &DataDirectory,
        id: &PartitionId,
        settings: &TopicSettings,
        now_ms: i64,
    ) -> Result<Self> {
        let empty = Self::new(data, id);
        let Recovery { recovery_point, segments, epochs, producers, .. } =
            Recovery::run(&empty.directory, data.was_clean, settings.index_interval_bytes, now_ms)?;
        let mut log = Self { synced_end: recovery_point, segments, epochs, producers, ..empty };
        // After the death of a process, what was read may be only in the page cache.
        log.sync()?;
        Ok(log)
    }

    pub(crate) fn start_offset(&self) -> i64 {
        self.segments.first().map_or(0, |segment| segment.base_offset)
    }

    pub(crate) fn end_offset(&self) -> i64 {
        self.segments.last().map_or(0, |segment| segment.next_offset)
    }

    /// The offset below which a loss of power takes nothing.
    pub(crate) fn synced_end(&self) -> i64 {
        self.synced_end
    }

    /// Whether a segment was begun since the last sync.
    pub(crate) fn has_unsynced_names(&self) -> bool {
        self.names_unsynced
    }

    /// Notes that what is appended from now on belongs to `epoch`.
    pub(crate) fn begin_epoch(&mut self, epoch: i32) {
        self.epochs_unstored |= self.epochs.observe(epoch, self.end_offset());
    }

    pub(crate) fn epoch_at(&self, offset: i64) -> Option<i32> {
        self.epochs.at(offset)
    }

    /// The latest epoch that is not after `epoch`, and the offset at which it ends.
    pub(crate) fn end_of_epoch(&self, epoch: i32) -> Option<EpochOffset> {
        self.epochs.end_of(epoch, self.end_offset())
    }

    /// Whether the batch is the next one of its producer.
    pub(crate) fn admit(
        &self,
        header: &BatchHeader,
        clearance: Option<Clearance>,
    ) -> Result<Admission, SequenceError> {
        self.producers.admit(header, self.end_offset(), clearance)
    }

    /// Whether the marker is of the present, and not a late copy of one that is in the log.
    pub(crate) fn admit_marker(&self, marker: &EndMarker) -> Result<(), SequenceError> {
        self.producers.admit_marker(marker)
    }

    /// The last stable offset under `high_watermark`, which must never fall.
    pub(crate) fn settle(&mut self, high_watermark: i64) -> i64 {
        self.producers.settle(high_watermark)
    }

    pub(crate) fn producers(&self) -> Vec<ActiveProducer> {
        self.producers.describe()
    }

    /// Writes the batch that starts at the end offset. On failure nothing of it is kept.
    pub(crate) fn append(
        &mut self,
        header: &BatchHeader,
        body: Bytes,
        settings: &TopicSettings,
        now_ms: i64,
    ) -> Result<()> {
        assert_eq!(header.base_offset, self.end_offset(), "a log has no gaps");
        self.directory.files.check_online()?;
        if !self.segments.last().is_some_and(|last| last.has_room(header, settings.segment_bytes)) {
            self.roll()?;
        }
        self.begin_epoch(header.leader_epoch);
        if self.epochs_unstored {
            self.directory.store_epochs(&self.epochs)?;
            self.epochs_unstored = false;
        }
        let active = self.segments.last_mut().expect("a roll leaves a segment");
        let marker = EndMarker::parse(header, &body);
        active.append(header, body, settings.index_interval_bytes)?;
        if let Some(aborted) = self.producers.observe(header, marker, now_ms) {
            active.aborted.push(aborted);
        }
        Ok(())
    }

    /// Whole batches of one segment, from the one that holds the first of `offsets`.
    pub(crate) fn read(&self, offsets: Range<i64>, limit: ReadLimit) -> Result<Slice> {
        let first = self.segments.partition_point(|segment| segment.next_offset <= offsets.start);
        match self.segments.get(first) {
            Some(segment) if !offsets.is_empty() => segment.read(offsets, limit),
            _ => Ok(Slice::default()),
        }
    }

    /// The aborted transactions that overlap `offsets`, all of which must be stable.
    pub(crate) fn aborted(&self, offsets: Range<i64>) -> Result<Vec<Aborted>> {
        let mut found = Vec::new();
        let mut collect = |aborted: Aborted| {
            found.extend(Some(aborted).filter(|aborted| aborted.first_offset < offsets.end));
            match aborted.last_stable {
                stable if stable >= offsets.end => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        };
        let first = self.segments.partition_point(|segment| segment.next_offset <= offsets.start);
        for segment in &self.segments[first..] {
            let is_before = |aborted: &Aborted| aborted.last_offset < offsets.start;
            if segment.aborted.visit_after(is_before, &mut collect)?.is_break() {
                break;
            }
        }
        Ok(found)
    }

    /// The latest time of any record, or -1.
    pub(crate) fn max_timestamp(&self) -> i64 {
        self.segments.iter().map(Segment::max_timestamp).max().unwrap_or(-1)
    }

    /// The first batch with a record at or after `timestamp`.
    pub(crate) fn batch_at_time(&self, timestamp: i64) -> Result<Option<Bytes>> {
        let segment = self.segments.iter().find(|segment| segment.max_timestamp() >= timestamp);
        segment.map_or(Ok(None), |segment| segment.batch_at_time(timestamp))
    }

    /// The sync that would cover all that has been appended. Only one may be under way.
    pub(crate) fn begin_sync(&mut self) -> Option<PendingSync> {
        let first = self.segments.partition_point(|segment| segment.next_offset <= self.synced_end);
        (self.end_offset() > self.synced_end).then(|| PendingSync {
            directory: self.directory.clone(),
            segments: self.segments[first..].iter().map(|segment| segment.file.clone()).collect(),
            identity: self.synced_end == 0,
            names: mem::take(&mut self.names_unsynced),
            end_offset: self.end_offset(),
        })
    }

    pub(crate) fn finish_sync(&mut self, synced: &Synced) {
        self.synced_end = synced.end_offset;
        self.recovery_point_unsynced = true;
    }

    /// Leaves the log such that the next start has nothing to repair.
    pub(crate) fn close(&mut self) -> Result<()> {
        let Some(active) = self.segments.last_mut() else { return Ok(()) };
        self.directory.files.check_online()?;
        active.write_indexes()?;
        self.sync()?;
        if self.recovery_point_unsynced { self.directory.sync_recovery_point() } else { Ok(()) }
    }

    fn sync(&mut self) -> Result<()> {
        if let Some(pending) = self.begin_sync() {
            self.finish_sync(&pending.run()?);
        }
        Ok(())
    }

    fn roll(&mut self) -> Result<()> {
        match self.segments.last_mut() {
            Some(finished) => {
                finished.index_latest_time();
                finished.write_indexes()?;
            }
            None => self.directory.create(self.topic_id)?,
        }
        let PartitionDirectory { files, path, .. } = &*self.directory;
        self.segments.push(Segment::create(files, path, self.end_offset())?);
        self.names_unsynced = true;
        Ok(())
    }
}

#[cfg(test)]
mod tests;
