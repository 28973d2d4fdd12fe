use klamm_protocol::records::Marker;

use super::SequenceError::*;
use super::*;

fn batch(producer_epoch: i16, base_sequence: i32, count: i32) -> BatchHeader {
    BatchHeader {
        base_offset: base_sequence.into(),
        last_offset_delta: count - 1,
        producer_id: 7,
        producer_epoch,
        base_sequence,
        ..BatchHeader::EMPTY
    }
}

fn after(batches: impl IntoIterator<Item = BatchHeader>) -> Producers {
    let mut producers = Producers::default();
    batches.into_iter().for_each(|batch| _ = producers.observe(&batch, None, 0));
    producers
}

#[test]
fn first_batch_of_an_empty_partition_must_start_at_zero() {
    let admit = |sequence, log_end| after([]).admit(&batch(0, sequence, 1), log_end, None);
    assert_eq!(admit(3, 0), Err(OutOfOrder { given: 3, expected: 0 }));
    assert_eq!(admit(0, 0), Ok(Admission::Append));
    assert_eq!(admit(3, 1), Ok(Admission::Append));
}

#[test]
fn only_the_last_five_batches_are_known_as_duplicates() {
    let producers = after((0..6).map(|n| batch(0, n * 2, 2)));
    for stored in (1..6).map(|n| batch(0, n * 2, 2)) {
        assert_eq!(producers.admit(&stored, 12, None), Ok(Admission::Duplicate(stored)));
    }
    for (given, count) in [(0, 2), (10, 3), (11, 1), (13, 1)] {
        let refused = producers.admit(&batch(0, given, count), 12, None);
        assert_eq!(refused, Err(OutOfOrder { given, expected: 12 }));
    }
}

#[test]
fn new_epoch_starts_at_zero_and_fences_the_old() {
    let producers = after([batch(0, 0, 2)]);
    assert_eq!(
        producers.admit(&batch(1, 2, 1), 2, None),
        Err(OutOfOrder { given: 2, expected: 0 })
    );
    assert_eq!(producers.admit(&batch(1, 0, 2), 2, None), Ok(Admission::Append));
    let producers = after([batch(0, 0, 2), batch(1, 0, 1)]);
    assert_eq!(producers.admit(&batch(0, 0, 2), 3, None), Err(StaleEpoch { given: 0, current: 1 }));
}

#[test]
fn sequence_wraps_to_zero_between_batches_and_within_one() {
    for (count, next) in [(2, 0), (5, 3)] {
        let last = batch(0, i32::MAX - 1, count);
        assert_eq!(after([last]).admit(&batch(0, next, 1), 9, None), Ok(Admission::Append));
        assert_eq!(after([last]).admit(&last, 9, None), Ok(Admission::Duplicate(last)));
    }
}

#[test]
fn silent_producers_are_forgotten_as_new_ones_come() {
    let mut producers = Producers::default();
    for producer_id in 0..10_000 {
        let now_ms = producer_id * EXPIRY_MS / 100;
        producers.observe(&BatchHeader { producer_id, ..batch(0, 0, 1) }, None, now_ms);
    }
    assert!((100..=201).contains(&producers.by_id.len()));
}

fn transactional(epoch: i16, sequence: i32, base_offset: i64) -> BatchHeader {
    BatchHeader { attributes: Attributes::TRANSACTIONAL, base_offset, ..batch(epoch, sequence, 1) }
}

fn marker(epoch: i16, coordinator_epoch: i32, bumps_epoch: bool) -> EndMarker {
    let producer = Producer { id: 7, epoch };
    EndMarker { producer, outcome: Marker::Abort, coordinator_epoch, bumps_epoch }
}

fn mark(producers: &mut Producers, marker: EndMarker, base_offset: i64) {
    producers.observe(&BatchHeader { base_offset, ..marker.batch(0).header }, Some(marker), 0);
}

fn cleared_at(log_end: i64) -> Option<Clearance> {
    Some(Clearance { log_end, leader_epoch: 0, new_epoch: false })
}

#[test]
fn marker_voids_a_clearance_that_was_asked_for_before_it() {
    let (mut producers, late) = (after([]), transactional(0, 0, 6));
    assert_eq!(producers.admit(&late, 5, None), Err(NotCleared));
    assert_eq!(producers.admit(&late, 5, cleared_at(5)), Ok(Admission::Append));
    mark(&mut producers, marker(0, 0, false), 5);
    assert_eq!(producers.admit(&late, 6, cleared_at(5)), Err(NotCleared));
    assert_eq!(producers.admit(&late, 6, cleared_at(6)), Ok(Admission::Append));
}

#[test]
fn second_batch_of_a_new_transactional_producer_cannot_overtake_the_first() {
    let refused = after([]).admit(&transactional(0, 1, 5), 5, cleared_at(5));
    assert_eq!(refused, Err(OutOfOrder { given: 1, expected: 0 }));
}

#[test]
fn late_copy_of_a_marker_does_not_end_the_next_transaction() {
    let mut producers = after([transactional(0, 0, 0)]);
    mark(&mut producers, marker(1, 4, true), 1);
    assert_eq!(producers.admit_marker(&marker(1, 5, true)), Ok(()));

    producers.observe(&transactional(1, 0, 2), None, 0);
    assert!(matches!(producers.admit_marker(&marker(1, 4, true)), Err(StaleEpoch { .. })));
    assert!(matches!(producers.admit_marker(&marker(1, 3, false)), Err(StaleCoordinator { .. })));
    assert_eq!(producers.admit_marker(&marker(2, 4, true)), Ok(()));
}

#[test]
fn producer_with_an_open_transaction_is_never_forgotten() {
    let mut producers = after([transactional(0, 0, 0)]);
    for producer_id in 10..20 {
        producers.observe(&BatchHeader { producer_id, ..batch(0, 0, 1) }, None, 2 * EXPIRY_MS);
    }
    assert_eq!(producers.admit(&transactional(0, 1, 11), 11, None), Ok(Admission::Append));
}
