//! The groups of one partition of `__consumer_offsets`. Requests and the time go in; records,
//! answers and the next deadline come out. An offset changes only by the replay of a record, so
//! what is served and what a restart loads cannot differ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use klamm_protocol::messages::SyncGroupRequest;
use klamm_protocol::messages::describe_groups_response::DescribedGroup;
use klamm_protocol::messages::leave_group_request::MemberIdentity;
use klamm_protocol::messages::list_groups_response::ListedGroup;
use klamm_protocol::{ResponseError, StrBytes, Uuid};
use tokio::time::Instant;

use super::classic::{ClassicGroup, Identity, Join};
use super::context::{Answers, Context, Ticket, detach};
use super::offsets::{self, Commit, Offsets};
use super::record::Record;
use super::transactions::{Guard, Transactions};
use crate::coordinator::{Deadlines, Entry, Journal, Layout, Machine, MalformedRecord, Now};
use crate::log::{EndMarker, Producer};
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::settings::Settings;

type Outcome = Result<(), ResponseError>;

#[derive(Debug)]
pub(crate) struct Shard {
    groups: BTreeMap<StrBytes, Group>,
    /// The earliest deadline of each group that has one.
    deadlines: Deadlines<StrBytes>,
    /// Every topic in which some group may have an offset.
    topics: BTreeSet<Uuid>,
    transactions: Transactions,
    context: Context,
}

#[derive(Debug)]
struct Group {
    membership: ClassicGroup,
    offsets: Offsets,
    /// Whether it ever had an offset, or was loaded from a record.
    stored: bool,
}

impl Machine for Shard {
    const TOPIC: &str = OFFSETS_TOPIC;

    fn layout(settings: &Settings) -> Layout {
        Layout {
            partitions: settings.offsets_topic_partitions,
            replication_factor: settings.offsets_topic_replication_factor,
            segment_bytes: settings.offsets_topic_segment_bytes,
        }
    }

    fn new(settings: Arc<Settings>, now: Now) -> Self {
        let journal = Journal::default();
        Self {
            groups: BTreeMap::new(),
            deadlines: Deadlines::default(),
            topics: BTreeSet::new(),
            transactions: Transactions::default(),
            context: Context { now, settings, journal, answers: Answers::default() },
        }
    }

    fn load(&mut self, entry: Entry<'_>, image: &Image) -> Result<(), MalformedRecord> {
        let Some(mut record) = Record::decode(entry.key, entry.value)? else { return Ok(()) };
        // An offset that was stored without a topic id belongs to the topic that has its name.
        if let Record::Offset { topic, value: Some(committed), .. } = &mut record
            && committed.topic_id.is_nil()
            && let Some(topic) = image.topic(topic)
        {
            committed.topic_id = topic.id;
        }
        match entry.transaction {
            Some(producer_id) => self.replay_pending(producer_id, record),
            None => self.replay(record),
        }
        Ok(())
    }

    fn load_marker(&mut self, EndMarker { producer, outcome, .. }: EndMarker) {
        for id in self.transactions.end(producer.id) {
            if let Some(group) = self.groups.get_mut(&id) {
                group.offsets.end_transaction(producer.id, outcome);
            }
        }
    }

    /// Each member has a whole session from `now` to find its coordinator.
    fn start(&mut self, now: Now) {
        self.context.now = now;
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.change(&id, ClassicGroup::resume);
        }
    }

    fn advance(&mut self, now: Now) {
        self.context.now = now;
        while let Some(id) = self.deadlines.pop_due(now.instant) {
            self.change(&id, ClassicGroup::expire);
        }
    }

    fn observe(&mut self, image: &Arc<Image>) {
        self.forget_topics(|id| id.is_nil() || image.is_deleted(id));
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.earliest()
    }

    fn journal(&mut self) -> &mut Journal {
        &mut self.context.journal
    }
}

impl Shard {
    /// Applies a record of the log.
    pub(super) fn replay(&mut self, record: Record) {
        match record {
            Record::Offset { group, topic, partition, value: Some(value) } => {
                self.topics.insert(value.topic_id);
                let group = self.group_or_new(&group);
                group.offsets.set(topic, partition, Some(value));
                group.stored = true;
            }
            Record::Offset { group, topic, partition, value: None } => {
                if let Some(group) = self.groups.get_mut(&group) {
                    group.offsets.set(topic, partition, None);
                }
            }
            Record::Group { group: id, value } => {
                self.deadlines.cancel(&id);
                let group = self.group_or_new(&id);
                group.stored = value.is_some() || !group.offsets.is_empty();
                group.membership = match value {
                    Some(stored) => ClassicGroup::restore(detach(&id), stored),
                    None => ClassicGroup::new(detach(&id)),
                };
                if !group.stored {
                    self.groups.remove(&id);
                }
            }
        }
    }

    /// Applies a record of an open transaction, which can hold nothing but offsets.
    fn replay_pending(&mut self, producer_id: i64, record: Record) {
        if let Record::Offset { group: id, topic, partition, value: Some(value) } = record {
            self.topics.insert(value.topic_id);
            self.transactions.extend(producer_id, detach(&id));
            let group = self.group_or_new(&id);
            group.offsets.propose(producer_id, topic, partition, value);
            group.stored = true;
        }
    }

    /// Deletes all offsets in topics that are gone.
    pub(super) fn forget_topics(&mut self, is_gone: impl Fn(Uuid) -> bool) {
        if self.topics.extract_if(.., |&id| is_gone(id)).count() == 0 {
            return;
        }
        let tombstones: Vec<_> = (self.groups.iter())
            .flat_map(|(id, group)| group.offsets.tombstones(id, |offset| is_gone(offset.topic_id)))
            .collect();
        // If they can't be written now, the next load finds the same topics gone.
        let _ = self.context.write(&tombstones);
        tombstones.into_iter().for_each(|record| self.replay(record));
    }

    pub(super) fn take_answers(&mut self) -> Answers {
        std::mem::take(&mut self.context.answers)
    }
}

/// Requests.
impl Shard {
    pub(super) fn join(&mut self, ticket: Ticket, join: &Join) {
        let id = &join.request.group_id;
        self.group_or_new(id);
        self.change(id, |group, context| group.join(ticket, join, context));
    }

    pub(super) fn sync(&mut self, ticket: Ticket, request: &SyncGroupRequest) {
        self.change(&request.group_id, |group, context| group.sync(ticket, request, context))
            .unwrap_or(Err(ResponseError::UnknownMemberId))
            .unwrap_or_else(|error| self.context.answers.refuse_sync(ticket, error));
    }

    pub(crate) fn heartbeat(&mut self, id: &StrBytes, member: Identity<'_>) -> Outcome {
        self.change(id, |group, context| group.heartbeat(member, context))
            .unwrap_or(Err(ResponseError::UnknownMemberId))
    }

    /// One outcome for each of `members`.
    pub(crate) fn leave(&mut self, id: &StrBytes, members: &[MemberIdentity]) -> Vec<Outcome> {
        self.change(id, |group, context| group.leave(members, context))
            .unwrap_or_else(|| vec![Err(ResponseError::UnknownMemberId); members.len()])
    }

    /// Stores all of `commits` or none. From outside any generation it creates the group.
    pub(crate) fn commit(
        &mut self,
        id: &StrBytes,
        member: Identity<'_>,
        commits: Vec<Commit<'_>>,
    ) -> Outcome {
        match self.change(id, |group, context| group.admit_commit(member, context)) {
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
            Some(group) => group.membership.admit_transactional_commit(member)?,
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
        let subscribed = group.membership.subscribed_topics()?;
        let mut tombstones = Vec::new();
        let delete = |&(topic, partition): &(&StrBytes, i32)| {
            if subscribed.as_ref().is_none_or(|topics| topics.contains(topic)) {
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
        self.store(tombstones)?;
        Ok(outcomes)
    }

    /// Deletes a group that has no members, with its offsets.
    pub(crate) fn delete(&mut self, id: &StrBytes) -> Outcome {
        let group = self.groups.get(id).ok_or(ResponseError::GroupIdNotFound)?;
        if !group.membership.is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        let mut tombstones = group.offsets.tombstones(id, |_| true);
        tombstones.push(Record::Group { group: id.clone(), value: None });
        self.store(tombstones)
    }

    pub(crate) fn describe(&self, id: &StrBytes) -> Option<DescribedGroup> {
        self.groups.get(id).map(|group| group.membership.describe())
    }

    pub(crate) fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.values().map(|group| group.membership.summarize())
    }

    fn store(&mut self, records: Vec<Record>) -> Outcome {
        self.context.write(&records)?;
        records.into_iter().for_each(|record| self.replay(record));
        Ok(())
    }

    fn group_or_new(&mut self, id: &StrBytes) -> &mut Group {
        if !self.groups.contains_key(id) {
            let id = detach(id);
            let membership = ClassicGroup::new(id.clone());
            self.groups
                .insert(id, Group { membership, offsets: Offsets::default(), stored: false });
        }
        self.groups.get_mut(id).expect("the group was just added")
    }

    /// Runs `change` on the group's membership, if there is such a group, and notes its deadline.
    fn change<T>(
        &mut self,
        id: &StrBytes,
        change: impl FnOnce(&mut ClassicGroup, &mut Context) -> T,
    ) -> Option<T> {
        let Group { membership, stored, .. } = self.groups.get_mut(id)?;
        let result = change(membership, &mut self.context);
        match membership.next_deadline() {
            Some(deadline) => self.deadlines.set(membership.id().clone(), deadline),
            None => self.deadlines.cancel(id),
        }
        // Joins that came to nothing leave nothing behind.
        if !*stored && membership.is_unused() {
            self.groups.remove(id);
        }
        Some(result)
    }
}
