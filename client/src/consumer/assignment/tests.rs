use klamm_protocol::records::{BatchBuilder, Compression, Headers};
use klamm_protocol::{ResponseError, Uuid};

use super::*;
use crate::cluster::Route;
use crate::config::{ConsumerSettings, OffsetReset};
use crate::consumer::decoder::Reach;
use crate::consumer::partition::{Need, ResetCause, Validity};

fn name() -> [TopicPartition; 1] {
    [TopicPartition::new("t", 0)]
}

fn unpositioned() -> Assignment {
    let mut assignment = Assignment::new(true, Duration::from_secs(30));
    assignment.add(name()[0].clone());
    assignment
}

fn at(offset: i64) -> Assignment {
    let mut assignment = unpositioned();
    assignment.seek(&[(name()[0].clone(), offset)].into());
    assignment
}

fn ticket(assignment: &Assignment) -> Ticket {
    Ticket { partition: name()[0].clone(), course: assignment.partitions[&name()[0]].course }
}

fn need(assignment: &Assignment) -> Need {
    assignment.partitions[&name()[0]].need
}

fn committable(assignment: &mut Assignment) -> Option<i64> {
    assignment.finished(|_, _| true).into_values().next().map(|committed| committed.offset)
}

fn fetched(offsets: std::ops::Range<i64>) -> Option<(Box<Chunk>, Reach)> {
    let mut batch = BatchBuilder::new();
    (batch.header.base_offset, batch.header.leader_epoch) = (offsets.start, 3);
    offsets.clone().for_each(|_| _ = batch.push(0, None, None, Headers::default()));
    Chunk::new(batch.finish(Compression::None).unwrap().into(), offsets.start, Vec::new())
}

fn take_run(assignment: &mut Assignment) -> Option<Run> {
    let Next::Chunk(ticket, mut chunk) = assignment.next(100, Instant::now())? else {
        panic!("expected a chunk")
    };
    let run = chunk.next_run(&ticket.partition, &ConsumerSettings::default()).unwrap();
    assignment.on_decoded(ticket, chunk, &run).then_some(run)
}

#[test]
fn answers_from_before_a_seek_are_dropped() {
    let mut assignment = unpositioned();
    let asked = ticket(&assignment);
    assignment.seek(&[(name()[0].clone(), 50)].into());
    assignment.on_committed(asked.clone(), Some(7.into()));
    assignment.on_fetched(asked, fetched(7..9), Instant::now());
    assert_eq!(need(&assignment), Need::RecordsAt(50));
    assert!(take_run(&mut assignment).is_none());
}

#[test]
fn pause_goes_back_to_the_first_record_that_was_not_delivered() {
    let mut assignment = at(0);
    assignment.on_fetched(ticket(&assignment), fetched(0..5), Instant::now());
    assignment.on_fetched(ticket(&assignment), fetched(5..9), Instant::now());
    let run = take_run(&mut assignment).unwrap();

    assignment.set_paused(&name(), true);
    assert!(assignment.is_hold_withdrawn());
    assignment.release(&run, 2);
    assert_eq!((need(&assignment), assignment.buffered_bytes()), (Need::RecordsAt(2), 0));
}

#[test]
fn resuming_a_partition_that_is_not_paused_changes_nothing() {
    let mut assignment = at(0);
    assignment.on_fetched(ticket(&assignment), fetched(0..5), Instant::now());
    assignment.set_paused(&name(), false);
    assert_eq!(take_run(&mut assignment).unwrap().entries.len(), 5);
}

#[test]
fn failed_lookup_is_tried_again_and_resets_nothing() {
    let mut assignment = unpositioned();
    assignment.on_failure(
        ticket(&assignment),
        Error::refused(ResponseError::RequestTimedOut, None),
        Instant::now(),
        Instant::now(),
    );
    assert_eq!((need(&assignment), committable(&mut assignment)), (Need::CommittedOffset, None));
}

#[test]
fn regained_partition_remembers_nothing_of_its_first_tenure() {
    let mut assignment = at(0);
    let asked = ticket(&assignment);
    assignment.on_fetched(asked.clone(), fetched(0..5), Instant::now());
    let run = take_run(&mut assignment).unwrap();
    assignment.remove(&name());
    assignment.add(name()[0].clone());

    run.receipts.finish(0..5);
    assignment.on_fetched(asked, fetched(5..9), Instant::now());
    assert_eq!(committable(&mut assignment), None);
    assert!(take_run(&mut assignment).is_none());
}

#[test]
fn lost_records_are_committed_past_only_after_the_program_is_told() {
    let mut assignment = at(3);
    assignment.on_out_of_range(&ticket(&assignment), 3);
    assignment.on_reset(ticket(&assignment), 10);
    assert_eq!(committable(&mut assignment), Some(3));

    let Some(Next::Error(error)) = assignment.next(100, Instant::now()) else {
        panic!("expected an error")
    };
    assert_eq!((error.offsets(), committable(&mut assignment)), (Some(3..10), Some(10)));
}

#[test]
fn rewind_does_not_forget_that_the_topic_was_made_again() {
    let mut assignment = at(7);
    let notice = |assignment: &mut Assignment, id| {
        assignment.add(name()[0].clone()).notice_topic_id(Uuid::from_u128(id))
    };
    notice(&mut assignment, 1);
    notice(&mut assignment, 2);
    assignment.on_reset(ticket(&assignment), 0);
    assignment.set_paused(&name(), true);
    notice(&mut assignment, 2);
    assert_eq!(need(&assignment), Need::Reset(ResetCause::Recreated(7)));
}

const CUT_AT_2: Validity = Validity::CutAt { offset: 2, record_epoch: 1 };

/// The epoch that would be asked about if the leader were in `leader_epoch`.
fn doubt(assignment: &Assignment, leader_epoch: i32) -> Option<i32> {
    let route = Route { leader: 1, leader_epoch, topic_id: Uuid::nil() };
    assignment.partitions[&name()[0]].epoch_to_validate(&route)
}

/// Offsets 0 to 4, of epoch 3, are delivered and finished.
fn read_to_5() -> Assignment {
    let mut assignment = at(0);
    assignment.on_fetched(ticket(&assignment), fetched(0..5), Instant::now());
    let run = take_run(&mut assignment).unwrap();
    run.receipts.finish(0..5);
    assignment.release(&run, 5);
    assignment
}

fn take_error(assignment: &mut Assignment) -> Error {
    let Some(Next::Error(error)) = assignment.next(100, Instant::now()) else {
        panic!("expected an error")
    };
    error
}

#[test]
fn position_is_validated_once_for_each_later_leader() {
    let mut assignment = read_to_5();
    assert_eq!([-1, 3, 4].map(|epoch| doubt(&assignment, epoch)), [None, None, Some(3)]);
    assignment.on_validated(ticket(&assignment), 4, Validity::Intact, OffsetReset::Earliest);
    assignment.set_paused(&name(), true);
    assert_eq!([4, 5].map(|epoch| doubt(&assignment, epoch)), [None, Some(3)]);
}

#[test]
fn committed_offset_is_validated_by_its_epoch_and_a_seek_is_not() {
    let mut assignment = unpositioned();
    let committed = CommittedOffset { leader_epoch: Some(2), ..7.into() };
    assignment.on_committed(ticket(&assignment), Some(committed));
    assert_eq!(doubt(&assignment, 4), Some(2));
    assignment.seek(&[(name()[0].clone(), 7)].into());
    assert_eq!(doubt(&assignment, 4), None);
}

#[test]
fn truncation_goes_back_to_the_divergence_once_the_program_is_told() {
    let mut assignment = read_to_5();
    assignment.on_validated(ticket(&assignment), 4, CUT_AT_2, OffsetReset::Latest);
    assert_eq!(committable(&mut assignment), Some(5));
    assert_eq!(take_error(&mut assignment).offsets(), Some(2..5));
    assert_eq!((need(&assignment), committable(&mut assignment)), (Need::RecordsAt(2), Some(2)));
    assert_eq!(doubt(&assignment, 4), Some(1));
}

#[test]
fn truncation_is_found_again_after_a_pause_or_under_reset_none() {
    let mut assignment = read_to_5();
    assignment.on_validated(ticket(&assignment), 4, CUT_AT_2, OffsetReset::Earliest);
    assignment.set_paused(&name(), true);
    assert_eq!((need(&assignment), doubt(&assignment, 4)), (Need::RecordsAt(5), Some(3)));

    assignment.on_validated(ticket(&assignment), 4, CUT_AT_2, OffsetReset::None);
    assert_eq!(take_error(&mut assignment).offsets(), Some(2..5));
    assert_eq!((need(&assignment), doubt(&assignment, 4)), (Need::RecordsAt(5), Some(3)));
}
