//! Encodes messages into frames whose record payloads stay where they are.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};

use super::CodecError;

/// A run of records to be sent from where it lies: a buffer, or a range of a file.
pub trait Payload {
    /// Its length in bytes.
    fn byte_len(&self) -> usize;
}

impl Payload for Bytes {
    fn byte_len(&self) -> usize {
        self.len()
    }
}

/// A piece of a [`Frame`].
#[derive(Debug)]
pub enum Chunk<P> {
    /// Encoded fields.
    Encoded(Bytes),
    /// Records.
    Payload(P),
}

/// A whole frame, length included, as pieces to be written in order.
#[derive(Debug)]
pub struct Frame<P = Bytes> {
    chunks: Vec<Chunk<P>>,
}

impl<P: Payload> Frame<P> {
    /// A frame with `payloads` in its records fields, in order, each made of any number of pieces.
    ///
    /// `encode` must encode the same frame twice, with every records field set to its argument:
    /// first null, then empty. The two differ exactly at those fields, which finds them in any
    /// message and version without knowing the schema.
    pub fn splice<Pieces>(
        mut encode: impl FnMut(Option<Bytes>) -> Result<Bytes, CodecError>,
        payloads: impl IntoIterator<Item = Pieces>,
    ) -> Result<Self, CodecError>
    where
        Pieces: AsRef<[P]> + IntoIterator<Item = P>,
    {
        let (null, empty) = (encode(None)?, encode(Some(Bytes::new()))?);
        let mut encoded = BytesMut::with_capacity(empty.len() * 2);
        let mut chunks = Vec::new();
        let mut position = LENGTH_BYTES;
        for pieces in payloads {
            let field = (position..empty.len())
                .find(|&index| null.get(index) != empty.get(index))
                .ok_or_else(|| CodecError::new("there are more payloads than records fields"))?;
            encoded.extend_from_slice(&empty[position..field]);
            let length = frame_length(pieces.as_ref().iter().map(P::byte_len).sum())?;
            // Empty is 1 as a compact length, and four zeros as a classic one.
            position = if empty[field] == 1 {
                put_unsigned_varint(&mut encoded, length + 1);
                field + 1
            } else {
                encoded.put_u32(length);
                field + 4
            };
            if length > 0 {
                chunks.push(Chunk::Encoded(encoded.split().freeze()));
                chunks.extend(pieces.into_iter().map(Chunk::Payload));
            }
        }
        encoded.extend_from_slice(&empty[position..]);
        chunks.push(Chunk::Encoded(encoded.freeze()));

        let length = frame_length(chunks.iter().map(Chunk::byte_len).sum())?;
        chunks.insert(0, Chunk::Encoded(Bytes::copy_from_slice(&length.to_be_bytes())));
        Ok(Self { chunks })
    }
}

impl<P> From<Bytes> for Frame<P> {
    fn from(encoded: Bytes) -> Self {
        Self { chunks: vec![Chunk::Encoded(encoded)] }
    }
}

impl<P> IntoIterator for Frame<P> {
    type Item = Chunk<P>;
    type IntoIter = std::vec::IntoIter<Chunk<P>>;

    fn into_iter(self) -> Self::IntoIter {
        self.chunks.into_iter()
    }
}

impl<P: Payload> Payload for Frame<P> {
    fn byte_len(&self) -> usize {
        self.chunks.iter().map(Chunk::byte_len).sum()
    }
}

impl<P: Payload> Payload for Chunk<P> {
    fn byte_len(&self) -> usize {
        match self {
            Self::Encoded(bytes) => bytes.len(),
            Self::Payload(payload) => payload.byte_len(),
        }
    }
}

impl From<Chunk<Bytes>> for Bytes {
    fn from(chunk: Chunk<Bytes>) -> Self {
        let (Chunk::Encoded(bytes) | Chunk::Payload(bytes)) = chunk;
        bytes
    }
}

/// A whole request frame, length included.
pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: &StrBytes,
) -> Result<Bytes, CodecError> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id.clone()));
    encode_frame(&header, request, version)
}

/// A whole response frame, length included.
pub fn encode_response<M: Encodable + HeaderVersion>(
    response: &M,
    version: i16,
    correlation_id: i32,
) -> Result<Bytes, CodecError> {
    encode_frame(&ResponseHeader::default().with_correlation_id(correlation_id), response, version)
}

const LENGTH_BYTES: usize = 4;

fn encode_frame<M: Encodable + HeaderVersion>(
    header: &impl Encodable,
    message: &M,
    version: i16,
) -> Result<Bytes, CodecError> {
    let mut frame = Vec::with_capacity(256);
    frame.put_u32(0);
    header.encode(&mut frame, M::header_version(version)).map_err(CodecError::new)?;
    message.encode(&mut frame, version).map_err(CodecError::new)?;
    let length = frame_length(frame.len() - LENGTH_BYTES)?;
    frame[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(frame.into())
}

fn frame_length(length: usize) -> Result<u32, CodecError> {
    match i32::try_from(length) {
        Ok(length) => Ok(length.cast_unsigned()),
        Err(_) => Err(CodecError(format!("{length} bytes are too many for one frame"))),
    }
}

fn put_unsigned_varint(out: &mut BytesMut, mut value: u32) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_response::*;
    use kafka_protocol::messages::produce_request::*;
    use kafka_protocol::protocol::Message;

    use super::*;

    fn payloads() -> Vec<Vec<Bytes>> {
        let piece = |length| Bytes::from(vec![0xff; length]);
        vec![vec![piece(61), piece(70_000)], vec![], vec![piece(127)], vec![piece(1)]]
    }

    fn assert_splice_matches(encode: impl Fn(Vec<Option<Bytes>>) -> Result<Bytes, CodecError>) {
        let copied = encode(payloads().iter().map(|pieces| Some(pieces.concat().into())).collect());
        let spliced = Frame::splice(|records| encode(vec![records; 4]), payloads()).unwrap();
        assert_eq!(spliced.into_iter().flat_map(Bytes::from).collect::<Bytes>(), copied.unwrap());
    }

    #[test]
    fn spliced_produce_equals_a_copied_one_in_every_version() {
        for version in ProduceRequest::VERSIONS.min..=ProduceRequest::VERSIONS.max {
            assert_splice_matches(|records| {
                let partitions =
                    records.into_iter().map(|r| PartitionProduceData::default().with_records(r));
                let topic = TopicProduceData::default().with_partition_data(partitions.collect());
                let request = ProduceRequest::default().with_topic_data(vec![topic]);
                encode_request(&request, version, 7, &"client".into())
            });
        }
    }

    #[test]
    fn spliced_fetch_equals_a_copied_one_in_every_version() {
        for version in FetchResponse::VERSIONS.min..=FetchResponse::VERSIONS.max {
            assert_splice_matches(|records| {
                let partitions =
                    records.into_iter().map(|r| PartitionData::default().with_records(r));
                let topic = FetchableTopicResponse::default().with_partitions(partitions.collect());
                encode_response(&FetchResponse::default().with_responses(vec![topic]), version, 7)
            });
        }
    }
}
