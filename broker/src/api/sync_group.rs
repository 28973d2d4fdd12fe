//! SyncGroup: the leader hands in the assignment, and each member fetches its part.

use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::Services;
use crate::server::{Call, Reply};

const FIRST_VERSION_WITH_PROTOCOL: i16 = 5;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: SyncGroupRequest,
) -> Reply {
    let names_protocol = request.protocol_type.is_some() && request.protocol_name.is_some();
    if call.version >= FIRST_VERSION_WITH_PROTOCOL && !names_protocol {
        return call.reply(&refused(ResponseError::InconsistentGroupProtocol));
    }
    if request.group_id.is_empty() {
        return call.reply(&refused(ResponseError::InvalidGroupId));
    }
    let held = services.groups.sync(&request).await;
    Reply::later(async move { call.reply(&held.durable().await.unwrap_or_else(refused)) })
}

fn refused(error: ResponseError) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(error.code())
}
