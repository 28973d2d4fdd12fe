use ResponseError::*;

use super::*;

fn pair() -> (Stage, [Consumer; 2]) {
    Stage::with_group(&[("group.max.size", "2")], ["a", "b"].map(Consumer::with_instance_id))
}

#[test]
fn restarted_member_takes_over_without_a_rebalance_and_fences_its_former_self() {
    let (mut stage, [a, former]) = pair();
    let mut b = Consumer::with_instance_id("b");
    assert_eq!(stage.join_at_once(&mut b).generation_id, former.generation);
    assert_eq!(stage.heartbeat(&a), Ok(()));

    // The new id must hold on the next coordinator too.
    stage.reload();
    let sync = stage.sync(&b, &[]);
    assert_eq!(stage.synced(sync), Some(Ok(former.id.clone().into_bytes())));
    assert_eq!(stage.heartbeat(&former), Err(FencedInstanceId));
    assert_eq!(stage.commit(&former, 1), Err(FencedInstanceId));
    assert_eq!(stage.leave(&former), Err(FencedInstanceId));
}

#[test]
fn restarted_leader_is_kept_from_assigning() {
    let (mut stage, _) = pair();
    let mut current = Consumer::with_instance_id("a");
    let answer = stage.join_at_once(&mut current);
    assert_eq!((&answer.leader, answer.members.len()), (&current.id, 2));
    assert!(answer.skip_assignment);

    let answer =
        stage.join_at_once(&mut Consumer { version: 8, ..Consumer::with_instance_id("a") });
    assert_eq!((&answer.leader, answer.members.len()), (&current.id, 0));
    assert!(!answer.skip_assignment);
}

#[test]
fn restart_that_changes_the_protocol_starts_a_rebalance() {
    let offering =
        |list: &[_]| Consumer { protocols: list.into(), ..Consumer::with_instance_id("a") };
    let (mut stage, _) = Stage::with_group(&[], [offering(&["range"])]);
    let answer = stage.join_at_once(&mut offering(&["sticky", "range"]));
    assert_eq!((answer.generation_id, answer.protocol_name), (2, Some("sticky".into())));
}

#[test]
fn second_instance_fences_a_waiting_join() {
    let (mut stage, [mut a, _]) = pair();
    let first = stage.join(&mut a);
    let second = stage.join(&mut Consumer::with_instance_id("a"));
    assert_eq!(stage.join_outcome(first), Some(Err(FencedInstanceId)));
    assert_eq!(stage.join_outcome(second), None);
}

#[test]
fn absent_static_member_stays_in_the_generation_but_cannot_lead_it() {
    let (mut stage, [a, mut b]) = pair();
    b.metadata = "other topics".into();
    let join = stage.join(&mut b);
    stage.wait_beating(&a, REBALANCE_MS);
    let answer = stage.joined(&mut b, join);
    assert_eq!((answer.leader, answer.members.len()), (b.id, 2));
}

#[test]
fn operator_removes_a_member_by_its_instance_id() {
    let (mut stage, _) = pair();
    assert_eq!(stage.leave(&Consumer::with_instance_id("c")), Err(UnknownMemberId));
    assert_eq!(stage.leave(&Consumer::with_instance_id("b")), Ok(()));
    assert_eq!(stage.summary(), "PreparingRebalance a");
}
