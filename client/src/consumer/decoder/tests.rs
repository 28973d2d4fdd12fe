use klamm_protocol::records::{BatchBuilder, BatchHeader, Headers};

use super::*;

fn builder(offsets: std::ops::Range<i64>) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    builder.header.base_offset = offsets.start;
    for _ in offsets {
        builder.push(0, None, Some(b"value"), Headers::default());
    }
    builder
}

fn data(offsets: std::ops::Range<i64>) -> Vec<u8> {
    builder(offsets).finish(Compression::None).unwrap()
}

fn of_producer(mut builder: BatchBuilder, producer: i64, attributes: Attributes) -> Vec<u8> {
    builder.header.producer_id = producer;
    builder.header.attributes = attributes.with(Attributes::TRANSACTIONAL);
    builder.finish(Compression::None).unwrap()
}

fn transactional(producer: i64, offsets: std::ops::Range<i64>) -> Vec<u8> {
    of_producer(builder(offsets), producer, Attributes::default())
}

fn marker(producer: i64, offset: i64, marker: Marker) -> Vec<u8> {
    let mut builder = builder(offset..offset);
    builder.push(
        0,
        Some(&[0, 0, 0, u8::from(marker == Marker::Commit)]),
        Some(&[0; 6]),
        Headers::default(),
    );
    of_producer(builder, producer, Attributes::CONTROL)
}

/// What compaction leaves of a batch when it takes every record.
fn emptied(offsets: std::ops::Range<i64>, attributes: Attributes) -> Vec<u8> {
    let last_offset_delta = (offsets.end - offsets.start - 1) as i32;
    BatchHeader { base_offset: offsets.start, last_offset_delta, attributes, ..BatchHeader::EMPTY }
        .seal(&[])
        .to_vec()
}

/// The offsets delivered, the position afterwards, and the error that stopped it.
fn read(bytes: &[u8], from: i64, aborted: &[(i64, i64)]) -> (Vec<i64>, i64, Option<Error>) {
    let settings = ConsumerSettings { max_poll_records: 3, ..ConsumerSettings::default() };
    let (mut offsets, mut position) = (Vec::new(), from);
    let Some((mut chunk, reach)) = Chunk::new(bytes.to_vec().into(), from, aborted.to_vec()) else {
        return (offsets, position, None);
    };
    while !chunk.is_exhausted() {
        match chunk.next_run(&TopicPartition::new("t", 0), &settings) {
            Ok(run) => {
                assert!(run.entries.len() <= 3);
                offsets.extend(run.entries.iter().map(|entry| entry.offset(&run.batches)));
                position = run.next_offset;
            }
            Err(error) => return (offsets, position, Some(error)),
        }
    }
    assert!(matches!(reach, Reach::To(offset, _) if offset == position));
    (offsets, position, None)
}

fn read_whole(batches: &[Vec<u8>], from: i64, aborted: &[(i64, i64)]) -> (Vec<i64>, i64) {
    let (offsets, position, error) = read(&batches.concat(), from, aborted);
    assert!(error.is_none(), "{error:?}");
    (offsets, position)
}

#[test]
fn records_before_the_position_are_passed_over() {
    let compressed = builder(5..12).finish(Compression::Lz4).unwrap();
    assert_eq!(read_whole(&[data(0..5), compressed], 7, &[]), ((7..12).collect(), 12));
}

#[test]
fn response_cut_anywhere_gives_its_whole_batches_and_no_error() {
    let bytes = [data(0..4), data(4..8)].concat();
    for cut in 0..=bytes.len() {
        let end = (cut / data(0..4).len() * 4) as i64;
        assert_eq!(read_whole(&[bytes[..cut].to_vec()], 0, &[]), ((0..end).collect(), end));
    }
}

#[test]
fn emptied_batches_are_stepped_over() {
    let gzip = Attributes::default().with_compression(Compression::Gzip);
    let batches = [
        emptied(0..10, gzip),
        emptied(10..11, Attributes::CONTROL),
        data(11..12),
        emptied(12..20, gzip),
    ];
    assert_eq!(read_whole(&batches, 0, &[]), (vec![11], 20));
}

#[test]
fn aborted_records_and_markers_never_show_however_the_list_is_ordered() {
    let batches = [
        transactional(1, 0..2),
        transactional(2, 2..3),
        marker(1, 3, Marker::Abort),
        transactional(1, 4..5),
        transactional(3, 5..6),
        marker(1, 6, Marker::Commit),
        marker(2, 7, Marker::Commit),
        marker(3, 8, Marker::Abort),
    ];
    for aborted in [[(0, 1), (5, 3)], [(5, 3), (0, 1)]] {
        assert_eq!(read_whole(&batches, 0, &aborted), (vec![2, 4], 9));
    }
}

#[test]
fn only_aborted_records_still_move_the_position() {
    assert_eq!(read_whole(&[transactional(1, 0..9)], 0, &[(0, 1)]), (vec![], 9));
}

#[test]
fn damaged_batch_is_an_error_after_the_good_records_before_it() {
    let mut bad_sum = data(2..6);
    *bad_sum.last_mut().unwrap() ^= 1;
    let mut header = builder(2..6).header;
    header.attributes = header.attributes.with_compression(Compression::Gzip);
    let bad_codec = [&header.seal(b"not gzip")[..], b"not gzip"].concat();

    for bad in [bad_sum, bad_codec] {
        let (offsets, position, error) = read(&[data(0..2), bad, data(6..7)].concat(), 0, &[]);
        assert_eq!((offsets, position), (vec![0, 1], 2));
        assert_eq!(error.unwrap().offsets(), Some(2..6));
    }
}
