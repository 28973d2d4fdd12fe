//! The transactions that hold back a partition's last stable offset, and the index entries of those
//! that were aborted.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use klamm_protocol::records::Marker;

use super::index::Entry;

#[derive(Debug, Default)]
pub(super) struct Transactions {
    /// The first offset of each open one, by producer id.
    open: BTreeMap<i64, i64>,
    /// By first offset, the open ones and those whose marker may be past the high watermark, with
    /// the offset of that marker.
    unsettled: BTreeMap<i64, Option<i64>>,
}

impl Transactions {
    /// Where the producer's open transaction starts.
    pub(super) fn start_of(&self, producer_id: i64) -> Option<i64> {
        self.open.get(&producer_id).copied()
    }

    /// Takes in a transactional batch.
    pub(super) fn extend(&mut self, producer_id: i64, offset: i64) {
        if *self.open.entry(producer_id).or_insert(offset) == offset {
            self.unsettled.insert(offset, None);
        }
    }

    /// Takes in a marker, and gives the index entry for the records that it aborts.
    pub(super) fn end(
        &mut self,
        producer_id: i64,
        outcome: Marker,
        offset: i64,
    ) -> Option<Aborted> {
        let first_offset = self.open.remove(&producer_id)?;
        self.unsettled.insert(first_offset, Some(offset));
        (outcome == Marker::Abort).then(|| {
            let earliest_open = self.unsettled.iter().find(|(_, marker)| marker.is_none());
            let last_stable = earliest_open.map_or(offset + 1, |(&first, _)| first);
            Aborted { producer_id, first_offset, last_offset: offset, last_stable }
        })
    }

    /// The last stable offset under `high_watermark`, which must never fall.
    pub(super) fn settle(&mut self, high_watermark: i64) -> i64 {
        while let Some(earliest) = self.unsettled.first_entry() {
            match earliest.get() {
                Some(marker) if *marker < high_watermark => earliest.remove(),
                _ => return high_watermark.min(*earliest.key()),
            };
        }
        high_watermark
    }
}

/// An entry of a `.txnindex`, which belongs to the segment that holds the marker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Aborted {
    pub(crate) producer_id: i64,
    pub(crate) first_offset: i64,
    /// The marker's.
    pub(super) last_offset: i64,
    /// No transaction with a later marker starts before this offset.
    pub(super) last_stable: i64,
}

impl Entry for Aborted {
    const SIZE: usize = 34;
    const OPTIONAL: bool = true;

    fn encode(&self, out: &mut Vec<u8>) {
        let version = 0;
        out.put_i16(version);
        for field in [self.producer_id, self.first_offset, self.last_offset, self.last_stable] {
            out.put_i64(field);
        }
    }

    fn decode(mut bytes: &[u8]) -> Self {
        let _version = bytes.get_i16();
        Self {
            producer_id: bytes.get_i64(),
            first_offset: bytes.get_i64(),
            last_offset: bytes.get_i64(),
            last_stable: bytes.get_i64(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transaction_is_unstable_until_the_high_watermark_passes_its_marker() {
        let mut transactions = Transactions::default();
        for (producer_id, offset) in [(1, 2), (2, 3), (1, 4)] {
            transactions.extend(producer_id, offset);
        }
        assert_eq!([1, 5].map(|watermark| transactions.settle(watermark)), [1, 2]);

        assert_eq!(transactions.end(1, Marker::Commit, 5), None);
        assert_eq!([5, 6].map(|watermark| transactions.settle(watermark)), [2, 3]);

        let aborted = Aborted { producer_id: 2, first_offset: 3, last_offset: 6, last_stable: 7 };
        assert_eq!(transactions.end(2, Marker::Abort, 6), Some(aborted));
        assert_eq!(transactions.end(2, Marker::Abort, 7), None);
        assert_eq!(transactions.settle(8), 8);
    }
}
