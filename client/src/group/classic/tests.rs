use klamm_protocol::Environment;
use klamm_protocol::ResponseError::*;

use super::Handover::*;
use super::*;
use crate::error::ErrorKind;

/// A member and its clock.
struct Scene {
    member: ClassicMembership,
    now: Instant,
}

fn partitions(numbers: &[i32]) -> Vec<TopicPartition> {
    numbers.iter().map(|&number| TopicPartition::new("t", number)).collect()
}

fn seat(generation: i32) -> Seat {
    Seat { member_id: "m".into(), generation, ..Seat::outside(&ConsumerSettings::default()) }
}

fn refusal<T>(code: ResponseError) -> Result<T> {
    Err(Error::refused(code, None))
}

impl Scene {
    fn new(is_cooperative: bool) -> Self {
        let (now, backoff) =
            (Instant::now(), Backoff::new(Duration::ZERO, Duration::ZERO, &Environment::default()));
        let mut member = ClassicMembership::new(
            &ConsumerSettings::default(),
            is_cooperative,
            Duration::from_secs(30),
            backoff,
            now,
        );
        member.subscribe(vec!["t".into()]);
        Self { member, now }
    }

    /// A member of generation 1 that owns partitions 0 and 1.
    fn stable(is_cooperative: bool) -> Self {
        let mut scene = Self::new(is_cooperative);
        scene.join();
        scene.finish_round(1, &[0, 1]);
        scene.hand(Assigned, &[0, 1]);
        scene
    }

    /// A static member that has joined and been given `assigned`.
    fn fixed(assigned: &[i32]) -> Self {
        let mut scene = Self::new(true);
        scene.member.instance_id = Some("i".into());
        assert_eq!(scene.join().seat.instance_id.as_deref(), Some("i"));
        scene.finish_round(1, assigned);
        scene
    }

    fn poll(&mut self) -> Option<Action> {
        self.now += Duration::from_millis(2);
        self.member.poll(self.now, false)
    }

    #[track_caller]
    fn join(&mut self) -> Application {
        let Some(Action::Join(application)) = self.poll() else { panic!("expected a join") };
        application
    }

    #[track_caller]
    fn finish_round(&mut self, generation: i32, assigned: &[i32]) {
        let seat = Seat { instance_id: self.member.instance_id.clone(), ..seat(generation) };
        let round = Round { seat, assignor: "range".into(), members: None, is_settled: false };
        self.member.on_joined(Ok(Joined::Round(round)), self.now).unwrap();
        assert!(matches!(self.poll(), Some(Action::Sync(_))));
        assert_eq!(self.member.seat_for_commit(), None);
        let synced = Synced { partitions: partitions(assigned), counts: [("t".into(), 2)].into() };
        self.member.on_synced(Ok(synced), self.now).unwrap();
    }

    #[track_caller]
    fn hand(&mut self, handover: Handover, numbers: &[i32]) {
        assert_eq!(self.poll(), Some(Action::Hand(handover, partitions(numbers))));
        self.member.on_done();
    }

    #[track_caller]
    fn heartbeat(&mut self, answer: Result<()>) {
        self.now += Duration::from_secs(1);
        let Some(Action::Heartbeat(seat)) = self.poll() else { panic!("expected a heartbeat") };
        self.member.on_heartbeat(&seat, answer, self.now).unwrap();
    }
}

#[test]
fn join_is_sent_again_under_the_id_that_the_coordinator_gives() {
    let mut scene = Scene::new(false);
    assert_eq!(scene.join().seat.member_id, "");
    scene.member.on_joined(Ok(Joined::Renamed("m".into())), scene.now).unwrap();
    assert_eq!(scene.join().seat.member_id, "m");
    scene.member.on_joined(Err(Error::new(ErrorKind::Connection, "cut")), scene.now).unwrap();
    assert_eq!(scene.join().seat.member_id, "m");
}

#[test]
fn eager_member_gives_up_everything_before_it_joins() {
    let mut scene = Scene::stable(false);
    scene.heartbeat(refusal(RebalanceInProgress));
    scene.hand(Revoked, &[0, 1]);
    let application = scene.join();
    assert_eq!((application.owned, application.previous), (vec![], (partitions(&[0, 1]), 1)));
}

#[test]
fn cooperative_member_gives_up_only_what_moves_and_joins_again() {
    let mut scene = Scene::stable(true);
    scene.heartbeat(refusal(RebalanceInProgress));
    assert_eq!(scene.join().owned, partitions(&[0, 1]));
    scene.finish_round(2, &[1, 2]);
    scene.hand(Revoked, &[0]);
    scene.hand(Assigned, &[2]);
    assert_eq!(scene.join().owned, partitions(&[1, 2]));
}

#[test]
fn heartbeats_go_on_during_a_slow_handover() {
    let mut scene = Scene::stable(false);
    scene.heartbeat(refusal(RebalanceInProgress));
    assert!(matches!(scene.poll(), Some(Action::Hand(Revoked, _))));
    for _ in 0..100 {
        scene.heartbeat(refusal(RebalanceInProgress));
    }
    assert_eq!(scene.member.seat_for_commit(), Some(&seat(1)));
}

#[test]
fn join_waits_for_a_commit_and_commits_wait_for_the_round() {
    let mut scene = Scene::stable(true);
    scene.heartbeat(refusal(RebalanceInProgress));
    assert_eq!(scene.member.poll(scene.now, true), None);
    scene.join();
    scene.member.on_joined(refusal(NotCoordinator), scene.now).unwrap();
    assert_eq!(scene.member.seat_for_commit(), None);
    scene.join();
    scene.finish_round(2, &[0, 1]);
    assert_eq!(scene.member.seat_for_commit(), Some(&seat(2)));
}

#[test]
fn refusal_from_an_earlier_generation_loses_nothing() {
    let mut scene = Scene::stable(true);
    scene.member.on_refused(&seat(0), &Error::refused(IllegalGeneration, None)).unwrap();
    assert_eq!(scene.poll(), None);
}

#[test]
fn expelled_member_loses_its_partitions_and_joins_at_once() {
    for (code, member_id) in [(UnknownMemberId, ""), (IllegalGeneration, "m")] {
        let mut scene = Scene::stable(true);
        scene.member.on_refused(&seat(1), &Error::refused(code, None)).unwrap();
        assert_eq!(scene.poll(), Some(Action::Fence));
        scene.hand(Lost, &[0, 1]);
        let application = scene.join();
        assert_eq!((&*application.seat.member_id, application.owned), (member_id, vec![]));
    }
}

#[test]
fn session_timeout_is_enforced_without_the_coordinator() {
    let mut scene = Scene::stable(true);
    for _ in 0..44 {
        scene.heartbeat(Err(Error::new(ErrorKind::Connection, "down")));
    }
    scene.now += Duration::from_secs(1);
    assert_eq!(scene.poll(), Some(Action::Fence));
    scene.hand(Lost, &[0, 1]);
}

#[test]
fn held_join_does_not_end_a_session_that_heartbeats_renew() {
    let mut scene = Scene::stable(true);
    scene.heartbeat(refusal(RebalanceInProgress));
    scene.join();
    for _ in 0..200 {
        scene.heartbeat(refusal(RebalanceInProgress));
    }
    scene.heartbeat(refusal(IllegalGeneration));
    scene.finish_round(2, &[0, 1]);
    scene.hand(Assigned, &[]);
}

#[test]
fn member_that_keeps_partitions_through_a_silent_join_loses_them_at_the_session_timeout() {
    let mut scene = Scene::stable(true);
    scene.heartbeat(refusal(RebalanceInProgress));
    scene.join();
    scene.now += Duration::from_secs(45);
    assert_eq!(scene.poll(), Some(Action::Fence));
}

#[test]
fn join_that_keeps_failing_reaches_the_program() {
    let mut scene = Scene::new(false);
    for is_told in [false, true, false] {
        scene.join();
        assert_eq!(
            scene.member.on_joined(refusal(CoordinatorNotAvailable), scene.now).is_err(),
            is_told
        );
        scene.now += Duration::from_secs(30);
    }
}

#[test]
fn subscription_that_changes_during_a_join_joins_again_after_it() {
    let mut scene = Scene::new(true);
    scene.join();
    scene.member.subscribe(vec!["t".into(), "u".into()]);
    assert_eq!(scene.poll(), None);
    scene.finish_round(1, &[0]);
    scene.hand(Assigned, &[0]);
    assert_eq!(scene.join().topics.len(), 2);
}

#[test]
fn leader_rebalances_when_a_partition_count_changes() {
    let mut scene = Scene::stable(true);
    scene.member.on_partition_counts(&[("t".into(), 2)].into());
    assert_eq!(scene.poll(), None);
    scene.member.on_partition_counts(&[("t".into(), 3)].into());
    scene.join();
}

#[test]
fn leaving_waits_only_so_long_for_a_held_join() {
    let mut scene = Scene::stable(true);
    scene.heartbeat(refusal(RebalanceInProgress));
    scene.join();
    scene.member.leave(scene.now + Duration::from_secs(5));
    assert_eq!(scene.poll(), None);
    scene.now += Duration::from_secs(4);
    scene.heartbeat(refusal(RebalanceInProgress));
    assert_eq!(scene.poll(), Some(Action::Abandon));
    scene.hand(Revoked, &[0, 1]);
    assert_eq!(scene.poll(), Some(Action::Leave(seat(1))));
    scene.member.on_done();
    assert!(scene.member.is_out());
}

#[test]
fn member_that_leaves_in_mid_round_commits_in_the_new_generation() {
    let mut scene = Scene::stable(true);
    scene.heartbeat(refusal(RebalanceInProgress));
    scene.join();
    scene.member.leave(scene.now + Duration::from_secs(5));
    scene.finish_round(2, &[1, 2]);
    scene.hand(Revoked, &[0, 1]);
    assert_eq!(scene.member.seat_for_commit(), Some(&seat(2)));
    assert_eq!(scene.poll(), Some(Action::Leave(seat(2))));
}

#[test]
fn lasting_refusal_reaches_the_program() {
    let mut scene = Scene::new(false);
    scene.join();
    assert!(scene.member.on_joined(refusal(InconsistentGroupProtocol), scene.now).is_err());
}

#[test]
fn static_member_goes_without_a_word_and_comes_back_under_its_old_id() {
    let mut scene = Scene::fixed(&[0]);
    scene.hand(Assigned, &[0]);
    scene.member.leave(scene.now);
    scene.hand(Revoked, &[0]);
    assert!(scene.poll().is_none() && scene.member.is_out());
    scene.member.subscribe(vec!["t".into()]);
    assert_eq!(scene.join().seat.member_id, "m");
}

#[test]
fn fenced_static_member_loses_its_partitions_and_joins_no_more() {
    let mut scene = Scene::fixed(&[0]);
    scene.hand(Assigned, &[0]);
    let seat = scene.member.seat.clone();
    let error = scene.member.on_refused(&seat, &Error::refused(FencedInstanceId, None));
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(scene.poll(), Some(Action::Fence));
    scene.hand(Lost, &[0]);
    assert!(scene.poll().is_none() && scene.member.is_out());
}

#[test]
fn member_that_is_given_a_topic_that_it_does_not_want_joins_again_without_it() {
    let mut scene = Scene::new(true);
    scene.member.subscribe(vec!["u".into()]);
    scene.join();
    scene.finish_round(1, &[0]);
    scene.hand(Assigned, &[]);
    assert_eq!(scene.join().owned, []);
}
