//! The files of a data directory. Only those used last are open, however many partitions there are.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use klamm_protocol::environment::{Disk, File};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::error::{Doing, Result, StorageError};

/// This leaves most of the usual limit of 1,024 to connections.
const MAX_OPEN_FILES: usize = 256;

/// A data directory's disk, the files open on it, and whether it can still be trusted.
#[derive(Debug)]
pub(super) struct Files {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) root: PathBuf,
    open: Mutex<OpenFiles>,
    next_id: AtomicU64,
    /// The failure that took it offline.
    offline: SetOnce<String>,
}

impl Files {
    pub(super) fn new(disk: Arc<dyn Disk>, root: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            disk,
            root,
            open: <_>::default(),
            next_id: 0.into(),
            offline: SetOnce::new(),
        })
    }

    /// The file at `path`, which is not opened until it is used.
    pub(super) fn file(self: &Arc<Self>, path: PathBuf) -> StoredFile {
        StoredFile { id: self.next_id.fetch_add(1, Ordering::Relaxed), path, files: self.clone() }
    }

    pub(super) fn read(&self, path: &Path) -> Result<Option<Bytes>> {
        self.disk.read(path).doing("read", path)
    }

    /// Makes a file hold `contents`, unless it does already. It is not synced.
    pub(super) fn refresh(&self, path: &Path, contents: Bytes) -> Result<()> {
        if self.read(path)?.as_ref() == Some(&contents) {
            return Ok(());
        }
        self.disk.create(path).and_then(|file| file.write_at(0, &[contents])).doing("write", path)
    }

    pub(super) fn list(&self, directory: &Path) -> Result<Vec<String>> {
        self.disk.list(directory).doing("list", directory)
    }

    pub(super) fn sync_directory(&self, directory: &Path) -> Result<()> {
        self.disk.sync_directory(directory).doing("sync", directory)
    }

    /// Refuses all further use. After a failed sync the kernel may have dropped the data, and a
    /// second sync would report success all the same.
    pub(super) fn take_offline(&self, cause: &StorageError) {
        if self.offline.set(cause.to_string()).is_ok() {
            tracing::error!("{} goes offline: {cause}", self.root.display());
        }
    }

    pub(super) fn check_online(&self) -> Result<()> {
        self.offline.get().map_or(Ok(()), |cause| Err(self.offline_for(cause)))
    }

    pub(super) async fn until_offline(&self) -> StorageError {
        self.offline_for(self.offline.wait().await)
    }

    fn offline_for(&self, cause: &str) -> StorageError {
        StorageError::Offline { path: self.root.clone(), cause: cause.to_owned() }
    }
}

/// A file that is opened on demand, and closed when it has gone unused for long enough.
#[derive(Debug)]
pub(super) struct StoredFile {
    /// Not the path, which passes to another file when a topic is deleted and made again.
    id: u64,
    path: PathBuf,
    files: Arc<Files>,
}

impl StoredFile {
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn open(&self) -> Result<Arc<dyn File>> {
        if let Some(file) = self.files.open.lock().get(self.id) {
            return Ok(file);
        }
        let file = self.files.disk.open(&self.path).doing("open", &self.path)?;
        // Named, so that it is closed after the lock is released.
        let _evicted = self.files.open.lock().insert(self.id, file.clone());
        Ok(file)
    }

    /// Makes the file hold `contents`, whether or not it exists.
    pub(super) fn refresh(&self, contents: Bytes) -> Result<()> {
        self.files.refresh(&self.path, contents)
    }

    /// Removes the file, if there is one.
    pub(super) fn remove(&self) -> Result<()> {
        match self.files.disk.remove(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.doing("remove", &self.path),
        }
    }

    pub(super) fn size(&self) -> Result<u64> {
        self.open()?.size().doing("read", &self.path)
    }

    pub(super) fn read_at(&self, position: u64, length: usize) -> Result<Bytes> {
        self.open()?.read_at(position, length).doing("read", &self.path)
    }

    pub(super) fn write_at(&self, position: u64, pieces: &[Bytes]) -> Result<()> {
        self.open()?.write_at(position, pieces).doing("write", &self.path)
    }

    /// Writes at `end`, and leaves no part of `pieces` behind if that fails.
    pub(super) fn append(&self, end: u64, pieces: &[Bytes]) -> Result<()> {
        let file = self.open()?;
        file.write_at(end, pieces).doing("write", &self.path).inspect_err(|error| {
            if file.truncate(end).is_err() {
                self.files.take_offline(error);
            }
        })
    }

    pub(super) fn truncate(&self, size: u64) -> Result<()> {
        self.open()?.truncate(size).doing("truncate", &self.path)
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.open()?.sync().doing("sync", &self.path)
    }
}

impl Drop for StoredFile {
    fn drop(&mut self) {
        let _closed = self.files.open.lock().remove(self.id);
    }
}

/// Open files by id, and their ids by time of last use.
#[derive(Debug, Default)]
struct OpenFiles {
    by_id: BTreeMap<u64, (u64, Arc<dyn File>)>,
    by_use: BTreeMap<u64, u64>,
    uses: u64,
}

impl OpenFiles {
    fn get(&mut self, id: u64) -> Option<Arc<dyn File>> {
        let (used, file) = self.by_id.get_mut(&id)?;
        self.by_use.remove(used);
        self.uses += 1;
        *used = self.uses;
        self.by_use.insert(self.uses, id);
        Some(file.clone())
    }

    /// Gives the file that had to make room, if any.
    fn insert(&mut self, id: u64, file: Arc<dyn File>) -> Option<Arc<dyn File>> {
        let evicted = self.remove(id).or_else(|| {
            let (_, &oldest) = self.by_use.first_key_value()?;
            if self.by_id.len() < MAX_OPEN_FILES { None } else { self.remove(oldest) }
        });
        self.uses += 1;
        self.by_id.insert(id, (self.uses, file));
        self.by_use.insert(self.uses, id);
        evicted
    }

    fn remove(&mut self, id: u64) -> Option<Arc<dyn File>> {
        let (used, file) = self.by_id.remove(&id)?;
        self.by_use.remove(&used);
        Some(file)
    }
}

#[cfg(test)]
mod tests {
    use klamm_protocol::environment::MemoryDisk;

    use super::*;

    #[test]
    fn only_the_files_used_last_stay_open() {
        let files = Files::new(Arc::new(MemoryDisk::new()), PathBuf::new());
        let stored: Vec<_> = (0..1000).map(|n| files.file(n.to_string().into())).collect();
        stored.iter().for_each(|file| file.refresh("data".into()).unwrap());
        let [busy, idle] = [0, 1].map(|n| Arc::downgrade(&stored[n].open().unwrap()));
        for file in &stored[2..] {
            file.open().unwrap();
            stored[0].open().unwrap();
        }
        assert_eq!(files.open.lock().by_id.len(), MAX_OPEN_FILES);
        assert_eq!((busy.strong_count(), idle.strong_count()), (1, 0));
        assert_eq!(stored[1].read_at(0, 4).unwrap(), "data");

        drop(stored);
        assert!(files.open.lock().by_id.is_empty());
    }
}
