//! What an assignor knows of the topics that it shares out.

use std::collections::BTreeMap;
use std::sync::Arc;

/// The topics that a group subscribes to and that exist: their partitions, and where those are.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Topics(BTreeMap<Arc<str>, Vec<Vec<Arc<str>>>>);

impl Topics {
    /// Adds a topic. `racks` has an item for each partition: the racks of its replicas, if known.
    pub fn insert(
        &mut self,
        topic: impl Into<Arc<str>>,
        racks: impl IntoIterator<Item: IntoIterator<Item: Into<Arc<str>>>>,
    ) {
        let partitions = racks.into_iter().map(|racks| {
            let mut racks: Vec<_> = racks.into_iter().map(Into::into).collect();
            racks.sort_unstable();
            racks.dedup();
            racks
        });
        self.0.insert(topic.into(), partitions.collect());
    }

    /// Each topic's name and partition count, in order of name.
    pub fn partition_counts(&self) -> impl Iterator<Item = (&Arc<str>, i32)> {
        self.iter().map(|(name, partitions)| (name, partitions.len() as i32))
    }

    /// The racks that hold a replica of a partition, in order. Brokers may state none.
    pub fn racks(&self, topic: &str, partition: i32) -> &[Arc<str>] {
        let found = || self.0.get(topic)?.get(usize::try_from(partition).ok()?);
        found().map_or(&[], Vec::as_slice)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &[Vec<Arc<str>>])> {
        self.0.iter().map(|(name, partitions)| (name, partitions.as_slice()))
    }
}

/// From names and partition counts, with no racks.
impl<N: Into<Arc<str>>> FromIterator<(N, i32)> for Topics {
    fn from_iter<I: IntoIterator<Item = (N, i32)>>(counts: I) -> Self {
        let topic = |(name, count): (N, i32)| (name.into(), (0..count).map(|_| vec![]).collect());
        Self(counts.into_iter().map(topic).collect())
    }
}
