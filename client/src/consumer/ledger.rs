//! How far one partition has been delivered, and how far the program has finished with it. Only
//! the finished prefix is ever committed.

use std::collections::VecDeque;

use super::run::Receipts;
use crate::cluster::CommittedOffset;

#[derive(Debug)]
pub(super) struct Ledger {
    finished: CommittedOffset,
    loans: VecDeque<Loan>,
    /// The records from the first unfinished one to the last delivered.
    outstanding: usize,
}

/// A run that is handed out and not wholly finished.
#[derive(Debug)]
struct Loan {
    receipts: Receipts,
    /// Its records from the first that is not known to be finished.
    records: std::ops::Range<usize>,
    next_offset: i64,
    leader_epoch: Option<i32>,
}

impl Ledger {
    pub(super) fn at(start: CommittedOffset) -> Self {
        Self { finished: start, loans: VecDeque::new(), outstanding: 0 }
    }

    /// The offset after all that was handed out.
    pub(super) fn delivered(&self) -> i64 {
        self.loans.back().map_or(self.finished.offset, |loan| loan.next_offset)
    }

    /// The leader epoch of the last record that was handed out, if it is known.
    pub(super) fn delivered_epoch(&self) -> Option<i32> {
        self.loans.back().map_or(self.finished.leader_epoch, |loan| loan.leader_epoch)
    }

    /// Notes that records up to `next_offset` are handed out. There may be none, only a gap.
    pub(super) fn lend(&mut self, receipts: Receipts, next_offset: i64, leader_epoch: Option<i32>) {
        let records = 0..receipts.len();
        self.outstanding += records.len();
        self.loans.pop_back_if(|loan| loan.records.is_empty() && records.is_empty());
        self.loans.push_back(Loan { receipts, records, next_offset, leader_epoch });
    }

    /// The offset of record `index`, if `receipts` are those of the latest loan and it has one.
    pub(super) fn offset_in_latest(&self, receipts: &Receipts, index: usize) -> Option<i64> {
        let loan = self.loans.back().filter(|loan| loan.receipts.is(receipts))?;
        receipts
            .first_unfinished(index.min(loan.records.end)..loan.records.end)
            .map(|(_, offset)| offset)
    }

    /// Takes back the latest loan's records from `index` on, and tells whether there were any.
    pub(super) fn recall(&mut self, receipts: &Receipts, index: usize) -> bool {
        let Some((offset, loan)) =
            self.offset_in_latest(receipts, index).zip(self.loans.back_mut())
        else {
            return false;
        };
        self.outstanding -= loan.records.end - index;
        (loan.records.end, loan.next_offset) = (index, offset);
        true
    }

    /// What may be committed.
    pub(super) fn finished(&mut self) -> &CommittedOffset {
        while let Some(loan) = self.loans.front_mut() {
            let unfinished = loan.receipts.first_unfinished(loan.records.clone());
            let (index, offset) = unfinished.unwrap_or((loan.records.end, loan.next_offset));
            if unfinished.is_none() || index > loan.records.start {
                self.finished =
                    CommittedOffset { leader_epoch: loan.leader_epoch, ..offset.into() };
            }
            self.outstanding -= index - loan.records.start;
            loan.records.start = index;
            if unfinished.is_some() {
                break;
            }
            self.loans.pop_front();
        }
        &self.finished
    }

    /// Whether the program has gone on past the first unfinished record, as of `finished`.
    pub(super) fn is_overtaken(&self) -> bool {
        self.loans.front().is_some_and(|Loan { receipts, records, .. }| {
            let is_finished = |index| receipts.first_unfinished(index..index + 1).is_none();
            self.outstanding > records.len() || records.clone().skip(1).any(is_finished)
        })
    }

    /// How many delivered records cannot be committed yet.
    pub(super) fn outstanding(&mut self) -> usize {
        self.finished();
        self.outstanding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lend(ledger: &mut Ledger, offsets: &[i64], next_offset: i64) -> Receipts {
        let receipts: Receipts = offsets.iter().copied().collect();
        ledger.lend(receipts.clone(), next_offset, Some(3));
        receipts
    }

    #[test]
    fn only_the_finished_prefix_counts() {
        let mut ledger = Ledger::at(10.into());
        let (first, second) = (lend(&mut ledger, &[10, 11, 14], 16), lend(&mut ledger, &[16], 17));
        second.finish(0..1);
        first.finish(1..2);
        assert_eq!((ledger.finished().offset, ledger.outstanding()), (10, 4));
        first.finish(0..1);
        assert_eq!((ledger.finished().offset, ledger.outstanding()), (14, 2));
        first.finish(2..3);
        assert_eq!((ledger.finished().offset, ledger.outstanding()), (17, 0));
    }

    #[test]
    fn gap_is_passed_only_once_the_records_before_it_are_finished() {
        let mut ledger = Ledger::at(0.into());
        let records = lend(&mut ledger, &[0], 1);
        lend(&mut ledger, &[], 5);
        assert_eq!((ledger.finished().offset, ledger.delivered()), (0, 5));
        records.finish(0..1);
        assert_eq!(ledger.finished().offset, 5);
    }

    #[test]
    fn recalled_records_count_as_never_delivered() {
        let mut ledger = Ledger::at(0.into());
        let records = lend(&mut ledger, &[0, 1, 2], 4);
        assert!(ledger.recall(&records, 1));
        records.finish(0..1);
        assert_eq!((ledger.finished().offset, ledger.delivered()), (1, 1));
    }
}
