//! One process's use of a memory disk. Once it has ended, nothing that the process left running
//! can touch the disk.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use crate::environment::disk::Lock;

#[derive(Debug, Default)]
pub(super) struct Session {
    ended: AtomicBool,
    changes: AtomicU64,
    /// The number of the change that fails, counting from 1; or 0 for none.
    failing_change: AtomicU64,
    syncs: AtomicU64,
    locks: Mutex<BTreeSet<PathBuf>>,
}

impl Session {
    pub(super) fn end(&self) {
        self.ended.store(true, SeqCst);
    }

    pub(super) fn fail_after(&self, changes: u64) {
        let failing = self.changes.load(SeqCst).saturating_add(changes).saturating_add(1);
        self.failing_change.store(failing, SeqCst);
    }

    pub(super) fn syncs(&self) -> u64 {
        self.syncs.load(SeqCst)
    }

    /// Admits a read.
    pub(super) fn check(&self) -> io::Result<()> {
        if self.ended.load(SeqCst) { Err(io::Error::other("the disk is gone")) } else { Ok(()) }
    }

    /// Admits a change.
    pub(super) fn change(&self) -> io::Result<()> {
        let number = self.changes.fetch_add(1, SeqCst) + 1;
        if (1..=number).contains(&self.failing_change.load(SeqCst)) {
            self.end();
        }
        self.check()
    }

    /// Admits a sync.
    pub(super) fn sync(&self) -> io::Result<()> {
        self.syncs.fetch_add(1, SeqCst);
        self.change()
    }

    pub(super) fn lock(self: &Arc<Self>, path: PathBuf) -> io::Result<Box<dyn Lock>> {
        self.check()?;
        if !self.locks.lock().insert(path.clone()) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(MemoryLock { session: self.clone(), path }))
    }
}

#[derive(Debug)]
struct MemoryLock {
    session: Arc<Session>,
    path: PathBuf,
}

impl Lock for MemoryLock {}

impl Drop for MemoryLock {
    fn drop(&mut self) {
        self.session.locks.lock().remove(&self.path);
    }
}
