//! Answers that our broker and Apache Kafka must share. These tests run on either.

use klamm_broker::Cluster;
use klamm_protocol::ResponseError::{self, *};
use klamm_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use klamm_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopicConfig,
};
use klamm_protocol::messages::delete_topics_request::DeleteTopicState;
use klamm_protocol::messages::describe_configs_request::DescribeConfigsResource;
use klamm_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use klamm_protocol::messages::*;
use klamm_protocol::{StrBytes, Uuid};
use klamm_tests::{Testbed, unique};

use super::fixtures::{Wire, metadata, name, new_topic};

const TOPIC: i8 = 2;

async fn start() -> (Testbed, Wire) {
    let testbed = Testbed::start().await;
    let wire = Wire::to(testbed.connection().await.address()).await;
    (testbed, wire)
}

fn error(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}

#[tokio::test]
async fn each_api_that_our_broker_advertises_has_kafkas_range() {
    let ((_testbed, mut reference), ours) = (start().await, Cluster::start().await.unwrap());
    let request = ApiVersionsRequest::default();
    let expected = reference.call(&request, 0).await.api_keys;
    for api in Wire::to(ours.node(1).address()).await.call(&request, 0).await.api_keys {
        assert_eq!(expected.iter().find(|other| other.api_key == api.api_key), Some(&api));
    }
}

#[tokio::test]
async fn faulty_creations_get_kafkas_errors() {
    let (_testbed, mut wire) = start().await;
    let taken = unique("a.b");
    assert_eq!(wire.create(new_topic(&taken)).await.error_code, 0);
    let fresh = || new_topic(&unique("t"));
    let on = |index, broker| {
        vec![
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(vec![BrokerId(broker)]),
        ]
    };
    let with = |key: &'static str, value: Option<&'static str>| {
        let config = CreatableTopicConfig::default().with_name(key.into());
        fresh().with_configs(vec![config.with_value(value.map(Into::into))])
    };
    for (topic, expected) in [
        (new_topic(&taken), TopicAlreadyExists),
        (new_topic(&taken.replace('.', "_")), InvalidTopicException),
        (new_topic("a b"), InvalidTopicException),
        (new_topic("__cluster_metadata"), InvalidRequest),
        (fresh().with_num_partitions(0), InvalidPartitions),
        (fresh().with_num_partitions(10_001), PolicyViolation),
        (fresh().with_replication_factor(0), InvalidReplicationFactor),
        (fresh().with_replication_factor(99), InvalidReplicationFactor),
        (fresh().with_assignments(on(0, 99)), InvalidReplicaAssignment),
        (fresh().with_assignments(on(1, 1)), InvalidReplicaAssignment),
        (fresh().with_assignments(on(0, 1)).with_num_partitions(1), InvalidRequest),
        (with("retention.ms", None), InvalidConfig),
        (with("retention.ms", Some("-2")), InvalidConfig),
        (with("segment.bytes", Some("1000")), InvalidConfig),
        (with("compression.type", Some("GZIP")), InvalidConfig),
        (with("remote.storage.enable", Some("true")), InvalidConfig),
        (with("no.such.config", Some("1")), InvalidConfig),
    ] {
        assert_eq!(error(wire.create(topic.clone()).await.error_code), Some(expected), "{topic:?}");
    }
}

#[tokio::test]
async fn faulty_deletions_and_growth_get_kafkas_errors() {
    let (testbed, mut wire) = start().await;
    let (topic, id) = (testbed.topic(2).await, Uuid::from_u128(7));
    let (existing, missing) = (name(topic.as_ref()), name(&unique("missing")));
    for (name, id, expected) in [
        (Some(missing.clone()), Uuid::nil(), UnknownTopicOrPartition),
        (None, id, UnknownTopicId),
        (None, Uuid::nil(), InvalidRequest),
        (Some(existing.clone()), id, InvalidRequest),
    ] {
        let topic = DeleteTopicState::default().with_name(name).with_topic_id(id);
        let request =
            DeleteTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000);
        assert_eq!(error(wire.call(&request, 6).await.responses[0].error_code), Some(expected));
    }
    for (name, count, assignment, expected) in [
        (missing, 3, None, UnknownTopicOrPartition),
        (existing.clone(), 1, None, InvalidPartitions),
        (existing, 3, Some(Vec::new()), InvalidReplicaAssignment),
    ] {
        let topic = CreatePartitionsTopic::default()
            .with_name(name)
            .with_count(count)
            .with_assignments(assignment);
        let request =
            CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000);
        assert_eq!(error(wire.call(&request, 3).await.results[0].error_code), Some(expected));
    }
}

#[tokio::test]
async fn faulty_config_requests_get_kafkas_errors() {
    let (testbed, mut wire) = start().await;
    let existing = name(testbed.topic(1).await.as_ref()).0;
    let missing = StrBytes::from(unique("missing"));
    let edit = |operation, value: Option<&'static str>| {
        AlterableConfig::default()
            .with_name("retention.ms".into())
            .with_config_operation(operation)
            .with_value(value.map(Into::into))
    };
    for (topic, edits, expected) in [
        (&missing, vec![edit(0, Some("1"))], UnknownTopicOrPartition),
        (&existing, vec![edit(0, Some("soon"))], InvalidConfig),
        (&existing, vec![edit(2, Some("1"))], InvalidConfig),
        (&existing, vec![edit(0, None)], InvalidRequest),
        (&existing, vec![edit(0, Some("1")), edit(1, None)], InvalidRequest),
    ] {
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(topic.clone())
            .with_configs(edits);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let response = wire.call(&request, 1).await;
        assert_eq!(error(response.responses[0].error_code), Some(expected), "{request:?}");
    }
    for (topic, expected) in
        [(missing, UnknownTopicOrPartition), ("a b".into(), InvalidTopicException)]
    {
        let resource =
            DescribeConfigsResource::default().with_resource_type(TOPIC).with_resource_name(topic);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        assert_eq!(error(wire.call(&request, 4).await.results[0].error_code), Some(expected));
    }
}

#[tokio::test]
async fn everything_is_allowed_where_there_are_no_acls() {
    let (testbed, mut wire) = start().await;
    let request = metadata(&[testbed.topic(1).await.as_ref()])
        .with_include_cluster_authorized_operations(true)
        .with_include_topic_authorized_operations(true);
    let response = wire.call(&request, 10).await;
    assert_eq!(response.cluster_authorized_operations, 0b1_1111_1010_0000);
    assert_eq!(response.topics[0].topic_authorized_operations, 0b1101_1111_1000);
}
