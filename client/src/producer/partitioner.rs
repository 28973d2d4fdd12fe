//! Chooses the partition of a record that names none.

use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::cluster::TopicMetadata;

/// A rule for placing records. It is asked once per record, after serializing.
pub trait Partitioner: Debug + Send + Sync + 'static {
    /// The record's partition, or `None` if any will do. Such records fill one batch for one
    /// partition that has a leader, and then move on to the next.
    fn partition(
        &self,
        topic: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        partitions: &Partitions,
    ) -> Option<i32>;
}

/// The partitions of a topic, as a [`Partitioner`] sees them.
#[derive(Debug)]
pub struct Partitions {
    count: i32,
    available: Vec<i32>,
    turn: AtomicUsize,
}

impl Partitions {
    pub(super) fn new(topic: &TopicMetadata, first_turn: usize) -> Self {
        let count = topic.partition_count();
        let has_leader = |&partition: &i32| topic.partitions[partition as usize].leader.is_some();
        let mut available: Vec<_> = (0..count).filter(has_leader).collect();
        if available.is_empty() {
            available.extend(0..count);
        }
        Self { count, available, turn: AtomicUsize::new(first_turn) }
    }

    /// How many there are: at least one.
    #[inline]
    pub fn count(&self) -> i32 {
        self.count
    }

    /// Those that have a leader, or all of them if none has.
    pub fn available(&self) -> &[i32] {
        &self.available
    }

    /// The next of the [`available`](Self::available) ones, in rotation.
    #[inline]
    pub fn next_in_turn(&self) -> i32 {
        self.at_turn(self.turn.fetch_add(1, Ordering::Relaxed).wrapping_add(1))
    }

    /// The one whose turn it is now.
    #[inline]
    pub(super) fn current(&self) -> i32 {
        self.at_turn(self.turn.load(Ordering::Relaxed))
    }

    #[inline]
    fn at_turn(&self, turn: usize) -> i32 {
        self.available[turn % self.available.len()]
    }
}

/// Places keys as Java's client does. This is the default.
#[derive(Debug, Clone, Copy, Default)]
pub struct Murmur2;

impl Partitioner for Murmur2 {
    fn partition(
        &self,
        _: &str,
        key: Option<&[u8]>,
        _: Option<&[u8]>,
        partitions: &Partitions,
    ) -> Option<i32> {
        Some((murmur2(key?) & i32::MAX) % partitions.count())
    }
}

/// Places keys as librdkafka does by default. An empty key counts as none.
#[derive(Debug, Clone, Copy, Default)]
pub struct Crc32;

impl Partitioner for Crc32 {
    fn partition(
        &self,
        _: &str,
        key: Option<&[u8]>,
        _: Option<&[u8]>,
        partitions: &Partitions,
    ) -> Option<i32> {
        let sum = crc_fast::crc32_iso_hdlc(key.filter(|key| !key.is_empty())?);
        Some((sum % partitions.count().cast_unsigned()).cast_signed())
    }
}

/// Deals records out evenly, whatever their keys.
#[derive(Debug, Clone, Copy, Default)]
pub struct RoundRobin;

impl Partitioner for RoundRobin {
    fn partition(
        &self,
        _: &str,
        _: Option<&[u8]>,
        _: Option<&[u8]>,
        partitions: &Partitions,
    ) -> Option<i32> {
        Some(partitions.next_in_turn())
    }
}

/// MurmurHash2 with Kafka's seed.
fn murmur2(key: &[u8]) -> i32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX)
    });
    if !tail.is_empty() {
        let tail = tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ tail).wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    (hash ^ (hash >> 15)).cast_signed()
}
