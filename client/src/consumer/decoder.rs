//! Turns one partition's fetched bytes into runs, on the caller's task and only as it asks.
//!
//! A damaged batch ends the run before it and fails the next, so the position never passes it.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use klamm_protocol::records::{
    Attributes, Batch, BatchError, Batches, Compression, Marker, RecordCursor, Records,
};

use super::run::{Entry, Run, RunBatch};
use crate::config::ConsumerSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// A run takes no further batch once it has inflated this much.
const MAX_INFLATED_PER_RUN: usize = 1 << 20;

/// The whole batches that one fetch brought for one partition.
#[derive(Debug)]
pub(super) struct Chunk {
    rest: Bytes,
    /// The batch that the last run ended in.
    open: Option<(RunBatch, RecordCursor)>,
    /// Records before this are passed over.
    next_offset: i64,
    /// Aborted transactions that are still to come, as first offset and producer, the next one last.
    aborted: Vec<(i64, i64)>,
    /// Producers whose current transaction is aborted.
    aborting: BTreeSet<i64>,
    size: usize,
}

/// What the batch headers of a fetch tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// The offset to fetch next, and the leader epoch of the last batch if it has one.
    To(i64, Option<i32>),
    /// A header is damaged, which decoding will report.
    Damage,
}

/// A run in the making.
#[derive(Default)]
struct Draft {
    batches: Vec<RunBatch>,
    entries: Vec<Entry>,
    leader_epoch: Option<i32>,
    inflated: usize,
}

impl Chunk {
    /// Keeps the whole batches of `bytes`, which were fetched from `offset`, if there are any.
    pub(super) fn new(
        mut bytes: Bytes,
        offset: i64,
        mut aborted: Vec<(i64, i64)>,
    ) -> Option<(Box<Self>, Reach)> {
        let mut batches = Batches::new(&bytes);
        let reach = batches.try_fold((offset, -1), |(next, _), batch| {
            batch.map(|batch| (next.max(batch.header.next_offset()), batch.header.leader_epoch))
        });
        let reach = reach
            .map_or(Reach::Damage, |(next, epoch)| Reach::To(next, (epoch >= 0).then_some(epoch)));
        bytes.truncate(bytes.len() - batches.rest().len());
        aborted.sort_unstable_by(|a, b| b.cmp(a));
        let size = bytes.len();
        let chunk = Self {
            rest: bytes,
            open: None,
            next_offset: offset,
            aborted,
            aborting: BTreeSet::new(),
            size,
        };
        (size > 0).then(|| (Box::new(chunk), reach))
    }

    /// The fetched bytes that it keeps alive.
    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.rest.is_empty() && self.open.is_none()
    }

    /// The next records, which may be none if only markers and aborted records were left.
    pub(super) fn next_run(
        &mut self,
        partition: &TopicPartition,
        settings: &ConsumerSettings,
    ) -> Result<Run> {
        let (start, mut draft) = (self.next_offset, Draft::default());
        if let Err(damage) = self.fill(&mut draft, settings)
            && self.next_offset == start
        {
            return Err(self.unreadable(partition, &damage));
        }
        let Draft { batches, entries, leader_epoch, .. } = draft;
        Ok(Run {
            partition: partition.clone(),
            receipts: entries.iter().map(|entry| entry.offset(&batches)).collect(),
            next_offset: self.next_offset,
            leader_epoch: leader_epoch.filter(|epoch| *epoch >= 0),
            batches,
            entries,
        })
    }

    fn fill(&mut self, draft: &mut Draft, settings: &ConsumerSettings) -> Result<(), BatchError> {
        while draft.entries.len() < settings.max_poll_records {
            if self.open.is_none()
                && (draft.inflated >= MAX_INFLATED_PER_RUN || !self.open_next(draft, settings)?)
            {
                break;
            }
            self.read_open(draft, settings.max_poll_records)?;
        }
        Ok(())
    }

    /// Opens or passes over the next batch, unless there is none or it belongs in another run.
    fn open_next(
        &mut self,
        draft: &mut Draft,
        settings: &ConsumerSettings,
    ) -> Result<bool, BatchError> {
        let Some(batch) = Batch::parse(&self.rest)? else { return Ok(false) };
        let header = batch.header;
        if draft.leader_epoch.is_some_and(|epoch| epoch != header.leader_epoch) {
            return Ok(false);
        }
        if settings.check_crcs {
            batch.verify()?;
        }
        while let Some((_, producer)) =
            self.aborted.pop_if(|(first, _)| *first <= header.last_offset())
        {
            self.aborting.insert(producer);
        }
        let is_aborted = header.attributes.has(Attributes::TRANSACTIONAL)
            && self.aborting.contains(&header.producer_id);
        if header.attributes.has(Attributes::CONTROL) {
            // Compaction may have taken the marker out of its batch.
            let record = Records::new(batch.body(), header.record_count).next().transpose()?;
            if record.as_ref().and_then(Marker::of) == Some(Marker::Abort) {
                self.aborting.remove(&header.producer_id);
            }
        } else if !is_aborted && header.record_count > 0 && header.next_offset() > self.next_offset
        {
            let body = match header.attributes.compression()? {
                Compression::None if settings.detaches_batches => {
                    Bytes::copy_from_slice(batch.body())
                }
                Compression::None => self.rest.slice_ref(batch.body()),
                codec => {
                    let mut body = Vec::with_capacity(
                        batch.body().len().saturating_mul(4).min(MAX_INFLATED_PER_RUN),
                    );
                    codec.decompress(batch.body(), &mut body, settings.max_inflated_batch_bytes)?;
                    draft.inflated += body.len();
                    body.into()
                }
            };
            self.open = Some((RunBatch { header, body }, RecordCursor::new(header.record_count)));
        }
        if self.open.is_none() {
            self.next_offset = self.next_offset.max(header.next_offset());
        }
        draft.leader_epoch = Some(header.leader_epoch);
        self.rest.advance(header.size);
        Ok(true)
    }

    /// Indexes the open batch's records until the run has `max_records` or the batch ends.
    fn read_open(&mut self, draft: &mut Draft, max_records: usize) -> Result<(), BatchError> {
        let Some((batch, cursor)) = &mut self.open else { return Ok(()) };
        let (header, body, number) = (batch.header, &batch.body[..], draft.batches.len());
        draft.leader_epoch = Some(header.leader_epoch);
        draft.batches.push(batch.clone());
        // The count is the writer's word, and a record takes at least seven bytes.
        draft.entries.reserve(
            (max_records - draft.entries.len())
                .min(header.record_count as usize)
                .min(body.len() / 7),
        );

        let (mut ahead, mut next_offset) = (*cursor, self.next_offset);
        let ended = loop {
            if draft.entries.len() == max_records && !ahead.is_at_end() {
                break Ok(false);
            }
            let before = ahead;
            match ahead.next(body) {
                Ok(Some(span)) if (0..=header.last_offset_delta).contains(&span.offset_delta) => {
                    let offset = header.base_offset + i64::from(span.offset_delta);
                    if offset >= next_offset {
                        draft.entries.push(Entry { span, batch: number });
                        next_offset = offset + 1;
                    }
                }
                Ok(Some(_)) => {
                    ahead = before;
                    break Err(BatchError::Malformed("a record's offset lies outside it"));
                }
                Ok(None) => break Ok(true),
                Err(error) => break Err(error),
            }
        };
        (*cursor, self.next_offset) = (ahead, next_offset);
        if ended? {
            (self.open, self.next_offset) = (None, header.next_offset());
        }
        Ok(())
    }

    fn unreadable(&self, partition: &TopicPartition, damage: &BatchError) -> Error {
        let start = self.next_offset;
        let error = Error::new(
            ErrorKind::CorruptRecords,
            format!("cannot read {partition} at offset {start}: {damage}"),
        );
        let next = Batch::parse(&self.rest).ok().flatten().map(|batch| batch.header);
        let header = self.open.as_ref().map(|(batch, _)| batch.header).or(next);
        let end = header.map_or(start, |header| header.next_offset()).max(start.saturating_add(1));
        error.in_partition(partition).at_offsets(start..end)
    }
}

#[cfg(test)]
mod tests;
