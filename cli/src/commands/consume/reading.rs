//! The loop from consumer to output.
//!
//! The consumer commits a poll's records only after the next poll. So each poll's records are
//! written before the next, and those that are not wanted are handed back by seeking.

use anyhow::bail;
use klamm::consumer::Records;
use klamm::{Consumer, ErrorKind, TopicPartition};
use tokio_util::sync::CancellationToken;

use super::holding::Holding;
use super::printer::Printer;
use super::window::Window;
use crate::exit::{Outcome, tell};
use crate::output::reader_gone;

pub(super) struct Reading {
    window: Window,
    holding: Holding,
    printer: Printer,
    outcome: Outcome,
}

pub(super) struct Ending {
    pub(super) outcome: Outcome,
    /// False if the reader went away, perhaps in the middle of the last poll's records.
    pub(super) is_all_written: bool,
}

impl Reading {
    pub(super) fn new(window: Window, holding: Holding, printer: Printer) -> Self {
        Self { window, holding, printer, outcome: Outcome::Fine }
    }

    pub(super) async fn run(
        mut self,
        consumer: &mut Consumer,
        stop: &CancellationToken,
    ) -> anyhow::Result<Ending> {
        let mut reader_gone = std::pin::pin!(reader_gone());
        while !self.is_done() {
            let polled = tokio::select! {
                biased;
                () = stop.cancelled() => break,
                () = &mut reader_gone => return Ok(self.cut_short()),
                () = self.holding.changed() => continue,
                polled = consumer.poll_progress() => polled,
            };
            let records = match polled {
                Ok(records) => records,
                Err(error) => {
                    self.survive(error)?;
                    continue;
                }
            };
            let partition = records.topic_partition().clone();
            if self.window.pending_seek(&partition).is_some() {
                self.seek_to_start(consumer).await?;
                continue;
            }

            let next_offset = records.next_offset();
            let unwanted = self.print(records)?;
            if !self.printer.flush()? {
                return Ok(self.cut_short());
            }
            if let Some(offset) = unwanted {
                unless_lost(consumer.seek(&partition, offset).await)?;
            }
            self.advance(consumer, partition, unwanted.unwrap_or(next_offset))?;
        }
        Ok(Ending { outcome: self.outcome, is_all_written: self.printer.flush()? })
    }

    fn cut_short(&self) -> Ending {
        Ending { outcome: self.outcome, is_all_written: false }
    }

    fn is_done(&self) -> bool {
        self.window.allowance == 0
            || self.window.finished().is_some_and(|finished| self.holding.is_within(finished))
    }

    /// Prints the wanted records, and gives the offset of the first that comes after them.
    fn print(&mut self, records: Records<'_>) -> anyhow::Result<Option<i64>> {
        let wanted = self.window.offsets(records.topic_partition());
        for record in records {
            if record.offset() >= wanted.end || self.window.allowance == 0 {
                return Ok(Some(record.offset()));
            }
            if record.offset() >= wanted.start {
                self.printer.push(record)?;
                self.window.allowance -= 1;
            }
        }
        Ok(None)
    }

    async fn seek_to_start(&mut self, consumer: &mut Consumer) -> klamm::Result<()> {
        for partition in consumer.assignment() {
            if let Some(offset) = self.window.pending_seek(&partition)
                && unless_lost(consumer.seek(&partition, offset).await)?
            {
                self.advance(consumer, partition, offset)?;
            }
        }
        Ok(())
    }

    fn advance(
        &mut self,
        consumer: &mut Consumer,
        partition: TopicPartition,
        position: i64,
    ) -> klamm::Result<()> {
        if self.window.advance(&partition, position) {
            unless_lost(consumer.pause(&[partition]))?;
        }
        Ok(())
    }

    /// Tells of an error after which reading can go on, and returns any other.
    fn survive(&mut self, error: klamm::Error) -> anyhow::Result<()> {
        match error.kind() {
            ErrorKind::RecordsLost => self.outcome = Outcome::Incomplete,
            ErrorKind::NotAssigned => {}
            _ if !error.is_retriable() => return Err(error.into()),
            // The consumer has already waited. Whoever gave an end is waiting for the command.
            _ if self.window.finished().is_some() => bail!("stopped before --to: {error}"),
            _ => {}
        }
        tell(error);
        Ok(())
    }
}

/// Tells whether a call about a partition went through. One that the group has just taken away is
/// no longer this member's concern.
fn unless_lost(result: klamm::Result<()>) -> klamm::Result<bool> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotAssigned => Ok(false),
        result => result.map(|()| true),
    }
}
