//! What a voter must remember: its vote, its entries and a snapshot. They are kept in memory, and
//! change there only after the journal has the change.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;

use klamm_protocol::Environment;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::journal::Journal;
use super::types::{ImageRecords, Snapshot, SnapshotMeta, Types};
use crate::tasks::Tasks;

#[derive(Debug, Clone)]
pub(super) struct Store(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    environment: Environment,
    journal: Mutex<Journal>,
    memory: Mutex<Memory>,
    /// `openraft` spawns its own tasks. The node has not ended while any of them can still write.
    _running: TaskTrackerToken,
}

impl Store {
    /// Opens the store in `directory`, or begins one.
    pub(super) async fn open(
        environment: &Environment,
        tasks: &Tasks,
        directory: &Path,
    ) -> io::Result<Self> {
        let (disk, directory) = (environment.disk.clone(), directory.to_owned());
        let open = move || {
            disk.create_directory(&directory)?;
            disk.sync_directory(directory.parent().unwrap_or(&directory))?;
            Journal::open(disk, &directory.join("journal"))
        };
        let (journal, events) = environment.run_blocking(open).await?;
        let mut memory = Memory::default();
        events.into_iter().for_each(|event| memory.apply(event));
        Ok(Self(Arc::new(Shared {
            environment: environment.clone(),
            journal: Mutex::new(journal),
            memory: Mutex::new(memory),
            _running: tasks.token(),
        })))
    }

    pub(super) fn snapshot(&self) -> Option<Snapshot> {
        let (meta, snapshot) = self.0.memory.lock().snapshot.clone()?;
        Some(Snapshot { meta, snapshot })
    }

    pub(super) async fn save_snapshot(&self, snapshot: Snapshot) -> io::Result<()> {
        self.record(Event::Snapshot(snapshot.meta, snapshot.snapshot)).await
    }

    async fn record(&self, event: Event) -> io::Result<()> {
        let shared = self.0.clone();
        self.0.environment.run_blocking(move || shared.record(event)).await
    }
}

impl Shared {
    fn record(&self, event: Event) -> io::Result<()> {
        let mut journal = self.journal.lock();
        if let Event::Purged(_) = event {
            // A purge is what makes most of the journal dead weight.
            let mut remaining = self.memory.lock().clone();
            remaining.apply(event.clone());
            journal.rewrite(&remaining.into_events())?;
        } else {
            journal.append(&event)?;
        }
        self.memory.lock().apply(event);
        Ok(())
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.0.memory.lock().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.memory.lock().vote)
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let memory = self.0.memory.lock();
        let last = memory.entries.last_key_value().map(|(_, entry)| entry.log_id);
        Ok(LogState { last_purged_log_id: memory.purged, last_log_id: last.or(memory.purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.record(Event::Voted(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        self.record(Event::Appended(entries.into_iter().collect())).await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.record(Event::TruncatedFrom(last.map_or(0, |last| last.index + 1))).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.record(Event::Purged(last)).await
    }
}

/// A line of the journal.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum Event {
    Voted(VoteOf<Types>),
    Appended(Vec<EntryOf<Types>>),
    TruncatedFrom(u64),
    Snapshot(SnapshotMeta, ImageRecords),
    Purged(LogIdOf<Types>),
}

#[derive(Debug, Clone, Default)]
struct Memory {
    vote: Option<VoteOf<Types>>,
    snapshot: Option<(SnapshotMeta, ImageRecords)>,
    purged: Option<LogIdOf<Types>>,
    entries: BTreeMap<u64, EntryOf<Types>>,
}

impl Memory {
    fn apply(&mut self, event: Event) {
        match event {
            Event::Voted(vote) => self.vote = Some(vote),
            Event::Appended(entries) => {
                self.entries.extend(entries.into_iter().map(|entry| (entry.log_id.index, entry)));
            }
            Event::TruncatedFrom(index) => drop(self.entries.split_off(&index)),
            Event::Snapshot(meta, image) => {
                // One that was slow to build must not displace a later one from the leader.
                if self
                    .snapshot
                    .as_ref()
                    .is_none_or(|(held, _)| held.last_log_id <= meta.last_log_id)
                {
                    self.snapshot = Some((meta, image));
                }
            }
            Event::Purged(last) => {
                self.entries = self.entries.split_off(&(last.index + 1));
                self.purged = Some(last);
            }
        }
    }

    fn into_events(self) -> Vec<Event> {
        let events = [
            self.vote.map(Event::Voted),
            self.snapshot.map(|(meta, image)| Event::Snapshot(meta, image)),
            self.purged.map(Event::Purged),
            Some(Event::Appended(self.entries.into_values().collect())),
        ];
        events.into_iter().flatten().collect()
    }
}
