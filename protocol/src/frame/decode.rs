//! Decodes messages from untrusted frames within a memory bound.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, HeaderVersion};

use super::CodecError;

/// Room for the metadata of about a million partitions.
const RESPONSE_STRUCTURE_BYTES: usize = 64 << 20;
const HEADER_STRUCTURE_BYTES: usize = 1024;

/// Decodes a message from the front of `bytes`. Its strings and records share `bytes`' memory.
///
/// Decoded structs can be a hundred times their size on the wire, so at most `structure_bytes` of
/// the message may be anything other than the contents of strings and records.
pub fn decode<M: Decodable>(
    bytes: &mut Bytes,
    version: i16,
    structure_bytes: usize,
) -> Result<M, CodecError> {
    let mut budgeted = Budgeted { bytes, budget: structure_bytes };
    M::decode(&mut budgeted, version).map_err(|error| {
        if budgeted.bytes.len() > budgeted.budget {
            CodecError(format!("{error}, or it has over {structure_bytes} bytes of structure"))
        } else {
            CodecError::new(error)
        }
    })
}

/// Takes the header from the front of a request frame.
pub fn decode_request_header(frame: &mut Bytes) -> Result<(ApiKey, RequestHeader), CodecError> {
    let Some(&[k0, k1, v0, v1]) = frame.first_chunk() else {
        return Err(CodecError::new("the frame is too short for a request header"));
    };
    let (key, version) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
    let key = ApiKey::try_from(key).map_err(|()| CodecError(format!("unknown API key {key}")))?;
    Ok((key, decode(frame, key.request_header_version(version), HEADER_STRUCTURE_BYTES)?))
}

/// Decodes a whole response frame.
pub fn decode_response<M: Decodable + HeaderVersion>(
    mut frame: Bytes,
    version: i16,
) -> Result<M, CodecError> {
    decode::<ResponseHeader>(&mut frame, M::header_version(version), HEADER_STRUCTURE_BYTES)?;
    decode(&mut frame, version, RESPONSE_STRUCTURE_BYTES)
}

/// Appears to end when its budget is spent. Strings and records are taken without charge.
struct Budgeted<'a> {
    bytes: &'a mut Bytes,
    budget: usize,
}

impl Buf for Budgeted<'_> {
    fn remaining(&self) -> usize {
        self.bytes.len().min(self.budget)
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.budget = self.budget.saturating_sub(count);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Budgeted<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.get_bytes(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.bytes.try_get_bytes(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_response::*;
    use kafka_protocol::messages::produce_request::*;
    use kafka_protocol::protocol::Encodable;

    use super::*;

    fn encoded(message: &impl Encodable, version: i16) -> Bytes {
        let mut bytes = Vec::new();
        message.encode(&mut bytes, version).unwrap();
        bytes.into()
    }

    fn produce(partitions: usize, records: usize) -> Bytes {
        let partition = PartitionProduceData::default().with_records(Some(vec![0; records].into()));
        let topic = TopicProduceData::default().with_partition_data(vec![partition; partitions]);
        encoded(&ProduceRequest::default().with_topic_data(vec![topic]), 9)
    }

    #[test]
    fn structure_counts_against_the_budget_and_records_do_not() {
        assert!(decode::<ProduceRequest>(&mut produce(1, 1_000_000), 9, 100).is_ok());
        let error = decode::<ProduceRequest>(&mut produce(1000, 0), 9, 100).unwrap_err();
        assert!(error.to_string().contains("over 100 bytes of structure"), "{error}");
    }

    #[test]
    fn short_or_unknown_request_header_is_an_error() {
        for frame in [&b""[..], b"\0\0\0", b"\0\0\0\x03\0", b"\x7f\x7f\0\0\0\0\0\0\0\0"] {
            assert!(decode_request_header(&mut Bytes::from_static(frame)).is_err());
        }
    }

    #[test]
    fn unknown_tagged_fields_are_skipped_at_every_level() {
        let extra = || Bytes::from_static(b"from a later Kafka");
        let partition = |index| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_unknown_tagged_field(77, extra())
        };
        let topic = MetadataResponseTopic::default()
            .with_partitions(vec![partition(0), partition(1)])
            .with_unknown_tagged_field(78, extra());
        let response = MetadataResponse::default()
            .with_topics(vec![topic.clone(), topic])
            .with_unknown_tagged_field(79, extra());
        let header = ResponseHeader::default().with_unknown_tagged_field(80, extra());
        let frame = [encoded(&header, 1), encoded(&response, 12)].concat();

        let decoded: MetadataResponse = decode_response(frame.into(), 12).unwrap();
        assert_eq!(decoded.topics[1].partitions[1].partition_index, 1);
    }
}
