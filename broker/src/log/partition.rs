//! A partition's directory: its name, and the small files that say whose data it holds and how
//! much of that is known to be synced.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::{BufMut, Bytes};
use klamm_protocol::Uuid;

use super::epochs::LeaderEpochs;
use super::error::{Doing, Result, StorageError};
use super::files::{Files, StoredFile};

pub(super) const METADATA: &str = "partition.metadata";
const METADATA_PREFIX: &str = "version: 0\ntopic_id: ";
const EPOCHS: &str = "leader-epoch-checkpoint";
const RECOVERY_POINT: &str = "recovery-point";

/// A partition of one life of a topic. It displays as the name of its directory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PartitionId {
    pub(crate) topic: String,
    pub(crate) topic_id: Uuid,
    pub(crate) index: i32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// The topic and partition that a directory is named for.
pub(super) fn parse_name(name: &str) -> Option<(&str, i32)> {
    let (topic, number) = name.rsplit_once('-')?;
    let index = number.parse::<i32>().ok()?;
    (number == index.to_string()).then_some((topic, index))
}

#[derive(Debug)]
pub(super) struct PartitionDirectory {
    pub(super) files: Arc<Files>,
    pub(super) path: PathBuf,
    recovery_point: StoredFile,
}

impl PartitionDirectory {
    /// The directory called `name`, which need not exist.
    pub(super) fn new(files: &Arc<Files>, name: &str) -> Self {
        let path = files.root.join(name);
        Self { files: files.clone(), recovery_point: files.file(path.join(RECOVERY_POINT)), path }
    }

    /// Makes the directory, without syncing it.
    pub(super) fn create(&self, topic_id: Uuid) -> Result<()> {
        if self.topic_id()?.is_some_and(|owner| owner != topic_id) {
            let reason = "it holds another topic; does this disk ignore the case of names?";
            return Err(StorageError::refused(&self.path, reason));
        }
        self.files.disk.create_directory(&self.path).doing("create", &self.path)?;
        let metadata = format!("{METADATA_PREFIX}{}", URL_SAFE_NO_PAD.encode(topic_id));
        self.files.refresh(&self.path.join(METADATA), metadata.into())?;
        self.reset_recovery_point()
    }

    /// Makes the directory and its topic id durable.
    pub(super) fn sync_identity(&self) -> Result<()> {
        self.files.file(self.path.join(METADATA)).sync()?;
        self.files.sync_directory(&self.files.root)
    }

    /// The topic whose data this is, if that can be read.
    pub(super) fn topic_id(&self) -> Result<Option<Uuid>> {
        Ok(self.files.read(&self.path.join(METADATA))?.and_then(|metadata| {
            let encoded = metadata.strip_prefix(METADATA_PREFIX.as_bytes())?.trim_ascii();
            Uuid::from_slice(&URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
        }))
    }

    /// The offset below which the log is known to have been synced.
    pub(super) fn recovery_point(&self) -> Result<i64> {
        let stored = self.files.read(self.recovery_point.path())?.unwrap_or_default();
        let offset = stored.first_chunk().map_or(0, |offset| i64::from_be_bytes(*offset));
        Ok(if stored == encode_recovery_point(offset) { offset } else { 0 })
    }

    pub(super) fn reset_recovery_point(&self) -> Result<()> {
        self.recovery_point.refresh(encode_recovery_point(0))
    }

    /// Notes a sync that has finished. The note needs no sync of its own, since whichever value
    /// reaches the disk is true.
    pub(super) fn raise_recovery_point(&self, offset: i64) -> Result<()> {
        self.recovery_point.write_at(0, &[encode_recovery_point(offset)])
    }

    pub(super) fn sync_recovery_point(&self) -> Result<()> {
        self.recovery_point.sync()
    }

    /// Like the indexes, this file is checked against the log at each start.
    pub(super) fn store_epochs(&self, epochs: &LeaderEpochs) -> Result<()> {
        self.files.refresh(&self.path.join(EPOCHS), epochs.checkpoint())
    }
}

/// The offset and its complement, by which a torn write is known.
fn encode_recovery_point(offset: i64) -> Bytes {
    let mut bytes = Vec::with_capacity(16);
    bytes.put_i64(offset);
    bytes.put_i64(!offset);
    bytes.into()
}
