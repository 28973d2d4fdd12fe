//! A group under the consumer protocol (KIP-848), in which the coordinator assigns and each member
//! moves to its share in its own time.
//!
//! ```text
//! group epoch  ->  assignment epoch  ->  member epochs
//! grows when members,   catches up with a new   each catches up once its member has
//! subscriptions or      target for every        let go of what is not in its target
//! topics change         member
//! ```
//!
//! Timers aside, the group changes only by the replay of a record, so what is served and what a
//! restart loads cannot differ. No partition is given out while another member holds it.

mod heartbeat;
mod member;
mod session;
mod target;
mod view;

use std::collections::BTreeMap;

use klamm_protocol::{ResponseError, StrBytes};

use super::context::{Context, detach};
use super::record::{Change, Partition, Record};
use crate::coordinator::Deadlines;
pub(crate) use heartbeat::Heartbeat;
use member::Member;
use session::Timer;

/// A new group starts here with nothing to assign, since members join from epoch 0.
const FIRST_EPOCH: i32 = 1;

#[derive(Debug)]
pub(super) struct ConsumerGroup {
    id: StrBytes,
    epoch: i32,
    /// The group epoch that the members' targets were made for.
    assignment_epoch: i32,
    /// When they were made, as Unix time, or 0.
    assigned_ms: i64,
    members: BTreeMap<StrBytes, Member>,
    ids_by_instance: BTreeMap<StrBytes, StrBytes>,
    /// How many members hold each partition: one, except part of the way through a replay.
    holders: BTreeMap<Partition, usize>,
    /// The version of the last image that the targets were checked against.
    checked_image: Option<u64>,
    timers: Deadlines<Timer>,
}

impl ConsumerGroup {
    pub(super) fn new(id: StrBytes) -> Self {
        Self {
            id,
            epoch: FIRST_EPOCH,
            assignment_epoch: FIRST_EPOCH,
            assigned_ms: 0,
            members: BTreeMap::new(),
            ids_by_instance: BTreeMap::new(),
            holders: BTreeMap::new(),
            checked_image: None,
            timers: Deadlines::default(),
        }
    }

    /// The record that makes a consumer group of the name `id`.
    pub(super) fn founding(id: &StrBytes) -> Record {
        Record::Consumer { group: id.clone(), change: Change::Epoch(Some(FIRST_EPOCH)) }
    }

    /// The records that delete it, once it is empty.
    pub(super) fn tombstones(&self) -> Vec<Record> {
        self.records(vec![Change::Assigned(None), Change::Epoch(None)])
    }

    pub(super) fn id(&self) -> &StrBytes {
        &self.id
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn has_member(&self, id: &StrBytes) -> bool {
        self.members.contains_key(id)
    }

    /// Applies a record of the log. Compaction may have left a member's records in any order.
    pub(super) fn replay(&mut self, change: Change) {
        match change {
            Change::Epoch(epoch) => self.epoch = epoch.unwrap_or(FIRST_EPOCH),
            Change::Assigned(assigned) => {
                (self.assignment_epoch, self.assigned_ms) = assigned.unwrap_or((FIRST_EPOCH, 0));
            }
            Change::Profile(id, None) => self.forget(&id),
            Change::Profile(id, Some(profile)) => self.edit(&id, |m| m.set_profile(profile)),
            Change::Target(id, None) | Change::Progress(id, None)
                if !self.members.contains_key(&id) => {}
            Change::Target(id, target) => self.edit(&id, |m| m.target = target.unwrap_or_default()),
            Change::Progress(id, progress) => {
                self.edit(&id, |m| m.progress = progress.unwrap_or_default());
            }
        }
    }

    /// Writes `changes` and applies them, or does neither.
    fn store(&mut self, changes: Vec<Change>, context: &mut Context) -> Result<(), ResponseError> {
        context.write(&self.records(changes.clone()))?;
        changes.into_iter().for_each(|change| self.replay(change));
        Ok(())
    }

    fn records(&self, changes: Vec<Change>) -> Vec<Record> {
        let record = |change| Record::Consumer { group: self.id.clone(), change };
        changes.into_iter().map(record).collect()
    }

    /// The change that calls for new targets.
    fn next_epoch(&self) -> Change {
        Change::Epoch(Some(self.epoch.saturating_add(1)))
    }

    /// Changes a member, or a new one, and keeps the indexes true.
    fn edit(&mut self, id: &StrBytes, change: impl FnOnce(&mut Member)) {
        let mut member = self.take(id).unwrap_or_else(|| Member::new(detach(id)));
        change(&mut member);
        for partition in member.progress.held() {
            *self.holders.entry(*partition).or_default() += 1;
        }
        if let Some(instance_id) = &member.profile.instance_id {
            self.ids_by_instance.insert(instance_id.clone(), member.id.clone());
        }
        self.members.insert(member.id.clone(), member);
    }

    fn take(&mut self, id: &StrBytes) -> Option<Member> {
        let member = self.members.remove(id)?;
        for partition in member.progress.held() {
            match self.holders.get_mut(partition) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.holders.remove(partition)),
            }
        }
        if let Some(instance_id) = &member.profile.instance_id
            && self.ids_by_instance.get(instance_id) == Some(id)
        {
            self.ids_by_instance.remove(instance_id);
        }
        Some(member)
    }

    fn forget(&mut self, id: &StrBytes) {
        self.take(id);
        self.timers.cancel(&Timer::Session(id.clone()));
        self.timers.cancel(&Timer::Revocation(id.clone()));
    }
}

/// The changes that delete a member, in the order that Kafka requires.
fn removal(id: &StrBytes) -> [Change; 3] {
    [
        Change::Progress(id.clone(), None),
        Change::Target(id.clone(), None),
        Change::Profile(id.clone(), None),
    ]
}
