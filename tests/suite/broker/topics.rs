//! Topics and their configs, in every version of the requests that manage them.

use klamm_protocol::ResponseError::*;
use klamm_protocol::Uuid;
use klamm_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use klamm_protocol::messages::create_topics_request::CreatableTopicConfig;
use klamm_protocol::messages::delete_topics_request::DeleteTopicState;
use klamm_protocol::messages::describe_configs_request::DescribeConfigsResource;
use klamm_protocol::messages::describe_topic_partitions_request::Cursor;
use klamm_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use klamm_protocol::messages::metadata_request::MetadataRequestTopic;
use klamm_protocol::messages::*;

use super::fixtures::{Wire, metadata, name, new_topic, produce, start_with, versions};

const TOPIC: i8 = 2;

/// Each topic's name, error code and number of partitions.
async fn listed(
    wire: &mut Wire,
    request: &MetadataRequest,
    version: i16,
) -> Vec<(String, i16, usize)> {
    let topics = wire.call(request, version).await.topics.into_iter();
    topics
        .map(|t| (t.name.unwrap_or_default().to_string(), t.error_code, t.partitions.len()))
        .collect()
}

fn everything() -> MetadataRequest {
    MetadataRequest::default().with_topics(None)
}

fn deletion(topic: &str, version: i16) -> DeleteTopicsRequest {
    match version {
        ..6 => DeleteTopicsRequest::default().with_topic_names(vec![name(topic)]),
        _ => DeleteTopicsRequest::default()
            .with_topics(vec![DeleteTopicState::default().with_name(Some(name(topic)))]),
    }
}

#[tokio::test]
async fn empty_topic_list_means_all_in_v0_and_none_later_where_null_means_all() {
    let (_cluster, mut wire) = start_with(&[]).await;
    wire.create(new_topic("t")).await;
    let all = [("t".to_owned(), 0, 1)];

    assert_eq!(listed(&mut wire, &metadata(&[]), 0).await, all);
    for version in versions::<MetadataRequest>().skip(1) {
        assert!(listed(&mut wire, &metadata(&[]), version).await.is_empty());
        assert_eq!(listed(&mut wire, &everything(), version).await, all);
    }
}

#[tokio::test]
async fn unknown_topic_is_created_unless_the_request_forbids_it() {
    let (_cluster, mut wire) = start_with(&[("num.partitions", "3")]).await;
    for version in versions::<MetadataRequest>() {
        let topic = format!("v{version}");
        if version >= 4 {
            let forbidding = metadata(&[&topic]).with_allow_auto_topic_creation(false);
            let unknown = (topic.clone(), UnknownTopicOrPartition.code(), 0);
            assert_eq!(listed(&mut wire, &forbidding, version).await, [unknown]);
        }
        let request = metadata(&[&topic, &topic, "not valid"]);
        let invalid = ("not valid".to_owned(), InvalidTopicException.code(), 0);
        assert_eq!(listed(&mut wire, &request, version).await, [invalid, (topic, 0, 3)]);
    }
}

#[tokio::test]
async fn broker_can_forbid_auto_creation_and_deletion() {
    let settings = [("auto.create.topics.enable", "false"), ("delete.topic.enable", "false")];
    let (_cluster, mut wire) = start_with(&settings).await;
    wire.create(new_topic("kept")).await;

    assert_eq!(listed(&mut wire, &metadata(&["t"]), 12).await[0].1, UnknownTopicOrPartition.code());
    let response = wire.call(&deletion("kept", 6), 6).await;
    assert_eq!(response.responses[0].error_code, TopicDeletionDisabled.code());
    assert_eq!(listed(&mut wire, &everything(), 12).await, [("kept".to_owned(), 0, 1)]);
}

#[tokio::test]
async fn minus_one_takes_the_brokers_defaults_and_the_topic_is_usable_at_once() {
    let (_cluster, mut wire) = start_with(&[("num.partitions", "3")]).await;
    for version in versions::<CreateTopicsRequest>() {
        let topic = format!("v{version}");
        let request = CreateTopicsRequest::default().with_topics(vec![new_topic(&topic)]);
        let created = wire.call(&request, version).await.topics.remove(0);
        assert_eq!((created.error_code, created.error_message), (0, None));
        if version >= 5 {
            assert_eq!((created.num_partitions, created.replication_factor), (3, 1));
        }
        wire.call(&produce(&topic, "first"), 9).await;
        assert_eq!(wire.values(&topic).await, ["first"]);
    }
}

#[tokio::test]
async fn each_topic_of_a_request_has_its_own_outcome_and_validation_creates_none() {
    let (_cluster, mut wire) = start_with(&[]).await;
    let long = "\u{1}".repeat(30_000);
    let config = |key: &str, value: Option<&'static str>| {
        let config = CreatableTopicConfig::default().with_name(key.to_owned().into());
        vec![config.with_value(value.map(Into::into))]
    };
    let request = CreateTopicsRequest::default().with_topics(vec![
        new_topic("twice"),
        new_topic("a.b"),
        new_topic("a_b"),
        new_topic("twice"),
        new_topic("null").with_configs(config("retention.ms", None)),
        new_topic("unknown").with_configs(config(&long, Some("1"))),
    ]);
    let [request_error, name_error, config_error] =
        [InvalidRequest, InvalidTopicException, InvalidConfig].map(|error| error.code());

    for (validate_only, topics) in [(true, 0), (false, 1)] {
        let response = wire.call(&request.clone().with_validate_only(validate_only), 4).await;
        let codes: Vec<_> = response.topics.iter().map(|topic| topic.error_code).collect();
        assert_eq!(codes, [request_error, 0, name_error, config_error, config_error]);
        assert_eq!(listed(&mut wire, &everything(), 12).await.len(), topics);
    }
}

#[tokio::test]
async fn recreated_topic_has_a_new_id_and_none_of_the_old_records() {
    let (_cluster, mut wire) = start_with(&[]).await;
    let mut old_id = Uuid::from_u128(7);
    for version in versions::<DeleteTopicsRequest>() {
        let id = wire.create(new_topic("t")).await.topic_id;
        assert!(wire.values("t").await.is_empty());
        wire.call(&produce("t", "old"), 9).await;

        let by_id = |id| MetadataRequestTopic::default().with_name(None).with_topic_id(id);
        for (id, error) in [(id, 0), (old_id, UnknownTopicId.code())] {
            let request = MetadataRequest::default().with_topics(Some(vec![by_id(id)]));
            assert_eq!(listed(&mut wire, &request, 12).await[0].1, error);
        }
        for error in [0, UnknownTopicOrPartition.code()] {
            let response = wire.call(&deletion("t", version), version).await;
            assert_eq!(response.responses[0].error_code, error);
        }
        old_id = id;
    }
}

#[tokio::test]
async fn topic_grows_in_every_version() {
    let (_cluster, mut wire) = start_with(&[]).await;
    wire.create(new_topic("t")).await;
    for (version, count) in versions::<CreatePartitionsRequest>().zip(2..) {
        let topic = CreatePartitionsTopic::default()
            .with_name(name("t"))
            .with_count(count)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]);
        for (validate_only, error) in [(true, 0), (false, 0), (false, InvalidPartitions.code())] {
            let request = request.clone().with_validate_only(validate_only);
            assert_eq!(wire.call(&request, version).await.results[0].error_code, error);
        }
        assert_eq!(listed(&mut wire, &everything(), 12).await[0].2, count as usize);
    }
}

#[tokio::test]
async fn pages_of_any_size_cover_each_partition_once() {
    let (_cluster, mut wire) = start_with(&[]).await;
    for (topic, partitions) in [("c", 1), ("a", 3), ("b", 2)] {
        wire.create(new_topic(topic).with_num_partitions(partitions)).await;
    }
    for limit in 1..8 {
        let mut request = DescribeTopicPartitionsRequest::default()
            .with_response_partition_limit(limit)
            .with_cursor(None);
        let mut seen = Vec::new();
        loop {
            let (page, before) = (wire.call(&request, 0).await, seen.len());
            for topic in page.topics {
                let name = topic.name.unwrap().0;
                seen.extend(
                    topic.partitions.iter().map(|p| format!("{name}{}", p.partition_index)),
                );
            }
            assert!((1..=limit as usize).contains(&(seen.len() - before)));
            let Some(next) = page.next_cursor else { break };
            let cursor = Cursor::default().with_topic_name(next.topic_name);
            request.cursor = Some(cursor.with_partition_index(next.partition_index));
        }
        assert_eq!(seen, ["a0", "a1", "a2", "b0", "b1", "c0"]);
    }
}

#[tokio::test]
async fn altered_config_is_described_and_in_force_when_it_is_answered() {
    let (_cluster, mut wire) = start_with(&[("message.max.bytes", "5000")]).await;
    wire.create(new_topic("t")).await;
    let key = "max.message.bytes";
    let (set, delete) = ((0, 0, "100", 1, MessageTooLarge.code()), (1, 1, "5000", 4, 0));
    for (version, operation, value, source, produce_error) in [set, delete] {
        let edit = AlterableConfig::default()
            .with_name(key.into())
            .with_config_operation(operation)
            .with_value(Some("100".into()));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name("t".into())
            .with_configs(vec![edit]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        assert_eq!(wire.call(&request, version).await.responses[0].error_code, 0);

        let produced = wire.call(&produce("t", &"x".repeat(1000)), 9).await;
        assert_eq!(produced.responses[0].partition_responses[0].error_code, produce_error);
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name("t".into())
            .with_configuration_keys(Some(vec![key.into()]));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        for version in versions::<DescribeConfigsRequest>() {
            let configs = wire.call(&request, version).await.results.remove(0).configs;
            let found: Vec<_> =
                configs.iter().map(|c| (c.value.as_deref(), c.config_source)).collect();
            assert_eq!(found, [(Some(value), source)]);
        }
    }
}

#[tokio::test]
async fn cluster_is_described_with_the_address_of_the_listener_that_was_asked() {
    let (cluster, mut wire) = start_with(&[
        ("listeners", "A://127.0.0.1:0,B://127.0.0.1:0"),
        ("advertised.listeners", "B://elsewhere.invalid:1"),
        ("listener.security.protocol.map", "A:PLAINTEXT,B:PLAINTEXT"),
        ("broker.rack", "attic"),
    ])
    .await;
    for version in versions::<DescribeClusterRequest>() {
        let response = wire.call(&DescribeClusterRequest::default(), version).await;
        let [broker] = &response.brokers[..] else { panic!("{response:?}") };
        assert_eq!(format!("{}:{}", broker.host, broker.port), cluster.bootstrap_servers());
        assert_eq!((broker.rack.as_deref(), response.cluster_id.len()), (Some("attic"), 22));
    }
}
