//! FindCoordinator: which broker serves a group or a transactional id.

use std::sync::Arc;

use klamm_protocol::messages::find_coordinator_response::Coordinator as Answer;
use klamm_protocol::messages::{BrokerId, FindCoordinatorRequest, FindCoordinatorResponse};
use klamm_protocol::{ResponseError, StrBytes};

use super::Services;
use crate::controller::Refusal;
use crate::metadata::Image;
use crate::server::{Call, Reply};
use crate::{group, transaction};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const FIRST_BATCHED_VERSION: i16 = 4;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: FindCoordinatorRequest,
) -> Reply {
    let ready = prepare(services, request.key_type).await;
    let image = services.controller.image();
    let answer = |key: StrBytes| {
        let found =
            ready.clone().and_then(|locate| find(&image, locate(&image, &key), &call.listener));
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

/// Gives the node that coordinates a key.
type Locate = fn(&Image, &str) -> Option<BrokerId>;

async fn prepare(services: &Services, key_type: i8) -> Result<Locate, Refusal> {
    let (created, locate): (_, Locate) = match key_type {
        GROUP => (services.groups.create_topic().await, group::Coordinator::locate),
        TRANSACTION => {
            (services.transactions.create_topic().await, transaction::Coordinator::locate)
        }
        // Clients would retry for ever if they were told that the coordinator is not available.
        _ => {
            let reason = "this broker coordinates consumer groups and transactions, and no more";
            return Err(Refusal::new(ResponseError::InvalidRequest, reason));
        }
    };
    created.inspect_err(|refusal| tracing::warn!("{refusal}")).map(|()| locate)
}

fn find(image: &Image, node: Option<BrokerId>, listener: &str) -> Result<Answer, Refusal> {
    let found = node.and_then(|node| {
        let address = image.brokers().get(&node)?.endpoints.get(listener)?;
        let answer = Answer::default().with_node_id(node).with_error_message(None);
        Some(answer.with_host(address.host.clone().into()).with_port(address.port.into()))
    });
    found.ok_or_else(|| {
        let reason = "the partition that keeps its state has no leader";
        Refusal::new(ResponseError::CoordinatorNotAvailable, reason)
    })
}

fn refused(refusal: Refusal) -> Answer {
    let answer = Answer::default().with_node_id(BrokerId(-1)).with_port(-1);
    answer.with_error_code(refusal.error.code()).with_error_message(Some(refusal.message))
}
