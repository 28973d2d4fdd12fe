//! Why a broker can't start, go on, or stop cleanly.

use std::io;
use std::path::PathBuf;

use klamm_protocol::Address;

use crate::log::StorageError;
use crate::settings::InvalidSetting;

/// A failure of a broker as a whole.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// One setting has a value that it can't take.
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    /// The settings ask for something that is unsafe, or that this broker can't do.
    #[error("{0}")]
    Refused(String),
    /// A listener can't be bound.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address in `listeners`.
        address: Address,
        /// What the network said.
        cause: io::Error,
    },
    /// The data directory can't be used.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// The metadata log can't be read or written.
    #[error("cannot use the metadata log in {}: {cause}", path.display())]
    Metadata {
        /// The log's directory.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
}
