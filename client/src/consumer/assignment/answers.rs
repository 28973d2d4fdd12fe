//! What brokers' answers do to a partition. One that is for an earlier course does nothing.

use tokio::time::Instant;

use super::{Assignment, Item, Ticket};
use crate::cluster::CommittedOffset;
use crate::config::OffsetReset;
use crate::consumer::decoder::{Chunk, Reach};
use crate::consumer::partition::{Activity, Need, Partition, ResetCause, Validity};
use crate::consumer::source::Source;
use crate::error::{Error, ErrorKind};
use crate::topic::TopicPartition;

impl Assignment {
    /// The partition that an answer is for, unless it has changed course since the question.
    fn answered(&mut self, ticket: &Ticket) -> Option<&mut Partition> {
        let partition = self.current(ticket)?;
        partition.activity = Activity::Idle;
        partition.observation.failure = None;
        Some(partition)
    }

    pub(in crate::consumer) fn on_committed(
        &mut self,
        ticket: Ticket,
        committed: Option<CommittedOffset>,
    ) {
        let Some(partition) = self.answered(&ticket) else { return };
        match committed {
            Some(committed) => self.start(ticket, committed),
            None => partition.need = Need::Reset(ResetCause::NothingCommitted),
        }
    }

    pub(in crate::consumer) fn on_reset(&mut self, ticket: Ticket, offset: i64) {
        let Some(partition) = self.answered(&ticket) else { return };
        let Need::Reset(cause) = partition.need else { return };
        let Some(error) = skip_error(&ticket.partition, cause, offset) else {
            tracing::info!(partition = %ticket.partition, offset, "nothing is committed, so the reset policy applies");
            return self.start(ticket, offset.into());
        };
        partition.activity = Activity::Reporting;
        self.make_ready(ticket, Item::Jumped(error, offset.into()));
    }

    /// Takes the word of the leader in `leader_epoch`. What was fetched before is still delivered.
    pub(in crate::consumer) fn on_validated(
        &mut self,
        ticket: Ticket,
        leader_epoch: i32,
        validity: Validity,
        policy: OffsetReset,
    ) {
        let Some(partition) = self.answered(&ticket) else { return };
        let Need::RecordsAt(reached) = partition.need else { return };
        match validity {
            Validity::Intact => partition.validated_in = Some(leader_epoch),
            Validity::UnknownEpoch => partition.need = Need::Reset(ResetCause::OutOfRange(reached)),
            Validity::CutAt { offset, record_epoch } => {
                partition.activity = Activity::Reporting;
                let error = |sequel| truncation_error(&ticket.partition, offset..reached, sequel);
                let item = if policy == OffsetReset::None {
                    Item::Failed(error("auto.offset.reset is none, so seek to go on"))
                } else {
                    let to = CommittedOffset { leader_epoch: Some(record_epoch), ..offset.into() };
                    Item::Jumped(error("going on at the first of them"), to)
                };
                self.make_ready(ticket, item);
            }
        }
    }

    pub(in crate::consumer) fn on_referred(&mut self, ticket: &Ticket, follower: Source) {
        if let Some(partition) = self.answered(ticket) {
            partition.source = follower;
        }
    }

    fn start(&mut self, ticket: Ticket, start: CommittedOffset) {
        let Some(partition) = self.current(&ticket) else { return };
        let offset = start.offset;
        partition.start_at(start);
        self.make_ready(ticket, Item::Started(offset));
    }

    pub(in crate::consumer) fn on_fetched(
        &mut self,
        ticket: Ticket,
        fetched: Option<(Box<Chunk>, Reach)>,
        now: Instant,
    ) {
        let served = self.count();
        let Some(partition) = self.answered(&ticket) else { return };
        partition.failing_since = None;
        partition.source.on_served(now);
        let Some((chunk, reach)) = fetched else { return };
        partition.served = served;
        match reach {
            Reach::To(offset, epoch) => {
                (partition.need, partition.record_epoch) = (Need::RecordsAt(offset), epoch)
            }
            Reach::Damage => partition.activity = Activity::Reporting,
        }
        self.make_ready(ticket, Item::Chunk(chunk));
    }

    pub(in crate::consumer) fn on_out_of_range(&mut self, ticket: &Ticket, offset: i64) {
        if let Some(partition) = self.answered(ticket) {
            partition.need = Need::Reset(ResetCause::OutOfRange(offset));
        }
    }

    /// Tries again at `retry_at`. The program is told of an error that won't pass, or has not.
    pub(in crate::consumer) fn on_failure(
        &mut self,
        ticket: Ticket,
        error: Error,
        now: Instant,
        retry_at: Instant,
    ) {
        let patience = self.patience;
        let Some(partition) = self.answered(&ticket) else { return };
        let error = error.in_partition(&ticket.partition);
        partition.observation.failure = Some(error.clone());
        partition.activity = Activity::RestingUntil(retry_at);
        partition.source.on_failure(now);
        match error.kind() {
            // That is reported once for the topic, not for each of its partitions.
            ErrorKind::UnknownTopic => {}
            _ if !error.is_retriable() => {
                partition.activity = Activity::Reporting;
                self.make_ready(ticket, Item::Failed(error));
            }
            _ if partition.is_stalled(now, patience) => {
                self.stall = Some(error.context(format_args!(
                    "{} has made no progress for {patience:?}",
                    ticket.partition
                )));
            }
            _ => {}
        }
    }
}

/// What to tell the program when a partition jumps to `offset`, unless it had no position before.
fn skip_error(partition: &TopicPartition, cause: ResetCause, offset: i64) -> Option<Error> {
    let lost =
        |why| Error::new(ErrorKind::RecordsLost, format!("{why}; going on at offset {offset}"));
    let error = match cause {
        ResetCause::NothingCommitted => return None,
        ResetCause::OutOfRange(from) if from < offset => lost(format!(
            "offsets {from} to {} of {partition} will not be read: offset {from} is gone",
            offset - 1
        ))
        .at_offsets(from..offset),
        ResetCause::OutOfRange(from) => lost(format!(
            "offset {from} is past the end of {partition}, which may have been truncated"
        )),
        ResetCause::Recreated(from) => {
            lost(format!("{partition} was deleted at offset {from}, and its topic made again"))
        }
    };
    Some(error.in_partition(partition))
}

fn truncation_error(partition: &TopicPartition, lost: std::ops::Range<i64>, sequel: &str) -> Error {
    let message = format!(
        "{partition} was truncated: its new leader lacks the records that had offsets {} to {}; {sequel}",
        lost.start,
        lost.end - 1
    );
    Error::new(ErrorKind::RecordsLost, message).in_partition(partition).at_offsets(lost)
}
