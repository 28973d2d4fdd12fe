//! Scenarios under the consumer protocol.

use std::collections::BTreeSet;

use klamm_protocol::ResponseError::*;
use klamm_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;

use super::*;
use crate::group::Heartbeat;
use crate::group::record::{Partitions, by_topic};
use crate::metadata::{self, Image};

const SESSION_MS: u64 = 45_000;
const REVOCATION_MS: u64 = 20_000;

/// A shard, and a cluster whose topic `t` has four partitions.
struct Scene {
    stage: Stage,
    image: Image,
}

/// A member as it sees itself. It takes and gives up partitions as soon as it is told to.
#[derive(Debug, Clone)]
struct Reader {
    request: ConsumerGroupHeartbeatRequest,
    owned: Partitions,
}

impl Reader {
    fn new(id: &'static str) -> Self {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(GroupId(GROUP))
            .with_member_id(id.into())
            .with_rebalance_timeout_ms(REVOCATION_MS as i32)
            .with_subscribed_topic_names(Some(vec![TopicName("t".into())]));
        Self { request, owned: Partitions::new() }
    }

    fn with(mut self, change: impl FnOnce(&mut ConsumerGroupHeartbeatRequest)) -> Self {
        change(&mut self.request);
        self
    }

    fn fixed(id: &'static str) -> Self {
        Self::new(id).with(|request| request.instance_id = Some("instance".into()))
    }

    fn at(&self, epoch: i32) -> Self {
        self.clone().with(|request| request.member_epoch = epoch)
    }

    fn epoch(&self) -> i32 {
        self.request.member_epoch
    }

    fn numbers(&self) -> Vec<i32> {
        self.owned.iter().map(|&(_, number)| number).collect()
    }
}

impl Scene {
    fn new(changes: &[(&str, &str)]) -> Self {
        let changes = [&[("group.consumer.assignment.interval.ms", "0")], changes].concat();
        let mut scene = Self { stage: Stage::new(&changes), image: Image::default() };
        scene.add_topic("t", 4);
        scene
    }

    fn with_group<const N: usize>(mut readers: [Reader; N]) -> (Self, [Reader; N]) {
        let mut scene = Self::new(&[]);
        scene.settle(&mut readers);
        (scene, readers)
    }

    fn add_topic(&mut self, name: &str, count: usize) {
        self.image.apply(&metadata::Record::Topic { id: topic_id(name), name: name.into() });
        let partition =
            metadata::Partition { leader: None, leader_epoch: 0, replicas: vec![], isr: vec![] };
        (0..count).for_each(|index| self.image.apply(&partition.record(topic_id(name), index)));
    }

    fn beat(&mut self, reader: &mut Reader) -> Outcome {
        let owned = by_topic(&reader.owned).into_iter().map(|(topic, numbers)| {
            TopicPartitions::default().with_topic_id(topic).with_partitions(numbers)
        });
        let request = reader.request.clone().with_topic_partitions(Some(owned.collect()));
        let mut heartbeat = Heartbeat { request, client_id: "c".into(), client_host: "h".into() };
        let answer = (heartbeat.check(1, Uuid::nil(), &self.stage.settings))
            .and_then(|()| self.stage.shard.consumer_heartbeat(&heartbeat, &self.image))
            .map_err(|refusal| refusal.error)?;
        reader.request.member_epoch = answer.member_epoch;
        let topics = answer.assignment.into_iter().flat_map(|a| a.topic_partitions);
        reader.owned =
            topics.flat_map(|t| t.partitions.into_iter().map(move |n| (t.topic_id, n))).collect();
        Ok(())
    }

    #[track_caller]
    fn settle(&mut self, readers: &mut [Reader]) {
        for _ in 0..4 {
            readers.iter_mut().for_each(|reader| self.beat(reader).unwrap());
        }
        assert_eq!(self.describe().group_state, *"Stable");
    }

    fn describe(&self) -> consumer_group_describe_response::DescribedGroup {
        self.stage.shard.describe_consumer_group(&GROUP, &self.image).unwrap()
    }

    /// The group's state and its members' ids, as in `Stable a b`.
    fn summary(&self) -> String {
        let group = self.describe();
        let ids = group.members.iter().map(|member| member.member_id.as_str());
        [group.group_state.as_str()].into_iter().chain(ids).collect::<Vec<_>>().join(" ")
    }

    fn commit(&mut self, reader: &Reader, partition: i32) -> Outcome {
        let (member_id, generation) = (&reader.request.member_id, reader.epoch());
        let member = Identity { member_id, instance_id: None, generation };
        self.stage.shard.commit(&GROUP, member, vec![commit("t", partition, 7)])
    }
}

#[test]
fn partition_reaches_its_next_owner_only_once_the_last_has_let_go() {
    let (mut scene, [mut a]) = Scene::with_group([Reader::new("a")]);
    let (mut b, mut slow) = (Reader::new("b"), a.clone());
    scene.beat(&mut b).unwrap();
    assert_eq!((a.epoch(), b.epoch(), b.owned.len()), (2, 3, 0));

    scene.beat(&mut a).unwrap();
    scene.beat(&mut slow).unwrap();
    scene.beat(&mut b).unwrap();
    assert_eq!((a.epoch(), a.owned.len(), b.owned.len()), (2, 2, 0));
    assert_eq!(scene.summary(), "Reconciling a b");

    scene.beat(&mut a).unwrap();
    scene.beat(&mut b).unwrap();
    assert_eq!((a.epoch(), a.owned.union(&b.owned).count()), (3, 4));
    assert_eq!(scene.summary(), "Stable a b");
}

#[test]
fn member_may_miss_one_answer_but_any_other_epoch_is_fenced() {
    let (mut scene, [mut a, b]) = Scene::with_group([Reader::new("a"), Reader::new("b")]);
    scene.beat(&mut b.at(-1)).unwrap();
    scene.beat(&mut a.clone()).unwrap();
    scene.beat(&mut a).unwrap();
    assert_eq!((a.epoch(), a.owned.len()), (4, 4));

    let mut with_more = a.at(3);
    with_more.owned.insert((topic_id("u"), 0));
    for mut wrong in [a.at(2), a.at(5), with_more] {
        assert_eq!(scene.beat(&mut wrong), Err(FencedMemberEpoch));
    }
    assert_eq!(scene.beat(&mut b.clone()), Err(UnknownMemberId));
}

#[test]
fn silent_member_is_put_out_at_the_session_timeout() {
    let (mut scene, [mut a, _b]) = Scene::with_group([Reader::new("a"), Reader::new("b")]);
    scene.stage.wait(SESSION_MS - 1);
    scene.beat(&mut a).unwrap();
    assert_eq!(scene.summary(), "Stable a b");
    scene.stage.wait(1);
    assert_eq!(scene.summary(), "Assigning a");
    scene.beat(&mut a).unwrap();
    assert_eq!(a.owned.len(), 4);
}

#[test]
fn member_that_keeps_a_partition_past_its_rebalance_timeout_is_put_out_even_after_a_reload() {
    let (mut scene, [a]) = Scene::with_group([Reader::new("a")]);
    scene.beat(&mut Reader::new("b")).unwrap();
    scene.beat(&mut a.clone()).unwrap();
    scene.stage.reload();
    scene.stage.wait(REVOCATION_MS - 1);
    scene.beat(&mut a.clone()).unwrap();
    scene.stage.wait(1);
    assert_eq!(scene.summary(), "Assigning b");
}

#[test]
fn members_that_arrive_within_the_interval_share_one_assignment() {
    let mut scene = Scene::new(&[("group.consumer.assignment.interval.ms", "1000")]);
    let mut readers = ["a", "b", "c"].map(Reader::new);
    readers.iter_mut().for_each(|reader| scene.beat(reader).unwrap());
    assert_eq!(readers.each_ref().map(Reader::epoch), [2; 3]);

    // A topic that a member has dropped is taken from it without waiting for an assignment.
    readers[0].request.subscribed_topic_names = Some(Vec::new());
    scene.beat(&mut readers[0]).unwrap();
    assert_eq!((readers[0].owned.len(), &*scene.summary()), (0, "Assigning a b c"));
    scene.stage.wait(1000);
    scene.settle(&mut readers);
    assert_eq!(
        readers.map(|reader| (reader.epoch(), reader.owned.len())),
        [(5, 0), (5, 2), (5, 2)]
    );
}

#[test]
fn static_member_that_returns_within_its_session_disturbs_nobody() {
    let (mut scene, [a, mut b]) = Scene::with_group([Reader::fixed("a"), Reader::new("b")]);
    assert_eq!(scene.beat(&mut Reader::fixed("again")), Err(UnreleasedInstanceId));
    scene.beat(&mut a.at(-2)).unwrap();
    scene.stage.reload();
    scene.beat(&mut b).unwrap();

    let mut again = Reader::fixed("again");
    scene.beat(&mut again).unwrap();
    assert_eq!((again.epoch(), &again.owned), (a.epoch(), &a.owned));
    scene.stage.reload();
    assert_eq!((scene.describe().group_epoch, &*scene.summary()), (b.epoch(), "Stable again b"));
    assert_eq!(scene.beat(&mut a.clone()), Err(FencedInstanceId));
}

#[test]
fn operator_removes_a_static_member_by_its_instance_id() {
    let (mut scene, _) = Scene::with_group([Reader::fixed("a"), Reader::new("b")]);
    assert_eq!(scene.stage.leave(&Consumer::with_instance_id("instance")), Ok(()));
    assert_eq!(scene.summary(), "Assigning b");
}

#[test]
fn pattern_follows_topics_as_they_come_grow_and_go() {
    let reader = Reader::new("a").with(|request| {
        (request.subscribed_topic_names, request.subscribed_topic_regex) =
            (None, Some("t|u.".into()));
    });
    let (mut scene, mut readers) = Scene::with_group([reader]);
    let mut share_after = |change: fn(&mut Scene)| {
        change(&mut scene);
        scene.settle(&mut readers);
        (readers[0].epoch(), readers[0].owned.len())
    };
    assert_eq!(share_after(|scene| scene.add_topic("other-t", 9)), (2, 4));
    assert_eq!(share_after(|scene| scene.add_topic("u1", 1)), (3, 5));
    assert_eq!(share_after(|scene| scene.stage.reload()), (3, 5));
    assert_eq!(share_after(|scene| scene.add_topic("u1", 3)), (4, 7));
    let delete = |scene: &mut Scene| {
        scene.image.apply(&metadata::Record::TopicDeleted { topic: topic_id("t") });
    };
    assert_eq!(share_after(delete), (5, 3));
}

#[test]
fn group_uses_the_assignor_that_most_members_ask_for() {
    let asking =
        |id| Reader::new(id).with(|request| request.server_assignor = Some("range".into()));
    let (scene, [b, a]) = Scene::with_group([Reader::new("b"), asking("a")]);
    assert_eq!((a.numbers(), b.numbers()), (vec![0, 1], vec![2, 3]));
    assert_eq!(scene.describe().assignor_name, *"range");

    let (mut scene, [a]) = Scene::with_group([Reader::new("a")]);
    assert_eq!(scene.describe().assignor_name, *"uniform");
    scene.beat(&mut asking("a").at(a.epoch())).unwrap();
    assert_eq!(scene.describe().assignment_epoch, a.epoch() + 1);
}

#[test]
fn faulty_join_is_refused_and_leaves_nothing_behind() {
    let mut scene = Scene::new(&[("group.consumer.max.size", "1")]);
    let mut refusal = |change: fn(&mut ConsumerGroupHeartbeatRequest)| {
        scene.beat(&mut Reader::new("a").with(change)).unwrap_err()
    };
    assert_eq!(refusal(|r| r.member_id = "".into()), InvalidRequest);
    assert_eq!(refusal(|r| r.rebalance_timeout_ms = -1), InvalidRequest);
    assert_eq!(refusal(|r| r.subscribed_topic_names = None), InvalidRequest);
    assert_eq!(refusal(|r| r.member_epoch = -2), InvalidRequest);
    assert_eq!(
        refusal(|r| r.subscribed_topic_regex = Some("a".repeat(1 << 15).into())),
        InvalidRequest
    );
    assert_eq!(refusal(|r| r.member_epoch = 1), GroupIdNotFound);
    assert_eq!(refusal(|r| r.server_assignor = Some("sticky".into())), UnsupportedAssignor);
    assert_eq!(
        refusal(|r| r.subscribed_topic_regex = Some("a)(b".into())),
        InvalidRegularExpression
    );
    assert_eq!(scene.stage.shard.list().count(), 0);

    scene.beat(&mut Reader::new("a")).unwrap();
    assert_eq!(scene.beat(&mut Reader::new("b")), Err(GroupMaxSizeReached));
}

#[test]
fn commit_from_an_earlier_epoch_counts_only_for_a_partition_held_ever_since() {
    let (mut scene, [mut a, b]) = Scene::with_group([Reader::new("a"), Reader::new("b")]);
    let earlier = a.clone();
    scene.beat(&mut b.at(-1)).unwrap();
    scene.beat(&mut a).unwrap();
    scene.stage.reload();

    let (kept, gained) = (earlier.numbers()[0], b.numbers()[0]);
    assert_eq!(scene.commit(&earlier, kept), Ok(()));
    assert_eq!(scene.commit(&earlier, gained), Err(StaleMemberEpoch));
    assert_eq!(scene.commit(&a, gained), Ok(()));
    assert_eq!(scene.commit(&a.at(9), kept), Err(StaleMemberEpoch));
    assert_eq!(scene.commit(&b, gained), Err(UnknownMemberId));
    assert_eq!(scene.commit(&Reader::new("").at(-1), 0), Err(UnknownMemberId));

    let fetch = |id: Option<&StrBytes>, epoch| scene.stage.shard.admit_fetch(&GROUP, id, epoch);
    assert_eq!((fetch(None, -1), fetch(Some(&"a".into()), a.epoch())), (Ok(()), Ok(())));
    assert_eq!(fetch(Some(&"a".into()), earlier.epoch()), Err(StaleMemberEpoch));
    assert_eq!(fetch(Some(&"b".into()), b.epoch()), Err(UnknownMemberId));
}

#[test]
fn group_changes_its_protocol_only_when_empty_and_keeps_its_offsets() {
    let (mut scene, [a]) = Scene::with_group([Reader::new("a")]);
    scene.commit(&a, 0).unwrap();
    let mut classic = Consumer::new("classic");
    let join = scene.stage.join(&mut classic);
    assert_eq!(scene.stage.join_outcome(join), Some(Err(InconsistentGroupProtocol)));
    assert_eq!(scene.stage.shard.delete(&GROUP), Err(NonEmptyGroup));
    let deleted = scene.stage.shard.delete_offsets(&GROUP, &[(&"t".into(), 0), (&"u".into(), 0)]);
    assert_eq!(deleted, Ok(vec![Err(GroupSubscribedToTopic), Ok(())]));

    scene.beat(&mut a.at(-1)).unwrap();
    scene.stage.rebalance(std::slice::from_mut(&mut classic));
    scene.stage.reload();
    assert_eq!(scene.stage.summary(), "Stable classic");
    assert_eq!(scene.beat(&mut Reader::new("b")), Err(GroupIdNotFound));

    scene.stage.leave(&classic).unwrap();
    let mut b = Reader::new("b");
    scene.beat(&mut b).unwrap();
    scene.stage.reload();
    assert_eq!((&*scene.summary(), scene.stage.offset("t")), ("Stable b", Some(7)));

    scene.beat(&mut b.at(-1)).unwrap();
    scene.stage.shard.delete(&GROUP).unwrap();
    scene.stage.reload();
    assert_eq!(scene.stage.shard.list().count(), 0);
}

#[test]
fn no_partition_has_two_owners_whatever_the_order_of_events_and_a_reload_changes_nothing() {
    for seed in 0..40 {
        let (mut random, mut scene) = (fastrand::Rng::with_seed(seed), Scene::new(&[]));
        scene.add_topic("u", 5);
        let mut readers = ["a", "b", "c", "d"].map(Reader::new);
        scene.settle(&mut readers);
        for _ in 0..150 {
            let reader = &mut readers[random.usize(..4)];
            match random.u8(..10) {
                0 if reader.epoch() > 0 => {
                    scene.beat(&mut reader.at(-1)).unwrap();
                    (reader.request.member_epoch, reader.owned) = (0, Partitions::new());
                }
                1 => {
                    let topics = ["t", "u"].into_iter().filter(|_| random.bool());
                    let topics = topics.map(|topic| TopicName(topic.into())).collect();
                    reader.request.subscribed_topic_names = Some(topics);
                }
                2 => {
                    let before = scene.describe();
                    scene.stage.reload();
                    assert_eq!(scene.describe(), before, "seed {seed}");
                }
                3 => {
                    // The answer is lost.
                    scene.beat(&mut reader.clone()).unwrap();
                    scene.beat(reader).unwrap();
                }
                _ => scene.beat(reader).unwrap(),
            }
            let owned: Vec<_> = readers.iter().flat_map(|reader| &reader.owned).collect();
            assert_eq!(BTreeSet::from_iter(&owned).len(), owned.len(), "seed {seed}");
        }
        let topics = ["t", "u"].map(|topic| TopicName(topic.into()));
        readers[0].request.subscribed_topic_names = Some(topics.into());
        scene.settle(&mut readers);
        assert_eq!(readers.iter().map(|reader| reader.owned.len()).sum::<usize>(), 9);
    }
}
