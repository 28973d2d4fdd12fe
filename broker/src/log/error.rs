//! Why stored data can't be used.

use std::io;
use std::path::{Path, PathBuf};

/// A failure of the data directory, or of a file in it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StorageError {
    /// The disk refused an operation.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried.
        action: &'static str,
        /// What it was tried on.
        path: PathBuf,
        /// What the disk said.
        cause: io::Error,
    },
    /// The directory is not this broker's to use. Nothing in it was changed.
    #[error("cannot use {}: {reason}", path.display())]
    Refused {
        /// The directory.
        path: PathBuf,
        /// Whose it is, or what it is.
        reason: String,
    },
    /// A file does not hold what was written to it. It was left as it is.
    #[error(
        "{} is damaged: {reason}; restore it from a copy, or move its directory away to go on \
         without that data",
        path.display()
    )]
    Damaged {
        /// The file.
        path: PathBuf,
        /// Where and how.
        reason: String,
    },
    /// An earlier failure left it unknown what the disk holds.
    #[error("{} is offline until the broker restarts: {cause}", path.display())]
    Offline {
        /// The data directory.
        path: PathBuf,
        /// That failure.
        cause: String,
    },
}

pub(super) type Result<T, E = StorageError> = std::result::Result<T, E>;

impl StorageError {
    pub(super) fn refused(path: &Path, reason: impl Into<String>) -> Self {
        Self::Refused { path: path.to_owned(), reason: reason.into() }
    }

    pub(super) fn damaged(path: &Path, reason: impl Into<String>) -> Self {
        Self::Damaged { path: path.to_owned(), reason: reason.into() }
    }
}

/// Adds what was being done to the disk's answer.
pub(super) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| StorageError::Io { action, path: path.to_owned(), cause })
    }
}
