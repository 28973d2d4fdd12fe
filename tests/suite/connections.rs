//! Reaching brokers: versions, metadata, reconnecting, throttling and cancelling.

use std::time::Duration;

use futures_util::FutureExt;
use klamm::{Client, Environment, ErrorKind};
use klamm_protocol::connection::{Connection, Options};
use klamm_protocol::messages::api_versions_response::ApiVersion;
use klamm_protocol::messages::metadata_response::MetadataResponseBroker;
use klamm_protocol::messages::*;
use klamm_protocol::{Address, ResponseError, frame};
use klamm_tests::{Reaction, Testbed, eventually, unique, within};
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use crate::producer::numbers;

/// The newest version of each request that Kafka 2.1 speaks.
const KAFKA_2_1: &[(ApiKey, i16)] = &[
    (ApiKey::Produce, 7),
    (ApiKey::Fetch, 10),
    (ApiKey::ListOffsets, 4),
    (ApiKey::Metadata, 7),
    (ApiKey::OffsetCommit, 6),
    (ApiKey::OffsetFetch, 5),
    (ApiKey::FindCoordinator, 2),
    (ApiKey::JoinGroup, 3),
    (ApiKey::Heartbeat, 2),
    (ApiKey::LeaveGroup, 2),
    (ApiKey::SyncGroup, 2),
    (ApiKey::InitProducerId, 1),
];

fn cap_versions(bed: &Testbed, caps: &'static [(ApiKey, i16)]) {
    bed.proxy.always::<ApiVersionsRequest>(move |_| {
        Reaction::edit(move |answer: &mut ApiVersionsResponse| {
            for api in &mut answer.api_keys {
                let cap = caps.iter().find(|(key, _)| *key as i16 == api.api_key);
                api.max_version = cap.map_or(api.max_version, |(_, cap)| *cap);
            }
        })
    });
}

/// Produces, consumes in a group, commits and leaves.
async fn do_the_main_job(bed: &Testbed, kafka: &Client) {
    let (topic, group) = (bed.topic(1).await, unique("group"));
    let producer = kafka.producer().compression(klamm::Compression::Zstd).build().await.unwrap();
    within(producer.send(topic.keyless("v"))).await.unwrap();
    let mut consumer = kafka.consumer().group(&group).subscribe(&topic).build().await.unwrap();
    assert_eq!(within(consumer.recv()).await.unwrap().value(), Some(&b"v"[..]));
    consumer.commit().await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(bed.committed(&group, &topic.partition(0)).await, Some(1));
}

/// A port on which `greeting` is sent to each visitor, who is then kept waiting.
async fn impostor(greeting: Vec<u8>) -> Address {
    let listener =
        Environment::default().network.listen(&Address::new("127.0.0.1", 0)).await.unwrap();
    let address = listener.local_address().unwrap().into();
    tokio::spawn(async move {
        let mut visitors = Vec::new();
        while let Ok((mut socket, _)) = listener.accept().await {
            socket.writer.write_all(&greeting).await.unwrap();
            visitors.push(socket);
        }
    });
    address
}

#[tokio::test]
async fn wrong_address_is_named_without_a_retry() {
    let bed = Testbed::start().await;
    bed.proxy.take_down(None);
    let error =
        bed.proxied().bootstrap_servers("127.0.0.1:1,127.0.0.1:2").connect().await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot connect to 127.0.0.1:1: connection refused; cannot connect to 127.0.0.1:2: connection refused"
    );
    assert_eq!(bed.proxy.connects().len(), 2);
}

#[tokio::test]
async fn port_that_is_not_kafka_s_is_told_apart() {
    let web = impostor(b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec()).await;
    let error = Client::connect(web.to_string()).await.unwrap_err().to_string();
    assert!(
        error.contains(&web.to_string()) && error.ends_with("is this a plaintext Kafka listener?"),
        "{error}"
    );

    let silent = Client::builder().bootstrap_servers(impostor(Vec::new()).await.to_string());
    let error = silent.connect_timeout(Duration::from_millis(20)).connect().await.unwrap_err();
    assert!(error.to_string().ends_with("it did not answer within 20ms"), "{error}");
}

#[tokio::test]
async fn silent_bootstrap_server_does_not_hold_up_the_next() {
    let bed = Testbed::start().await;
    let servers = format!("{},{}", impostor(Vec::new()).await, bed.bootstrap_servers);
    let client =
        Client::builder().bootstrap_servers(servers).connect_timeout(Duration::from_secs(3600));
    within(client.connect()).await.unwrap();
}

#[tokio::test]
async fn broker_that_refuses_the_first_api_versions_is_asked_again() {
    let api =
        |key: ApiKey, max| ApiVersion::default().with_api_key(key as i16).with_max_version(max);
    let refusal = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(vec![api(ApiKey::ApiVersions, 2)]);
    let list = ApiVersionsResponse::default().with_api_keys(vec![api(ApiKey::Metadata, 7)]);
    let answers = [refusal, list].map(|answer| frame::encode_response(&answer, 0, 0).unwrap());

    let old = impostor(answers.concat()).await;
    let connection =
        Connection::open(&Environment::default(), &old, &Options::default()).await.unwrap();
    assert_eq!(connection.version::<MetadataRequest>(0..=i16::MAX).unwrap(), 7);
}

#[tokio::test]
async fn main_job_runs_on_the_versions_of_kafka_2_1() {
    let bed = Testbed::start().await;
    cap_versions(&bed, KAFKA_2_1);
    do_the_main_job(&bed, &bed.proxied_client().await).await;
    let history = bed.proxy.history();
    for (key, cap) in KAFKA_2_1.iter().filter(|(key, _)| *key != ApiKey::Heartbeat) {
        assert_eq!(
            history.iter().filter(|(sent, _)| sent == key).map(|(_, version)| version).max(),
            Some(cap),
            "{key:?}"
        );
    }
}

#[tokio::test]
async fn zstd_is_refused_for_a_broker_that_is_too_old_for_it() {
    let bed = Testbed::start().await;
    cap_versions(&bed, &[(ApiKey::Produce, 6)]);
    let producer = bed
        .proxied_client()
        .await
        .producer()
        .compression(klamm::Compression::Zstd)
        .build()
        .await
        .unwrap();
    let error = producer.send(bed.topic(1).await.keyless("v")).await.unwrap_err();
    assert_eq!((error.kind(), error.may_be_stored()), (ErrorKind::Unsupported, false));
}

#[tokio::test]
async fn topics_without_ids_are_named_in_the_last_versions_that_can() {
    let bed = Testbed::start().await;
    bed.proxy.always::<MetadataRequest>(|_| {
        Reaction::edit(|answer: &mut MetadataResponse| {
            answer.topics.iter_mut().for_each(|t| t.topic_id = Default::default())
        })
    });
    do_the_main_job(&bed, &bed.proxied_client().await).await;
    let history = bed.proxy.history();
    assert!(history.contains(&(ApiKey::Produce, 12)) && history.contains(&(ApiKey::Fetch, 12)));
}

#[tokio::test]
async fn answer_that_lists_no_brokers_is_not_believed() {
    let bed = Testbed::start().await;
    let kafka = bed.proxied_client().await;
    bed.proxy.once::<MetadataRequest>(|_| {
        Reaction::edit(|answer: &mut MetadataResponse| answer.brokers.clear())
    });
    do_the_main_job(&bed, &kafka).await;
}

/// Has the next metadata answer advertise only a broker that can't be reached.
fn advertise_a_dead_broker(bed: &Testbed) -> Address {
    let dead = Address::new("127.0.0.1", 1);
    bed.proxy.take_down(Some(dead.clone()));
    let broker = MetadataResponseBroker::default()
        .with_node_id(1.into())
        .with_host("127.0.0.1".into())
        .with_port(1);
    bed.proxy.once::<MetadataRequest>(|_| {
        Reaction::edit(|answer: &mut MetadataResponse| answer.brokers = vec![broker])
    });
    dead
}

#[tokio::test]
async fn advertised_address_that_does_not_work_is_named_at_once() {
    let bed = Testbed::start().await;
    advertise_a_dead_broker(&bed);
    let error = bed.proxied().connect().await.unwrap_err().to_string();
    assert!(error.contains("advertised.listeners") && error.contains("127.0.0.1:1:"), "{error}");
}

#[tokio::test]
async fn client_returns_to_the_bootstrap_servers_when_every_known_broker_is_gone() {
    let bed = Testbed::start().await;
    let kafka = bed.proxied_client().await;
    let dead = advertise_a_dead_broker(&bed);
    kafka.admin().list_topics().await.unwrap();
    bed.proxy.once::<MetadataRequest>(|_| Reaction::Cut);
    kafka.admin().list_topics().await.unwrap();
    assert!(bed.proxy.connects().contains(&dead));
    do_the_main_job(&bed, &kafka).await;
}

#[tokio::test]
async fn consumer_that_makes_no_progress_says_why_and_carries_on() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    let kafka = bed.proxied().api_timeout(Duration::from_secs(1)).connect().await.unwrap();
    let mut consumer = kafka.consumer().subscribe(&topic).build().await.unwrap();
    consumer.seek(&topic.partition(0), 0).await.unwrap();
    bed.proxy.take_down(None);
    let error = within(consumer.recv()).await.unwrap_err();
    assert!(
        error.is_retriable() && error.to_string().contains("cannot connect to 127.0.0.1"),
        "{error}"
    );

    bed.proxy.heal();
    bed.fill(&topic, 0, 0..1).await;
    while within(consumer.recv()).await.is_err() {}
}

#[tokio::test]
async fn producer_and_consumer_carry_on_after_an_outage() {
    let bed = Testbed::start().await;
    let (topic, kafka) = (bed.topic(1).await, bed.proxied_client().await);
    let producer = kafka.producer().build().await.unwrap();
    let mut consumer =
        kafka.consumer().group(unique("group")).subscribe(&topic).build().await.unwrap();
    for value in numbers(0..3) {
        producer.enqueue(topic.keyless(&value)).await.unwrap();
        assert_eq!(within(consumer.recv()).await.unwrap().decode(&topic).unwrap().value(), &value);
        bed.proxy.take_down(None);
        let attempts = bed.proxy.connects().len();
        eventually(async || bed.proxy.connects().len() > attempts + 1).await;
        bed.proxy.heal();
    }
}

#[tokio::test]
async fn throttled_connection_stays_quiet_for_as_long_as_it_is_asked() {
    let bed = Testbed::start().await;
    let (topic, producer) =
        (bed.topic(1).await, bed.proxied_client().await.producer().build().await.unwrap());
    bed.proxy.once::<ProduceRequest>(|_| {
        Reaction::edit(|answer: &mut ProduceResponse| answer.throttle_time_ms = 300)
    });
    let start = Instant::now();
    producer.send(topic.keyless("0")).await.unwrap();
    producer.send(topic.keyless("1")).await.unwrap();
    assert!(start.elapsed() >= Duration::from_millis(300));
}

#[tokio::test]
async fn idle_connection_closes() {
    let bed = Testbed::start().await;
    let options = Options { max_idle: Duration::from_millis(20), ..Options::default() };
    let address = bed.connection().await.address().clone();
    let connection = Connection::open(&Environment::default(), &address, &options).await.unwrap();
    eventually(async || connection.is_closed()).await;
}

#[tokio::test]
async fn unanswered_request_times_out_and_may_have_arrived() {
    let bed = Testbed::start().await;
    let options = Options { request_timeout: Duration::from_millis(20), ..Options::default() };
    let address = bed.connection().await.address().clone();
    let connection = Connection::open(&bed.proxy.environment(), &address, &options).await.unwrap();
    bed.proxy.hold_requests::<MetadataRequest>();
    let error = connection.call(&MetadataRequest::default(), 4).await.unwrap_err();
    assert!(error.may_have_arrived() && connection.is_closed(), "{error}");
    assert!(!connection.call(&MetadataRequest::default(), 4).await.unwrap_err().may_have_arrived());
}

#[tokio::test]
async fn call_that_is_dropped_in_mid_frame_leaves_the_connection_usable() {
    let bed = Testbed::start().await;
    let address = bed.connection().await.address().clone();
    let connection =
        Connection::open(&bed.proxy.environment(), &address, &Options::default()).await.unwrap();
    let (none, gate) = (
        MetadataRequest::default().with_topics(Some(Vec::new())),
        bed.proxy.hold_requests::<MetadataRequest>(),
    );
    let first = connection.call(&none, 9);
    gate.reached().await;

    // Far more than the proxy's pipe holds, so the frame is half written when the call is dropped.
    let large = none.clone().with_unknown_tagged_field(99, vec![0; 1 << 20].into());
    assert!(
        tokio::time::timeout(Duration::from_millis(20), connection.call(&large, 9)).await.is_err()
    );
    gate.open();
    first.await.unwrap();
    assert!(!connection.call(&none, 9).await.unwrap().brokers.is_empty());
}

#[tokio::test]
async fn cancelled_coordinator_lookup_strands_no_one() {
    let bed = Testbed::start().await;
    let topic = bed.topic(1).await;
    bed.fill(&topic, 0, 0..1).await;
    let mut consumer =
        bed.proxied_client().await.consumer().group(unique("group")).build().await.unwrap();
    let gate = bed.proxy.hold_answer::<FindCoordinatorRequest>();
    let partitions = [topic.partition(0)];
    tokio::select! {
        _ = consumer.committed(&partitions) => panic!("the lookup is held"),
        () = gate.reached() => gate.open(),
    }
    consumer.subscribe([&topic]).await.unwrap();
    assert!(consumer.recv().now_or_never().is_none());
    assert_eq!(within(consumer.recv()).await.unwrap().offset(), 0);
}
