//! ConsumerGroupHeartbeat: the one request of a member under the consumer protocol.

use std::sync::Arc;

use klamm_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::Services;
use crate::controller::Refusal;
use crate::group::{Heartbeat, Shard};
use crate::metadata::Image;
use crate::server::{Call, Reply};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: ConsumerGroupHeartbeatRequest,
) -> Reply {
    let (client_id, client_host) = (call.client_id.clone(), call.client_host());
    let mut heartbeat = Heartbeat { request, client_id, client_host };
    let nonce = services.environment.random.uuid();
    if let Err(refusal) = heartbeat.check(call.version, nonce, &services.settings) {
        return call.reply(&refused(refusal));
    }
    let apply = |shard: &mut Shard, image: &Image| shard.consumer_heartbeat(&heartbeat, image);
    let pending = services.groups.apply(&heartbeat.request.group_id, apply).await;
    Reply::later(async move {
        call.reply(
            &pending.durable().await.map_err(Refusal::from).flatten().unwrap_or_else(refused),
        )
    })
}

fn refused(refusal: Refusal) -> ConsumerGroupHeartbeatResponse {
    ConsumerGroupHeartbeatResponse::default()
        .with_error_code(refusal.error.code())
        .with_error_message(Some(refusal.message))
}
