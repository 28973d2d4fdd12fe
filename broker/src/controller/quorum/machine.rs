//! Turns agreed entries into images. It holds nothing of its own across a restart: it begins at the
//! stored snapshot, and the quorum replays the entries that follow.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use tokio::sync::watch;

use super::store::Store;
use super::types::{ImageRecords, Proposal, Snapshot, SnapshotMeta, Types};
use crate::metadata::Image;

#[derive(Debug)]
pub(super) struct Machine {
    store: Store,
    /// The last entry and the last membership that were applied.
    applied: SnapshotMeta,
    image: watch::Sender<Arc<Image>>,
}

impl Machine {
    pub(super) fn new(store: Store) -> Self {
        let mut machine =
            Self { store, applied: SnapshotMeta::default(), image: watch::Sender::default() };
        if let Some(snapshot) = machine.store.snapshot() {
            machine.restore(snapshot);
        }
        machine
    }

    pub(super) fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.image.subscribe()
    }

    fn restore(&mut self, Snapshot { meta, snapshot }: Snapshot) {
        self.applied = meta;
        self.image.send_replace(Arc::new(Image::restore(snapshot.version, &snapshot.records)));
    }

    fn enact(&self, proposal: &Proposal) -> bool {
        self.image.send_if_modified(|image| {
            let is_current = image.version() == proposal.based_on;
            if is_current {
                let image = Arc::make_mut(image);
                proposal.records.iter().for_each(|record| image.apply(record));
            }
            is_current
        })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = ImageRecords;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            let took_effect = match entry.payload {
                EntryPayload::Blank => true,
                EntryPayload::Normal(proposal) => self.enact(&proposal),
                EntryPayload::Membership(members) => {
                    self.applied.last_membership =
                        StoredMembership::new(Some(entry.log_id), members);
                    true
                }
            };
            if let Some(responder) = responder {
                responder.send(took_effect);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let image = self.image.borrow().clone();
        SnapshotBuilder { store: self.store.clone(), meta: self.applied.clone(), image }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        snapshot: ImageRecords,
    ) -> io::Result<()> {
        let snapshot = Snapshot { meta: meta.clone(), snapshot };
        self.store.save_snapshot(snapshot.clone()).await?;
        self.restore(snapshot);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.store.snapshot())
    }
}

#[derive(Debug)]
pub(super) struct SnapshotBuilder {
    store: Store,
    meta: SnapshotMeta,
    image: Arc<Image>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = ImageRecords;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let image =
            ImageRecords { version: self.image.version(), records: self.image.records().into() };
        let snapshot = Snapshot { meta: self.meta.clone(), snapshot: image };
        self.store.save_snapshot(snapshot.clone()).await?;
        Ok(snapshot)
    }
}
