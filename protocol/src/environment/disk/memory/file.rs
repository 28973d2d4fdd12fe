//! A file of a memory disk: what it holds now, and what it would hold after a loss of power.

use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use parking_lot::Mutex;

use super::contents::Contents;
use super::session::Session;
use crate::environment::disk::File;

#[derive(Default)]
pub(super) struct Inode {
    contents: Contents,
    synced_size: u64,
    /// The synced bytes, kept apart only once they are changed. Appending never needs them.
    displaced: Option<Contents>,
}

impl Inode {
    pub(super) fn truncate(&mut self, size: u64) {
        self.displace(size);
        self.contents.resize(size);
    }

    pub(super) fn lose_power(&mut self, tear: Option<&mut fastrand::Rng>) {
        match (self.displaced.take(), tear) {
            (Some(synced), tear) => {
                if tear.is_none_or(fastrand::Rng::bool) {
                    self.contents = synced;
                }
            }
            (None, Some(random)) => self.tear(random),
            (None, None) => self.contents.resize(self.synced_size),
        }
        self.sync();
    }

    /// Keeps some of the unsynced tail. Pages land in any order, so it may have a hole.
    fn tear(&mut self, random: &mut fastrand::Rng) {
        if random.bool() {
            self.contents.resize(random.u64(self.synced_size..=self.contents.size()));
        }
        if random.bool() {
            let start = random.u64(self.synced_size..=self.contents.size());
            let length = random.u64(0..=self.contents.size() - start);
            self.contents.write(start, &[vec![0; length as usize].into()]);
        }
    }

    fn sync(&mut self) {
        self.synced_size = self.contents.size();
        self.displaced = None;
    }

    /// Saves the synced bytes if a change at `position` would touch them.
    fn displace(&mut self, position: u64) {
        if position < self.synced_size && self.displaced.is_none() {
            self.displaced.insert(self.contents.clone()).resize(self.synced_size);
        }
    }
}

/// An open file. Each call asks the session under the inode's lock, so none straddles a crash.
pub(super) struct MemoryFile {
    inode: Arc<Mutex<Inode>>,
    session: Arc<Session>,
}

impl MemoryFile {
    pub(super) fn new(inode: Arc<Mutex<Inode>>, session: Arc<Session>) -> Self {
        Self { inode, session }
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        let inode = self.inode.lock();
        self.session.check().map(|()| inode.contents.size())
    }

    fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        Ok(match &self.read_pieces(position, length)?[..] {
            [whole] => whole.clone(),
            pieces => pieces.concat().into(),
        })
    }

    fn write_at(&self, position: u64, pieces: &[Bytes]) -> io::Result<()> {
        let mut inode = self.inode.lock();
        self.session.change()?;
        inode.displace(position);
        inode.contents.write(position, pieces);
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut inode = self.inode.lock();
        self.session.change().map(|()| inode.truncate(size))
    }

    fn sync(&self) -> io::Result<()> {
        let mut inode = self.inode.lock();
        self.session.sync().map(|()| inode.sync())
    }

    fn read_pieces(&self, position: u64, length: usize) -> io::Result<Vec<Bytes>> {
        let inode = self.inode.lock();
        self.session.check()?;
        let end = position.checked_add(length as u64).filter(|&end| end <= inode.contents.size());
        Ok(inode.contents.read(position..end.ok_or(io::ErrorKind::UnexpectedEof)?))
    }
}

impl fmt::Debug for MemoryFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryFile").finish_non_exhaustive()
    }
}
