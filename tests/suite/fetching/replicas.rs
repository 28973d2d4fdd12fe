//! Followers and new leaders. The broker plays the second one too, under another id and host name.

use klamm::{Client, Consumer};
use klamm_protocol::messages::*;
use klamm_protocol::{Address, ResponseError};
use klamm_tests::{Reaction, Testbed, Text, eventually, within};

use super::{reader, ten_records};
use crate::consumer::take;

const TWIN: BrokerId = BrokerId(99);

/// The other address of the topic's leader.
async fn twin(bed: &Testbed, topic: &Text) -> Address {
    let admin = bed.kafka.admin();
    let leader = admin.describe_topic(topic).await.unwrap().partitions[0].leader.unwrap();
    let request = MetadataRequest::default();
    let brokers = admin.raw_request(None, &request, 9..=12).await.unwrap().brokers;
    let port = brokers.iter().find(|broker| broker.node_id == leader).unwrap().port;
    Address::new("localhost", port.try_into().unwrap())
}

/// Lists the twin among the brokers, and has the next fetch referred to it.
async fn refer_to_twin(bed: &Testbed, topic: &Text) -> Address {
    let twin = twin(bed, topic).await;
    let port = twin.port.into();
    bed.proxy.always::<MetadataRequest>(move |_| {
        Reaction::edit(move |answer: &mut MetadataResponse| {
            let broker = answer.brokers[0].clone().with_node_id(TWIN);
            answer.brokers.push(broker.with_host("localhost".into()).with_port(port));
        })
    });
    bed.proxy.once::<FetchRequest>(|_| {
        Reaction::edit(|answer: &mut FetchResponse| {
            let data = &mut answer.responses[0].partitions[0];
            (data.preferred_read_replica, data.records) = (TWIN, None);
        })
    });
    twin
}

async fn racked(kafka: &Client, topic: &Text) -> Consumer {
    reader(kafka, topic).rack("attic").build().await.unwrap()
}

fn racks(bed: &Testbed) -> Vec<String> {
    bed.proxy.requests::<FetchRequest>().iter().map(|fetch| fetch.rack_id.to_string()).collect()
}

#[tokio::test]
async fn out_of_range_from_a_follower_goes_back_to_the_leader_and_resets_nothing() {
    let (bed, topic) = ten_records().await;
    bed.proxy.once::<FetchRequest>(|fetch| {
        fetch.topics[0].partitions[0].fetch_offset = 1000;
        Reaction::Pass
    });
    let follower = refer_to_twin(&bed, &topic).await;
    let mut consumer = racked(&bed.proxied_client().await, &topic).await;
    assert_eq!(take(&mut consumer, 10).await, Vec::from_iter(0..10));
    assert!(bed.proxy.connects().contains(&follower));
    assert_eq!(racks(&bed)[..3], ["attic", "attic", ""]);
    assert_eq!(bed.proxy.requests::<ListOffsetsRequest>().len(), 1, "only for the start");
}

#[tokio::test]
async fn follower_that_dies_is_left_for_the_leader_at_the_position_reached() {
    let (bed, topic) = ten_records().await;
    let follower = refer_to_twin(&bed, &topic).await;
    let mut consumer = racked(&bed.proxied_client().await, &topic).await;
    take(&mut consumer, 10).await;
    bed.proxy.take_down(Some(follower));
    eventually(async || racks(&bed).contains(&String::new())).await;
    bed.fill(&topic, 0, 10..12).await;
    assert_eq!(take(&mut consumer, 2).await, [10, 11]);
}

#[tokio::test]
async fn lease_that_ends_during_a_fetch_keeps_its_records_and_asks_the_leader_for_the_next() {
    let (bed, topic) = ten_records().await;
    let gate = bed.proxy.hold_answer::<FetchRequest>();
    refer_to_twin(&bed, &topic).await;
    let lease = std::time::Duration::from_millis(1);
    let kafka = bed.proxied().set("metadata.max.age.ms", 1).connect().await.unwrap();
    let mut consumer = racked(&kafka, &topic).await;
    gate.reached().await;
    let asked = tokio::time::Instant::now();
    eventually(async || asked.elapsed() > lease).await;
    gate.open();
    assert_eq!(take(&mut consumer, 10).await, Vec::from_iter(0..10));

    eventually(async || racks(&bed).len() > 2).await;
    let third = bed.proxy.requests::<FetchRequest>().remove(2);
    assert_eq!((third.session_epoch, third.topics[0].partitions[0].fetch_offset), (1, 10));
    bed.proxy.take_down(Some(twin(&bed, &topic).await));
    bed.fill(&topic, 0, 10..11).await;
    assert_eq!(take(&mut consumer, 1).await, [10]);
    assert!(racks(&bed).iter().all(|rack| rack == "attic"), "no follower failed");
}

#[tokio::test]
async fn producer_follows_a_leader_hint_without_metadata() {
    let (bed, topic) = ten_records().await;
    let leader = twin(&bed, &topic).await;
    let producer = bed.proxied_client().await.producer().build().await.unwrap();
    producer.send(topic.keyless("10")).await.unwrap();

    let _never = bed.proxy.hold_requests::<MetadataRequest>();
    let port = leader.port.into();
    bed.proxy.once::<ProduceRequest>(move |_| {
        Reaction::edit(move |answer: &mut ProduceResponse| {
            let refused = &mut answer.responses[0].partition_responses[0];
            refused.error_code = ResponseError::NotLeaderOrFollower.code();
            (refused.current_leader.leader_id, refused.current_leader.leader_epoch) = (TWIN, 1);
            let endpoint = produce_response::NodeEndpoint::default().with_node_id(TWIN);
            answer.node_endpoints.push(endpoint.with_host("localhost".into()).with_port(port));
        })
    });
    within(producer.send(topic.keyless("11"))).await.unwrap();
    assert!(bed.proxy.connects().contains(&leader));
    assert_eq!(bed.values(&topic).await[10..], ["10", "11"]);
}
