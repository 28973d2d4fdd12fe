//! Groups that Klamm shares with Java's client and with librdkafka.

use std::collections::BTreeMap;

use klamm::GroupProtocol::{Classic, Consumer as Kip848};
use klamm::assignor::{Assignor, CooperativeSticky, Member};
use serde_json::json;

use super::*;
use crate::broker::fixtures::start_on_disk;
use crate::peer::Peer;

const JAVA: &str = "tool peer member";
const LIBRDKAFKA: &str = "python python/member.py";

/// Takes a group through three sets of members. Under the classic protocol the oldest leads: first
/// ours, and once that has left, the peer.
async fn share_group(peer: &str, protocol: GroupProtocol, assignor: &str) {
    let scene = Scene::under(protocol, 6).await;
    let (Scene { bed, group, .. }, topic) = (&scene, scene.topic.name());
    let mut ours = vec![scene.member_asking_for(assignor).build().await.unwrap()];
    until_shares_are(&[&ours[0]], &[6]).await;

    let servers = &bed.bootstrap_servers;
    let mut words = format!(
        "{peer} --bootstrap-server {servers} --topic {topic} --group {group} --assignor {assignor}"
    );
    if protocol == Kip848 {
        words += " --protocol consumer";
        // One case leaves it to the broker to find the topic.
        if assignor == "range" {
            words += &format!(" --pattern {}", topic.replace('-', "[-_]"));
        }
    }
    let (mut peer, mut theirs) = (Peer::run(&words), Vec::new());
    for count in [1, 0, 2] {
        while ours.len() > count {
            ours.pop().unwrap().close().await.unwrap();
        }
        while ours.len() < count {
            ours.push(scene.member_asking_for(assignor).build().await.unwrap());
        }
        eventually(async || {
            if let Ok(line) = tokio::time::timeout(SOON, peer.line()).await {
                let mut owned: BTreeMap<String, Vec<i32>> = serde_json::from_str(&line).unwrap();
                theirs = owned.remove(topic).unwrap_or_default();
            }
            let numbers =
                |member: &Consumer| member.assignment().iter().map(|p| p.partition).collect();
            let shares: Vec<Vec<_>> = ours.iter().map(numbers).chain([theirs.clone()]).collect();
            shares.iter().all(|share| share.len() == 6 / shares.len())
                && BTreeSet::from_iter(shares.concat()).len() == 6
        })
        .await;
    }
    peer.finish().await;
    until_shares_are(&[&ours[0], &ours[1]], &[3, 3]).await;
}

#[tokio::test]
#[ignore = "needs Java: run tests/interop/run"]
async fn group_is_shared_with_java_under_each_assignor_and_protocol() {
    for protocol in [Classic, Kip848] {
        for assignor in assignors(protocol) {
            share_group(JAVA, protocol, assignor).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Python: run tests/interop/run"]
async fn group_is_shared_with_librdkafka_under_each_assignor_and_protocol() {
    for protocol in [Classic, Kip848] {
        // It has no eager form of the sticky assignor.
        for assignor in assignors(protocol).iter().filter(|name| **name != "sticky") {
            share_group(LIBRDKAFKA, protocol, assignor).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Java: run tests/interop/run"]
async fn java_reads_and_commits_under_the_consumer_protocol_and_its_tool_describes_the_group() {
    let scene = Scene::under(Kip848, 1).await;
    scene.bed.fill(&scene.topic, 0, 0..3).await;
    let (servers, group, topic) = (&scene.bed.bootstrap_servers, &scene.group, scene.topic.name());
    let reader = Peer::run(&format!(
        "tool console-consumer --bootstrap-server {servers} --group {group} --topic {topic} \
         --command-property group.protocol=consumer --from-beginning --max-messages 2"
    ));
    assert_eq!(reader.lines().await, ["0", "1"]);

    let mut ours = scene.member().instance_id("ours").build().await.unwrap();
    assert_eq!(take(&mut ours, 1).await, [2]);
    let tool = format!("tool consumer-groups --bootstrap-server {servers} --group {group}");
    let table = Peer::run(&format!("{tool} --describe --members --verbose")).lines().await;
    let row = table.iter().find(|row| row.contains(" ours ")).unwrap();
    assert_eq!(row.matches(&format!("{topic}:0")).count(), 2, "current and target: {row}");
}

#[tokio::test]
#[ignore = "needs Java: run tests/interop/run"]
async fn apache_s_dump_tool_reads_the_records_of_a_consumer_group() {
    let directory = tempfile::tempdir().unwrap();
    let broker = start_on_disk(directory.path()).await.unwrap();
    let kafka = Client::connect(broker.address().to_string()).await.unwrap();
    kafka.admin().create_topic(NewTopic::new("t").partitions(2)).await.unwrap();
    let member = kafka.consumer().group("g").protocol(Kip848).instance_id("i").rack("r");
    let member = member.subscribe("t").build().await.unwrap();
    until_shares_are(&[&member], &[2]).await;

    // Of 50 partitions, Kafka's hash of "g" picks the fourth.
    let log = directory.path().join("__consumer_offsets-3/00000000000000000000.log");
    let dump = Peer::run(&format!("tool dump-log --offsets-decoder --files {}", log.display()));
    let dump = dump.lines().await.concat();
    for decoded in [
        r#""data":{"epoch":2}"#,
        r#""instanceId":"i","rackId":"r""#,
        r#""subscribedTopicNames":["t"],"subscribedTopicRegex":"","rebalanceTimeoutMs":300000"#,
        r#""assignmentEpoch":2,"assignmentTimestamp":"#,
        r#""partitions":[0,1]}]}"#,
        r#""memberEpoch":2,"previousMemberEpoch":0,"state":0"#,
        r#""partitions":[0,1],"assignmentEpochs":[2,2]"#,
    ] {
        assert!(dump.contains(decoded), "{decoded} is not in {dump}");
    }
}

#[tokio::test]
#[ignore = "needs Java: run tests/interop/run"]
async fn sticky_moves_no_more_partitions_than_java_s_where_subscriptions_are_equal() {
    let (mut java, mut total) = (Peer::run("tool peer sticky"), 0);
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let counts: BTreeMap<_, _> =
            (0..random.usize(1..5)).map(|topic| (format!("t{topic}"), random.i32(1..30))).collect();
        let member = |index| Member::new(format!("m{index}"), counts.keys().map(String::as_str));
        let mut members: Vec<_> = (0..random.usize(1..12)).map(member).collect();
        let mut owned = vec![BTreeMap::<_, Vec<_>>::new(); members.len()];
        // Some members are new, and some owners have left.
        let owners = random.usize(1..members.len() + 3);
        for (topic, &count) in &counts {
            for number in 0..count {
                let owner = random.usize(..owners);
                if let Some(member) = members.get_mut(owner) {
                    member.owned.push(TopicPartition::new(topic.as_str(), number));
                    owned[owner].entry(topic).or_default().push(number);
                }
            }
        }

        let shares = CooperativeSticky.assign(&counts.clone().into_iter().collect(), &members);
        let lost = |(member, share): (&Member, Vec<_>)| {
            member.owned.iter().filter(|partition| !share.contains(*partition)).count()
        };
        let ours: usize = members.iter().zip(shares).map(lost).sum();
        let case = json!({"topics": counts, "members": owned}).to_string();
        let theirs: usize = java.step(&case).await.parse().unwrap();
        assert!(ours <= theirs, "{ours} moves against {theirs} in {case}");
        total += ours;
    }
    assert!(total > 0);
    java.finish().await;
}
