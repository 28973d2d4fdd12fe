//! One sync of a log. It runs apart from the log, so appends and reads go on meanwhile.

use std::sync::Arc;

use super::error::Result;
use super::files::StoredFile;
use super::partition::PartitionDirectory;

/// All that must reach the disk for a log to be durable up to an offset.
#[derive(Debug)]
pub(crate) struct PendingSync {
    pub(super) directory: Arc<PartitionDirectory>,
    pub(super) segments: Vec<Arc<StoredFile>>,
    /// Whether the directory itself may be new.
    pub(super) identity: bool,
    /// Whether it may have new files.
    pub(super) names: bool,
    pub(super) end_offset: i64,
}

/// Proof that a log is durable up to an offset.
#[derive(Debug)]
pub(crate) struct Synced {
    pub(super) end_offset: i64,
}

impl PendingSync {
    /// Blocks until the disk has it all. A failure takes the data directory offline.
    pub(crate) fn run(self) -> Result<Synced> {
        let files = &self.directory.files;
        files.check_online()?;
        self.sync().inspect_err(|error| files.take_offline(error))?;
        Ok(Synced { end_offset: self.end_offset })
    }

    fn sync(&self) -> Result<()> {
        self.segments.iter().try_for_each(|segment| segment.sync())?;
        if self.identity {
            self.directory.sync_identity()?;
        }
        if self.names {
            self.directory.files.sync_directory(&self.directory.path)?;
        }
        self.directory.raise_recovery_point(self.end_offset)
    }
}
