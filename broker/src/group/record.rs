//! The records of `__consumer_offsets`, in Kafka's formats. A key starts with its kind and a value
//! with its version; a record with no value deletes its key.

use bytes::{Buf, BufMut, Bytes};
use klamm_protocol::{StrBytes, Uuid};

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

#[derive(Debug, thiserror::Error)]
#[error("a record is not in the format that its key names")]
pub(super) struct MalformedRecord;

impl Record {
    pub(super) fn group_id(&self) -> &StrBytes {
        let (Self::Offset { group, .. } | Self::Group { group, .. }) = self;
        group
    }

    /// The key and the value, unless a string is too long for the format.
    pub(super) fn encode(&self) -> Option<(Vec<u8>, Option<Vec<u8>>)> {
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
        };
        Some((key.out, if let Some(value) = value { Some(value?) } else { None }))
    }

    /// Gives `None` for the kinds of record that other group protocols write.
    pub(super) fn decode(
        mut key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<Option<Self>, MalformedRecord> {
        let kind = key.try_get_i16().map_err(|_| MalformedRecord)?;
        let key = Reader { rest: key, version: 0 };
        let record = match kind {
            LEGACY_OFFSET_KEY | OFFSET_KEY => Self::decode_offset(key, value),
            GROUP_KEY => Self::decode_group(key, value),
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
            value.only_tag(TOPIC_ID_TAG, self.topic_id.as_bytes());
        }
        Some(value.out)
    }

    fn decode(value: &[u8]) -> Option<Self> {
        let mut value = Reader::versioned(value)?;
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
        let mut value = Reader::versioned(value)?;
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

/// Its methods give `None` for what is too long to write.
struct Writer {
    out: Vec<u8>,
}

impl Writer {
    fn new(prefix: i16) -> Self {
        let mut out = Vec::with_capacity(64);
        out.put_i16(prefix);
        Self { out }
    }

    fn string(&mut self, text: &str) -> Option<()> {
        self.nullable_string(Some(text))
    }

    fn nullable_string(&mut self, text: Option<&str>) -> Option<()> {
        self.out.put_i16(text.map_or(Ok(-1), |text| text.len().try_into()).ok()?);
        self.out.put_slice(text.unwrap_or_default().as_bytes());
        Some(())
    }

    fn compact_string(&mut self, text: &str) -> Option<()> {
        i16::try_from(text.len()).ok()?;
        self.varint(text.len() + 1);
        self.out.put_slice(text.as_bytes());
        Some(())
    }

    fn bytes(&mut self, bytes: &[u8]) -> Option<()> {
        self.out.put_i32(bytes.len().try_into().ok()?);
        self.out.put_slice(bytes);
        Some(())
    }

    fn only_tag(&mut self, tag: usize, field: &[u8]) {
        [1, tag, field.len()].into_iter().for_each(|number| self.varint(number));
        self.out.put_slice(field);
    }

    fn varint(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.out.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.out.push(number as u8);
    }
}

/// Its methods give `None` for what is cut short or out of range. What they give is copied.
struct Reader<'a> {
    rest: &'a [u8],
    version: i16,
}

impl<'a> Reader<'a> {
    fn versioned(mut rest: &'a [u8]) -> Option<Self> {
        let version = rest.try_get_i16().ok().filter(|&version| version >= 0)?;
        Some(Self { rest, version })
    }

    fn i32(&mut self) -> Option<i32> {
        self.rest.try_get_i32().ok()
    }

    fn i64(&mut self) -> Option<i64> {
        self.rest.try_get_i64().ok()
    }

    fn string(&mut self) -> Option<StrBytes> {
        self.nullable_string()?
    }

    fn nullable_string(&mut self) -> Option<Option<StrBytes>> {
        let length = if self.version >= FLEXIBLE {
            self.varint()?.checked_sub(1)
        } else {
            self.rest.try_get_i16().ok()?.try_into().ok()
        };
        let Some(length) = length else { return Some(None) };
        let text = Bytes::copy_from_slice(self.rest.split_off(..length)?);
        StrBytes::from_utf8(text).ok().map(Some)
    }

    fn bytes(&mut self) -> Option<Bytes> {
        let length = self.length()?;
        self.rest.split_off(..length).map(Bytes::copy_from_slice)
    }

    /// The length of an array or of bytes.
    fn length(&mut self) -> Option<usize> {
        if self.version >= FLEXIBLE {
            self.varint()?.checked_sub(1)
        } else {
            self.i32()?.try_into().ok()
        }
    }

    fn tags(&mut self) -> Option<Vec<(usize, &'a [u8])>> {
        let count = if self.version >= FLEXIBLE { self.varint()? } else { 0 };
        let field = |_| {
            let (tag, length) = (self.varint()?, self.varint()?);
            Some((tag, self.rest.split_off(..length)?))
        };
        (0..count).map(field).collect()
    }

    fn varint(&mut self) -> Option<usize> {
        let mut number = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.rest.try_get_u8().ok()?;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }
}
