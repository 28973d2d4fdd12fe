//! A count and a checksum of records, cheap enough to keep inside the measured loop.

use serde::{Deserialize, Serialize};

/// Depends on each record's key, value and partition, and not on the order of records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// How many records were added.
    pub records: u64,
    /// Their checksum.
    pub checksum: u64,
}

impl Tally {
    /// Adds a record. The product ties the value and the partition to the key.
    #[inline]
    pub fn add(&mut self, partition: u32, key: &[u8], value: &[u8]) {
        let odd_key = sum(key) << 1 | 1;
        let placed_value = sum(value).wrapping_add(partition.into());
        self.checksum = self.checksum.wrapping_add(odd_key.wrapping_mul(placed_value));
        self.records += 1;
    }
}

/// The length, plus each little-endian word, plus each byte left over.
#[inline]
fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|word| u64::from_le_bytes(*word));
    let rest = rest.iter().map(|byte| u64::from(*byte));
    words.chain(rest).fold(bytes.len() as u64, u64::wrapping_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(records: [(u32, &str, &str); 2]) -> Tally {
        let mut tally = Tally::default();
        for (partition, key, value) in records {
            tally.add(partition, key.as_bytes(), value.as_bytes());
        }
        tally
    }

    #[test]
    fn only_the_order_of_records_goes_unnoticed() {
        let right = tally([(0, "a", "first value"), (1, "b", "second value")]);
        assert_eq!(right, tally([(1, "b", "second value"), (0, "a", "first value")]));
        assert_ne!(right, tally([(1, "a", "first value"), (0, "b", "second value")]));
        assert_ne!(right, tally([(0, "a", "second value"), (1, "b", "first value")]));
        assert_ne!(right, tally([(0, "a", "first valuf"), (1, "b", "second value")]));
        assert_ne!(right, tally([(0, "a", "first value"), (0, "a", "first value")]));
    }
}
