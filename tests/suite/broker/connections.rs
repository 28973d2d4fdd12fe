//! What a client meets on a connection to our broker: versions, order, and the end of bad frames.

use klamm_protocol::messages::*;
use klamm_protocol::{Message, ResponseError, frame};

use super::fixtures::{Wire, fetch, metadata, new_topic, produce, start_with, values};

/// A frame with a flexible header, or a classic one and a spare byte, and then `body`.
fn raw(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let frame =
        [&key.to_be_bytes(), &version.to_be_bytes(), &b"\0\0\0\x07\xff\xff\0"[..], body].concat();
    [&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()
}

fn greeting() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name("wire".into())
        .with_client_software_version("1.0".into())
}

#[tokio::test]
async fn too_new_api_versions_is_answered_in_v0_form_and_the_client_can_ask_again() {
    let (_cluster, mut wire) = start_with(&[]).await;
    wire.write(&raw(ApiKey::ApiVersions as i16, 99, b"fields from the future")).await;

    let newest = ApiVersionsRequest::VERSIONS.max;
    let expected = [0, 0, 0, 7, 0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, newest as u8];
    assert_eq!(wire.read().await.unwrap()[..], expected);
    assert_eq!(wire.call(&greeting(), newest).await.error_code, 0);
}

#[tokio::test]
async fn versions_that_old_librdkafka_probes_for_are_advertised() {
    let (_cluster, mut wire) = start_with(&[]).await;
    let response = wire.call(&greeting(), 3).await;
    for key in [ApiKey::Produce, ApiKey::FindCoordinator, ApiKey::JoinGroup] {
        let api = response.api_keys.iter().find(|api| api.api_key == key as i16).unwrap();
        assert_eq!(api.min_version, 0, "{key:?}");
    }
    assert!(response.finalized_features.iter().any(|feature| &*feature.name == "metadata.version"));
}

#[tokio::test]
async fn client_that_expects_another_broker_is_sent_back_to_bootstrap() {
    let (_cluster, mut wire) = start_with(&[]).await;
    let cluster_id = wire.call(&metadata(&[]), 12).await.cluster_id;
    for (cluster_id, node_id, error) in [
        (cluster_id.clone(), 1, 0),
        (cluster_id, 2, ResponseError::RebootstrapRequired.code()),
        (Some("another".into()), 1, ResponseError::RebootstrapRequired.code()),
        (None, 1, ResponseError::InvalidRequest.code()),
    ] {
        let request = greeting().with_cluster_id(cluster_id).with_node_id(node_id);
        assert_eq!(wire.call(&request, 5).await.error_code, error);
    }
}

#[tokio::test]
async fn held_fetch_is_answered_before_the_faster_requests_behind_it() {
    let (_cluster, mut wire) = start_with(&[]).await;
    wire.create(new_topic("t")).await;

    // Only the produce can end the fetch's wait, so it must be applied while the fetch is held.
    let held = wire.send(&fetch("t", i32::MAX), 12).await;
    let quick = wire.send(&greeting(), 3).await;
    let produced = wire.send(&produce("t", "wakes it"), 9).await;

    assert_eq!(values(&wire.receive::<FetchRequest>(held, 12).await), ["wakes it"]);
    wire.receive::<ApiVersionsRequest>(quick, 3).await;
    wire.receive::<ProduceRequest>(produced, 9).await;
}

#[tokio::test]
async fn pipelined_requests_are_applied_in_arrival_order() {
    let (_cluster, mut wire) = start_with(&[]).await;
    let created =
        wire.send(&CreateTopicsRequest::default().with_topics(vec![new_topic("t")]), 7).await;
    let sent: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    let mut answered = Vec::new();
    for (offset, value) in (0..).zip(&sent) {
        let acks = [-1, 0, 1][offset as usize % 3];
        let id = wire.send(&produce("t", value).with_acks(acks), 9).await;
        answered.extend((acks != 0).then_some((id, offset)));
    }
    let last = wire.send(&produce("t", "last"), 9).await;

    wire.receive::<CreateTopicsRequest>(created, 7).await;
    for (id, offset) in answered.into_iter().chain([(last, 200)]) {
        let response = wire.receive::<ProduceRequest>(id, 9).await;
        assert_eq!(response.responses[0].partition_responses[0].base_offset, offset);
    }
    assert_eq!(wire.values("t").await[..200], sent);
}

#[tokio::test]
async fn bad_frame_closes_its_connection_after_earlier_answers_and_harms_no_other() {
    let (cluster, mut bystander) = start_with(&[("socket.request.max.bytes", "8388608")]).await;
    let key = ApiKey::Metadata as i16;
    let hoard = frame::encode_request(&metadata(&vec![""; 1_100_000]), 9, 7, &"".into()).unwrap();
    for (what, bytes) in [
        ("empty", vec![0; 4]),
        ("negative length", vec![0xff; 4]),
        ("over the size limit", ((8_u32 << 20) + 1).to_be_bytes().to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("half a header", b"\0\0\0\x05\0\x03\0\x01\0".to_vec()),
        ("unknown API", raw(9999, 0, b"")),
        ("API that is not served", raw(ApiKey::DescribeAcls as i16, 3, b"")),
        ("negative version", raw(key, -1, b"")),
        ("future version", raw(key, 99, b"")),
        ("Produce v2", raw(ApiKey::Produce as i16, 2, b"")),
        ("no body", raw(key, 12, b"")),
        ("array of two billion", raw(key, 12, b"\xff\xff\xff\xff\x07")),
        ("too much structure", hoard.to_vec()),
    ] {
        let mut wire = Wire::to(cluster.node(1).address()).await;
        let earlier = wire.send(&greeting(), 3).await;
        wire.write(&bytes).await;
        wire.receive::<ApiVersionsRequest>(earlier, 3).await;
        assert_eq!(wire.read().await, None, "{what}");
    }
    assert_eq!(bystander.call(&greeting(), 3).await.error_code, 0);
}
