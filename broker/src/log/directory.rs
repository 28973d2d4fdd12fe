//! The data directory: whose it is, whether it was left clean, and which partitions lie in it.
//! One broker uses it at a time, and nothing in it is removed that was not deleted on purpose.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::environment::Lock;
use klamm_protocol::messages::BrokerId;
use klamm_protocol::{Environment, Uuid};
use parking_lot::Mutex;

use super::error::{Doing, Result, StorageError};
use super::files::Files;
use super::identity::Identity;
use super::partition::{self, PartitionDirectory, PartitionId};
use super::segment;

const LOCK: &str = ".lock";
const CLEAN_SHUTDOWN: &str = ".clean-shutdown";
const CONTROLLER: &str = "metadata";
const DELETED: &str = "-delete";
const STRAY: &str = "-stray";

/// An open data directory. Every method but the plain getters blocks.
#[derive(Debug)]
pub(crate) struct DataDirectory {
    pub(super) files: Arc<Files>,
    /// Whether the last broker here synced everything before it stopped.
    pub(super) was_clean: bool,
    environment: Environment,
    identity: Mutex<Identity>,
    lock: Mutex<Option<Box<dyn Lock>>>,
}

impl DataDirectory {
    /// Opens the directory at `path`, making it if need be.
    pub(crate) fn open(environment: &Environment, path: &Path, node_id: BrokerId) -> Result<Self> {
        let files = Files::new(environment.disk.clone(), path.to_owned());
        files.disk.create_directory(path).doing("create", path)?;
        // Once before the lock, whose file would be a change to a directory that is refused.
        Identity::read(&files, node_id)?;
        let lock = match files.disk.lock(&path.join(LOCK)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(StorageError::refused(path, "another broker is running in it"));
            }
            locked => locked.doing("lock", path)?,
        };
        let identity = match Identity::read(&files, node_id)? {
            Some(identity) => identity,
            None => format(&files, node_id)?,
        };
        let controller = path.join(CONTROLLER);
        files.disk.create_directory(&controller).doing("create", &controller)?;

        // The marker must be gone for good before anything is written.
        let marker = path.join(CLEAN_SHUTDOWN);
        let was_clean = match files.disk.remove(&marker) {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            removed => removed.map(|()| true).doing("remove", &marker)?,
        };
        files.sync_directory(path)?;
        Ok(Self {
            files,
            was_clean,
            environment: environment.clone(),
            identity: Mutex::new(identity),
            lock: Mutex::new(Some(lock)),
        })
    }

    /// Where the metadata log belongs.
    pub(crate) fn controller_path(&self) -> PathBuf {
        self.files.root.join(CONTROLLER)
    }

    pub(crate) fn cluster_id(&self) -> Option<String> {
        self.identity.lock().cluster_id.clone()
    }

    /// Ties the directory to a cluster, unless it belongs to another.
    pub(crate) fn bind_cluster_id(&self, cluster_id: &str) -> Result<()> {
        self.identity.lock().bind(&self.files, cluster_id)
    }

    pub(crate) fn check_online(&self) -> Result<()> {
        self.files.check_online()
    }

    /// Waits until a failure of the disk takes the directory offline.
    pub(crate) async fn failure(&self) -> StorageError {
        self.files.until_offline().await
    }

    /// The partitions that have data here. It finishes deletions that were under way, and sets
    /// aside directories that were never completed.
    pub(crate) fn survey(&self) -> Result<Vec<PartitionId>> {
        let mut found = Vec::new();
        for name in self.files.list(&self.files.root)? {
            if is_deleted(&name) {
                let path = self.files.root.join(name);
                self.files.disk.remove(&path).doing("remove", &path)?;
            } else if let Some((topic, index)) = partition::parse_name(&name)
                && let Some(topic_id) = self.identify(&name)?
            {
                found.push(PartitionId { topic: topic.to_owned(), topic_id, index });
            }
        }
        Ok(found)
    }

    /// Frees the partition's name at once, and removes its data in the background.
    pub(crate) fn delete(&self, partition: &PartitionId) -> Result<()> {
        let Some(path) = self.release(partition, DELETED)? else { return Ok(()) };
        let disk = self.files.disk.clone();
        self.environment.workers.spawn(Box::new(move || {
            if let Err(error) = disk.remove(&path).doing("remove", &path) {
                tracing::warn!("{error}; the next start tries again");
            }
        }));
        Ok(())
    }

    /// Frees the partition's name, and keeps its data under another.
    pub(crate) fn set_aside(&self, partition: &PartitionId) -> Result<()> {
        let Some(path) = self.release(partition, STRAY)? else { return Ok(()) };
        tracing::warn!("{partition} is not assigned here; its data is now in {}", path.display());
        Ok(())
    }

    /// Marks the directory as clean, and unlocks it. Every log must be closed.
    pub(crate) fn close(&self) -> Result<()> {
        let _lock = self.lock.lock().take();
        self.check_online()?;
        self.files.refresh(&self.files.root.join(CLEAN_SHUTDOWN), Bytes::new())?;
        self.files.sync_directory(&self.files.root)
    }

    /// The topic id in the directory called `name`, if it is a partition's and has one.
    fn identify(&self, name: &str) -> Result<Option<Uuid>> {
        let directory = PartitionDirectory::new(&self.files, name);
        let names = match self.files.disk.list(&directory.path) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => return Ok(None),
            listed => listed.doing("list", &directory.path)?,
        };
        if let Some(topic_id) = directory.topic_id()? {
            return Ok(Some(topic_id));
        }
        if directory.recovery_point()? > 0 {
            let path = directory.path.join(partition::METADATA);
            return Err(StorageError::damaged(&path, "it is missing or holds no topic id"));
        }
        if names.iter().any(|name| segment::base_offset_of(name).is_some()) {
            let path = self.rename_away(name, STRAY)?;
            tracing::warn!("{name} has no topic id; its data is now in {}", path.display());
        }
        Ok(None)
    }

    /// Renames the partition's directory, if it has one.
    fn release(&self, partition: &PartitionId, suffix: &str) -> Result<Option<PathBuf>> {
        let name = partition.to_string();
        let owner = PartitionDirectory::new(&self.files, &name).topic_id()?;
        (owner == Some(partition.topic_id)).then(|| self.rename_away(&name, suffix)).transpose()
    }

    fn rename_away(&self, name: &str, suffix: &str) -> Result<PathBuf> {
        // A name may have 255 bytes.
        let short = &name[..name.floor_char_boundary(200)];
        let unique = self.environment.random.uuid().simple();
        let from = self.files.root.join(name);
        let to = self.files.root.join(format!("{short}.{unique}{suffix}"));
        self.files.disk.rename(&from, &to).doing("rename", &from)?;
        Ok(to)
    }
}

/// Makes a new directory durable, and marks it as this node's.
fn format(files: &Files, node_id: BrokerId) -> Result<Identity> {
    for ancestor in files.root.ancestors().skip(1) {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        match files.disk.sync_directory(ancestor) {
            // Then the broker made nothing in it, nor above it.
            Err(e) if matches!(e.kind(), InvalidInput | PermissionDenied | ReadOnlyFilesystem) => {
                break;
            }
            synced => synced.doing("sync", ancestor)?,
        }
    }
    Identity::create(files, node_id)
}

fn is_deleted(name: &str) -> bool {
    let unique = name.strip_suffix(DELETED).and_then(|rest| rest.rsplit_once('.'));
    unique.is_some_and(|(_, unique)| Uuid::try_parse(unique).is_ok())
}
