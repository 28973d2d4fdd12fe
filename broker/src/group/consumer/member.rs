//! One member of a consumer group, and its next step towards its target.

use std::collections::{BTreeMap, BTreeSet};

use klamm_protocol::StrBytes;
use regex::{Regex, RegexBuilder};

use crate::group::record::{Partition, Partitions, Phase, Profile, Progress};

/// Bounds the memory of one member's pattern, and with it the time to match a name.
const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Member {
    pub(super) id: StrBytes,
    pub(super) profile: Profile,
    /// The profile's pattern, compiled.
    regex: Option<Regex>,
    /// What it is to have at the group's assignment epoch.
    pub(super) target: Partitions,
    pub(super) progress: Progress,
}

impl Member {
    pub(super) fn new(id: StrBytes) -> Self {
        let (profile, target, progress) = Default::default();
        Self { id, profile, regex: None, target, progress }
    }

    pub(super) fn set_profile(&mut self, profile: Profile) {
        if profile.pattern != self.profile.pattern {
            // One that is too large for this broker can come only from Kafka's log.
            self.regex = compile(&profile.pattern).ok().filter(|_| !profile.pattern.is_empty());
        }
        self.profile = profile;
    }

    pub(super) fn subscribes_to(&self, topic: &StrBytes) -> bool {
        self.profile.topics.contains(topic)
            || self.regex.as_ref().is_some_and(|r| r.is_match(topic))
    }

    pub(super) fn is_reconciled_to(&self, epoch: i32) -> bool {
        self.progress.phase == Phase::Stable && self.progress.epoch == epoch
    }
}

/// As in Kafka, a pattern must match a whole name.
pub(super) fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    let build = |text: &str| RegexBuilder::new(text).size_limit(MAX_COMPILED_PATTERN_BYTES).build();
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$")))
}

/// Where a member stands once it has been told of `target`, which is that of `epoch`.
///
/// `owned` is what the member says that it has, if it says. It keeps its epoch until it has let go
/// of all that it must, and then gets those of the target's partitions that nobody else holds.
pub(super) fn reconcile(
    current: &Progress,
    (epoch, target): (i32, &Partitions),
    owned: Option<&Partitions>,
    is_held: impl Fn(&Partition) -> bool,
) -> Progress {
    let owns_any = |partitions: &BTreeMap<Partition, i32>| {
        partitions.keys().any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
    };
    if owns_any(&current.revoking) {
        return current.clone();
    }
    let (mut assigned, revoking) =
        current.assigned.iter().partition(|(partition, _)| target.contains(partition));
    let previous_epoch = current.epoch;
    if owns_any(&revoking) {
        let phase = Phase::Revoking;
        return Progress { epoch: current.epoch, previous_epoch, phase, assigned, revoking };
    }
    let own: BTreeSet<_> = current.held().collect();
    for partition in target.iter().filter(|p| own.contains(p) || !is_held(p)) {
        assigned.entry(*partition).or_insert(epoch);
    }
    let phase = if assigned.len() == target.len() { Phase::Stable } else { Phase::Waiting };
    Progress { epoch, previous_epoch, phase, assigned, revoking: BTreeMap::new() }
}
