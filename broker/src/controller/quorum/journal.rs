//! A file of events that survives a crash: one a line, as a checksum and JSON, after a line that
//! names the format. Each line is synced before the next is begun, so a crash can damage only the
//! last. Damage anywhere else is reported, never cut away.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::environment::{Disk, File};
use serde::Serialize;
use serde::de::DeserializeOwned;

const FORMAT: &[u8] = b"klamm metadata 1\n";
const CHECKSUM_BYTES: usize = "00000000 ".len();

/// An open journal. Every call blocks.
#[derive(Debug)]
pub(super) struct Journal {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: Arc<dyn File>,
    end: u64,
}

impl Journal {
    /// Opens the journal at `path`, or begins one, and gives its events.
    pub(super) fn open<E: DeserializeOwned>(
        disk: Arc<dyn Disk>,
        path: &Path,
    ) -> io::Result<(Self, Vec<E>)> {
        let contents = match disk.read(path)? {
            Some(contents) => contents,
            None => {
                disk.replace(path, Bytes::from_static(FORMAT))?;
                Bytes::from_static(FORMAT)
            }
        };
        let (events, end) = parse(&contents)?;
        let file = disk.open(path)?;
        if end < contents.len() {
            tracing::warn!("dropping an unfinished write at the end of {}", path.display());
            file.truncate(end as u64)?;
        }
        // A killed process leaves writes that can be read but would not outlast a loss of power.
        file.sync()?;
        disk.sync_directory(path.parent().unwrap_or(path))?;
        Ok((Self { disk, path: path.to_owned(), file, end: end as u64 }, events))
    }

    pub(super) fn append(&mut self, event: &impl Serialize) -> io::Result<()> {
        let line = line(event)?;
        let length = line.len() as u64;
        self.file.write_at(self.end, &[line.into()])?;
        self.file.sync()?;
        self.end += length;
        Ok(())
    }

    /// Replaces all that is in the journal with `events`, in one step.
    pub(super) fn rewrite(&mut self, events: &[impl Serialize]) -> io::Result<()> {
        let mut contents = FORMAT.to_vec();
        for event in events {
            contents.extend(line(event)?);
        }
        let end = contents.len() as u64;
        self.disk.replace(&self.path, contents.into())?;
        (self.file, self.end) = (self.disk.open(&self.path)?, end);
        Ok(())
    }
}

fn line(event: &impl Serialize) -> io::Result<Vec<u8>> {
    let json = serde_json::to_vec(event)?;
    Ok([checksum(&json).as_bytes(), &json, b"\n"].concat())
}

fn checksum(json: &[u8]) -> String {
    format!("{:08x} ", crc_fast::crc32_iscsi(json))
}

/// The events in `contents`, and where the last one ends.
fn parse<E: DeserializeOwned>(contents: &[u8]) -> io::Result<(Vec<E>, usize)> {
    let invalid = |reason: String| io::Error::new(io::ErrorKind::InvalidData, reason);
    let Some(body) = contents.strip_prefix(FORMAT) else {
        return Err(invalid("it is not in a format that this version of Klamm reads".to_owned()));
    };
    let (mut events, mut end) = (Vec::new(), FORMAT.len());
    let mut lines = body.split_inclusive(|&byte| byte == b'\n');
    while let Some(line) = lines.next() {
        match verified(line) {
            Some(json) => events.push(serde_json::from_slice(json)?),
            None if lines.any(|later| verified(later).is_some()) => {
                return Err(invalid(format!("it is damaged at byte {end}")));
            }
            None => break,
        }
        end += line.len();
    }
    Ok((events, end))
}

fn verified(line: &[u8]) -> Option<&[u8]> {
    let (stored, json) = line.strip_suffix(b"\n")?.split_at_checked(CHECKSUM_BYTES)?;
    (stored == checksum(json).as_bytes()).then_some(json)
}
