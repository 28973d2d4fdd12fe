//! A shard's requests about offsets.

use klamm_protocol::{ResponseError, StrBytes};

use super::{Outcome, Shard};
use crate::coordinator::Machine;
use crate::group::context::Identity;
use crate::group::offsets::{self, Commit, Offsets};
use crate::group::transactions::Guard;
use crate::log::{EndMarker, Producer};

impl Shard {
    /// Stores all of `commits` or none. From outside any generation it creates the group.
    pub(crate) fn commit(
        &mut self,
        id: &StrBytes,
        member: Identity<'_>,
        commits: Vec<Commit<'_>>,
    ) -> Outcome {
        match self.change(id, |group, context| group.admit_commit(member, &commits, context)) {
            Some(outcome) => outcome?,
            None if member.generation < 0 => {}
            None => return Err(ResponseError::GroupIdNotFound),
        }
        let unix_ms = self.context.now.unix_ms;
        self.store(commits.into_iter().map(|commit| commit.into_record(id, unix_ms)).collect())
    }

    /// To be taken before the coordinator of a transaction is asked to vouch for a commit.
    pub(crate) fn guard(&self) -> Guard {
        self.transactions.guard()
    }

    /// Like [`commit`](Self::commit), but the offsets take effect only with the producer's marker.
    pub(crate) fn commit_in_transaction(
        &mut self,
        id: &StrBytes,
        member: Identity<'_>,
        commits: Vec<Commit<'_>>,
        producer: Producer,
        guard: Guard,
    ) -> Outcome {
        match self.groups.get(id) {
            Some(group) => group.membership.admit_transactional_commit(member, &commits)?,
            None if member.generation < 0 => {}
            None => return Err(ResponseError::GroupIdNotFound),
        }
        self.transactions.check(producer.id, guard)?;
        let unix_ms = self.context.now.unix_ms;
        let records: Vec<_> = commits.into_iter().map(|c| c.into_record(id, unix_ms)).collect();
        self.context.journal.write_in_transaction(producer, &records, unix_ms)?;
        records.into_iter().for_each(|record| self.replay_pending(producer.id, record));
        Ok(())
    }

    pub(crate) fn end_transaction(&mut self, marker: EndMarker) {
        self.context.journal.write_marker(marker, self.context.now.unix_ms);
        self.load_marker(marker);
    }

    /// Whether a member of the group must commit with an epoch, which older requests don't carry.
    pub(crate) fn has_epochs(&self, id: &StrBytes, member_id: &StrBytes) -> bool {
        self.consumer_group(id).is_some_and(|group| group.has_member(member_id))
    }

    /// Checks that a reader of offsets who claims to be a member is one, at its current epoch.
    pub(crate) fn admit_fetch(
        &self,
        id: &StrBytes,
        member_id: Option<&StrBytes>,
        epoch: i32,
    ) -> Outcome {
        self.consumer_group(id).map_or(Ok(()), |group| group.admit_fetch(member_id, epoch))
    }

    pub(crate) fn offsets(&self, id: &StrBytes) -> Option<&Offsets> {
        self.groups.get(id).map(|group| &group.offsets)
    }

    /// One outcome for each of `partitions`, unless the whole request is refused.
    pub(crate) fn delete_offsets(
        &mut self,
        id: &StrBytes,
        partitions: &[(&StrBytes, i32)],
    ) -> Result<Vec<Outcome>, ResponseError> {
        let group = self.groups.get(id).ok_or(ResponseError::GroupIdNotFound)?;
        let is_read = group.membership.readership()?;
        let mut tombstones = Vec::new();
        let delete = |&(topic, partition): &(&StrBytes, i32)| {
            if is_read(topic) {
                return Err(ResponseError::GroupSubscribedToTopic);
            }
            if group.offsets.get(topic, partition).is_some()
                || group.offsets.is_pending(topic, partition)
            {
                tombstones.push(offsets::tombstone(id, topic, partition));
            }
            Ok(())
        };
        let outcomes = partitions.iter().map(delete).collect();
        drop(is_read);
        self.store(tombstones)?;
        Ok(outcomes)
    }
}
