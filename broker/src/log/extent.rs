//! Stored batches on their way to a socket.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::environment::File;
use klamm_protocol::frame::Payload;

/// A shorter range is cheaper to copy into the response than to send with a call of its own.
const MIN_SENT_BYTES: usize = 16 * 1024;

/// A piece of a response's records.
#[derive(Debug)]
pub(crate) enum Extent {
    Memory(Bytes),
    /// Its file has a [`system_file`](File::system_file).
    File(FileRange),
}

impl Payload for Extent {
    fn byte_len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(range) => range.length,
        }
    }
}

/// Whole batches in a segment. They stay readable if the segment is deleted.
#[derive(Debug, Clone)]
pub(crate) struct FileRange {
    pub(crate) file: Arc<dyn File>,
    pub(crate) position: u64,
    pub(crate) length: usize,
}

impl FileRange {
    pub(crate) fn read(&self) -> io::Result<Bytes> {
        self.file.read_at(self.position, self.length)
    }

    /// The range as it is best sent. A file that is sent stays open until then, so each takes one
    /// of `spare_files`.
    pub(crate) fn into_extents(self, spare_files: &mut usize) -> io::Result<Vec<Extent>> {
        if *spare_files > 0 && self.length >= MIN_SENT_BYTES && self.file.system_file().is_some() {
            *spare_files -= 1;
            return Ok(vec![Extent::File(self)]);
        }
        let pieces = self.file.read_pieces(self.position, self.length)?;
        Ok(pieces.into_iter().map(Extent::Memory).collect())
    }
}
