//! The fields of coordinators' records. A key starts with its kind and a value with its version.

use bytes::{Buf, BufMut, Bytes};
use klamm_protocol::{StrBytes, Uuid};

#[derive(Debug, thiserror::Error)]
#[error("a record is not in the format that its key names")]
pub(crate) struct MalformedRecord;

/// Its methods give `None` for what is too long to write.
pub(crate) struct Writer {
    pub(crate) out: Vec<u8>,
}

impl Writer {
    pub(crate) fn new(prefix: i16) -> Self {
        let mut out = Vec::with_capacity(64);
        out.put_i16(prefix);
        Self { out }
    }

    pub(crate) fn string(&mut self, text: &str) -> Option<()> {
        self.nullable_string(Some(text))
    }

    pub(crate) fn nullable_string(&mut self, text: Option<&str>) -> Option<()> {
        self.out.put_i16(text.map_or(Ok(-1), |text| text.len().try_into()).ok()?);
        self.out.put_slice(text.unwrap_or_default().as_bytes());
        Some(())
    }

    pub(crate) fn compact_string(&mut self, text: &str) -> Option<()> {
        i16::try_from(text.len()).ok()?;
        self.varint(text.len() + 1);
        self.out.put_slice(text.as_bytes());
        Some(())
    }

    pub(crate) fn compact_nullable_string(&mut self, text: Option<&str>) -> Option<()> {
        match text {
            Some(text) => self.compact_string(text)?,
            None => self.varint(0),
        }
        Some(())
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Option<()> {
        self.out.put_i32(bytes.len().try_into().ok()?);
        self.out.put_slice(bytes);
        Some(())
    }

    /// The tagged fields that end a struct, in ascending order.
    pub(crate) fn tags(&mut self, fields: &[(usize, &[u8])]) {
        self.varint(fields.len());
        for &(tag, field) in fields {
            self.varint(tag);
            self.varint(field.len());
            self.out.put_slice(field);
        }
    }

    pub(crate) fn varint(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.out.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.out.push(number as u8);
    }
}

/// Its methods give `None` for what is cut short or out of range. What they give is copied.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    pub(crate) version: i16,
    /// Whether lengths are varints, and structs end in tagged fields.
    flexible: bool,
}

impl<'a> Reader<'a> {
    pub(crate) fn versioned(mut rest: &'a [u8], flexible_since: i16) -> Option<Self> {
        let version = rest.try_get_i16().ok().filter(|&version| version >= 0)?;
        Some(Self { rest, version, flexible: version >= flexible_since })
    }

    /// A key after its kind.
    pub(crate) fn key(rest: &'a [u8]) -> Self {
        Self { rest, version: 0, flexible: false }
    }

    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.rest.try_get_u8().ok()
    }

    pub(crate) fn i16(&mut self) -> Option<i16> {
        self.rest.try_get_i16().ok()
    }

    pub(crate) fn i32(&mut self) -> Option<i32> {
        self.rest.try_get_i32().ok()
    }

    pub(crate) fn uuid(&mut self) -> Option<Uuid> {
        self.rest.try_get_u128().ok().map(Uuid::from_u128)
    }

    pub(crate) fn i64(&mut self) -> Option<i64> {
        self.rest.try_get_i64().ok()
    }

    pub(crate) fn string(&mut self) -> Option<StrBytes> {
        self.nullable_string()?
    }

    pub(crate) fn nullable_string(&mut self) -> Option<Option<StrBytes>> {
        let length = if self.flexible {
            self.varint()?.checked_sub(1)
        } else {
            self.rest.try_get_i16().ok()?.try_into().ok()
        };
        let Some(length) = length else { return Some(None) };
        let text = Bytes::copy_from_slice(self.rest.split_off(..length)?);
        StrBytes::from_utf8(text).ok().map(Some)
    }

    pub(crate) fn bytes(&mut self) -> Option<Bytes> {
        let length = self.length()?;
        self.rest.split_off(..length).map(Bytes::copy_from_slice)
    }

    /// The length of an array or of bytes.
    pub(crate) fn length(&mut self) -> Option<usize> {
        self.nullable_length()?
    }

    pub(crate) fn nullable_length(&mut self) -> Option<Option<usize>> {
        Some(if self.flexible {
            self.varint()?.checked_sub(1)
        } else {
            self.i32()?.try_into().ok()
        })
    }

    pub(crate) fn tags(&mut self) -> Option<Vec<(usize, &'a [u8])>> {
        let count = if self.flexible { self.varint()? } else { 0 };
        let field = |_| {
            let (tag, length) = (self.varint()?, self.varint()?);
            Some((tag, self.rest.split_off(..length)?))
        };
        (0..count).map(field).collect()
    }

    /// Reads the tagged fields, and gives the one that is `wanted` if it is among them.
    pub(crate) fn tag(&mut self, wanted: usize) -> Option<Option<Self>> {
        let found = self.tags()?.into_iter().find(|&(tag, _)| tag == wanted);
        Some(found.map(|(_, rest)| Self { rest, ..*self }))
    }

    pub(crate) fn varint(&mut self) -> Option<usize> {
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
