//! FindCoordinator: which broker serves a group.

use std::sync::Arc;

use klamm_protocol::messages::find_coordinator_response::Coordinator as Answer;
use klamm_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use klamm_protocol::{ResponseError, StrBytes};

use super::Services;
use crate::controller::Refusal;
use crate::group::Coordinator;
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::server::{Call, Reply};

const GROUP: i8 = 0;
const FIRST_BATCHED_VERSION: i16 = 4;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: FindCoordinatorRequest,
) -> Reply {
    let ready = prepare(services, request.key_type).await;
    let image = services.controller.image();
    let answer = |key: StrBytes| {
        let found = ready.clone().and_then(|()| find(&image, &key, &call.listener));
        found.unwrap_or_else(refused).with_key(key)
    };

    let response = FindCoordinatorResponse::default();
    if call.version >= FIRST_BATCHED_VERSION {
        let answers = request.coordinator_keys.into_iter().map(answer).collect();
        return call.reply(&response.with_coordinators(answers));
    }
    let Answer { error_code, error_message, node_id, host, port, .. } = answer(request.key);
    let response = response.with_error_code(error_code).with_error_message(error_message);
    call.reply(&response.with_node_id(node_id).with_host(host).with_port(port))
}

async fn prepare(services: &Services, key_type: i8) -> Result<(), Refusal> {
    if key_type != GROUP {
        // Clients would retry for ever if they were told that the coordinator is not available.
        let reason =
            "this broker coordinates consumer groups, and not transactions or share groups";
        return Err(Refusal::new(ResponseError::InvalidRequest, reason));
    }
    services.groups.create_topic().await.map_err(|refusal| {
        let reason = format!("cannot create {OFFSETS_TOPIC}: {refusal}");
        tracing::warn!("{reason}");
        Refusal::new(ResponseError::CoordinatorNotAvailable, reason)
    })
}

fn find(image: &Image, group: &str, listener: &str) -> Result<Answer, Refusal> {
    let found = Coordinator::locate(image, group).and_then(|node| {
        let address = image.brokers().get(&node)?.endpoints.get(listener)?;
        let answer = Answer::default().with_node_id(node).with_error_message(None);
        Some(answer.with_host(address.host.clone().into()).with_port(address.port.into()))
    });
    found.ok_or_else(|| {
        let reason = format!("the group's partition of {OFFSETS_TOPIC} has no leader");
        Refusal::new(ResponseError::CoordinatorNotAvailable, reason)
    })
}

fn refused(refusal: Refusal) -> Answer {
    let answer = Answer::default().with_node_id(BrokerId(-1)).with_port(-1);
    answer.with_error_code(refusal.error.code()).with_error_message(Some(refusal.message))
}
