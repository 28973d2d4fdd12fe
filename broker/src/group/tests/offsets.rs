use ResponseError::*;

use super::*;

fn store(stage: &mut Stage, commits: Vec<Commit<'_>>) -> Outcome {
    stage.shard.commit(&GROUP, Consumer::new("outsider").identity(), commits)
}

#[test]
fn outsider_may_commit_only_while_the_group_is_empty() {
    let (mut stage, outsider) = (Stage::new(&[]), Consumer::new("outsider"));
    assert_eq!(
        stage.commit(&Consumer { generation: 1, ..outsider.clone() }, 1),
        Err(GroupIdNotFound)
    );
    assert_eq!(stage.commit(&outsider, 2), Ok(()));
    assert_eq!(stage.summary(), "Empty");
    stage.rebalance(&mut [Consumer::new("a")]);
    assert_eq!(stage.commit(&outsider, 3), Err(UnknownMemberId));
    assert_eq!(stage.offset("t"), Some(2));
}

#[test]
fn member_may_commit_until_the_next_generation_forms_and_again_once_it_is_assigned() {
    let (mut stage, [mut a]) = Stage::with_group(&[], [Consumer::new("a")]);
    stage.join(&mut Consumer::new("b"));
    assert_eq!(stage.commit(&a, 1), Ok(()));

    let stale = a.clone();
    stage.join_at_once(&mut a);
    assert_eq!(stage.commit(&stale, 2), Err(IllegalGeneration));
    assert_eq!(stage.commit(&a, 3), Err(RebalanceInProgress));
    assert_eq!(stage.offset("t"), Some(1));
    stage.sync(&a, &[]);
    assert_eq!(stage.commit(&a, 4), Ok(()));
}

#[test]
fn commit_counts_as_a_heartbeat() {
    let (mut stage, [a]) = Stage::with_group(&[], [Consumer::new("a")]);
    for offset in 0..3 {
        stage.wait(SESSION_MS - 1);
        assert_eq!(stage.commit(&a, offset), Ok(()));
    }
}

#[test]
fn commits_share_a_batch_and_the_last_one_wins() {
    let mut stage = Stage::new(&[]);
    for offset in [5, 9, 7] {
        store(&mut stage, vec![commit("t", 0, offset)]).unwrap();
    }
    assert_eq!(stage.shard.journal().position(), 3);
    stage.reload();
    assert_eq!((stage.log.len(), stage.offset("t")), (1, Some(7)));
}

#[test]
fn commit_is_split_only_if_no_batch_can_hold_it() {
    let mut stage = Stage::new(&[]);
    for count in [15, 15, 100] {
        store(&mut stage, (0..count).map(|partition| commit("t", partition, 1)).collect()).unwrap();
    }
    stage.reload();
    let count = |batch: &Bytes| Batch::parse(batch).unwrap().unwrap().header.record_count;
    assert_eq!(stage.log.iter().map(count).take(2).collect::<Vec<_>>(), [15, 15]);
    assert_eq!(stage.shard.offsets(&GROUP).unwrap().by_topic()[&StrBytes::from("t")].len(), 100);
}

#[test]
fn commit_with_a_record_that_cannot_be_stored_stores_nothing() {
    let (mut stage, metadata) = (Stage::new(&[]), "m".repeat(MAX_BATCH_BYTES));
    let commits = vec![commit("t", 0, 1), Commit { metadata: &metadata, ..commit("u", 0, 1) }];
    assert_eq!(store(&mut stage, commits), Err(UnknownServerError));
    assert_eq!((stage.summary().as_str(), stage.shard.journal().position()), ("Dead", 0));
}

#[test]
fn commits_are_refused_while_too_much_waits_for_the_log() {
    let (mut stage, metadata) = (Stage::new(&[]), "m".repeat(1700));
    let large = || vec![Commit { metadata: &metadata, ..commit("t", 0, 1) }];
    let refusal = (0..20_000).find_map(|_| store(&mut stage, large()).err());
    assert_eq!(refusal, Some(CoordinatorNotAvailable));
    stage.collect();
    assert_eq!(store(&mut stage, large()), Ok(()));
}

#[test]
fn offsets_of_a_deleted_topic_go_with_it() {
    let mut stage = Stage::new(&[]);
    store(&mut stage, vec![commit("t", 0, 1), commit("u", 0, 2)]).unwrap();
    stage.shard.forget_topics(|id| id == topic_id("t"));
    assert_eq!((stage.offset("t"), stage.offset("u")), (None, Some(2)));
    stage.reload();
    assert_eq!((stage.offset("t"), stage.offset("u")), (None, Some(2)));
}

#[test]
fn offsets_can_be_deleted_except_in_subscribed_topics() {
    let (mut stage, [mut a]) = Stage::with_group(&[], [Consumer::new("a")]);
    stage.shard.commit(&GROUP, a.identity(), vec![commit("t", 0, 1), commit("u", 0, 2)]).unwrap();
    let (t, u) = (StrBytes::from("t"), StrBytes::from("u"));
    let outcomes = stage.shard.delete_offsets(&GROUP, &[(&t, 0), (&u, 0), (&u, 1)]);
    assert_eq!(outcomes, Ok(vec![Err(GroupSubscribedToTopic), Ok(()), Ok(())]));
    stage.reload();
    assert_eq!((stage.offset("t"), stage.offset("u")), (Some(1), None));

    a.metadata = "unreadable".into();
    stage.join_at_once(&mut a);
    let outcomes = stage.shard.delete_offsets(&GROUP, &[(&u, 0)]);
    assert_eq!(outcomes, Ok(vec![Err(GroupSubscribedToTopic)]));
}

#[test]
fn only_an_empty_group_is_deleted_and_its_offsets_go_with_it() {
    let (mut stage, [a]) = Stage::with_group(&[], [Consumer::new("a")]);
    stage.commit(&a, 1).unwrap();
    assert_eq!(stage.shard.delete(&GROUP), Err(NonEmptyGroup));
    stage.leave(&a).unwrap();
    assert_eq!(stage.shard.delete(&GROUP), Ok(()));
    assert_eq!(stage.shard.delete(&GROUP), Err(GroupIdNotFound));
    stage.reload();
    assert_eq!((stage.shard.list().count(), stage.offset("t")), (0, None));
}

#[test]
fn old_offsets_of_a_live_group_outlast_a_rebalance_and_a_reload() {
    const MINUTE_MS: u64 = 60_000;
    // Kafka's defaults: offsets are kept for a week, and swept every ten minutes.
    const PAST_RETENTION_MS: u64 = 8 * 24 * 60 * MINUTE_MS;
    const PAST_SWEEP_MS: u64 = 11 * MINUTE_MS;

    let (mut stage, [mut a]) = Stage::with_group(&[], [Consumer::new("a")]);
    stage.commit(&a, 5).unwrap();
    stage.wait_beating(&a, PAST_RETENTION_MS);
    stage.reload();
    stage.wait_beating(&a, PAST_SWEEP_MS);
    assert_eq!((stage.summary().as_str(), stage.offset("t")), ("Stable a", Some(5)));

    // A long rebalance timeout holds the group in its rebalance across a sweep.
    let b = Consumer { version: 3, ..Consumer::new("b") };
    let request = b.join_request().with_rebalance_timeout_ms(2 * PAST_SWEEP_MS as i32);
    stage.send_join(&b, request);
    stage.wait_beating(&a, PAST_SWEEP_MS);
    assert_eq!(stage.heartbeat(&a), Err(RebalanceInProgress));
    assert_eq!(stage.offset("t"), Some(5));

    stage.join_at_once(&mut a);
    stage.reload();
    assert_eq!(stage.offset("t"), Some(5));
}
