//! A disk in memory that knows what has been synced, and so can lose the rest.

mod contents;
mod file;
mod session;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Disk, File, Lock};
use file::{Inode, MemoryFile};
use session::Session;

/// A disk in memory. Large writes are kept by reference, and read back the same way.
///
/// A handle and its clones stand for one process's use of the disk. [`crash`](Self::crash) and
/// [`lose_power`](Self::lose_power) end that use, and give the handle for the next process.
#[derive(Clone, Default)]
pub struct MemoryDisk {
    machine: Arc<Mutex<Machine>>,
    session: Arc<Session>,
}

#[derive(Default)]
struct Machine {
    root: Arc<Mutex<Directory>>,
    /// The one session that works, unless that is still the first.
    latest: Option<Arc<Session>>,
}

#[derive(Default)]
struct Directory {
    entries: BTreeMap<String, Entry>,
    synced: BTreeMap<String, Entry>,
}

#[derive(Clone)]
enum Entry {
    File(Arc<Mutex<Inode>>),
    Directory(Arc<Mutex<Directory>>),
}

impl MemoryDisk {
    /// An empty disk.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the process: its handles and files fail from now on, and its locks are free.
    /// What it wrote stays, and is no more synced than it was.
    #[must_use = "only the new handle works"]
    pub fn crash(&self) -> Self {
        self.next_session(&mut self.machine.lock())
    }

    /// Like [`crash`](Self::crash), but writes and names that were not synced are lost.
    /// With a `tear` seed some of them survive, whole or in part, as on a real disk.
    #[must_use = "only the new handle works"]
    pub fn lose_power(&self, tear: Option<u64>) -> Self {
        let mut machine = self.machine.lock();
        let next = self.next_session(&mut machine);
        machine.root.lock().lose_power(&mut tear.map(fastrand::Rng::with_seed));
        next
    }

    /// Lets this process make `changes` more writes, syncs and other changes. The next one
    /// fails, and so does every call after it.
    pub fn fail_after(&self, changes: u64) {
        self.session.fail_after(changes);
    }

    /// How many times this process has synced a file or a directory.
    pub fn syncs(&self) -> u64 {
        self.session.syncs()
    }

    fn next_session(&self, machine: &mut Machine) -> Self {
        let session = Arc::<Session>::default();
        machine.latest.replace(session.clone()).as_ref().unwrap_or(&self.session).end();
        Self { machine: self.machine.clone(), session }
    }

    fn handle(&self, inode: Arc<Mutex<Inode>>) -> Arc<dyn File> {
        Arc::new(MemoryFile::new(inode, self.session.clone()))
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let machine = self.machine.lock();
        self.session.check()?;
        let (parent, name) = machine.parent(path)?;
        match parent.lock().entries.get(&name) {
            Some(Entry::File(inode)) => Ok(self.handle(inode.clone())),
            Some(Entry::Directory(_)) => Err(ErrorKind::IsADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let machine = self.machine.lock();
        self.session.change()?;
        let (parent, name) = machine.parent(path)?;
        match parent.lock().entries.entry(name).or_insert_with(|| Entry::File(Arc::default())) {
            Entry::File(inode) => {
                inode.lock().truncate(0);
                Ok(self.handle(inode.clone()))
            }
            Entry::Directory(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        let machine = self.machine.lock();
        self.session.change()?;
        names(path).try_fold(machine.root.clone(), |parent, name| {
            let new = || Entry::Directory(Arc::default());
            parent.lock().entries.entry(name).or_insert_with(new).directory()
        })?;
        Ok(())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let machine = self.machine.lock();
        self.session.check()?;
        Ok(machine.directory(directory)?.lock().entries.keys().cloned().collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let machine = self.machine.lock();
        self.session.change()?;
        let ((source, old), (target, new)) = (machine.parent(from)?, machine.parent(to)?);
        if let Some(Entry::Directory(_)) = target.lock().entries.get(&new) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let entry = source.lock().entries.remove(&old).ok_or(ErrorKind::NotFound)?;
        target.lock().entries.insert(new, entry);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let machine = self.machine.lock();
        self.session.change()?;
        let (parent, name) = machine.parent(path)?;
        parent.lock().entries.remove(&name).ok_or(ErrorKind::NotFound)?;
        Ok(())
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        let machine = self.machine.lock();
        self.session.sync()?;
        let directory = machine.directory(directory)?;
        let mut directory = directory.lock();
        directory.synced = directory.entries.clone();
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Lock>> {
        self.session.lock(names(path).collect())
    }
}

impl std::fmt::Debug for MemoryDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryDisk").finish_non_exhaustive()
    }
}

impl Machine {
    fn directory(&self, path: &Path) -> io::Result<Arc<Mutex<Directory>>> {
        names(path).try_fold(self.root.clone(), |parent, name| {
            parent.lock().entries.get(&name).ok_or(ErrorKind::NotFound)?.directory()
        })
    }

    /// The directory that `path` is in, and its name there.
    fn parent(&self, path: &Path) -> io::Result<(Arc<Mutex<Directory>>, String)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.directory(parent)?, name.to_string_lossy().into_owned()))
    }
}

impl Directory {
    fn lose_power(&mut self, tear: &mut Option<fastrand::Rng>) {
        if tear.as_mut().is_some_and(fastrand::Rng::bool) {
            self.synced = self.entries.clone();
        } else {
            self.entries = self.synced.clone();
        }
        for entry in self.entries.values() {
            match entry {
                Entry::File(inode) => inode.lock().lose_power(tear.as_mut()),
                Entry::Directory(directory) => directory.lock().lose_power(tear),
            }
        }
    }
}

impl Entry {
    fn directory(&self) -> io::Result<Arc<Mutex<Directory>>> {
        match self {
            Self::Directory(directory) => Ok(directory.clone()),
            Self::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }
}

/// The names along `path`. The current directory is the root.
fn names(path: &Path) -> impl Iterator<Item = String> {
    path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(name.to_string_lossy().into_owned()),
        _ => None,
    })
}
