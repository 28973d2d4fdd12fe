//! The consumer protocol: what members put inside JoinGroup and SyncGroup for one another.
//!
//! Each version only adds fields at the end, so a newer one is read as the newest that is known.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use klamm_protocol::frame::{self, CodecError};
use klamm_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName,
    consumer_protocol_assignment as assignment, consumer_protocol_subscription as subscription,
};
use klamm_protocol::{Decodable, Encodable, StrBytes};

use super::{Member, NO_GENERATION};
use crate::TopicPartition;

const VERSION: i16 = 3;
/// Room for some four million partitions in one member's list.
const STRUCTURE_BYTES: usize = 16 << 20;

pub(crate) fn encode_subscription(member: &Member) -> Result<Bytes, CodecError> {
    // The coordinator compares these bytes to tell whether a member has changed.
    let mut topics: Vec<_> = member.topics.iter().map(|topic| text(topic)).collect();
    topics.sort_unstable();
    let owned = by_topic(&member.owned, |topic, numbers| {
        subscription::TopicPartition::default().with_topic(topic).with_partitions(numbers)
    });
    encode(
        &ConsumerProtocolSubscription::default()
            .with_topics(topics)
            .with_user_data(member.user_data.clone())
            .with_owned_partitions(owned)
            .with_generation_id(member.generation)
            .with_rack_id(member.rack.as_deref().map(text)),
    )
}

pub(crate) fn decode_subscription(
    id: String,
    instance_id: Option<String>,
    bytes: Bytes,
) -> Result<Member, CodecError> {
    let subscription: ConsumerProtocolSubscription = decode(bytes)?;
    let owned = subscription.owned_partitions.iter();
    Ok(Member {
        id,
        instance_id,
        topics: subscription.topics.iter().map(|topic| topic.as_str().into()).collect(),
        owned: owned.flat_map(|entry| partitions(&entry.topic, &entry.partitions)).collect(),
        generation: subscription.generation_id,
        rack: subscription.rack_id.filter(|rack| !rack.is_empty()).map(|rack| rack.to_string()),
        user_data: subscription.user_data,
    })
}

pub(crate) fn encode_assignment(partitions: &[TopicPartition]) -> Result<Bytes, CodecError> {
    let assigned = by_topic(partitions, assigned_topic);
    encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(assigned))
}

pub(crate) fn decode_assignment(bytes: Bytes) -> Result<Vec<TopicPartition>, CodecError> {
    let assignment: ConsumerProtocolAssignment = decode(bytes)?;
    let assigned = assignment.assigned_partitions.iter();
    Ok(assigned.flat_map(|entry| partitions(&entry.topic, &entry.partitions)).collect())
}

/// The sticky assignor's user data: a member's last assignment, then its generation.
pub(super) fn encode_sticky_data(
    last: &[TopicPartition],
    generation: i32,
) -> Result<Bytes, CodecError> {
    let topics = by_topic(last, assigned_topic);
    let mut bytes = Vec::new();
    bytes.put_i32(topics.len().try_into().map_err(CodecError::new)?);
    for topic in topics {
        topic.encode(&mut bytes, VERSION).map_err(CodecError::new)?;
    }
    bytes.put_i32(generation);
    Ok(bytes.into())
}

/// Reads the sticky assignor's user data, whose first form had no generation.
pub(super) fn decode_sticky_data(mut bytes: Bytes) -> Option<(Vec<TopicPartition>, i32)> {
    let mut last = Vec::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let entry: assignment::TopicPartition =
            frame::decode(&mut bytes, VERSION, STRUCTURE_BYTES).ok()?;
        last.extend(partitions(&entry.topic, &entry.partitions));
    }
    Some((last, bytes.try_get_i32().unwrap_or(NO_GENERATION)))
}

fn encode(message: &impl Encodable) -> Result<Bytes, CodecError> {
    let mut bytes = VERSION.to_be_bytes().to_vec();
    message.encode(&mut bytes, VERSION).map_err(CodecError::new)?;
    Ok(bytes.into())
}

fn decode<M: Decodable + Default>(mut bytes: Bytes) -> Result<M, CodecError> {
    // This is what a coordinator gives a member that the leader left out.
    if bytes.is_empty() {
        return Ok(M::default());
    }
    let version = bytes.try_get_i16().map_err(CodecError::new)?.min(VERSION);
    frame::decode(&mut bytes.clone(), version, STRUCTURE_BYTES).or_else(|error| {
        // Some clients state a version and write an older one.
        let whole = |older| {
            let mut rest = bytes.clone();
            frame::decode(&mut rest, older, STRUCTURE_BYTES).ok().filter(|_| rest.is_empty())
        };
        (0..version).rev().find_map(whole).ok_or(error)
    })
}

/// One `entry` for each topic among `partitions`, all in order.
fn by_topic<T>(partitions: &[TopicPartition], entry: impl Fn(TopicName, Vec<i32>) -> T) -> Vec<T> {
    let mut sorted: Vec<_> = partitions.iter().collect();
    sorted.sort_unstable();
    let topics = sorted.chunk_by(|a, b| a.topic == b.topic);
    let numbers = |run: &[&TopicPartition]| run.iter().map(|p| p.partition).collect();
    topics.map(|run| entry(TopicName(text(&run[0].topic)), numbers(run))).collect()
}

fn assigned_topic(topic: TopicName, numbers: Vec<i32>) -> assignment::TopicPartition {
    assignment::TopicPartition::default().with_topic(topic).with_partitions(numbers)
}

fn partitions(topic: &str, numbers: &[i32]) -> impl Iterator<Item = TopicPartition> {
    let topic = Arc::<str>::from(topic);
    numbers.iter().map(move |&number| TopicPartition::new(topic.clone(), number))
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::assignor::tests::seeded;

    fn subscription(bytes: &[u8]) -> Result<Member, CodecError> {
        decode_subscription("m".into(), None, Bytes::copy_from_slice(bytes))
    }

    fn owner() -> Member {
        Member {
            owned: vec![TopicPartition::new("a", 1), TopicPartition::new("a", 2)],
            generation: 7,
            rack: Some("r".into()),
            user_data: Some(Bytes::from_static(b"u")),
            ..Member::new("m", ["a", "b"])
        }
    }

    const TOPICS_AND_DATA: &[u8] = b"\0\0\0\x02\0\x01a\0\x01b\0\0\0\x01u";
    const PARTITIONS: &[u8] = b"\0\0\0\x01\0\x01a\0\0\0\x02\0\0\0\x01\0\0\0\x02";
    const GENERATION: &[u8] = b"\0\0\0\x07";

    #[test]
    fn subscription_has_kafkas_layout_whatever_its_order() {
        let bytes = [b"\0\x03", TOPICS_AND_DATA, PARTITIONS, GENERATION, b"\0\x01r"].concat();
        let mut shuffled = owner();
        shuffled.topics.reverse();
        shuffled.owned.reverse();
        assert_eq!(encode_subscription(&shuffled).unwrap(), bytes);
        assert_eq!(subscription(&bytes).unwrap(), owner());
    }

    #[test]
    fn assignment_and_sticky_data_have_kafkas_layout() {
        let owned = owner().owned;
        let bytes = [b"\0\x03", PARTITIONS, b"\xff\xff\xff\xff"].concat();
        assert_eq!(encode_assignment(&owned).unwrap(), bytes);
        assert_eq!(decode_assignment(bytes.into()).unwrap(), owned);

        let bytes = [PARTITIONS, GENERATION].concat();
        assert_eq!(encode_sticky_data(&owned, 7).unwrap(), bytes);
        assert_eq!(decode_sticky_data(bytes.into()), Some((owned.clone(), 7)));
        assert_eq!(decode_sticky_data(PARTITIONS.into()), Some((owned, NO_GENERATION)));
    }

    #[test]
    fn newer_version_is_read_as_far_as_it_is_known() {
        let bytes = [b"\0\x09", TOPICS_AND_DATA, PARTITIONS, GENERATION, b"\0\x01rmore"].concat();
        assert_eq!(subscription(&bytes).unwrap(), owner());
    }

    #[test]
    fn older_version_is_read_even_under_a_newer_number() {
        let expected = Member { user_data: owner().user_data, ..Member::new("m", ["a", "b"]) };
        for version in [b"\0\0", b"\0\x01"] {
            assert_eq!(subscription(&[version, TOPICS_AND_DATA].concat()).unwrap(), expected);
        }
    }

    #[test]
    fn empty_bytes_hold_nothing_and_a_fragment_is_an_error() {
        assert!(subscription(b"").unwrap().topics.is_empty());
        assert!(decode_assignment(Bytes::new()).unwrap().is_empty());
        for bytes in [&b"\0"[..], b"\xff\xff\0\0\0\0\0\0\0\0", b"\0\0\x7f\xff\xff\xff"] {
            assert!(subscription(bytes).is_err());
            assert!(decode_assignment(bytes.into()).is_err());
        }
        assert!(subscription(&[b"\0\x01", TOPICS_AND_DATA, &PARTITIONS[..9]].concat()).is_err());
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn damaged_subscription_is_refused_or_survives_a_round_trip(at: usize, byte: u8) {
            let mut bytes = encode_subscription(&owner()).unwrap().to_vec();
            let at = at % bytes.len();
            bytes[at] = byte;
            if let Ok(member) = subscription(&bytes) {
                let again = encode_subscription(&member).unwrap();
                prop_assert_eq!(encode_subscription(&subscription(&again).unwrap()).unwrap(), again);
            }
        }
    }
}
