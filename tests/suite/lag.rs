//! Lag, in the cases where a bare difference of offsets would mislead.

use std::time::Duration;

use klamm::admin::{Admin, GroupState};
use klamm::lag::{GroupLag, LagStatus};
use klamm::{Environment, ErrorCode};
use klamm_protocol::ResponseError;
use klamm_protocol::messages::*;
use klamm_tests::{Reaction, Testbed, Text, unique, within};

const HOUR: Duration = Duration::from_secs(3600);

/// Commits `offsets` in the first partitions of `topic`, without joining the group.
pub(crate) async fn commit(bed: &Testbed, group: &str, topic: &Text, offsets: &[i64]) {
    let offsets = (0..).map(|number| topic.partition(number)).zip(offsets.iter().copied());
    let consumer = bed.kafka.consumer().group(group).auto_commit(false);
    let consumer = consumer.assign(offsets.clone().map(|(partition, _)| partition));
    consumer.build().await.unwrap().commit_offsets(offsets).await.unwrap();
}

/// A topic with so many records in each partition, and a group with these commits.
async fn group_at(bed: &Testbed, ends: &[i64], commits: &[i64]) -> (Text, String) {
    let (topic, group) = (bed.topic(ends.len() as i32).await, unique("group"));
    for (partition, end) in (0..).zip(ends) {
        bed.fill(&topic, partition, 0..*end).await;
    }
    commit(bed, &group, &topic, commits).await;
    (topic, group)
}

async fn lag(admin: &Admin, group: &str) -> GroupLag {
    within(admin.lag([group])).await.groups.remove(0)
}

/// Each partition's number, lag and status, in the order given.
fn rows(group: &GroupLag) -> Vec<(i32, Option<i64>, LagStatus)> {
    group.partitions.iter().map(|row| (row.partition.partition, row.lag, row.status)).collect()
}

async fn impatient(bed: &Testbed) -> Admin {
    bed.proxied().api_timeout(Duration::from_secs(2)).connect().await.unwrap().admin()
}

#[tokio::test]
async fn group_without_members_is_shown_with_its_worst_partition_first() {
    let bed = Testbed::start().await;
    let (_, name) = group_at(&bed, &[5, 9, 4, 6], &[5, 2, 1]).await;
    let group = lag(&bed.kafka.admin(), &name).await;
    use LagStatus::*;
    let expected = [(1, Some(7), Ok), (2, Some(3), Ok), (0, Some(0), Ok), (3, None, Uncommitted)];
    assert_eq!(rows(&group), expected);
    assert_eq!((group.lag, &group.state), (Some(10), &Some(GroupState::Empty)));
    assert_eq!(group.partitions[2].age, Some(Duration::ZERO));
    assert_eq!(group.partitions[3].available(), Some(6));

    let all = bed.kafka.admin().lag_of_all().await.unwrap();
    assert_eq!(rows(all.groups.iter().find(|group| group.group == name).unwrap()), expected);
}

#[tokio::test]
async fn age_is_that_of_the_first_unread_record_even_inside_a_large_batch() {
    let bed = Testbed::start().await;
    let (topic, name) = (bed.topic(2).await, unique("group"));
    let producer = bed.kafka.producer().linger(Duration::from_secs(60)).build().await.unwrap();
    let (now, value) = (Environment::default().now_ms(), "v".repeat(50_000));
    for (partition, hours) in [(0, 9), (0, 2), (0, 1), (0, 0), (1, 9), (1, 5)] {
        let record = topic.keyless(&value).partition(partition).timestamp(now - hours * 3_600_000);
        producer.enqueue(record).await.unwrap();
    }
    producer.close().await.unwrap();
    commit(&bed, &name, &topic, &[1, 1]).await;

    let group = lag(&bed.kafka.admin(), &name).await;
    let hours = group.partitions.iter().map(|row| row.age.unwrap().as_secs() / HOUR.as_secs());
    assert_eq!(hours.collect::<Vec<_>>(), [5, 2]);
    assert_eq!(rows(&group), [(1, Some(1), LagStatus::Ok), (0, Some(3), LagStatus::Ok)]);
}

#[tokio::test]
async fn owner_is_the_member_that_has_the_partition() {
    let bed = Testbed::start().await;
    let (topic, name) = (bed.topic(1).await, unique("group"));
    bed.fill(&topic, 0, 0..2).await;
    let consumer = bed.kafka.consumer().group(&name).auto_commit(false).subscribe(&topic);
    let mut consumer = consumer.build().await.unwrap();
    within(consumer.recv()).await.unwrap();

    let group = lag(&bed.kafka.admin(), &name).await;
    assert_eq!((group.lag, group.status), (None, LagStatus::Uncommitted));
    assert_eq!(group.owner(&group.partitions[0]).unwrap().client_id, "klamm");
}

#[tokio::test]
async fn group_that_moves_on_during_the_reading_is_not_ahead() {
    let bed = Testbed::start().await;
    let (topic, name) = group_at(&bed, &[1], &[1]).await;
    let admin = bed.proxied_client().await.admin();
    let commits = bed.proxy.hold_requests::<OffsetFetchRequest>();
    let moving = async {
        commits.reached().await;
        bed.fill(&topic, 0, 1..5).await;
        commit(&bed, &name, &topic, &[5]).await;
        assert_eq!(bed.proxy.requests::<ListOffsetsRequest>().len(), 0);
        commits.open();
    };
    assert_eq!(rows(&tokio::join!(lag(&admin, &name), moving).0), [(0, Some(0), LagStatus::Ok)]);
}

#[tokio::test]
async fn commit_past_the_end_is_read_again_and_never_clamped() {
    let bed = Testbed::start().await;
    let (_, name) = group_at(&bed, &[3], &[10]).await;
    let group = lag(&bed.proxied_client().await.admin(), &name).await;
    assert_eq!(rows(&group), [(0, Some(-7), LagStatus::Ahead)]);
    assert_eq!(bed.proxy.requests::<ListOffsetsRequest>().len(), 2 * 3);
}

#[tokio::test]
async fn compacted_topic_gives_an_upper_bound() {
    let bed = Testbed::start().await;
    let (plain, name) = group_at(&bed, &[0], &[0]).await;
    commit(&bed, &name, &bed.topic_with(1, &[("cleanup.policy", "compact")]).await, &[0]).await;
    let partitions = lag(&bed.kafka.admin(), &name).await.partitions;
    assert_eq!(partitions.len(), 2);
    assert!(partitions.iter().all(|p| p.is_upper_bound != (*p.partition.topic == *plain.name())));
}

#[tokio::test]
async fn leaderless_partition_fails_its_row_alone() {
    let bed = Testbed::start().await;
    let (_, name) = group_at(&bed, &[5, 5], &[1, 2]).await;
    bed.proxy.always::<MetadataRequest>(|_| {
        Reaction::edit(|answer: &mut MetadataResponse| {
            let partitions = answer.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            partitions.filter(|p| p.partition_index == 1).for_each(|p| p.leader_id = BrokerId(-1));
        })
    });
    let admin = impatient(&bed).await;
    let group = lag(&admin, &name).await;
    assert_eq!(rows(&group), [(1, None, LagStatus::Error), (0, Some(4), LagStatus::Ok)]);
    assert_eq!((group.lag, group.is_complete()), (Some(4), false));
    assert!(group.partitions[0].error.as_ref().unwrap().to_string().contains("has no leader"));
    let gaps = admin.list_groups().await.unwrap().gaps;
    assert!(gaps[0].to_string().contains("groups may be missing"), "{gaps:?}");
}

#[tokio::test]
async fn missing_coordinator_fails_its_group_alone() {
    let bed = Testbed::start().await;
    let (topic, fine) = group_at(&bed, &[5], &[1]).await;
    let stranded = unique("stranded");
    commit(&bed, &stranded, &topic, &[1]).await;
    bed.proxy.always::<FindCoordinatorRequest>(|_| {
        Reaction::edit(|answer: &mut FindCoordinatorResponse| {
            for found in answer.coordinators.iter_mut().filter(|c| c.key.starts_with("stranded")) {
                found.error_code = ResponseError::CoordinatorNotAvailable.code();
            }
        })
    });
    let report = within(impatient(&bed).await.lag([&fine, &stranded])).await;
    let groups: Vec<_> = report.groups.iter().map(|g| (&g.group, g.lag, g.status)).collect();
    assert_eq!(groups, [(&stranded, None, LagStatus::Error), (&fine, Some(4), LagStatus::Ok)]);
    assert!(!report.is_complete());
}

#[tokio::test]
async fn without_the_right_to_read_only_the_age_is_unknown() {
    let bed = Testbed::start().await;
    let (_, name) = group_at(&bed, &[5], &[1]).await;
    bed.proxy.always::<FetchRequest>(|_| {
        Reaction::edit(|answer: &mut FetchResponse| {
            let denied = ResponseError::TopicAuthorizationFailed.code();
            answer.responses[0].partitions[0].error_code = denied;
        })
    });
    let row = lag(&bed.proxied_client().await.admin(), &name).await.partitions.remove(0);
    assert_eq!((row.lag, row.age, row.status), (Some(4), None, LagStatus::Ok));
    assert_eq!(row.age_error.unwrap().code(), Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
}

#[tokio::test]
async fn requests_grow_with_brokers_and_not_with_groups_or_partitions() {
    let bed = Testbed::start().await;
    let (topic, first) = group_at(&bed, &[20; 8], &[0; 8]).await;
    let mut names = vec![first];
    for offset in 1..10 {
        names.push(unique("group"));
        commit(&bed, &names[offset as usize], &topic, &[offset; 8]).await;
    }
    let report = bed.proxied_client().await.admin().lag(&names).await;
    let lags: Vec<_> = report.groups.iter().map(|group| group.lag.unwrap()).collect();
    assert_eq!(lags, (0..10).map(|offset| 8 * (20 - offset)).collect::<Vec<_>>());
    assert!(report.groups.iter().flat_map(|group| &group.partitions).all(|row| row.age.is_some()));

    let brokers = bed.bootstrap_servers.split(',').count();
    let sent = |key| bed.proxy.history().iter().filter(|(sent, _)| *sent == key).count();
    for key in [ApiKey::DescribeGroups, ApiKey::OffsetFetch, ApiKey::Fetch] {
        assert!(sent(key) <= brokers, "{key:?}");
    }
    assert!(sent(ApiKey::ListOffsets) <= 3 * brokers);
}
