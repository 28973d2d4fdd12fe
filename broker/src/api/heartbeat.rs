//! Heartbeat: keep a member's session alive, and tell it of a rebalance.

use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::{Services, error_code};
use crate::group::Identity;
use crate::server::{Call, Reply};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: HeartbeatRequest,
) -> Reply {
    let response = |outcome| HeartbeatResponse::default().with_error_code(error_code(outcome));
    let group = &request.group_id;
    if group.is_empty() {
        return call.reply(&response(Err(ResponseError::InvalidGroupId)));
    }
    let member = Identity {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_ref(),
        generation: request.generation_id,
    };
    let pending = services.groups.apply(group, |shard, _| shard.heartbeat(group, member)).await;
    Reply::later(async move {
        call.reply(&response(match pending.durable().await {
            // No session runs out during a load, so the member has nothing to act on.
            Err(ResponseError::CoordinatorLoadInProgress) => Ok(()),
            outcome => outcome.flatten(),
        }))
    })
}
