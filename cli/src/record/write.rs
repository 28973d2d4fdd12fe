//! Writes the JSON form of a record, straight from its bytes.

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use klamm::Headers;
use klamm::consumer::RecordRef;
use serde::{Serialize, Serializer};

/// A record that was read.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct Printed<'a> {
    pub(crate) topic: &'a str,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) timestamp: Option<i64>,
    #[serde(serialize_with = "field")]
    pub(crate) key: Option<&'a [u8]>,
    #[serde(serialize_with = "field")]
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: HeaderList<'a>,
}

impl<'a> From<RecordRef<'a>> for Printed<'a> {
    fn from(record: RecordRef<'a>) -> Self {
        Self {
            topic: record.topic(),
            partition: record.partition(),
            offset: record.offset(),
            timestamp: record.timestamp(),
            key: record.key(),
            value: record.value(),
            headers: HeaderList(record.headers()),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct HeaderList<'a>(Headers<'a>);

impl Serialize for HeaderList<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.0.map(|header| Pair { key: Some(header.key), value: header.value }))
    }
}

#[derive(Serialize)]
struct Pair<'a> {
    #[serde(serialize_with = "field")]
    key: Option<&'a [u8]>,
    #[serde(serialize_with = "field")]
    value: Option<&'a [u8]>,
}

#[derive(Serialize)]
struct Binary<'a> {
    #[serde(serialize_with = "base64")]
    base64: &'a [u8],
}

fn field<S: Serializer>(bytes: &Option<&[u8]>, out: S) -> Result<S::Ok, S::Error> {
    let Some(bytes) = bytes else { return out.serialize_none() };
    match str::from_utf8(bytes) {
        Ok(text) => out.serialize_str(text),
        Err(_) => Binary { base64: bytes }.serialize(out),
    }
}

fn base64<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&Base64Display::new(bytes, &BASE64_STANDARD))
}
