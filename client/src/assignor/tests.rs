use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

type Assignment = Vec<Vec<TopicPartition>>;

pub(super) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn counts(topics: &[(&str, i32)]) -> Topics {
    topics.iter().copied().collect()
}

fn names(topics: &Topics) -> Vec<Arc<str>> {
    topics.partition_counts().map(|(name, _)| name.clone()).collect()
}

/// Partitions written as `a0 a1 b0`.
fn partitions(list: &str) -> Vec<TopicPartition> {
    let parse = |name: &str| TopicPartition::new(&name[..1], name[1..].parse().unwrap());
    list.split_whitespace().map(parse).collect()
}

fn lists<const N: usize>(lists: [&str; N]) -> Assignment {
    lists.map(partitions).into()
}

/// Makes `member` remember `last` in the way of both sticky assignors.
fn remember(member: &mut Member, last: Vec<TopicPartition>, generation: i32) {
    member.user_data = Sticky.user_data(&last, generation);
    (member.owned, member.generation) = (last, generation);
}

fn owner(id: &str, generation: i32, owned: &str) -> Member {
    let mut member = Member::new(id, ["a"]);
    remember(&mut member, partitions(owned), generation);
    member
}

fn moves(members: &[Member], assignment: &Assignment) -> usize {
    let lost = |(member, list): (&Member, &Vec<_>)| {
        member.owned.iter().filter(|owned| list.binary_search(*owned).is_err()).count()
    };
    members.iter().zip(assignment).map(lost).sum()
}

/// This is least when the loads are as even as they can be.
fn unevenness(assignment: &Assignment) -> usize {
    assignment.iter().map(|list| list.len().pow(2)).sum()
}

fn is_remote(topics: &Topics, member: &Member, partition: &TopicPartition) -> bool {
    let racks = topics.racks(&partition.topic, partition.partition);
    member.rack.as_deref().is_some_and(|rack| !racks.is_empty() && !racks.contains(&rack.into()))
}

/// How many partitions are read from another rack.
fn crossings(topics: &Topics, members: &[Member], assignment: &Assignment) -> usize {
    let remote = |(member, list): (_, &Vec<_>)| {
        list.iter().filter(|partition| is_remote(topics, member, partition)).count()
    };
    members.iter().zip(assignment).map(remote).sum()
}

fn subscribed_partitions(counts: &Topics, members: &[Member]) -> Vec<TopicPartition> {
    let topics =
        counts.partition_counts().filter(|(t, _)| members.iter().any(|m| m.topics.contains(t)));
    topics.flat_map(|(t, count)| (0..count).map(|p| TopicPartition::new(t.clone(), p))).collect()
}

/// The least unevenness, the fewest crossings with it, and the fewest moves with both, by trying
/// every set of loads.
fn optimum(counts: &Topics, members: &[Member]) -> (usize, usize, usize) {
    let owned: usize = members.iter().map(|member| member.owned.len()).sum();
    let mut cheapest = BTreeMap::from([(vec![0_usize; members.len()], (0, owned))]);
    for partition in subscribed_partitions(counts, members) {
        for (loads, (crossings, moves)) in std::mem::take(&mut cheapest) {
            for (index, member) in members.iter().enumerate() {
                if member.topics.contains(&partition.topic) {
                    let mut loads = loads.clone();
                    loads[index] += 1;
                    let cost = (
                        crossings + usize::from(is_remote(counts, member, &partition)),
                        moves - usize::from(member.owned.contains(&partition)),
                    );
                    let least = cheapest.entry(loads).or_insert(cost);
                    *least = cost.min(*least);
                }
            }
        }
    }
    let score = |(loads, (crossings, moves)): (Vec<usize>, _)| {
        (loads.iter().map(|load| load * load).sum(), crossings, moves)
    };
    cheapest.into_iter().map(score).min().unwrap()
}

/// Groups with any subscriptions, in which a partition has at most one last owner. In half of
/// them, most members and partitions have racks.
fn groups(
    topics: usize,
    size: usize,
    members: usize,
) -> impl Strategy<Value = (Topics, Vec<Member>)> {
    let racks = |most| vec(prop::sample::select(&["east", "west", "north"][..]), 0..=most);
    let partitions = vec(vec((0..=members, racks(2)), 0..=size), 1..=topics);
    // One topic more than exists.
    let subscriptions = vec((vec(any::<bool>(), topics + 1), racks(4)), 1..=members);
    (partitions, subscriptions, any::<bool>()).prop_map(|(partitions, subscriptions, has_racks)| {
        let name = |topic: usize| Arc::<str>::from(format!("t{topic}"));
        let member = |(index, (wants, racks)): (usize, &(Vec<bool>, Vec<&str>))| {
            let topics = (0..wants.len()).filter(|&topic| wants[topic]).map(name);
            let mut member = Member::new(format!("m{index}"), topics);
            member.rack = racks.first().filter(|_| has_racks).map(|&rack| rack.into());
            let owned = partitions.iter().enumerate().flat_map(|(topic, partitions)| {
                let mine =
                    partitions.iter().zip(0..).filter(move |((owner, _), _)| *owner == index);
                mine.map(move |(_, partition)| TopicPartition::new(name(topic), partition))
            });
            remember(&mut member, owned.collect(), 1);
            member
        };
        let mut topics = Topics::default();
        for (topic, partitions) in partitions.iter().enumerate() {
            topics.insert(name(topic), partitions.iter().map(|(_, racks)| racks.clone()));
        }
        (topics, subscriptions.iter().enumerate().map(member).collect())
    })
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn every_partition_gets_one_owner_that_subscribes((counts, members) in groups(6, 12, 8)) {
        for assignor in [&Range as &dyn Assignor, &RoundRobin, &Sticky] {
            let assignment = assignor.assign(&counts, &members);
            for (member, list) in members.iter().zip(&assignment) {
                prop_assert!(list.iter().all(|p| member.topics.contains(&p.topic)));
            }
            let mut all = assignment.concat();
            all.sort();
            prop_assert_eq!(all, subscribed_partitions(&counts, &members));
        }
    }

    #[test]
    fn order_of_members_does_not_matter((counts, members) in groups(4, 8, 6)) {
        let reversed: Vec<_> = members.iter().rev().cloned().collect();
        for assignor in [&Range as &dyn Assignor, &RoundRobin, &Sticky, &CooperativeSticky] {
            let mut assignment = assignor.assign(&counts, &reversed);
            assignment.reverse();
            prop_assert_eq!(assignment, assignor.assign(&counts, &members));
        }
    }

    #[test]
    fn range_balances_each_topic((counts, members) in groups(4, 12, 6)) {
        let assignment = Range.assign(&counts, &members);
        for topic in &names(&counts) {
            let runs: Vec<_> = (members.iter().zip(&assignment))
                .filter(|(member, _)| member.topics.contains(topic))
                .map(|(_, list)| list.iter().filter(|p| p.topic == *topic).count())
                .collect();
            prop_assert!(runs.iter().all(|a| runs.iter().all(|b| a.abs_diff(*b) <= 1)));
        }
    }

    #[test]
    fn range_is_as_near_as_its_balance_allows((counts, members) in groups(1, 9, 5)) {
        let assignment = Range.assign(&counts, &members);
        let (evenest, nearest, _) = optimum(&counts, &members);
        let reached = (unevenness(&assignment), crossings(&counts, &members, &assignment));
        prop_assert_eq!(reached, (evenest, nearest));
    }

    #[test]
    fn round_robin_balances_equal_subscriptions((counts, mut members) in groups(4, 12, 6)) {
        members.iter_mut().for_each(|member| member.topics = names(&counts));
        let loads: Vec<_> = RoundRobin.assign(&counts, &members).iter().map(Vec::len).collect();
        prop_assert!(loads.iter().rev().is_sorted() && loads.iter().all(|l| loads[0] - l <= 1));
    }

    #[test]
    fn sticky_is_as_even_then_as_near_then_as_still_as_can_be((counts, members) in groups(5, 4, 5)) {
        let assignment = Sticky.assign(&counts, &members);
        let reached = (unevenness(&assignment), crossings(&counts, &members, &assignment), moves(&members, &assignment));
        prop_assert_eq!(reached, optimum(&counts, &members));
    }

    #[test]
    fn cooperative_withholds_what_others_own_and_settles_in_two_rounds(
        (counts, mut members) in groups(6, 12, 8),
    ) {
        let target = Sticky.assign(&counts, &members);
        let owned: BTreeSet<_> = members.iter().flat_map(|member| member.owned.clone()).collect();
        let first = CooperativeSticky.assign(&counts, &members);
        for (member, list) in members.iter_mut().zip(first) {
            prop_assert!(list.iter().all(|p| member.owned.contains(p) || !owned.contains(p)));
            remember(member, list, 2);
        }
        let second = CooperativeSticky.assign(&counts, &members);
        prop_assert_eq!(moves(&members, &second), 0);
        prop_assert_eq!(second.concat().len(), target.concat().len());
        prop_assert_eq!(unevenness(&second), unevenness(&target));
    }
}

#[test]
fn range_gives_the_first_members_the_longer_runs() {
    let members = [Member::new("y", ["a", "b", "b"]), Member::new("x", ["a", "b", "missing"])];
    let assignment = Range.assign(&counts(&[("a", 3), ("b", 3), ("c", 1)]), &members);
    assert_eq!(assignment, lists(["a2 b2", "a0 a1 b0 b1"]));
}

#[test]
fn range_keeps_topics_cut_alike_when_it_follows_racks() {
    let mut topics = Topics::default();
    topics.insert("a", [vec!["east"], vec!["west"], vec!["east", "west"], vec!["west"]]);
    topics.insert("b", [vec!["east"], vec!["west"], vec!["east"], vec!["east", "west"]]);
    let member = |id, rack: &str| Member { rack: Some(rack.into()), ..Member::new(id, ["a", "b"]) };
    let assignment = Range.assign(&topics, &[member("x", "west"), member("y", "east")]);
    assert_eq!(assignment, lists(["a1 a3 b1 b3", "a0 a2 b0 b2"]));
}

#[test]
fn round_robin_passes_over_members_that_do_not_subscribe() {
    let members =
        [Member::new("x", ["a"]), Member::new("y", ["a", "b"]), Member::new("z", ["a", "b", "c"])];
    let assignment = RoundRobin.assign(&counts(&[("a", 1), ("b", 2), ("c", 3)]), &members);
    assert_eq!(assignment, lists(["a0", "b0", "b1 c0 c1 c2"]));
}

#[test]
fn static_members_come_first_in_order_of_instance_id() {
    let fixed =
        |id, instance: &str| Member { instance_id: Some(instance.into()), ..owner(id, 1, "") };
    let members = [owner("x", 1, ""), fixed("y", "2"), fixed("z", "1")];
    for assignor in [&Range as &dyn Assignor, &RoundRobin] {
        assert_eq!(assignor.assign(&counts(&[("a", 3)]), &members), lists(["a2", "a1", "a0"]));
    }
}

#[test]
fn claim_from_the_higher_generation_wins() {
    for assignor in [&Sticky as &dyn Assignor, &CooperativeSticky] {
        for (stale, current) in [("x", "y"), ("y", "x")] {
            let members = [owner(stale, 4, "a0 a1 a2 a3"), owner(current, 5, "a0 a3")];
            assert_eq!(assignor.assign(&counts(&[("a", 4)]), &members), lists(["a1 a2", "a0 a3"]));
        }
    }
}

#[test]
fn equal_claims_cancel_each_other() {
    let members = [owner("x", 5, "a0 a1 a1"), owner("y", 5, "a0 a2"), owner("z", 4, "a0")];
    let counts = counts(&[("a", 3)]);
    assert_eq!(Sticky.assign(&counts, &members), lists(["a1", "a2", "a0"]));
    assert_eq!(CooperativeSticky.assign(&counts, &members), lists(["a1", "a2", ""]));
}

#[test]
fn cooperative_finds_the_generation_in_older_clients_user_data() {
    let last = partitions("a0");
    for user_data in [CooperativeSticky.user_data(&last, 5), Sticky.user_data(&last, 5)] {
        let older = Member { user_data, generation: NO_GENERATION, ..owner("y", 5, "a0") };
        let members = [owner("x", 4, "a0 a1"), older];
        assert_eq!(CooperativeSticky.assign(&counts(&[("a", 2)]), &members), lists(["a1", "a0"]));
    }
}

#[test]
fn claims_to_nothing_and_unreadable_user_data_are_ignored() {
    let garbled =
        Member { user_data: Some(Bytes::from_static(b"\0\0\0\x09x")), ..owner("y", 1, "") };
    let members = [owner("x", 1, "a-1 a1 a7 b0"), garbled];
    for assignor in [&Sticky as &dyn Assignor, &CooperativeSticky] {
        assert_eq!(assignor.assign(&counts(&[("a", 2)]), &members), lists(["a1", "a0"]));
    }
}

#[test]
fn sticky_spreads_each_topic_over_the_members() {
    let counts = counts(&[("a", 4), ("b", 4)]);
    let mut members = [Member::new("x", ["a", "b"]), Member::new("y", ["a", "b"])];
    for last in ["", "a0 a1 a2 a3 b0 b1 b2 b3"] {
        remember(&mut members[0], partitions(last), 1);
        for list in Sticky.assign(&counts, &members) {
            assert_eq!(list.iter().filter(|p| &*p.topic == "a").count(), 2, "{list:?}");
        }
    }
}

#[test]
fn thousandth_member_takes_only_its_share_of_a_hundred_thousand_partitions() {
    let counts: Topics = (0..50).map(|topic| (format!("t{topic}"), 2000)).collect();
    let names = names(&counts);
    for left_out in [0, 5] {
        let member = |index: usize| {
            let topics = names.iter().cycle().skip(index).take(names.len() - left_out);
            Member::new(format!("m{index}"), topics.cloned())
        };
        let mut members: Vec<_> = (0..999).map(member).collect();
        let before = Sticky.assign(&counts, &members);
        members.iter_mut().zip(before).for_each(|(member, list)| remember(member, list, 1));
        members.push(member(999));

        let after = Sticky.assign(&counts, &members);
        assert!(after.iter().all(|list| list.len() == 100));
        assert_eq!(moves(&members, &after), 100);
    }
}
