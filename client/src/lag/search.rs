//! Finds the first record from each of several offsets of one partition, in few and small fetches.
//! It says what to fetch and takes the answers, and does no I/O itself.

use std::collections::{BTreeMap, BTreeSet};

use klamm_protocol::records::{Attributes, Batch, BatchError, Batches};

use crate::error::{Error, Result};

const FIRST_FETCH_BYTES: i32 = 16 << 10;
const LARGEST_FETCH_BYTES: i32 = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FirstRecord {
    pub(super) offset: i64,
    pub(super) timestamp: Option<i64>,
    pub(super) transactional_producer: Option<i64>,
}

/// For each offset, the first record from there on, if there is one before the end.
pub(super) type Findings = BTreeMap<i64, Result<Option<FirstRecord>>>;

/// An aborted transaction, as a fetch lists it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Aborted {
    pub(super) producer: i64,
    pub(super) first_offset: i64,
}

#[derive(Debug)]
pub(super) struct Search {
    open: BTreeSet<i64>,
    findings: Findings,
    /// No record lies between the lowest open offset and this one.
    position: i64,
    end: i64,
    fetch_bytes: i32,
}

impl Search {
    pub(super) fn new(places: BTreeSet<i64>, end: i64) -> Self {
        let findings = Findings::new();
        Self { open: places, findings, position: 0, end, fetch_bytes: FIRST_FETCH_BYTES }
    }

    /// The offset and the size of the next fetch, or `None` when all is found.
    pub(super) fn next_fetch(&self) -> Option<(i64, i32)> {
        Some((self.position.max(*self.open.first()?), self.fetch_bytes))
    }

    /// Takes the answer to [`next_fetch`](Self::next_fetch), passing over markers and `aborted`
    /// records. A batch may inflate to `limit` bytes.
    pub(super) fn absorb(
        &mut self,
        bytes: &[u8],
        mut aborted: Vec<Aborted>,
        limit: usize,
    ) -> Result<(), BatchError> {
        let open_before = self.open.len();
        for batch in Batches::new(bytes) {
            let batch = batch?;
            let header = batch.header;
            let covers = |t: &Aborted| {
                t.producer == header.producer_id && t.first_offset <= header.base_offset
            };
            if header.attributes.has(Attributes::CONTROL) {
                aborted.retain(|transaction| !covers(transaction));
            } else if !(is_transactional(&batch) && aborted.iter().any(covers)) {
                self.take_records(&batch, limit)?;
            }
            self.position = self.position.max(header.next_offset());
        }
        if self.position >= self.end {
            self.close(Ok(None));
        }
        // Either the batch is larger than the fetch, or there is much to pass over.
        if self.open.len() == open_before {
            self.fetch_bytes = (self.fetch_bytes * 8).min(LARGEST_FETCH_BYTES);
        }
        Ok(())
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.close(Err(error.context("cannot read the first unread record")));
    }

    pub(super) fn into_findings(self) -> Findings {
        self.findings
    }

    fn take_records(&mut self, batch: &Batch<'_>, limit: usize) -> Result<(), BatchError> {
        let header = batch.header;
        if self.open.first().is_none_or(|place| *place > header.last_offset()) {
            return Ok(());
        }
        batch.verify()?;
        for record in batch.records(&mut Vec::new(), limit)? {
            let record = record?;
            let first = FirstRecord {
                offset: header.base_offset.saturating_add(record.offset_delta.into()),
                timestamp: Some(header.timestamp_of(record.timestamp_delta)).filter(|t| *t >= 0),
                transactional_producer: is_transactional(batch).then_some(header.producer_id),
            };
            while let Some(&place) = self.open.first().filter(|place| **place <= first.offset) {
                self.open.remove(&place);
                self.findings.insert(place, Ok(Some(first).filter(|_| first.offset < self.end)));
            }
        }
        Ok(())
    }

    fn close(&mut self, finding: Result<Option<FirstRecord>>) {
        let open = std::mem::take(&mut self.open);
        self.findings.extend(open.into_iter().map(|place| (place, finding.clone())));
    }
}

fn is_transactional(batch: &Batch<'_>) -> bool {
    batch.header.attributes.has(Attributes::TRANSACTIONAL)
}

#[cfg(test)]
mod tests {
    use klamm_protocol::records::{BatchBuilder, Compression, Headers};

    use super::*;

    const PLAIN: Option<Attributes> = None;
    const IN_TRANSACTION: Option<Attributes> = Some(Attributes::TRANSACTIONAL);
    const MARKER: Option<Attributes> = Some(Attributes::CONTROL);

    /// A batch of producer 7 over `offsets`, in which each record's time is ten times its offset.
    fn batch(offsets: std::ops::Range<i64>, flag: Option<Attributes>) -> Vec<u8> {
        let mut batch = BatchBuilder::new();
        batch.header.base_offset = offsets.start;
        batch.header.producer_id = 7;
        batch.header.attributes = flag.unwrap_or_default();
        for offset in offsets {
            batch.push(offset * 10, None, Some(b"v"), Headers::default());
        }
        batch.finish(Compression::Lz4).unwrap()
    }

    fn times(search: Search) -> Vec<Option<i64>> {
        let findings = search.into_findings().into_values();
        findings.map(|first| first.unwrap().map(|first| first.timestamp.unwrap())).collect()
    }

    #[test]
    fn one_fetch_serves_every_offset_that_it_covers() {
        let mut search = Search::new([1, 2, 5, 90].into(), 100);
        search.absorb(&[batch(0..3, PLAIN), batch(3..6, PLAIN)].concat(), vec![], 999).unwrap();
        assert_eq!(search.next_fetch(), Some((90, FIRST_FETCH_BYTES)));
        search.absorb(&batch(95..100, PLAIN), vec![], 999).unwrap();
        assert_eq!(times(search), [Some(10), Some(20), Some(50), Some(950)]);
    }

    #[test]
    fn fetch_grows_until_a_batch_fits() {
        let mut search = Search::new([0].into(), 3);
        search.absorb(&batch(0..3, PLAIN)[..70], vec![], 999).unwrap();
        assert_eq!(search.next_fetch(), Some((0, FIRST_FETCH_BYTES * 8)));
    }

    #[test]
    fn markers_and_records_past_the_end_are_not_found() {
        let mut search = Search::new([3].into(), 4);
        search.absorb(&[batch(3..4, MARKER), batch(4..5, PLAIN)].concat(), vec![], 999).unwrap();
        assert_eq!(times(search), [None]);
    }

    #[test]
    fn aborted_records_are_passed_over_up_to_their_marker() {
        let log = [batch(0..2, IN_TRANSACTION), batch(2..3, MARKER), batch(3..4, IN_TRANSACTION)];
        let mut search = Search::new([1].into(), 5);
        search.absorb(&log.concat(), vec![Aborted { producer: 7, first_offset: 0 }], 999).unwrap();
        assert_eq!(times(search), [Some(30)]);
    }
}
