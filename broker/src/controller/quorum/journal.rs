//! A file of events that survives a crash: one a line, as a checksum and JSON, after a line that
//! names the format. A line is sealed once it is synced, and the next line overwrites the seal. So
//! a bad line with a seal or a good line after it is damage, which is reported and never cut away.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::environment::{Disk, File};
use serde::Serialize;
use serde::de::DeserializeOwned;

const FORMAT: &[u8] = b"klamm metadata 1\n";
const SEAL: &[u8] = b"\nsealed\n";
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
        if !matches!(&contents[end..], [] | SEAL) {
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
        self.file.write_at(self.end, &[Bytes::from_static(SEAL)])
    }

    /// Replaces all that is in the journal with `events`, in one step.
    pub(super) fn rewrite(&mut self, events: &[impl Serialize]) -> io::Result<()> {
        let mut contents = FORMAT.to_vec();
        for event in events {
            contents.extend(line(event)?);
        }
        let end = contents.len() as u64;
        contents.extend(SEAL);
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
    for line in lines(body) {
        let Some(json) = verified(line) else { break };
        events.push(serde_json::from_slice(json)?);
        end += line.len();
    }
    let rest = contents[end..].strip_prefix(SEAL).unwrap_or(&contents[end..]);
    if lines(rest).any(|line| line == &SEAL[1..] || verified(line).is_some()) {
        return Err(invalid(format!("it is damaged at byte {end}")));
    }
    Ok((events, end))
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

fn verified(line: &[u8]) -> Option<&[u8]> {
    let (stored, json) = line.strip_suffix(b"\n")?.split_at_checked(CHECKSUM_BYTES)?;
    (stored == checksum(json).as_bytes()).then_some(json)
}

#[cfg(test)]
mod tests {
    use klamm_protocol::environment::MemoryDisk;

    use super::*;

    const PATH: &str = "journal";

    fn open(disk: &MemoryDisk) -> io::Result<(Journal, Vec<String>)> {
        Journal::open(Arc::new(disk.clone()), Path::new(PATH))
    }

    fn written(events: &[&str]) -> MemoryDisk {
        let disk = MemoryDisk::new();
        let (mut journal, _) = open(&disk).unwrap();
        events.iter().for_each(|event| journal.append(event).unwrap());
        disk
    }

    fn holding(contents: &[u8]) -> MemoryDisk {
        let disk = MemoryDisk::new();
        disk.replace(Path::new(PATH), Bytes::copy_from_slice(contents)).unwrap();
        disk
    }

    fn contents(disk: &MemoryDisk) -> Vec<u8> {
        disk.read(Path::new(PATH)).unwrap().unwrap().to_vec()
    }

    #[test]
    fn write_cut_at_any_byte_is_dropped_and_the_journal_goes_on() {
        let (before, line) = (contents(&written(&["a"])), line(&"unfinished").unwrap());
        let start = before.len() - SEAL.len();
        for cut in 0..line.len() {
            let rest_of_seal = SEAL.get(cut..).unwrap_or_default();
            let disk = holding(&[&before[..start], &line[..cut], rest_of_seal].concat());
            open(&disk).unwrap().0.append(&"b").unwrap();
            assert_eq!(open(&disk).unwrap().1, ["a", "b"], "cut at {cut}");
        }
    }

    #[test]
    fn damage_to_any_byte_that_was_synced_is_reported_and_left_alone() {
        let whole = contents(&written(&["first", "second", "last"]));
        for position in 0..whole.len() - SEAL.len() {
            let mut damaged = whole.clone();
            damaged[position] ^= 0x10;
            let disk = holding(&damaged);
            assert_eq!(open(&disk).unwrap_err().kind(), io::ErrorKind::InvalidData, "{position}");
            assert_eq!(contents(&disk), damaged);
        }
    }

    #[test]
    fn later_format_is_refused() {
        let error = open(&holding(b"klamm metadata 2\n")).unwrap_err();
        assert!(error.to_string().contains("format"), "{error}");
    }

    #[test]
    fn power_loss_at_any_step_of_a_rewrite_leaves_the_old_or_the_new() {
        for (steps, tear) in (0..8).flat_map(|steps| (0..8).map(move |tear| (steps, tear))) {
            let disk = written(&["a", "b"]);
            let (mut journal, _) = open(&disk).unwrap();
            disk.fail_after(steps);
            let rewritten = journal.rewrite(&["c"]).is_ok();
            let (_, events) = open(&disk.lose_power(Some(tear))).unwrap();
            assert!(events == ["c"] || (!rewritten && events == ["a", "b"]), "{events:?}");
        }
    }
}
