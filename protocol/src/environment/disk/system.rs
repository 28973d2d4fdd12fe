//! The real file system.
#![expect(clippy::disallowed_methods, reason = "this is the far side of the seam")]

use std::fs;
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Disk, File, Lock};

#[derive(Debug)]
pub(in crate::environment) struct SystemDisk;

impl Disk for SystemDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(SystemFile::shared(read_write().open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(SystemFile::shared(read_write().create(true).truncate(true).open(path)?))
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let mut names = fs::read_dir(or_current(directory))?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if fs::symlink_metadata(path)?.is_dir() {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        }
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        // Windows can't open a directory this way, and journals its names by itself.
        if cfg!(windows) { Ok(()) } else { fs::File::open(or_current(directory))?.sync_all() }
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Lock>> {
        let file = read_write().create(true).open(path)?;
        file.try_lock()?;
        Ok(Box::new(SystemLock(file)))
    }
}

#[derive(Debug)]
struct SystemFile {
    file: fs::File,
    /// Held while the cursor matters: `std` has no vectored write at a position.
    cursor: Mutex<()>,
}

impl SystemFile {
    fn shared(file: fs::File) -> Arc<dyn File> {
        Arc::new(Self { file, cursor: Mutex::new(()) })
    }

    #[cfg(unix)]
    fn fill(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, buffer, position)
    }

    #[cfg(not(unix))]
    fn fill(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let _cursor = self.cursor.lock();
        (&self.file).seek(SeekFrom::Start(position))?;
        io::Read::read_exact(&mut &self.file, buffer)
    }
}

impl File for SystemFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        let mut buffer = vec![0; length];
        self.fill(&mut buffer, position)?;
        Ok(buffer.into())
    }

    fn write_at(&self, position: u64, pieces: &[Bytes]) -> io::Result<()> {
        let mut slices: Vec<_> =
            pieces.iter().filter(|piece| !piece.is_empty()).map(|p| IoSlice::new(p)).collect();
        let mut rest = &mut slices[..];
        let _cursor = self.cursor.lock();
        (&self.file).seek(SeekFrom::Start(position))?;
        while !rest.is_empty() {
            match (&self.file).write_vectored(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut rest, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn system_file(&self) -> Option<&fs::File> {
        Some(&self.file)
    }
}

#[derive(Debug)]
struct SystemLock(fs::File);

impl Lock for SystemLock {}

impl Drop for SystemLock {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between fork and exec, shares the file.
        let _ = self.0.unlock();
    }
}

fn read_write() -> fs::OpenOptions {
    let mut options = fs::File::options();
    options.read(true).write(true);
    options
}

/// The parent of a bare name is the empty path, which the system does not take for a directory.
fn or_current(directory: &Path) -> &Path {
    if directory.as_os_str().is_empty() { Path::new(".") } else { directory }
}
