use ResponseError::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn pair() -> (Stage, [Consumer; 2]) {
    Stage::with_group(&[], ["a", "b"].map(Consumer::new))
}

#[test]
fn new_member_is_given_an_id_and_must_come_back_with_it() {
    let (mut stage, mut a) = (Stage::new(&[]), Consumer::new("a"));
    let first = stage.send_join(&a, a.join_request());
    assert_eq!(stage.join_outcome(first), Some(Err(MemberIdRequired)));
    assert_eq!(stage.summary(), "Empty");

    a.id = stage.joins[&first].member_id.clone();
    let answer = stage.join_at_once(&mut a);
    assert!(a.id.starts_with("a-"));
    assert_eq!((answer.generation_id, answer.leader, answer.members.len()), (1, a.id, 1));
}

#[test]
fn old_client_joins_without_fetching_an_id() {
    let (mut stage, a) = (Stage::new(&[]), Consumer { version: 3, ..Consumer::new("a") });
    let join = stage.send_join(&a, a.join_request());
    assert_eq!(stage.join_outcome(join), Some(Ok(())));
}

#[test]
fn pending_member_holds_up_a_rebalance_only_until_it_expires() {
    let (mut stage, [mut a, _]) = Stage::with_group(&[], ["a", "b"].map(Consumer::new));
    let mut ghost = Consumer::new("ghost");
    let asked = stage.send_join(&ghost, ghost.join_request().with_session_timeout_ms(20_000));
    let join = stage.join(&mut a);
    stage.wait(19_999);
    assert_eq!(stage.join_outcome(join), None);
    stage.wait(1);
    assert_eq!(stage.joined(&mut a, join).members.len(), 1);

    ghost.id = stage.joins[&asked].member_id.clone();
    let late = stage.join(&mut ghost);
    assert_eq!(stage.join_outcome(late), Some(Err(UnknownMemberId)));
}

#[test]
fn repeated_join_takes_the_place_of_the_first_and_leaves_no_ghost() {
    let (mut stage, [mut a]) = Stage::with_group(&[], [Consumer::new("a")]);
    let mut b = Consumer::new("b");
    let (first, second) = (stage.join(&mut b), stage.join(&mut b));
    assert_eq!(stage.join_outcome(first), Some(Err(RebalanceInProgress)));
    assert_eq!(stage.join_at_once(&mut a).members.len(), 2);
    assert_eq!(stage.joined(&mut b, second).generation_id, 2);
}

#[test]
fn joins_that_come_to_nothing_leave_no_group_and_no_timer() {
    let (mut stage, a) = (Stage::new(&[]), Consumer::new("a"));
    stage.send_join(&a, a.join_request());
    stage.wait(SESSION_MS);
    assert_eq!((stage.summary().as_str(), stage.shard.next_deadline()), ("Dead", None));
}

#[test]
fn unfit_joins_are_refused_and_change_nothing() {
    let (mut stage, _) = pair();
    let c = Consumer::new("c");
    let other_protocol = Consumer { protocols: vec!["sticky"], ..c.clone() };
    for (request, error) in [
        (c.join_request().with_session_timeout_ms(5999), InvalidSessionTimeout),
        (c.join_request().with_session_timeout_ms(1_800_001), InvalidSessionTimeout),
        (c.join_request().with_protocol_type("connect".into()), InconsistentGroupProtocol),
        (c.join_request().with_protocols(Vec::new()), InconsistentGroupProtocol),
        (other_protocol.join_request(), InconsistentGroupProtocol),
        (c.join_request().with_member_id("made-up".into()), UnknownMemberId),
    ] {
        let join = stage.send_join(&c, request);
        assert_eq!(stage.join_outcome(join), Some(Err(error)));
        assert_eq!(stage.summary(), "Stable a b");
    }
}

#[test]
fn protocol_is_the_favourite_among_those_that_all_offer() {
    let offering = |name, list: &[_]| Consumer { protocols: list.into(), ..Consumer::new(name) };
    let protocol = |stage: &Stage| stage.shard.describe(&GROUP).unwrap().protocol_data.to_string();
    let members = [offering("a", &["z", "y", "x", "y"]), offering("b", &["w", "x", "y"])];
    let (mut stage, [a, b]) = Stage::with_group(&[], members);
    assert_eq!(protocol(&stage), "y", "the leader settles a tie");
    stage.rebalance(&mut [a, b, offering("c", &["z", "x", "y"])]);
    assert_eq!(protocol(&stage), "x");
}

#[test]
fn initial_delay_is_extended_while_members_keep_arriving() {
    let mut stage = Stage::new(&[("group.initial.rebalance.delay.ms", "3000")]);
    let [mut a, mut b] = ["a", "b"].map(Consumer::new);
    let first = stage.join(&mut a);
    stage.wait(2000);
    stage.join(&mut b);
    stage.wait(3999);
    assert_eq!(stage.join_outcome(first), None);
    stage.wait(1);
    let answer = stage.joined(&mut a, first);
    assert_eq!((answer.generation_id, answer.members.len()), (1, 2));
}

#[test]
fn initial_delay_ends_with_the_rebalance_timeout() {
    let mut stage = Stage::new(&[("group.initial.rebalance.delay.ms", "7000")]);
    let first = stage.join(&mut Consumer::new("a"));
    for _ in 0..REBALANCE_MS / 1000 {
        assert_eq!(stage.join_outcome(first), None);
        stage.join(&mut Consumer::new("b"));
        stage.wait(1000);
    }
    assert_eq!(stage.join_outcome(first), Some(Ok(())));
}

#[test]
fn followers_sync_waits_for_the_leaders_and_one_left_out_gets_nothing() {
    let (mut stage, [mut a, mut b]) = pair();
    let join = stage.join(&mut a);
    assert_eq!(stage.heartbeat(&b), Err(RebalanceInProgress));
    assert!(stage.join_at_once(&mut b).members.is_empty());
    stage.joined(&mut a, join);

    let follower = stage.sync(&b, &[]);
    stage.wait_beating(&a, 2 * SESSION_MS);
    assert_eq!(stage.synced(follower), None);
    let leader = stage.sync(&a, &[(&a.id, b"all")]);
    assert_eq!(stage.synced(leader), Some(Ok("all".into())));
    assert_eq!(stage.synced(follower), Some(Ok(Bytes::new())));
}

#[test]
fn follower_starts_a_rebalance_only_if_it_has_changed() {
    let (mut stage, [_, mut b]) = pair();
    assert_eq!(stage.join_at_once(&mut b).generation_id, 2);
    assert_eq!(stage.summary(), "Stable a b");
    b.metadata = "other topics".into();
    stage.join(&mut b);
    assert_eq!(stage.summary(), "PreparingRebalance a b");
}

#[test]
fn silent_member_is_removed_when_its_session_ends() {
    let (mut stage, [mut a, b]) = pair();
    stage.wait_beating(&a, SESSION_MS - 1);
    assert_eq!(stage.summary(), "Stable a b");
    stage.wait(1);
    assert_eq!(stage.heartbeat(&a), Err(RebalanceInProgress));
    assert_eq!(stage.heartbeat(&b), Err(UnknownMemberId));

    let stale = a.clone();
    stage.join_at_once(&mut a);
    assert_eq!(stage.heartbeat(&stale), Err(IllegalGeneration));
}

#[test]
fn member_that_beats_but_does_not_join_is_removed_at_the_rebalance_timeout() {
    let (mut stage, [a, mut b]) = pair();
    b.metadata = "other topics".into();
    let join = stage.join(&mut b);
    stage.wait_beating(&a, REBALANCE_MS - 1);
    assert_eq!(stage.join_outcome(join), None);
    stage.wait(1);
    assert_eq!(stage.joined(&mut b, join).leader, b.id);
    assert_eq!(stage.summary(), "CompletingRebalance b");
}

#[test]
fn leader_that_beats_but_never_assigns_is_removed() {
    let (mut stage, [mut a, mut b]) = pair();
    let join = stage.join(&mut a);
    stage.join_at_once(&mut b);
    stage.joined(&mut a, join);
    let sync = stage.sync(&b, &[]);
    stage.wait_beating(&a, REBALANCE_MS);
    assert_eq!(stage.synced(sync), Some(Err(RebalanceInProgress)));
    assert_eq!(stage.summary(), "PreparingRebalance b");
}

#[test]
fn new_members_join_is_held_for_five_minutes_at_most() {
    let (mut stage, [a]) = Stage::with_group(&[], [Consumer::new("a")]);
    let b = Consumer { version: 3, ..Consumer::new("b") };
    let join = stage.send_join(&b, b.join_request().with_rebalance_timeout_ms(i32::MAX));
    stage.wait_beating(&a, 300_000);
    assert_eq!(stage.join_outcome(join), Some(Err(UnknownMemberId)));
}

#[test]
fn last_member_to_leave_empties_the_group_for_good() {
    let (mut stage, [a, b]) = pair();
    assert_eq!(stage.leave(&a), Ok(()));
    assert_eq!(stage.leave(&a), Err(UnknownMemberId));
    assert_eq!(stage.summary(), "PreparingRebalance b");
    assert_eq!(stage.leave(&b), Ok(()));
    assert_eq!(stage.shard.next_deadline(), None);
    stage.reload();
    assert_eq!(stage.summary(), "Empty");
    assert_eq!(stage.join_at_once(&mut Consumer::new("c")).generation_id, 4);
}

#[test]
fn full_group_refuses_newcomers_and_shrinks_to_a_lowered_limit() {
    let (mut stage, [mut a, mut b]) =
        Stage::with_group(&[("group.max.size", "2")], ["a", "b"].map(Consumer::new));
    let join = stage.join(&mut Consumer::new("c"));
    assert_eq!(stage.join_outcome(join), Some(Err(GroupMaxSizeReached)));
    assert_eq!(stage.summary(), "Stable a b");

    stage.settings.set("group.max.size", "1").unwrap();
    stage.reload();
    assert_eq!(stage.heartbeat(&a), Err(RebalanceInProgress));
    let (first, second) = (stage.join(&mut b), stage.join(&mut a));
    assert_eq!(stage.join_outcome(second), Some(Err(GroupMaxSizeReached)));
    assert_eq!(stage.joined(&mut b, first).members.len(), 1);
}

#[test]
fn reloaded_group_carries_on_with_fresh_sessions() {
    let (mut stage, [a, _]) = pair();
    let before = stage.shard.describe(&GROUP);
    stage.wait(SESSION_MS - 1);
    stage.reload();
    assert_eq!(stage.shard.describe(&GROUP), before);
    stage.wait(SESSION_MS - 1);
    assert_eq!(stage.heartbeat(&a), Ok(()));
    stage.wait(1);
    assert_eq!(stage.summary(), "PreparingRebalance a");
}

#[test]
fn assignment_too_large_to_store_is_not_handed_out() {
    let (mut stage, mut a) = (Stage::new(&[]), Consumer::new("a"));
    stage.join_at_once(&mut a);
    let sync = stage.sync(&a, &[(&a.id, &[0; MAX_BATCH_BYTES])]);
    assert_eq!(stage.synced(sync), Some(Err(UnknownServerError)));
    assert_eq!((stage.summary().as_str(), stage.log.len()), ("PreparingRebalance a", 0));
}

proptest! {
    #![proptest_config(Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn whatever_members_do_each_request_is_answered_once_and_the_group_ends_empty(
        delay in prop_oneof![Just("0"), Just("3000")],
        steps in proptest::collection::vec((0..4_usize, 0..10), 0..80),
    ) {
        let settings = [("group.initial.rebalance.delay.ms", delay), ("group.max.size", "3")];
        let mut stage = Stage::new(&settings);
        let mut members = [
            Consumer::new("a"),
            Consumer { version: 0, ..Consumer::new("b") },
            Consumer::with_instance_id("c"),
            Consumer::with_instance_id("d"),
        ];
        let mut last_joins = [None; 4];
        for (index, action) in steps {
            let member = &mut members[index];
            if let Some(join) = last_joins[index].take_if(|&mut j| stage.join_outcome(j) == Some(Ok(()))) {
                stage.joined(member, join);
            }
            match action {
                0..=2 => last_joins[index] = Some(stage.join(member)),
                3 | 4 => _ = stage.sync(member, &[]),
                5 => _ = stage.leave(member),
                6 => member.id = StrBytes::new(),
                7 => member.protocols.insert(0, "sticky"),
                8 => stage.wait_beating(member, 4000),
                _ => stage.wait_beating(member, REBALANCE_MS),
            }
        }
        stage.wait(10 * REBALANCE_MS);
        prop_assert_eq!((stage.joins.len() + stage.syncs.len()) as u64, stage.tickets);
        prop_assert_eq!(stage.shard.next_deadline(), None);
        stage.reload();
        prop_assert!(matches!(stage.summary().as_str(), "Empty" | "Dead"));
    }
}
