//! A request that names one thing twice is ambiguous, so Kafka refuses that thing, once.

use std::collections::BTreeMap;

use crate::controller::{Refusal, refuse};

/// The first of the items that share a key.
pub(super) struct Distinct<'a, T> {
    pub(super) item: &'a T,
    is_repeated: bool,
}

impl<'a, T> Distinct<'a, T> {
    /// One for each key in `items`, in their order.
    pub(super) fn by<K: Ord>(items: &'a [T], key: impl Fn(&'a T) -> K) -> Vec<Self> {
        let mut counts = BTreeMap::new();
        items.iter().for_each(|item| *counts.entry(key(item)).or_insert(0_usize) += 1);
        let first = |item| Some(Self { item, is_repeated: counts.remove(&key(item))? > 1 });
        items.iter().filter_map(first).collect()
    }

    /// The item, unless there were more like it.
    pub(super) fn only(&self, noun: &str) -> Result<&'a T, Refusal> {
        if self.is_repeated {
            refuse!(InvalidRequest, "The request names the same {noun} more than once.");
        }
        Ok(self.item)
    }
}
