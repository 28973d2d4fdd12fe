//! Which topics a consumer wants, and which of them exist.

use std::collections::BTreeSet;
use std::sync::Arc;

use regex::Regex;

use crate::cluster::{Cluster, Lookup, TopicResults};
use crate::error::{Error, ErrorKind, Result};
use crate::group::PartitionCounts;

#[derive(Debug, Clone)]
pub(super) enum Subscription {
    Topics(BTreeSet<Arc<str>>),
    Pattern { regex: Regex, exclude_internal: bool },
}

impl Subscription {
    pub(super) fn topics(topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let topics: BTreeSet<_> = topics.into_iter().map(|topic| topic.as_ref().into()).collect();
        if topics.is_empty() {
            return Err(Error::new(ErrorKind::Usage, "a subscription needs at least one topic"));
        }
        Ok(Self::Topics(topics))
    }

    /// As in Java, the pattern must match a whole name.
    pub(super) fn pattern(pattern: &str, exclude_internal: bool) -> Result<Self> {
        let regex = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        let invalid = |cause| {
            Error::new(ErrorKind::Usage, format!("{pattern:?} is not a valid pattern: {cause}"))
        };
        Ok(Self::Pattern { regex: regex.map_err(invalid)?, exclude_internal })
    }

    /// The partitions that there are to begin with. A named topic must exist.
    pub(super) async fn first_counts(&self, cluster: &Cluster) -> Result<PartitionCounts> {
        match self {
            Self::Topics(topics) => {
                cluster.partition_counts(topics.iter().cloned().collect()).await
            }
            Self::Pattern { .. } => {
                Ok(self.select(&cluster.topics(&Lookup::All).await?, &PartitionCounts::new()))
            }
        }
    }

    /// What to ask brokers, in order to hear of `others` too.
    pub(super) fn lookup<'a>(&'a self, others: impl Iterator<Item = &'a Arc<str>>) -> Lookup {
        match self {
            Self::Topics(topics) => Lookup::Existing(
                topics.iter().chain(others).collect::<BTreeSet<_>>().into_iter().cloned().collect(),
            ),
            Self::Pattern { .. } => Lookup::All,
        }
    }

    /// The subscribed topics among those `found`, given what was known `before`.
    pub(super) fn select(&self, found: &TopicResults, before: &PartitionCounts) -> PartitionCounts {
        let names = found.iter().filter(|(name, topic)| match self {
            Self::Topics(topics) => topics.contains(*name),
            Self::Pattern { regex, exclude_internal } => {
                regex.is_match(name)
                    && !(*exclude_internal && topic.as_ref().is_ok_and(|topic| topic.internal))
            }
        });
        let counts = names.map(|(name, _)| {
            (name.clone(), count(found, name).or(before.get(name).copied()).unwrap_or(0))
        });
        counts.collect()
    }
}

/// A topic's partitions: 0 if it can't be read, and `None` if the broker could not tell for now.
pub(super) fn count(found: &TopicResults, topic: &str) -> Option<i32> {
    match found.get(topic) {
        Some(Ok(topic)) => Some(topic.partition_count()),
        Some(Err(error)) if error.is_retriable() => None,
        _ => Some(0),
    }
}
