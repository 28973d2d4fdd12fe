use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::records::{Attributes, Header, sequence_after};

const LIMIT: usize = 1 << 20;

type Field = Option<Vec<u8>>;
type Owned = (i64, Field, Field, Vec<(Vec<u8>, Field)>);

fn build(records: &[Owned]) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    for (timestamp, key, value, headers) in records {
        let mut encoded = Vec::new();
        for (key, value) in headers {
            Header { key, value: value.as_deref() }.encode(&mut encoded);
        }
        let headers = Headers::new(headers.len() as u32, &encoded);
        builder.push(*timestamp, key.as_deref(), value.as_deref(), headers);
    }
    builder
}

fn read(bytes: &[u8]) -> Result<Vec<Owned>, BatchError> {
    let field = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let mut records = Vec::new();
    for batch in Batches::new(bytes) {
        let batch = batch?;
        for record in batch.records(&mut Vec::new(), LIMIT)? {
            let record = record?;
            let headers = record.headers.map(|h| (h.key.to_vec(), field(h.value))).collect();
            let timestamp = batch.header.timestamp_of(record.timestamp_delta);
            records.push((timestamp, field(record.key), field(record.value), headers));
        }
    }
    Ok(records)
}

fn at(timestamps: &[i64]) -> Vec<Owned> {
    timestamps.iter().map(|&timestamp| (timestamp, None, Some(vec![7]), vec![])).collect()
}

fn any_records() -> impl Strategy<Value = Vec<Owned>> {
    let field = || prop::option::of(prop::collection::vec(any::<u8>(), 0..200));
    let header = (prop::collection::vec(0..2u8, 0..2), field());
    let record = (any::<i64>(), field(), field(), prop::collection::vec(header, 0..3));
    prop::collection::vec(record, 1..8)
}

fn any_codec() -> impl Strategy<Value = Compression> {
    let codecs: Vec<_> = Compression::ALL.into_iter().filter(|c| c.check().is_ok()).collect();
    prop::sample::select(codecs)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..Default::default() })]

    #[test]
    fn records_survive_every_codec(records in any_records(), codec in any_codec()) {
        let bytes = build(&records).finish(codec).unwrap();
        Batch::parse(&bytes).unwrap().unwrap().verify().unwrap();
        prop_assert_eq!(read(&bytes).unwrap(), records);
    }

    #[test]
    fn damage_fails_the_checksum_and_never_panics(
        records in any_records(),
        codec in any_codec(),
        place in any::<prop::sample::Index>(),
        flipped in 1..=u8::MAX,
    ) {
        let mut bytes = build(&records).finish(codec).unwrap();
        *place.get_mut(&mut bytes[SUMMED_FROM..]) ^= flipped;
        let _ = read(&bytes);
        prop_assert!(Batch::parse(&bytes).and_then(|batch| batch.unwrap().verify()).is_err());
    }
}

#[test]
fn timestamps_may_be_years_apart_and_go_backwards() {
    let records = at(&[1_767_225_600_000, 5, 4_000_000_000_000, 1_767_225_599_999]);
    let bytes = build(&records).finish(Compression::None).unwrap();
    assert_eq!(read(&bytes).unwrap(), records);
    assert_eq!(BatchHeader::parse(&bytes).unwrap().unwrap().max_timestamp, 4_000_000_000_000);
}

#[test]
fn log_append_time_overrides_each_record_s_own() {
    let mut builder = build(&at(&[10, 20]));
    builder.header.attributes = Attributes::LOG_APPEND_TIME;
    builder.header.max_timestamp = 999;
    assert_eq!(read(&builder.finish(Compression::Lz4).unwrap()).unwrap(), at(&[999, 999]));
}

#[test]
fn flags_are_not_mistaken_for_the_codec() {
    let flags = Attributes::TRANSACTIONAL.with(Attributes::DELETE_HORIZON);
    for codec in Compression::ALL {
        assert_eq!(flags.with_compression(codec).compression(), Ok(codec));
    }
}

#[test]
fn every_cut_gives_the_whole_batches_before_it() {
    let batch = build(&at(&[1, 2])).finish(Compression::None).unwrap();
    let bytes = batch.repeat(3);
    for cut in 0..=bytes.len() {
        assert_eq!(read(&bytes[..cut]).unwrap().len(), cut / batch.len() * 2);
    }
}

#[test]
fn offset_and_leader_epoch_are_outside_the_checksum() {
    let mut bytes = build(&at(&[1])).finish(Compression::None).unwrap();
    let header = BatchHeader::parse(&bytes).unwrap().unwrap();
    let placed = BatchHeader { base_offset: 77, leader_epoch: 3, ..header };
    bytes[..BatchHeader::SIZE].copy_from_slice(&placed.encode());
    Batch::parse(&bytes).unwrap().unwrap().verify().unwrap();
}

#[test]
fn wrong_record_count_is_malformed() {
    for count in [1, 3] {
        let mut builder = build(&at(&[1, 2]));
        builder.header.record_count = count;
        let bytes = builder.finish(Compression::None).unwrap();
        assert!(matches!(read(&bytes), Err(BatchError::Malformed(_))));
    }
}

#[test]
fn older_format_is_named_even_when_shorter_than_a_header() {
    let mut message = [0; 34];
    message[16] = 1;
    assert_eq!(read(&message), Err(BatchError::Format(1)));
}

#[test]
fn sequences_wrap_to_zero_inside_a_batch() {
    let header =
        BatchHeader { base_sequence: i32::MAX - 1, last_offset_delta: 4, ..BatchHeader::EMPTY };
    assert_eq!(header.last_sequence(), 2);
    assert_eq!(sequence_after(i32::MAX, 1), 0);
}
