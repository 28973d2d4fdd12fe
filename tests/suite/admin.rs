//! Managing topics and looking at groups, also through lost answers and on old brokers.

use std::collections::BTreeMap;
use std::time::Duration;

use klamm::admin::{Admin, ConfigChange, GroupState, NewTopic, OffsetAt};
use klamm::{ErrorCode, ErrorKind, TopicPartition};
use klamm_protocol::ResponseError;
use klamm_protocol::messages::create_topics_response::CreatableTopicResult;
use klamm_protocol::messages::*;
use klamm_tests::{Reaction, Testbed, unique, within};

async fn configs(admin: &Admin, topic: impl AsRef<str>) -> Vec<String> {
    let configs = admin.describe_topic(topic).await.unwrap().configs.unwrap().into_iter();
    configs.map(|(name, value)| format!("{name}={}", value.unwrap())).collect()
}

#[tokio::test]
async fn topic_is_created_listed_described_and_deleted() {
    let bed = Testbed::start().await;
    let (admin, name) = (bed.kafka.admin(), unique("topic"));
    let topic = NewTopic::new(&name).partitions(3).replication_factor(1);
    admin.create_topic(topic.config("max.message.bytes", 5000)).await.unwrap();

    let listed = admin.list_topics().await.unwrap().into_iter().find(|t| t.name == name).unwrap();
    assert_eq!((listed.partitions, listed.replication_factor), (Some(3), Some(1)));
    let described = admin.describe_topic(&name).await.unwrap();
    assert!(described.id.is_some() && !described.internal);
    assert!(described.partitions.iter().all(|p| p.leader == Some(p.in_sync_replicas[0])));
    assert_eq!(configs(&admin, &name).await, ["max.message.bytes=5000"]);

    admin.delete_topic(&name).await.unwrap();
    assert_eq!(admin.describe_topic(&name).await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    assert_eq!(admin.delete_topic(&name).await.unwrap_err().kind(), ErrorKind::UnknownTopic);
}

#[tokio::test]
async fn each_topic_of_one_request_has_its_own_result() {
    let bed = Testbed::start().await;
    let old = bed.topic(1).await;
    let [good, twice, wide, odd] = ["good", "twice", "wide", "odd"].map(unique);
    let topics = [&good, &twice, &twice, old.name(), "no/slash"].map(NewTopic::new).into_iter();
    let topics = topics.chain([
        NewTopic::new(&wide).replication_factor(99),
        NewTopic::new(&odd).config("no.such.setting", 1),
    ]);
    let mut results = bed.proxied_client().await.admin().create_topics(topics).await;

    results.remove(&good).unwrap().unwrap();
    let error = |name: &str| results[name].clone().unwrap_err();
    assert_eq!(error(&twice).kind(), ErrorKind::Usage);
    assert_eq!(error(old.name()).code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));
    assert_eq!(error(&wide).code(), Some(ErrorCode::INVALID_REPLICATION_FACTOR));
    assert_eq!(error(&odd).code(), Some(ErrorCode::INVALID_CONFIG));
    assert!(error("no/slash").to_string().starts_with("cannot create topic \"no/slash\""));
    assert_eq!(bed.proxy.requests::<CreateTopicsRequest>().len(), 1);
}

#[tokio::test]
async fn topic_grows_and_never_shrinks() {
    let bed = Testbed::start().await;
    let (admin, topic) = (bed.kafka.admin(), bed.topic(2).await);
    admin.grow_topic(&topic, 4).await.unwrap();
    admin.grow_topic(&topic, 4).await.unwrap();
    let refusal = admin.grow_topic(&topic, 3).await.unwrap_err().to_string();
    assert!(refusal.contains("it has 4, and a topic cannot shrink"), "{refusal}");
    assert_eq!(admin.partitions(&topic).await.unwrap().len(), 4);
}

#[tokio::test]
async fn settings_change_all_or_none_and_leave_the_others() {
    let bed = Testbed::start().await;
    let topic = bed.topic_with(1, &[("retention.ms", "9000000"), ("segment.ms", "8000000")]).await;
    let admin = bed.kafka.admin();
    let changes = [ConfigChange::set("max.message.bytes", 5000), ConfigChange::reset("segment.ms")];
    admin.configure_topic(&topic, changes).await.unwrap();
    let changes = [ConfigChange::reset("retention.ms"), ConfigChange::set("segment.bytes", "many")];
    let refusal = admin.configure_topic(&topic, changes).await.unwrap_err();
    assert_eq!(refusal.code(), Some(ErrorCode::INVALID_CONFIG));
    assert_eq!(configs(&admin, &topic).await, ["max.message.bytes=5000", "retention.ms=9000000"]);
}

#[tokio::test]
async fn internal_topic_is_neither_deleted_nor_grown() {
    let bed = Testbed::start().await;
    let admin = bed.kafka.admin();
    admin.committed_offsets(unique("group")).await.unwrap();
    let deleted = admin.delete_topic("__consumer_offsets").await;
    for refusal in [deleted, admin.grow_topic("__consumer_offsets", 999).await] {
        assert!(refusal.unwrap_err().to_string().contains("it is internal"));
    }
}

#[tokio::test]
async fn change_whose_answer_is_lost_succeeds() {
    let bed = Testbed::start().await;
    let (admin, name) = (bed.proxied_client().await.admin(), unique("topic"));
    bed.proxy.once::<CreateTopicsRequest>(|_| Reaction::LoseAnswer);
    bed.proxy.once::<CreatePartitionsRequest>(|_| Reaction::LoseAnswer);
    bed.proxy.once::<DeleteTopicsRequest>(|_| Reaction::LoseAnswer);

    let topic = NewTopic::new(&name).partitions(2).config("max.message.bytes", 5000);
    admin.create_topic(topic).await.unwrap();
    admin.grow_topic(&name, 3).await.unwrap();
    admin.delete_topic(&name).await.unwrap();
    let sent = |key| bed.proxy.history().iter().filter(|(sent, _)| *sent == key).count();
    assert_eq!(
        [ApiKey::CreateTopics, ApiKey::CreatePartitions, ApiKey::DeleteTopics].map(sent),
        [2; 3]
    );
}

#[tokio::test]
async fn resent_creation_does_not_claim_a_topic_that_was_there() {
    let bed = Testbed::start().await;
    let (admin, topic) = (bed.proxied_client().await.admin(), bed.topic(1).await);
    bed.proxy.once::<CreateTopicsRequest>(|_| Reaction::LoseAnswer);
    let refusal = admin.create_topic(NewTopic::new(&topic).partitions(1)).await.unwrap_err();
    assert_eq!(refusal.code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));
}

#[tokio::test]
async fn resent_creation_does_not_claim_a_rival_topic() {
    let bed = Testbed::start().await;
    let (admin, name) = (bed.proxied_client().await.admin(), unique("topic"));
    let resend = bed.proxy.hold_requests::<CreateTopicsRequest>();
    bed.proxy.once::<CreateTopicsRequest>(|_| Reaction::Cut);
    let rival = async {
        resend.reached().await;
        bed.kafka.admin().create_topic(NewTopic::new(&name).partitions(1)).await.unwrap();
        resend.open();
    };
    let (created, ()) = tokio::join!(admin.create_topic(NewTopic::new(&name).partitions(2)), rival);
    assert_eq!(created.unwrap_err().code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));
}

#[tokio::test]
async fn resent_deletion_spares_a_new_topic_of_the_same_name() {
    let bed = Testbed::start().await;
    let (admin, topic) = (bed.proxied_client().await.admin(), bed.topic(1).await);
    let resend = bed.proxy.hold_requests::<DeleteTopicsRequest>();
    bed.proxy.once::<DeleteTopicsRequest>(|_| Reaction::LoseAnswer);
    let rival = async {
        resend.reached().await;
        bed.kafka.admin().create_topic(NewTopic::new(&topic).partitions(2)).await.unwrap();
        resend.open();
    };
    tokio::join!(admin.delete_topic(&topic), rival).0.unwrap();
    assert_eq!(bed.kafka.admin().partitions(&topic).await.unwrap().len(), 2);
}

#[tokio::test]
async fn change_that_is_never_answered_says_that_it_may_be_done() {
    let bed = Testbed::start().await;
    let kafka = bed.proxied().api_timeout(Duration::from_secs(1)).connect().await.unwrap();
    bed.proxy.always::<CreateTopicsRequest>(|_| Reaction::LoseAnswer);
    let error = kafka.admin().create_topic(NewTopic::new(unique("topic"))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert!(error.to_string().contains("may or may not be done"), "{error}");
}

#[tokio::test]
async fn change_follows_the_controller() {
    let bed = Testbed::start().await;
    let admin = bed.proxied_client().await.admin();
    bed.proxy.once::<CreateTopicsRequest>(|request| {
        let refusal = CreatableTopicResult::default()
            .with_name(request.topics[0].name.clone())
            .with_error_code(ResponseError::NotController.code());
        Reaction::Answer(CreateTopicsResponse::default().with_topics(vec![refusal]))
    });
    admin.create_topic(NewTopic::new(unique("topic"))).await.unwrap();
    let keys: Vec<_> = bed.proxy.history().into_iter().map(|(key, _)| key).collect();
    let between = keys.split(|key| *key == ApiKey::CreateTopics).nth(1).unwrap();
    assert!(between.contains(&ApiKey::Metadata), "{keys:?}");
}

#[tokio::test]
async fn versions_of_kafka_2_1_are_enough() {
    use ApiKey::*;
    const NEWEST: [(ApiKey, i16); 12] = [
        (AlterConfigs, 1),
        (CreatePartitions, 1),
        (CreateTopics, 3),
        (DeleteTopics, 3),
        (DescribeConfigs, 2),
        (DescribeGroups, 2),
        (Fetch, 10),
        (FindCoordinator, 2),
        (ListGroups, 2),
        (ListOffsets, 4),
        (Metadata, 7),
        (OffsetFetch, 5),
    ];
    let bed = Testbed::start().await;
    bed.proxy.always::<ApiVersionsRequest>(|_| {
        Reaction::edit(|answer: &mut ApiVersionsResponse| {
            let old = NEWEST.map(|(key, newest)| {
                let api = api_versions_response::ApiVersion::default();
                api.with_api_key(key as i16).with_max_version(newest)
            });
            answer.api_keys = old.into();
        })
    });
    let (admin, name) = (bed.proxied_client().await.admin(), unique("topic"));
    let topic =
        NewTopic::new(&name).config("retention.ms", 9_000_000).config("segment.ms", 8_000_000);
    admin.create_topic(topic).await.unwrap();
    let sent = bed.proxy.requests::<CreateTopicsRequest>().remove(0).topics.remove(0);
    assert!(sent.num_partitions > 0 && sent.replication_factor > 0, "{sent:?}");
    admin.grow_topic(&name, 2).await.unwrap();

    // Our broker does not serve this request, so it is checked on its way.
    bed.proxy.once::<AlterConfigsRequest>(|_| {
        Reaction::Answer(AlterConfigsResponse::default().with_responses(vec![Default::default()]))
    });
    admin.configure_topic(&name, [ConfigChange::set("segment.ms", 8_000_000)]).await.unwrap();
    let sent = bed.proxy.requests::<AlterConfigsRequest>().remove(0).resources.remove(0).configs;
    assert_eq!(sent.iter().map(|c| &*c.name).collect::<Vec<_>>(), ["retention.ms", "segment.ms"]);

    let topic = klamm_tests::Text::new(name.as_str());
    bed.fill(&topic, 0, 0..3).await;
    crate::lag::commit(&bed, &name, &topic, &[1]).await;
    let listed = admin.list_groups().await.unwrap().groups;
    assert_eq!(listed.iter().find(|group| group.group == name).unwrap().state, None);
    let group = admin.lag([&name]).await.groups.remove(0);
    assert!(group.lag == Some(2) && group.age.is_some() && group.is_complete(), "{group:?}");
    let missing = admin.describe_group(unique("group")).await.unwrap_err();
    assert_eq!(missing.code(), Some(ErrorCode::GROUP_ID_NOT_FOUND));
    admin.delete_topic(&name).await.unwrap();
}

#[tokio::test]
async fn offsets_are_found_at_the_start_the_end_and_a_time() {
    let bed = Testbed::start().await;
    let (admin, topic) = (bed.kafka.admin(), bed.topic(1).await);
    let producer = bed.kafka.producer().build().await.unwrap();
    for time in [1000, 2000, 3000] {
        producer.send(topic.keyless("v").timestamp(time)).await.unwrap();
    }
    let (there, missing) = (topic.partition(0), topic.partition(1));
    use OffsetAt::*;
    for (at, expected) in [(Start, 0), (End, 3), (StableEnd, 3), (Time(1001), 1), (Time(9999), 3)] {
        let offsets = admin.offsets([there.clone(), missing.clone()], at).await;
        assert_eq!(offsets[&there].clone().unwrap(), expected, "{at:?}");
        assert_eq!(offsets[&missing].clone().unwrap_err().kind(), ErrorKind::UnknownTopic);
    }
}

#[tokio::test]
async fn group_is_described_with_its_members_and_offsets() {
    let bed = Testbed::start().await;
    let (admin, topic, name) = (bed.kafka.admin(), bed.topic(2).await, unique("group"));
    bed.fill(&topic, 1, 0..1).await;
    let mut member = bed.kafka.consumer().group(&name).subscribe(&topic).build().await.unwrap();
    within(member.recv()).await.unwrap();
    member.commit().await.unwrap();

    let group = admin.describe_group(&name).await.unwrap();
    assert_eq!((&group.state, group.assignor.as_deref()), (&GroupState::Stable, Some("range")));
    let partitions: Vec<TopicPartition> = admin.partitions(&topic).await.unwrap();
    assert_eq!(group.members[0].assignment, Some(partitions));
    assert_eq!((&*group.members[0].client_id, &*group.members[0].host), ("klamm", "127.0.0.1"));
    let offsets: BTreeMap<_, _> = admin.committed_offsets(&name).await.unwrap();
    assert_eq!(offsets[&topic.partition(1)].offset, 1);

    member.close().await.unwrap();
    let list = admin.list_groups().await.unwrap();
    let listed = list.groups.iter().find(|group| group.group == name).unwrap();
    assert_eq!((&listed.state, list.gaps.len()), (&Some(GroupState::Empty), 0));
}

#[tokio::test]
async fn raw_request_gives_the_brokers_own_answer() {
    let bed = Testbed::start().await;
    let admin = bed.kafka.admin();
    let request = DescribeClusterRequest::default();
    let cluster = admin.raw_request(None, &request, 0..=1).await.unwrap();
    let named = admin.raw_request(Some(cluster.brokers[0].broker_id.0), &request, 0..=0).await;
    assert_eq!(named.unwrap().cluster_id, cluster.cluster_id);
    let too_new = admin.raw_request(None, &request, 99..=99).await.unwrap_err();
    assert_eq!(too_new.kind(), ErrorKind::Unsupported);
}
