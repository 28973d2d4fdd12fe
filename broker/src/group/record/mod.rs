//! The records of `__consumer_offsets`, in Kafka's formats. A key starts with its kind and a value
//! with its version; a record with no value deletes its key.

mod consumer;

use bytes::{Buf, BufMut, Bytes};
use klamm_protocol::{StrBytes, Uuid};

use crate::coordinator::{MalformedRecord, Reader, Storable, Writer};
pub(super) use consumer::{Change, Partition, Partitions, Phase, Profile, Progress, by_topic};

const LEGACY_OFFSET_KEY: i16 = 0;
const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
/// From this version on, lengths are varints and structs end in tagged fields. Later versions only
/// add tags.
const FLEXIBLE: i16 = 4;
const TOPIC_ID_TAG: usize = 0;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Record {
    Offset { group: StrBytes, topic: StrBytes, partition: i32, value: Option<Committed> },
    Group { group: StrBytes, value: Option<StoredGroup> },
    Consumer { group: StrBytes, change: Change },
}

/// A group's position in one partition.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Committed {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: StrBytes,
    /// Nil in a record of a version that has no place for it.
    pub(crate) topic_id: Uuid,
    pub(super) commit_ms: i64,
    /// Only old clients ask for a retention of their own.
    pub(super) expire_ms: Option<i64>,
}

/// A classic group at the end of a rebalance.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct StoredGroup {
    pub(super) protocol_type: StrBytes,
    pub(super) generation: i32,
    pub(super) protocol: Option<StrBytes>,
    pub(super) leader: Option<StrBytes>,
    pub(super) since_ms: i64,
    pub(super) members: Vec<StoredMember>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct StoredMember {
    pub(super) id: StrBytes,
    pub(super) instance_id: Option<StrBytes>,
    pub(super) client_id: StrBytes,
    pub(super) client_host: StrBytes,
    pub(super) rebalance_timeout_ms: i32,
    pub(super) session_timeout_ms: i32,
    pub(super) subscription: Bytes,
    pub(super) assignment: Bytes,
}

impl Storable for Record {
    fn subject(&self) -> &str {
        let (Self::Offset { group, .. } | Self::Group { group, .. } | Self::Consumer { group, .. }) =
            self;
        group
    }

    fn encode(&self) -> Option<(Vec<u8>, Option<Vec<u8>>)> {
        let mut key;
        let value = match self {
            Self::Offset { group, topic, partition, value } => {
                key = Writer::new(OFFSET_KEY);
                key.string(group)?;
                key.string(topic)?;
                key.out.put_i32(*partition);
                value.as_ref().map(Committed::encode)
            }
            Self::Group { group, value } => {
                key = Writer::new(GROUP_KEY);
                key.string(group)?;
                value.as_ref().map(StoredGroup::encode)
            }
            Self::Consumer { group, change } => return change.encode(group),
        };
        Some((key.out, if let Some(value) = value { Some(value?) } else { None }))
    }
}

impl Record {
    /// Gives `None` for the kinds of record that this broker has no use for.
    pub(super) fn decode(
        mut key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<Option<Self>, MalformedRecord> {
        let kind = key.try_get_i16().map_err(|_| MalformedRecord)?;
        let key = Reader::key(key);
        let record = match kind {
            LEGACY_OFFSET_KEY | OFFSET_KEY => Self::decode_offset(key, value),
            GROUP_KEY => Self::decode_group(key, value),
            _ if consumer::KEYS.contains(&kind) => Self::decode_consumer(kind, key, value),
            _ => return Ok(None),
        };
        record.map(Some).ok_or(MalformedRecord)
    }

    fn decode_offset(mut key: Reader<'_>, value: Option<&[u8]>) -> Option<Self> {
        let value = if let Some(value) = value { Some(Committed::decode(value)?) } else { None };
        Some(Self::Offset {
            group: key.string()?,
            topic: key.string()?,
            partition: key.i32()?,
            value,
        })
    }

    fn decode_consumer(kind: i16, mut key: Reader<'_>, value: Option<&[u8]>) -> Option<Self> {
        Some(Self::Consumer { group: key.string()?, change: Change::decode(kind, key, value)? })
    }

    fn decode_group(mut key: Reader<'_>, value: Option<&[u8]>) -> Option<Self> {
        let value = if let Some(value) = value { Some(StoredGroup::decode(value)?) } else { None };
        Some(Self::Group { group: key.string()?, value })
    }
}

impl Committed {
    fn encode(&self) -> Option<Vec<u8>> {
        // Only version 1 has a place for the time of expiry.
        let mut value = Writer::new(if self.expire_ms.is_some() { 1 } else { FLEXIBLE });
        value.out.put_i64(self.offset);
        if let Some(expire_ms) = self.expire_ms {
            value.string(&self.metadata)?;
            value.out.put_i64(self.commit_ms);
            value.out.put_i64(expire_ms);
        } else {
            value.out.put_i32(self.leader_epoch);
            value.compact_string(&self.metadata)?;
            value.out.put_i64(self.commit_ms);
            value.tags(&[(TOPIC_ID_TAG, self.topic_id.as_bytes())]);
        }
        Some(value.out)
    }

    fn decode(value: &[u8]) -> Option<Self> {
        let mut value = Reader::versioned(value, FLEXIBLE)?;
        Some(Self {
            offset: value.i64()?,
            leader_epoch: if value.version >= 3 { value.i32()? } else { -1 },
            metadata: value.string()?,
            commit_ms: value.i64()?,
            expire_ms: if value.version == 1 {
                Some(value.i64()?).filter(|&ms| ms != -1)
            } else {
                None
            },
            topic_id: match value.tags()?.iter().find(|&&(tag, _)| tag == TOPIC_ID_TAG) {
                Some((_, id)) => Uuid::from_slice(id).ok()?,
                None => Uuid::nil(),
            },
        })
    }
}

impl StoredGroup {
    fn encode(&self) -> Option<Vec<u8>> {
        let mut value = Writer::new(3);
        value.string(&self.protocol_type)?;
        value.out.put_i32(self.generation);
        value.nullable_string(self.protocol.as_deref())?;
        value.nullable_string(self.leader.as_deref())?;
        value.out.put_i64(self.since_ms);
        value.out.put_i32(self.members.len().try_into().ok()?);
        for member in &self.members {
            value.string(&member.id)?;
            value.nullable_string(member.instance_id.as_deref())?;
            value.string(&member.client_id)?;
            value.string(&member.client_host)?;
            value.out.put_i32(member.rebalance_timeout_ms);
            value.out.put_i32(member.session_timeout_ms);
            value.bytes(&member.subscription)?;
            value.bytes(&member.assignment)?;
        }
        Some(value.out)
    }

    fn decode(value: &[u8]) -> Option<Self> {
        let mut value = Reader::versioned(value, FLEXIBLE)?;
        Some(Self {
            protocol_type: value.string()?,
            generation: value.i32()?,
            protocol: value.nullable_string()?,
            leader: value.nullable_string()?,
            since_ms: if value.version >= 2 { value.i64()? } else { -1 },
            members: (0..value.length()?)
                .map(|_| StoredMember::decode(&mut value))
                .collect::<Option<_>>()?,
        })
    }
}

impl StoredMember {
    fn decode(value: &mut Reader<'_>) -> Option<Self> {
        let mut member = Self {
            id: value.string()?,
            instance_id: if value.version >= 3 { value.nullable_string()? } else { None },
            client_id: value.string()?,
            client_host: value.string()?,
            rebalance_timeout_ms: if value.version >= 1 { value.i32()? } else { -1 },
            session_timeout_ms: value.i32()?,
            subscription: value.bytes()?,
            assignment: value.bytes()?,
        };
        value.tags()?;
        if member.rebalance_timeout_ms == -1 {
            member.rebalance_timeout_ms = member.session_timeout_ms;
        }
        Some(member)
    }
}
