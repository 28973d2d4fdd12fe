//! Single records inside an uncompressed batch body.

use super::{BatchError, varint};

/// One record, borrowed from a batch or about to be written to one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Record<'a> {
    /// Its offset, less the batch's base offset.
    pub offset_delta: i32,
    /// Its time, less the batch's base timestamp.
    pub timestamp_delta: i64,
    /// Its key, which may be null.
    pub key: Option<&'a [u8]>,
    /// Its value, which is null in a tombstone.
    pub value: Option<&'a [u8]>,
    /// Its headers.
    pub headers: Headers<'a>,
}

impl Record<'_> {
    /// The most that a record takes beyond its [`content_len`](Self::content_len).
    pub const MAX_OVERHEAD: usize = 36;

    /// The bytes of its key, value and headers.
    #[inline]
    pub fn content_len(&self) -> usize {
        self.key.map_or(0, <[u8]>::len)
            + self.value.map_or(0, <[u8]>::len)
            + self.headers.encoded.len()
    }

    /// Appends the record to a batch body.
    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let length = 1
            + varint::len(self.timestamp_delta)
            + varint::len(self.offset_delta.into())
            + varint::len(nullable_len(self.key))
            + varint::len(nullable_len(self.value))
            + varint::len(self.headers.count.into())
            + self.content_len();
        varint::put(out, length as i64);
        out.push(0); // Attributes, which Kafka has not given a use.
        varint::put(out, self.timestamp_delta);
        varint::put(out, self.offset_delta.into());
        put_nullable(out, self.key);
        put_nullable(out, self.value);
        varint::put(out, self.headers.count.into());
        if self.headers.count > 0 {
            out.extend_from_slice(self.headers.encoded);
        }
    }
}

/// A record's headers, in order. A key may repeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Headers<'a> {
    count: u32,
    encoded: &'a [u8],
}

impl<'a> Headers<'a> {
    /// The `count` headers that [`Header::encode`] wrote to `encoded`.
    #[inline]
    pub fn new(count: u32, encoded: &'a [u8]) -> Self {
        Self { count, encoded }
    }

    /// The headers as they are on the wire, without their count.
    pub fn encoded(&self) -> &'a [u8] {
        self.encoded
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        self.count = self.count.checked_sub(1)?;
        let key = take_nullable(&mut self.encoded)??;
        Some(Header { key, value: take_nullable(&mut self.encoded)? })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count as usize, Some(self.count as usize))
    }
}

impl ExactSizeIterator for Headers<'_> {}

/// One header of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header<'a> {
    /// Its name. Java writes UTF-8, and not every client does.
    pub key: &'a [u8],
    /// Its value, which may be null.
    pub value: Option<&'a [u8]>,
}

impl Header<'_> {
    /// Appends the header to the encoded form of [`Headers`].
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_nullable(out, Some(self.key));
        put_nullable(out, self.value);
    }
}

/// How a transaction ended, as told by the record of a control batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    /// Its records are to be passed over.
    Abort,
    /// Its records stand.
    Commit,
}

impl Marker {
    /// The marker in a control record, if it holds one and not another kind of control.
    pub fn of(record: &Record<'_>) -> Option<Self> {
        match record.key? {
            [_, _, 0, 0, ..] => Some(Self::Abort),
            [_, _, 0, 1, ..] => Some(Self::Commit),
            _ => None,
        }
    }
}

/// The records of an uncompressed body. It ends after the first error.
#[derive(Debug, Clone)]
pub struct Records<'a> {
    body: &'a [u8],
    cursor: RecordCursor,
}

impl<'a> Records<'a> {
    /// The records of `body`, which must be exactly `count`.
    pub fn new(body: &'a [u8], count: i32) -> Self {
        Self { body, cursor: RecordCursor::new(count) }
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match self.cursor.next(self.body) {
            Ok(span) => span.map(|span| Ok(span.resolve(self.body))),
            Err(error) => {
                *self = Self::new(&[], 0);
                Some(Err(error))
            }
        }
    }
}

/// A place among the records of a body, for a reader that owns the body and so cannot borrow it.
#[derive(Debug, Clone, Copy)]
pub struct RecordCursor {
    position: usize,
    remaining: i32,
}

impl RecordCursor {
    /// The start of a body of `count` records.
    pub fn new(count: i32) -> Self {
        Self { position: 0, remaining: count }
    }

    /// Whether every record that the batch counts has been read.
    #[inline]
    pub fn is_at_end(&self) -> bool {
        self.remaining <= 0
    }

    /// Checks the next record of `body`, which is under 4 GiB, and tells where its parts lie.
    #[inline(always)]
    pub fn next(&mut self, body: &[u8]) -> Result<Option<RecordSpan>, BatchError> {
        if self.is_at_end() {
            if self.position != body.len() {
                return Err(BatchError::Malformed(
                    "it has more bytes than its records account for",
                ));
            }
            return Ok(None);
        }
        let Some(span) = RecordSpan::parse(body, self.position) else {
            return Err(BatchError::Malformed("a record's lengths do not add up"));
        };
        self.position = span.headers.end() as usize;
        self.remaining -= 1;
        Ok(Some(span))
    }
}

/// Where the parts of one checked record lie in its body.
#[derive(Debug, Clone, Copy)]
pub struct RecordSpan {
    /// Its offset, less the batch's base offset.
    pub offset_delta: i32,
    /// Its time, less the batch's base timestamp.
    pub timestamp_delta: i64,
    key: Span,
    value: Span,
    header_count: u32,
    headers: Span,
}

impl RecordSpan {
    /// The record itself, given the body that it was read from.
    #[inline]
    pub fn resolve<'a>(&self, body: &'a [u8]) -> Record<'a> {
        Record {
            offset_delta: self.offset_delta,
            timestamp_delta: self.timestamp_delta,
            key: self.key(body),
            value: self.value(body),
            headers: self.headers(body),
        }
    }

    /// The record's key in `body`.
    #[inline]
    pub fn key<'a>(&self, body: &'a [u8]) -> Option<&'a [u8]> {
        self.key.of(body)
    }

    /// The record's value in `body`.
    #[inline]
    pub fn value<'a>(&self, body: &'a [u8]) -> Option<&'a [u8]> {
        self.value.of(body)
    }

    /// The record's headers in `body`.
    #[inline]
    pub fn headers<'a>(&self, body: &'a [u8]) -> Headers<'a> {
        Headers::new(self.header_count, self.headers.of(body).unwrap_or_default())
    }

    #[inline(always)]
    fn parse(body: &[u8], position: usize) -> Option<Self> {
        let mut input = body.get(position..)?;
        let length = usize::try_from(varint::take(&mut input)?).ok()?;
        let end = (body.len() - input.len()).checked_add(length)?;
        let (_attributes, mut fields) = input.get(..length)?.split_first()?;

        let timestamp_delta = varint::take(&mut fields)?;
        let offset_delta = varint::take(&mut fields)?.try_into().ok()?;
        let key = Span::ending_at(take_nullable(&mut fields)?, end - fields.len());
        let value = Span::ending_at(take_nullable(&mut fields)?, end - fields.len());
        let header_count = varint::take(&mut fields)?.try_into().ok()?;
        let headers = Span::ending_at(Some(fields), end);

        let mut unchecked = Headers::new(header_count, fields);
        for _ in 0..header_count {
            unchecked.next()?;
        }
        let span = Self { offset_delta, timestamp_delta, key, value, header_count, headers };
        unchecked.encoded.is_empty().then_some(span)
    }
}

/// A range of a body. Null is a range that lies outside every body.
#[derive(Debug, Clone, Copy)]
struct Span {
    start: u32,
    len: u32,
}

impl Span {
    #[inline(always)]
    fn ending_at(bytes: Option<&[u8]>, end: usize) -> Self {
        match bytes {
            Some(bytes) => Self { start: (end - bytes.len()) as u32, len: bytes.len() as u32 },
            None => Self { start: u32::MAX, len: 0 },
        }
    }

    #[inline(always)]
    fn end(self) -> u32 {
        self.start + self.len
    }

    #[inline(always)]
    fn of(self, body: &[u8]) -> Option<&[u8]> {
        body.get(self.start as usize..self.end() as usize)
    }
}

#[inline]
fn nullable_len(bytes: Option<&[u8]>) -> i64 {
    bytes.map_or(-1, |bytes| bytes.len() as i64)
}

#[inline]
fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint::put(out, nullable_len(bytes));
    if let Some(bytes) = bytes {
        out.extend_from_slice(bytes);
    }
}

/// The outer `None` is a malformed field, and the inner one a null.
#[inline(always)]
fn take_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let Ok(length) = usize::try_from(varint::take(input)?) else { return Some(None) };
    let (bytes, rest) = input.split_at_checked(length)?;
    *input = rest;
    Some(Some(bytes))
}
