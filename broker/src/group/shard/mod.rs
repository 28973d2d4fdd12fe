//! The groups of one partition of `__consumer_offsets`. Requests and the time go in; records,
//! answers and the next deadline come out. An offset changes only by the replay of a record, so
//! what is served and what a restart loads cannot differ.

mod members;
mod offsets;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use klamm_protocol::{ResponseError, StrBytes, Uuid};
use tokio::time::Instant;

use super::classic::ClassicGroup;
use super::consumer::ConsumerGroup;
use super::context::{Answers, Context, detach};
use super::membership::Membership;
use super::offsets::Offsets;
use super::record::{Change, Record};
use super::transactions::Transactions;
use crate::coordinator::{Deadlines, Entry, Journal, Layout, Machine, MalformedRecord, Now};
use crate::log::EndMarker;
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
    membership: Membership,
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
            self.change(&id, Membership::resume);
        }
    }

    fn advance(&mut self, now: Now) {
        self.context.now = now;
        while let Some(id) = self.deadlines.pop_due(now.instant) {
            self.change(&id, Membership::expire);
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
                let restore =
                    |stored| Membership::Classic(ClassicGroup::restore(detach(&id), stored));
                self.set_membership(&id, value.map(restore));
            }
            Record::Consumer { group, change } => self.replay_consumer(&group, change),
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

    fn replay_consumer(&mut self, id: &StrBytes, change: Change) {
        if self.consumer_group(id).is_none() && !change.is_deletion() {
            self.set_membership(id, Some(Membership::Consumer(ConsumerGroup::new(detach(id)))));
        }
        match (self.groups.get_mut(id).map(|group| &mut group.membership), change) {
            (Some(Membership::Consumer(_)), Change::Epoch(None)) => self.set_membership(id, None),
            (Some(Membership::Consumer(group)), change) => group.replay(change),
            _ => {}
        }
    }

    /// With none, the group stays only if it has offsets.
    fn set_membership(&mut self, id: &StrBytes, membership: Option<Membership>) {
        self.deadlines.cancel(id);
        let group = self.group_or_new(id);
        group.stored = membership.is_some() || !group.offsets.is_empty();
        group.membership = membership.unwrap_or_else(|| Membership::new(detach(id)));
        if !group.stored {
            self.groups.remove(id);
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

    fn store(&mut self, records: Vec<Record>) -> Outcome {
        self.context.write(&records)?;
        records.into_iter().for_each(|record| self.replay(record));
        Ok(())
    }

    fn group_or_new(&mut self, id: &StrBytes) -> &mut Group {
        if !self.groups.contains_key(id) {
            let id = detach(id);
            let membership = Membership::new(id.clone());
            self.groups
                .insert(id, Group { membership, offsets: Offsets::default(), stored: false });
        }
        self.groups.get_mut(id).expect("the group was just added")
    }

    fn consumer_group(&self, id: &StrBytes) -> Option<&ConsumerGroup> {
        match &self.groups.get(id)?.membership {
            Membership::Consumer(group) => Some(group),
            Membership::Classic(_) => None,
        }
    }

    /// Runs `change` on the group's membership, if there is such a group, and notes its deadline.
    fn change<T>(
        &mut self,
        id: &StrBytes,
        change: impl FnOnce(&mut Membership, &mut Context) -> T,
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
