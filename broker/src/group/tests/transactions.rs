use ResponseError::*;
use klamm_protocol::records::Marker::{self, Abort, Commit};

use super::*;
use crate::group::transactions::Guard;
use crate::log::{EndMarker, Producer};

fn propose_under(stage: &mut Stage, guard: Guard, producer_id: i64, offset: i64) -> Outcome {
    let (outsider, producer) = (Consumer::new("outsider"), Producer { id: producer_id, epoch: 0 });
    let commits = vec![commit("t", 0, offset)];
    stage.shard.commit_in_transaction(&GROUP, outsider.identity(), commits, producer, guard)
}

fn propose(stage: &mut Stage, producer_id: i64, offset: i64) {
    propose_under(stage, stage.shard.guard(), producer_id, offset).unwrap();
}

fn end(stage: &mut Stage, producer_id: i64, outcome: Marker) {
    let producer = Producer { id: producer_id, epoch: 0 };
    let marker = EndMarker { producer, outcome, coordinator_epoch: 0, bumps_epoch: false };
    stage.shard.end_transaction(marker);
}

/// The committed offset, and whether one is pending. A reload must change neither.
#[track_caller]
fn position(stage: &mut Stage) -> (Option<i64>, bool) {
    let read = |stage: &Stage| {
        let offsets = stage.shard.offsets(&GROUP);
        (stage.offset("t"), offsets.is_some_and(|offsets| offsets.is_pending(&"t".into(), 0)))
    };
    let served = read(stage);
    stage.reload();
    assert_eq!(read(stage), served);
    served
}

#[test]
fn latest_record_that_took_effect_wins_whichever_transaction_ends_first() {
    let mut stage = Stage::new(&[]);
    [(1, 10), (2, 20), (3, 30)].into_iter().for_each(|(id, at)| propose(&mut stage, id, at));
    assert_eq!(position(&mut stage), (None, true));
    for (producer_id, outcome, is_pending) in
        [(2, Commit, true), (3, Abort, true), (1, Commit, false)]
    {
        end(&mut stage, producer_id, outcome);
        assert_eq!(position(&mut stage), (Some(20), is_pending));
    }

    propose(&mut stage, 1, 40);
    stage.commit(&Consumer::new("outsider"), 50).unwrap();
    end(&mut stage, 1, Commit);
    assert_eq!(position(&mut stage), (Some(50), false));
}

#[test]
fn commit_whose_marker_came_while_it_was_verified_is_refused() {
    let mut stage = Stage::new(&[]);
    let guard = stage.shard.guard();
    end(&mut stage, 1, Abort);
    assert_eq!(propose_under(&mut stage, guard, 1, 10), Err(CoordinatorNotAvailable));
    assert_eq!(propose_under(&mut stage, guard, 2, 10), Ok(()));

    (0..5000).for_each(|_| end(&mut stage, 3, Abort));
    assert_eq!(propose_under(&mut stage, guard, 1, 10), Err(CoordinatorNotAvailable));
}

#[test]
fn pending_offset_goes_with_its_group_its_topic_or_on_request() {
    let deletions: [fn(&mut Shard); 3] = [
        |shard| shard.delete(&GROUP).unwrap(),
        |shard| shard.forget_topics(|_| true),
        |shard| drop(shard.delete_offsets(&GROUP, &[(&"t".into(), 0)]).unwrap()),
    ];
    for delete in deletions {
        let mut stage = Stage::new(&[]);
        propose(&mut stage, 1, 10);
        delete(&mut stage.shard);
        end(&mut stage, 1, Commit);
        assert_eq!(position(&mut stage), (None, false));
    }
}
