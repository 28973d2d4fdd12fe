//! The records that every producer writes, made beforehand so that making them is not measured.

use crate::Tally;

/// The length of every key.
pub const KEY_SIZE: usize = 16;

/// Keys and values of fixed sizes, end to end. A pass goes round them as often as it needs.
#[derive(Debug)]
pub struct Dataset {
    bytes: Vec<u8>,
    value_size: usize,
}

impl Dataset {
    /// Wraps the content of a dataset file.
    pub fn new(bytes: Vec<u8>, value_size: usize) -> Self {
        Self { bytes, value_size }
    }

    /// The first `count` keys and values.
    pub fn records(&self, count: u64) -> impl Iterator<Item = (&[u8], &[u8])> {
        let records = self.bytes.chunks_exact(KEY_SIZE + self.value_size);
        records.cycle().take(count as usize).map(|record| record.split_at(KEY_SIZE))
    }

    /// What a consumer must find once the first `count` records have been written.
    pub fn tally(&self, count: u64, partitions: u32) -> Tally {
        let mut tally = Tally::default();
        for (key, value) in self.records(count) {
            tally.add(partition_of(key, partitions), key, value);
        }
        tally
    }
}

/// Where Java's client puts a key: by its 32-bit MurmurHash2, without the sign bit.
#[inline]
pub fn partition_of(key: &[u8], partitions: u32) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const M: u32 = 0x5bd1_e995;

    let (words, rest) = key.as_chunks();
    let mut hash = SEED ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (word ^ word >> 24).wrapping_mul(M);
    }
    if !rest.is_empty() {
        let word = rest.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ word).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    ((hash ^ hash >> 15) & 0x7fff_ffff) % partitions
}
