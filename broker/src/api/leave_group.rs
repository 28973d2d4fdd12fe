//! LeaveGroup: a member leaves, or an operator removes some.

use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::leave_group_request::MemberIdentity;
use klamm_protocol::messages::leave_group_response::MemberResponse;
use klamm_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::{Services, error_code};

use crate::server::{Call, Reply};

const FIRST_BATCHED_VERSION: i16 = 3;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: LeaveGroupRequest,
) -> Reply {
    let overall = |outcome| LeaveGroupResponse::default().with_error_code(error_code(outcome));
    let LeaveGroupRequest { group_id: group, member_id, mut members, .. } = request;
    if group.is_empty() {
        return call.reply(&overall(Err(ResponseError::InvalidGroupId)));
    }
    let is_batched = call.version >= FIRST_BATCHED_VERSION;
    if !is_batched {
        members = vec![MemberIdentity::default().with_member_id(member_id)];
    }
    let pending = services.groups.apply(&group, |shard, _| shard.leave(&group, &members)).await;
    Reply::later(async move {
        call.reply(&match pending.durable().await {
            Ok(outcomes) if is_batched => {
                overall(Ok(())).with_members(members.into_iter().zip(outcomes).map(left).collect())
            }
            Ok(outcomes) => overall(outcomes.into_iter().collect()),
            Err(error) => overall(Err(error)),
        })
    })
}

fn left((member, outcome): (MemberIdentity, Result<(), ResponseError>)) -> MemberResponse {
    MemberResponse::default()
        .with_member_id(member.member_id)
        .with_group_instance_id(member.group_instance_id)
        .with_error_code(error_code(outcome))
}
