//! Reads the JSON form of a record into buffers that serve one line after another.

use std::fmt;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use klamm::Header;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// A place in [`Parser::bytes`], or null.
type Span = Option<Range<usize>>;

/// Holds the record of the last line that it parsed.
#[derive(Debug, Default)]
pub(crate) struct Parser {
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<i64>,
    key: Span,
    value: Span,
    headers: Vec<(Range<usize>, Span)>,
    bytes: Vec<u8>,
}

impl Parser {
    pub(crate) fn parse(&mut self, line: &[u8]) -> anyhow::Result<()> {
        (self.partition, self.timestamp, self.key) = (None, None, None);
        self.headers.clear();
        self.bytes.clear();
        let mut json = serde_json::Deserializer::from_slice(line);
        json.deserialize_map(&mut *self).and_then(|()| json.end()).map_err(|error| {
            // The library counts lines from this one.
            anyhow::Error::msg(error.to_string().replace(" at line 1 column ", " at column "))
        })
    }

    pub(crate) fn key(&self) -> Option<&[u8]> {
        self.resolve(&self.key)
    }

    pub(crate) fn value(&self) -> Option<&[u8]> {
        self.resolve(&self.value)
    }

    pub(crate) fn headers(&self) -> impl Iterator<Item = Header<'_>> {
        let headers = self.headers.iter();
        headers.map(|(key, value)| Header {
            key: &self.bytes[key.clone()],
            value: self.resolve(value),
        })
    }

    fn resolve(&self, span: &Span) -> Option<&[u8]> {
        span.clone().map(|span| &self.bytes[span])
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum RecordField {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    Value,
    Headers,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum HeaderField {
    Key,
    Value,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum BinaryField {
    Base64,
}

impl<'de> Visitor<'de> for &mut Parser {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one object on each line, such as {\"value\":\"text\"}")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        let mut value = None;
        while let Some(field) = map.next_key()? {
            match field {
                RecordField::Topic | RecordField::Offset => _ = map.next_value::<IgnoredAny>()?,
                RecordField::Partition => self.partition = map.next_value()?,
                RecordField::Timestamp => self.timestamp = map.next_value()?,
                RecordField::Key => self.key = map.next_value_seed(Any(Field(&mut self.bytes)))?,
                RecordField::Value => {
                    value = Some(map.next_value_seed(Any(Field(&mut self.bytes)))?)
                }
                RecordField::Headers => map.next_value_seed(Any(HeaderList(self)))?,
            }
        }
        self.value = value.ok_or_else(|| de::Error::missing_field("value"))?;
        Ok(())
    }
}

/// Shows a visitor whatever comes next.
struct Any<V>(V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Any<V> {
    type Value = V::Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<V::Value, D::Error> {
        input.deserialize_any(self.0)
    }
}

/// Appends the bytes of a key or value.
struct Field<'a>(&'a mut Vec<u8>);

impl<'de> Visitor<'de> for Field<'_> {
    type Value = Span;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, null or {\"base64\":\"…\"}")
    }

    fn visit_unit<E>(self) -> Result<Span, E> {
        Ok(None)
    }

    fn visit_str<E>(self, text: &str) -> Result<Span, E> {
        let start = self.0.len();
        self.0.extend_from_slice(text.as_bytes());
        Ok(Some(start..self.0.len()))
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Span, M::Error> {
        let Ok(Some(BinaryField::Base64)) = map.next_key() else {
            return Err(de::Error::invalid_type(de::Unexpected::Map, &self));
        };
        map.next_value_seed(Any(Base64(self.0)))
    }
}

struct Base64<'a>(&'a mut Vec<u8>);

impl Visitor<'_> for Base64<'_> {
    type Value = Span;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string in base64")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
        let start = self.0.len();
        let decoded = BASE64_STANDARD.decode_vec(text, self.0);
        decoded.map_err(|error| E::custom(format_args!("bad base64: {error}")))?;
        Ok(Some(start..self.0.len()))
    }
}

struct HeaderList<'a>(&'a mut Parser);

impl<'de> Visitor<'de> for HeaderList<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of headers, such as [{\"key\":\"h\",\"value\":\"v\"}]")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut list: S) -> Result<(), S::Error> {
        while let Some(header) = list.next_element_seed(Any(OneHeader(&mut self.0.bytes)))? {
            self.0.headers.push(header);
        }
        Ok(())
    }
}

struct OneHeader<'a>(&'a mut Vec<u8>);

impl<'de> Visitor<'de> for OneHeader<'_> {
    type Value = (Range<usize>, Span);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a header, such as {\"key\":\"h\",\"value\":\"v\"}")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let (mut key, mut value) = (None, None);
        while let Some(field) = map.next_key()? {
            let bytes = map.next_value_seed(Any(Field(self.0)))?;
            match field {
                HeaderField::Key => key = bytes,
                HeaderField::Value => value = bytes,
            }
        }
        Ok((key.ok_or_else(|| de::Error::custom("a header has no key"))?, value))
    }
}
