use klamm_protocol::Environment;
use klamm_protocol::ResponseError::*;

use super::Handover::*;
use super::*;
use crate::error::ErrorKind;

const TOPIC: Uuid = Uuid::from_u128(1);
const INTERVAL: Duration = Duration::from_secs(5);

/// A member and its clock.
struct Scene {
    member: ConsumerMembership,
    now: Instant,
    /// The seat of the beat in flight.
    sent: Option<Seat>,
}

fn partitions(numbers: &[i32]) -> Vec<TopicPartition> {
    numbers.iter().map(|&number| TopicPartition::new("t", number)).collect()
}

fn guidance(epoch: i32, numbers: &[i32]) -> Guidance {
    let (assignment, names) = ([(TOPIC, numbers.to_vec())].into(), [(TOPIC, "t".into())].into());
    Guidance { epoch, interval: INTERVAL, assignment: Some(assignment), names }
}

impl Scene {
    fn new(instance_id: Option<&str>) -> Self {
        let backoff = Backoff::new(Duration::ZERO, Duration::ZERO, &Environment::default());
        let instance_id = instance_id.map(str::to_owned);
        let (settings, now) =
            (ConsumerSettings { instance_id, ..Default::default() }, Instant::now());
        let mut member =
            ConsumerMembership::new(&settings, Uuid::nil(), 20 * INTERVAL, backoff, now);
        member.subscribe(vec!["t".into()]);
        Self { member, now, sent: None }
    }

    /// A member at epoch 1 that owns partitions 0 and 1, and has said so.
    fn stable(instance_id: Option<&str>) -> Self {
        let mut scene = Self::new(instance_id);
        assert_eq!(scene.beat(), (0, Some(vec![])));
        scene.guide(guidance(1, &[0, 1]));
        scene.hand(Assigned, &[0, 1]);
        assert_eq!(scene.beat(), (1, Some(vec![0, 1])));
        scene.guide(guidance(1, &[0, 1]));
        assert_eq!(scene.poll(), None);
        scene
    }

    fn poll(&mut self) -> Option<Action> {
        self.now += Duration::from_millis(2);
        self.member.poll(self.now, false)
    }

    /// The epoch of the beat that must be due, and the partitions that it claims if it reports.
    #[track_caller]
    fn beat(&mut self) -> (i32, Option<Vec<i32>>) {
        let Some(Action::Beat(seat, report)) = self.poll() else { panic!("expected a beat") };
        let epoch = self.sent.insert(seat).generation;
        (epoch, report.map(|report| report.claimed.into_values().flatten().collect()))
    }

    #[track_caller]
    fn next_beat(&mut self) -> (i32, Option<Vec<i32>>) {
        self.now += INTERVAL;
        self.beat()
    }

    fn answer(&mut self, answer: Result<Guidance>) -> Result<()> {
        self.member.on_answer(Answer::Beat(self.sent.take().unwrap(), answer), self.now)
    }

    fn guide(&mut self, guidance: Guidance) {
        self.answer(Ok(guidance)).unwrap();
    }

    fn refuse(&mut self, code: ResponseError) -> Result<()> {
        self.answer(Err(Error::refused(code, None)))
    }

    #[track_caller]
    fn begin(&mut self, handover: Handover, numbers: &[i32]) {
        assert_eq!(self.poll(), Some(Action::Hand(handover, partitions(numbers))));
    }

    #[track_caller]
    fn hand(&mut self, handover: Handover, numbers: &[i32]) {
        self.begin(handover, numbers);
        self.member.on_done();
    }
}

#[test]
fn beat_says_nothing_new_unless_an_answer_may_have_been_missed() {
    let mut scene = Scene::stable(None);
    assert_eq!(scene.next_beat(), (1, None));
    scene.refuse(NotCoordinator).unwrap();
    assert_eq!(scene.beat(), (1, Some(vec![0, 1])));
}

#[test]
fn partition_is_claimed_until_its_revocation_has_ended() {
    let mut scene = Scene::stable(None);
    scene.next_beat();
    scene.guide(guidance(1, &[1]));
    scene.begin(Revoked, &[0]);
    assert_eq!(scene.beat(), (1, Some(vec![0, 1])));
    scene.guide(guidance(1, &[1]));
    assert_eq!(scene.poll(), None);
    assert_eq!(scene.member.seat_for_commit().unwrap().generation, 1);

    scene.member.on_done();
    scene.hand(Assigned, &[]);
    assert_eq!(scene.beat(), (1, Some(vec![1])));
}

#[test]
fn partition_is_claimed_while_it_waits_for_its_handover() {
    let mut scene = Scene::new(None);
    scene.beat();
    scene.guide(guidance(1, &[0]));
    scene.begin(Assigned, &[0]);
    scene.beat();
    scene.guide(guidance(2, &[0, 1]));
    assert_eq!(scene.beat(), (2, Some(vec![0, 1])));
    scene.guide(guidance(2, &[0]));
    assert_eq!(scene.beat(), (2, Some(vec![0])));
    scene.member.on_done();
    scene.hand(Assigned, &[]);
}

#[test]
fn topic_that_is_dropped_is_given_up_without_waiting_for_the_coordinator() {
    let mut scene = Scene::stable(None);
    scene.member.subscribe(vec!["u".into()]);
    scene.begin(Revoked, &[0, 1]);
    assert_eq!(scene.beat(), (1, Some(vec![0, 1])));
}

#[test]
fn assignment_is_asked_for_again_until_its_topic_has_a_name() {
    let mut scene = Scene::new(None);
    scene.beat();
    scene.guide(Guidance { names: BTreeMap::new(), ..guidance(1, &[0]) });
    scene.hand(Assigned, &[]);
    assert_eq!(scene.beat(), (1, Some(vec![])));
    scene.guide(guidance(1, &[0]));
    scene.hand(Assigned, &[0]);
}

#[test]
fn topic_that_was_made_anew_is_given_up_before_it_is_taken_again() {
    let (mut scene, id) = (Scene::stable(None), Uuid::from_u128(2));
    let anew = || Guidance {
        assignment: Some([(id, vec![0])].into()),
        names: [(id, "t".into())].into(),
        ..guidance(2, &[])
    };
    scene.next_beat();
    scene.guide(anew());
    scene.hand(Revoked, &[0, 1]);
    scene.hand(Assigned, &[]);
    scene.beat();
    scene.guide(anew());
    scene.hand(Assigned, &[0]);
}

#[test]
fn expelled_member_loses_its_partitions_and_then_joins_with_none() {
    for code in [FencedMemberEpoch, UnknownMemberId, GroupIdNotFound] {
        let mut scene = Scene::stable(None);
        scene.next_beat();
        scene.refuse(code).unwrap();
        assert_eq!(scene.poll(), Some(Action::Fence));
        scene.begin(Lost, &[0, 1]);
        assert_eq!((scene.poll(), scene.member.seat_for_commit()), (None, None));
        scene.member.on_done();
        assert_eq!(scene.beat(), (0, Some(vec![])));
    }
}

#[test]
fn silent_coordinator_ends_the_session_and_its_late_answer_restores_nothing() {
    let mut scene = Scene::stable(None);
    scene.next_beat();
    scene.now = scene.member.wake_at(scene.now).unwrap();
    assert_eq!(scene.poll(), Some(Action::Fence));
    scene.hand(Lost, &[0, 1]);
    scene.guide(guidance(1, &[0, 1]));
    assert_eq!(scene.beat(), (0, Some(vec![])));
}

#[test]
fn commit_with_a_stale_epoch_loses_nothing_and_asks_for_the_new_one() {
    let mut scene = Scene::stable(None);
    let seat = scene.member.seat_for_commit().unwrap().clone();
    let refused = Answer::CommitRefused(seat, Error::refused(StaleMemberEpoch, None));
    scene.member.on_answer(refused, scene.now).unwrap();
    assert_eq!(scene.beat(), (1, Some(vec![0, 1])));
}

#[test]
fn member_leaves_after_its_last_commit_and_a_static_one_keeps_its_place() {
    for (instance_id, epoch, is_answered) in
        [(None, -1, true), (None, -1, false), (Some("i"), -2, true)]
    {
        let mut scene = Scene::stable(instance_id);
        scene.member.leave(scene.now + INTERVAL);
        scene.hand(Revoked, &[0, 1]);
        assert_eq!(scene.member.poll(scene.now, true), None);
        assert_eq!(scene.beat(), (epoch, None));
        assert!(!scene.member.is_out());
        match is_answered {
            true => scene.guide(guidance(0, &[])),
            false => scene.refuse(NotCoordinator).unwrap(),
        }
        assert!(scene.member.is_out());
    }
}

#[test]
fn leave_does_not_overtake_a_join() {
    let mut scene = Scene::new(None);
    scene.beat();
    scene.member.leave(scene.now + INTERVAL);
    assert_eq!(scene.poll(), None);
    scene.guide(guidance(1, &[0]));
    assert_eq!(scene.beat(), (-1, None));
}

#[test]
fn static_member_releases_its_own_earlier_join_but_stops_for_another_s() {
    let mut scene = Scene::new(Some("i"));
    for is_own in [true, false] {
        assert_eq!(scene.beat().0, 0);
        scene.refuse(UnreleasedInstanceId).unwrap();
        assert_eq!(scene.beat().0, -2);
        match is_own {
            true => scene.guide(guidance(-2, &[])),
            false => {
                assert_eq!(scene.refuse(FencedInstanceId).unwrap_err().kind(), ErrorKind::Fenced)
            }
        }
    }
    assert_eq!((scene.poll(), scene.poll()), (Some(Action::Fence), None));
    assert!(scene.member.is_out());
}

#[test]
fn lasting_refusal_of_a_join_reaches_the_program() {
    for code in [UnsupportedAssignor, GroupIdNotFound, GroupMaxSizeReached] {
        let mut scene = Scene::new(None);
        scene.beat();
        assert!(scene.refuse(code).is_err());
    }
}

#[test]
fn static_member_s_leave_is_sent_again_until_it_is_heard() {
    let mut scene = Scene::stable(Some("i"));
    scene.member.leave(scene.now + Duration::from_secs(5));
    let Some(Action::Hand(Handover::Revoked, _)) = scene.poll() else {
        panic!("expected a revocation")
    };
    scene.member.on_done();
    assert_eq!(scene.beat().0, -2);
    scene.refuse(NotCoordinator).unwrap();
    assert_eq!(scene.beat().0, -2);
    scene.guide(guidance(-2, &[]));
    assert!(scene.member.is_out());
}
