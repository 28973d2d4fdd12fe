use std::sync::LazyLock;

use klamm_protocol::Environment;
use klamm_protocol::ResponseError::{self, *};

use super::*;

static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::default);
static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(Environment::default);

fn after(image: &Image) -> Draft<'static> {
    Draft::new(image, &SETTINGS, &*ENVIRONMENT.random)
}

fn cluster_of(brokers: i32) -> Draft<'static> {
    let mut draft = after(&Image::default());
    (1..=brokers).for_each(|id| draft.register_broker(BrokerId(id), BTreeMap::new(), None));
    draft
}

fn topic(name: &str, partitions: i32) -> NewTopic {
    NewTopic { name: name.to_owned(), partitions: Some(partitions), ..NewTopic::default() }
}

fn assigned(assignment: &[(i32, &[i32])]) -> NewTopic {
    let brokers = |ids: &[i32]| ids.iter().copied().map(BrokerId).collect();
    let assignment = assignment.iter().map(|&(index, ids)| (index, brokers(ids))).collect();
    NewTopic { name: "t".to_owned(), assignment, ..NewTopic::default() }
}

/// The error with which `decide` refuses, having written nothing.
#[track_caller]
fn refused<T: std::fmt::Debug>(
    draft: &mut Draft<'_>,
    decide: impl FnOnce(&mut Draft<'_>) -> Result<T, Refusal>,
) -> ResponseError {
    let before = draft.image.clone();
    let error = decide(draft).unwrap_err().error;
    assert_eq!(draft.image, before);
    error
}

#[test]
fn names_follow_kafkas_rules() {
    let mut draft = cluster_of(1);
    for name in ["", ".", "..", "a b", "../a", "é", "a\0", &"a".repeat(250)] {
        assert_eq!(refused(&mut draft, |d| d.create_topic(&topic(name, 1))), InvalidTopicException);
    }
    for name in ["...", "A-b_c.9", &"a".repeat(249)] {
        draft.create_topic(&topic(name, 1)).unwrap();
    }
}

#[test]
fn name_is_taken_and_collides_until_its_topic_is_deleted() {
    let mut draft = cluster_of(1);
    let first = draft.create_topic(&topic("a.b", 1)).unwrap();
    assert_eq!(refused(&mut draft, |d| d.create_topic(&topic("a.b", 1))), TopicAlreadyExists);
    assert_eq!(refused(&mut draft, |d| d.create_topic(&topic("a_b", 1))), InvalidTopicException);

    draft.delete_topic(first.clone()).unwrap();
    let second = draft.create_topic(&topic("a_b", 1)).unwrap();
    assert!(draft.image.is_deleted(first.id) && !draft.image.is_deleted(second.id));
}

#[test]
fn default_replication_is_three_or_every_broker_and_leaders_are_spread() {
    for (brokers, factor) in [(1, 1), (2, 2), (5, 3)] {
        let topic = cluster_of(brokers).create_topic(&topic("t", brokers)).unwrap();
        assert!(topic.partitions.iter().all(|p| p.replicas.len() == factor && p.isr == p.replicas));
        let mut leaders: Vec<_> = topic.partitions.iter().map(|p| p.leader.unwrap().0).collect();
        leaders.sort_unstable();
        assert_eq!(leaders, (1..=brokers).collect::<Vec<_>>());
    }
}

#[test]
fn impossible_counts_are_refused() {
    let replicated = |factor| NewTopic { replication_factor: Some(factor), ..topic("t", 1) };
    for (new, error) in [
        (topic("t", 0), InvalidPartitions),
        (topic("t", i32::MIN), InvalidPartitions),
        (topic("t", i32::MAX), PolicyViolation),
        (replicated(0), InvalidReplicationFactor),
        (replicated(2), InvalidReplicationFactor),
    ] {
        assert_eq!(refused(&mut cluster_of(1), |draft| draft.create_topic(&new)), error);
    }
}

#[test]
fn partitions_are_limited_in_a_request_and_in_the_cluster() {
    let mut draft = cluster_of(1);
    for request in 0..10 {
        draft.create_topic(&topic(&request.to_string(), 10_000)).unwrap();
        assert_eq!(draft.create_topic(&topic("more", 1)).unwrap_err().error, PolicyViolation);
        draft = after(&draft.image);
    }
    assert_eq!(draft.grow_topic("0", 10_001, None).unwrap_err().error, PolicyViolation);
}

#[test]
fn manual_assignment_is_followed_if_it_is_whole_and_even() {
    let mut draft = cluster_of(2);
    for faulty in [
        assigned(&[(1, &[1])]),
        assigned(&[(0, &[1]), (0, &[2])]),
        assigned(&[(0, &[])]),
        assigned(&[(0, &[3])]),
        assigned(&[(0, &[1, 1])]),
        assigned(&[(0, &[1]), (1, &[1, 2])]),
    ] {
        assert_eq!(refused(&mut draft, |d| d.create_topic(&faulty)), InvalidReplicaAssignment);
    }
    let counted = NewTopic { partitions: Some(1), ..assigned(&[(0, &[1])]) };
    assert_eq!(refused(&mut draft, |d| d.create_topic(&counted)), InvalidRequest);

    let topic = draft.create_topic(&assigned(&[(1, &[1, 2]), (0, &[2, 1])])).unwrap();
    assert_eq!(topic.partitions.iter().map(|p| p.leader.unwrap().0).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn topic_grows_and_never_shrinks() {
    let mut draft = cluster_of(1);
    draft.create_topic(&topic("t", 2)).unwrap();
    for count in [i32::MIN, 1, 2] {
        assert_eq!(refused(&mut draft, |d| d.grow_topic("t", count, None)), InvalidPartitions);
    }
    let too_few = Some(vec![vec![BrokerId(1)]]);
    assert_eq!(refused(&mut draft, |d| d.grow_topic("t", 4, too_few)), InvalidReplicaAssignment);
    draft.grow_topic("t", 4, None).unwrap();
    assert_eq!(draft.topic("t").unwrap().partitions.len(), 4);
}

#[test]
fn internal_topic_is_neither_grown_nor_deleted() {
    let mut draft = cluster_of(1);
    let offsets = draft.create_topic(&topic("__consumer_offsets", 1)).unwrap();
    assert_eq!(
        refused(&mut draft, |d| d.grow_topic(&offsets.name, 2, None)),
        InvalidTopicException
    );
    assert_eq!(refused(&mut draft, |d| d.delete_topic(offsets)), InvalidTopicException);
}

#[test]
fn restarted_broker_takes_a_new_epoch_only_where_it_leads() {
    let mut draft = cluster_of(2);
    draft.create_topic(&assigned(&[(0, &[1, 2]), (1, &[2, 1])])).unwrap();
    let first_epoch = draft.image.brokers()[&BrokerId(1)].epoch;
    draft.register_broker(BrokerId(1), BTreeMap::new(), None);

    let epochs: Vec<_> =
        draft.topic("t").unwrap().partitions.iter().map(|p| p.leader_epoch).collect();
    assert_eq!(epochs, [1, 0]);
    assert!(draft.image.brokers()[&BrokerId(1)].epoch > first_epoch);
}

#[test]
fn config_edits_are_made_together_or_not_at_all() {
    use ConfigEdit::*;
    let mut draft = cluster_of(1);
    draft.create_topic(&topic("t", 1)).unwrap();
    for faulty in [
        ("retention.ms", Set("soon")),
        ("retention.ms", Append("1")),
        ("cleanup.policy", Append("shred")),
        ("remote.storage.enable", Set("TRUE")),
        ("no.such.config", Delete),
    ] {
        let edits = [("segment.ms", Set("1")), faulty];
        assert_eq!(refused(&mut draft, |d| d.alter_topic_configs("t", &edits)), InvalidConfig);
    }
    for (edit, expected) in [
        (Append("compact,delete"), Some("delete,compact")),
        (Subtract("delete"), Some("compact")),
        (Delete, None),
    ] {
        draft.alter_topic_configs("t", &[("cleanup.policy", edit)]).unwrap();
        let topic = draft.topic("t").unwrap();
        assert_eq!(topic.configs.get("cleanup.policy").map(String::as_str), expected);
    }
}

#[test]
fn records_and_snapshot_both_rebuild_the_image() {
    let mut draft = cluster_of(2);
    draft.cluster_id(true).unwrap();
    let endpoints = [("PLAINTEXT".to_owned(), Address::new("::1", 9092))].into();
    draft.register_broker(BrokerId(3), endpoints, Some("rack".to_owned()));
    let doomed = draft.create_topic(&topic("a.b", 3)).unwrap();
    draft.delete_topic(doomed).unwrap();
    let configs = [("retention.ms".to_owned(), "1".to_owned())].into();
    draft.create_topic(&NewTopic { configs, ..topic("a_b", 2) }).unwrap();
    draft.allocate_producer_ids();

    let image = &draft.image;
    assert_eq!(&Image::restore(image.version(), &draft.records), image);
    assert_eq!(&Image::restore(image.version(), &image.records()), image);
}
