//! The records of a group under the consumer protocol.
//!
//! What can be worked out from the cluster's metadata is not stored, and is skipped in Kafka's logs:
//! the topics that a pattern matches, and the hash of the subscribed topics.

use std::collections::{BTreeMap, BTreeSet};

use bytes::BufMut;
use klamm_protocol::{StrBytes, Uuid};

use crate::coordinator::{Reader, Writer};

const EPOCH_KEY: i16 = 3;
const PROFILE_KEY: i16 = 5;
const ASSIGNED_KEY: i16 = 6;
const TARGET_KEY: i16 = 7;
const PROGRESS_KEY: i16 = 8;
pub(super) const KEYS: [i16; 5] = [EPOCH_KEY, PROFILE_KEY, ASSIGNED_KEY, TARGET_KEY, PROGRESS_KEY];
const ASSIGNED_TIME_TAG: usize = 0;
const ASSIGNMENT_EPOCHS_TAG: usize = 0;

/// A topic's id and a number.
pub(in crate::group) type Partition = (Uuid, i32);
pub(in crate::group) type Partitions = BTreeSet<Partition>;

/// A new value for one part of a group, or with none its deletion. The last three name a member.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::group) enum Change {
    Epoch(Option<i32>),
    /// The epoch that the targets were made for, and the Unix time.
    Assigned(Option<(i32, i64)>),
    Profile(StrBytes, Option<Profile>),
    Target(StrBytes, Option<Partitions>),
    Progress(StrBytes, Option<Progress>),
}

/// What a member has said of itself.
#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::group) struct Profile {
    pub(in crate::group) instance_id: Option<StrBytes>,
    pub(in crate::group) rack: Option<StrBytes>,
    pub(in crate::group) client_id: StrBytes,
    pub(in crate::group) client_host: StrBytes,
    pub(in crate::group) topics: BTreeSet<StrBytes>,
    /// Empty if it has none.
    pub(in crate::group) pattern: StrBytes,
    pub(in crate::group) rebalance_timeout_ms: i32,
    pub(in crate::group) assignor: Option<StrBytes>,
}

/// How far a member has come towards its target.
#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::group) struct Progress {
    pub(in crate::group) epoch: i32,
    pub(in crate::group) previous_epoch: i32,
    pub(in crate::group) phase: Phase,
    /// What it may read, each with the epoch at which it got that.
    pub(in crate::group) assigned: BTreeMap<Partition, i32>,
    /// What it has been told to give up, likewise.
    pub(in crate::group) revoking: BTreeMap<Partition, i32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::group) enum Phase {
    #[default]
    Stable = 0,
    /// It must give up partitions before it moves to the next epoch.
    Revoking = 1,
    /// Others still hold some of its target.
    Waiting = 2,
}

/// The numbers of `partitions`, by topic.
pub(in crate::group) fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
) -> BTreeMap<Uuid, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions
        .into_iter()
        .for_each(|&(topic, number)| topics.entry(topic).or_default().push(number));
    topics
}

impl Change {
    pub(in crate::group) fn is_deletion(&self) -> bool {
        use Change::*;
        matches!(
            self,
            Epoch(None) | Assigned(None) | Profile(_, None) | Target(_, None) | Progress(_, None)
        )
    }

    pub(super) fn encode(&self, group: &str) -> Option<(Vec<u8>, Option<Vec<u8>>)> {
        let mut value = Writer::new(0);
        let (kind, member, written) = match self {
            Self::Epoch(epoch) => {
                (EPOCH_KEY, None, epoch.map(|epoch| write_epoch(epoch, None, &mut value)))
            }
            Self::Assigned(assigned) => {
                let write = |(epoch, unix_ms)| write_epoch(epoch, Some(unix_ms), &mut value);
                (ASSIGNED_KEY, None, assigned.map(write))
            }
            Self::Profile(id, None) => (PROFILE_KEY, Some(id), None),
            Self::Profile(id, Some(profile)) => {
                (PROFILE_KEY, Some(id), Some(profile.write(&mut value)?))
            }
            Self::Target(id, target) => {
                (TARGET_KEY, Some(id), target.as_ref().map(|t| write_target(t, &mut value)))
            }
            Self::Progress(id, progress) => {
                (PROGRESS_KEY, Some(id), progress.as_ref().map(|p| p.write(&mut value)))
            }
        };
        let mut key = Writer::new(kind);
        key.string(group)?;
        member.map_or(Some(()), |id| key.string(id))?;
        Some((key.out, written.map(|()| value.out)))
    }

    /// `key` has been read up to the end of the group's id.
    pub(super) fn decode(kind: i16, mut key: Reader<'_>, value: Option<&[u8]>) -> Option<Self> {
        Some(match kind {
            EPOCH_KEY => Self::Epoch(read(value, read_epoch)?),
            ASSIGNED_KEY => Self::Assigned(read(value, read_assigned)?),
            PROFILE_KEY => Self::Profile(key.string()?, read(value, Profile::read)?),
            TARGET_KEY => Self::Target(key.string()?, read(value, read_target)?),
            _ => Self::Progress(key.string()?, read(value, Progress::read)?),
        })
    }
}

impl Profile {
    fn write(&self, value: &mut Writer) -> Option<()> {
        value.compact_nullable_string(self.instance_id.as_deref())?;
        value.compact_nullable_string(self.rack.as_deref())?;
        value.compact_string(&self.client_id)?;
        value.compact_string(&self.client_host)?;
        value.varint(self.topics.len() + 1);
        self.topics.iter().try_for_each(|topic| value.compact_string(topic))?;
        value.compact_string(&self.pattern)?;
        value.out.put_i32(self.rebalance_timeout_ms);
        value.compact_nullable_string(self.assignor.as_deref())?;
        value.tags(&[]);
        Some(())
    }

    fn read(value: &mut Reader<'_>) -> Option<Self> {
        let profile = Self {
            instance_id: value.nullable_string()?,
            rack: value.nullable_string()?,
            client_id: value.string()?,
            client_host: value.string()?,
            topics: (0..value.length()?).map(|_| value.string()).collect::<Option<_>>()?,
            pattern: value.nullable_string()?.unwrap_or_default(),
            rebalance_timeout_ms: value.i32()?,
            assignor: value.nullable_string()?,
        };
        value.tags().map(|_| profile)
    }
}

impl Progress {
    /// The partitions that no other member may have.
    pub(in crate::group) fn held(&self) -> impl Iterator<Item = &Partition> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    fn write(&self, value: &mut Writer) {
        value.out.put_i32(self.epoch);
        value.out.put_i32(self.previous_epoch);
        value.out.put_i8(self.phase as i8);
        for partitions in [&self.assigned, &self.revoking] {
            write_topics(partitions.keys(), value, |topic, numbers, value| {
                let epochs: Vec<_> = numbers.iter().map(|&n| partitions[&(topic, n)]).collect();
                let mut field = Writer { out: Vec::new() };
                write_numbers(&epochs, &mut field);
                value.tags(&[(ASSIGNMENT_EPOCHS_TAG, &field.out)]);
            });
        }
        value.tags(&[]);
    }

    fn read(value: &mut Reader<'_>) -> Option<Self> {
        let (epoch, previous_epoch) = (value.i32()?, value.i32()?);
        // A phase of a later release is settled by the next step, as waiting is.
        let phase = match value.u8()? {
            0 => Phase::Stable,
            1 => Phase::Revoking,
            _ => Phase::Waiting,
        };
        let since = epoch.max(0);
        let (assigned, revoking) = (read_topics(value, since)?, read_topics(value, since)?);
        value.tags().map(|_| Self { epoch, previous_epoch, phase, assigned, revoking })
    }
}

fn write_epoch(epoch: i32, unix_ms: Option<i64>, value: &mut Writer) {
    value.out.put_i32(epoch);
    match unix_ms {
        Some(unix_ms) => value.tags(&[(ASSIGNED_TIME_TAG, &unix_ms.to_be_bytes())]),
        None => value.tags(&[]),
    }
}

fn write_target(target: &Partitions, value: &mut Writer) {
    write_topics(target, value, |_, _, value| value.tags(&[]));
    value.tags(&[]);
}

fn write_topics<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
    value: &mut Writer,
    write_tags: impl Fn(Uuid, &[i32], &mut Writer),
) {
    let topics = by_topic(partitions);
    value.varint(topics.len() + 1);
    for (topic, numbers) in topics {
        value.out.put_slice(topic.as_bytes());
        write_numbers(&numbers, value);
        write_tags(topic, &numbers, value);
    }
}

fn write_numbers(numbers: &[i32], value: &mut Writer) {
    value.varint(numbers.len() + 1);
    numbers.iter().for_each(|&number| value.out.put_i32(number));
}

/// `Some(None)` if there is no value, and `None` if it is malformed.
fn read<T>(
    value: Option<&[u8]>,
    read: impl FnOnce(&mut Reader<'_>) -> Option<T>,
) -> Option<Option<T>> {
    value.map_or(Some(None), |value| read(&mut Reader::versioned(value, 0)?).map(Some))
}

fn read_epoch(value: &mut Reader<'_>) -> Option<i32> {
    let epoch = value.i32()?;
    value.tags().map(|_| epoch)
}

fn read_assigned(value: &mut Reader<'_>) -> Option<(i32, i64)> {
    let epoch = value.i32()?;
    Some((epoch, value.tag(ASSIGNED_TIME_TAG)?.map_or(Some(0), |mut field| field.i64())?))
}

fn read_target(value: &mut Reader<'_>) -> Option<Partitions> {
    let target = read_topics(value, 0)?.into_keys().collect();
    value.tags().map(|_| target)
}

/// Partitions with the epochs at which they were assigned, which are `since` if none are stated.
fn read_topics(value: &mut Reader<'_>, since: i32) -> Option<BTreeMap<Partition, i32>> {
    let mut partitions = BTreeMap::new();
    for _ in 0..value.length()? {
        let (topic, numbers) = (value.uuid()?, read_numbers(value)?);
        let epochs =
            value.tag(ASSIGNMENT_EPOCHS_TAG)?.and_then(|mut field| read_numbers(&mut field));
        let epochs = epochs.into_iter().flatten().chain(std::iter::repeat(since));
        partitions.extend(numbers.into_iter().map(|number| (topic, number)).zip(epochs));
    }
    Some(partitions)
}

fn read_numbers(value: &mut Reader<'_>) -> Option<Vec<i32>> {
    (0..value.length()?).map(|_| value.i32()).collect()
}
