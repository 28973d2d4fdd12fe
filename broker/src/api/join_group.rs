//! JoinGroup: enter the group's next generation.

use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::Services;
use crate::group::Join;
use crate::server::{Call, Reply};

const FIRST_VERSION_WITH_NULL_PROTOCOL: i16 = 7;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: JoinGroupRequest,
) -> Reply {
    let blank = JoinGroupResponse::default().with_member_id(request.member_id.to_string().into());
    if request.group_id.is_empty() {
        return reply(&call, blank.with_error_code(ResponseError::InvalidGroupId.code()));
    }
    let join = Join {
        request,
        version: call.version,
        client_id: call.client_id.clone(),
        client_host: call.client_host(),
        nonce: services.environment.random.uuid(),
    };
    let held = services.groups.join(&join).await;
    Reply::later(async move {
        reply(&call, held.durable().await.unwrap_or_else(|e| blank.with_error_code(e.code())))
    })
}

fn reply(call: &Call, mut response: JoinGroupResponse) -> Reply {
    if response.error_code != 0 && call.version >= FIRST_VERSION_WITH_NULL_PROTOCOL {
        response.protocol_name = None;
    }
    call.reply(&response)
}
