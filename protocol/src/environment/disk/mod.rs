//! The disk's side of the seam. Every call may block, so it belongs inside
//! [`run_blocking`](super::Environment::run_blocking).
//!
//! A file's bytes outlast a loss of power only once the file is synced, and its name only once
//! its directory is.

mod memory;
mod system;

use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

pub use memory::MemoryDisk;
pub(super) use system::SystemDisk;

/// Directories and the files in them.
pub trait Disk: Debug + Send + Sync {
    /// Opens a file that exists, for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Makes an empty file, or empties the one that is there.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// Makes a directory and any missing parents.
    fn create_directory(&self, path: &Path) -> io::Result<()>;

    /// The names in a directory, sorted.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;

    /// Renames a file or directory in one step. A file replaces any file at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file, or a directory with all that is in it. Open files stay readable.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes the names in a directory durable.
    fn sync_directory(&self, directory: &Path) -> io::Result<()>;

    /// Locks the file at `path`, making it if need be. Fails with
    /// [`WouldBlock`](io::ErrorKind::WouldBlock) if someone else holds the lock.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Lock>>;

    /// The whole of a small file, or `None` if there is no such file.
    fn read(&self, path: &Path) -> io::Result<Option<Bytes>> {
        let file = match self.open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let size = usize::try_from(file.size()?).map_err(io::Error::other)?;
        file.read_at(0, size).map(Some)
    }

    /// Gives a file new contents, durably. A crash leaves either the old or the new.
    fn replace(&self, path: &Path, contents: Bytes) -> io::Result<()> {
        let draft = path.with_added_extension("tmp");
        let file = self.create(&draft)?;
        file.write_at(0, &[contents])?;
        file.sync()?;
        self.rename(&draft, path)?;
        self.sync_directory(path.parent().unwrap_or(path))
    }
}

/// An open file. It has no cursor, so threads can share it.
pub trait File: Debug + Send + Sync {
    /// Its length in bytes.
    fn size(&self) -> io::Result<u64>;

    /// Exactly `length` bytes from `position`.
    fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes>;

    /// Writes all of `pieces`, one after another, from `position`.
    fn write_at(&self, position: u64, pieces: &[Bytes]) -> io::Result<()>;

    /// Sets its length.
    fn truncate(&self, size: u64) -> io::Result<()>;

    /// Makes its bytes and its length durable.
    fn sync(&self) -> io::Result<()>;

    /// Like [`read_at`](Self::read_at), but in the pieces that spare a copy.
    fn read_pieces(&self, position: u64, length: usize) -> io::Result<Vec<Bytes>> {
        Ok(vec![self.read_at(position, length)?])
    }

    /// The operating system's file, if there is one, so that the kernel can send it to a socket.
    fn system_file(&self) -> Option<&std::fs::File> {
        None
    }
}

/// A lock on a file, held until it is dropped or its process ends.
pub trait Lock: Debug + Send + Sync {}

#[cfg(test)]
mod tests;
