//! DescribeGroups: each group's state, members and assignment.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::describe_groups_response::DescribedGroup;
use klamm_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::{Services, operations};
use crate::server::{Call, Reply};

const FIRST_VERSION_WITH_GROUP_NOT_FOUND: i16 = 6;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: DescribeGroupsRequest,
) -> Reply {
    let DescribeGroupsRequest { groups: mut ids, include_authorized_operations, .. } = request;
    // Repeats would let a short request ask for an answer of any size.
    let mut seen = BTreeSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    let pending =
        services.groups.apply_each(&ids, |id| id, |id, shard, _| shard.describe(id)).await;
    Reply::later(async move {
        let mut groups = Vec::with_capacity(ids.len());
        for (id, pending) in ids.into_iter().zip(pending) {
            let mut group = match pending.durable().await {
                Ok(found) => found.unwrap_or_else(|| missing(&id, call.version)),
                Err(error) => DescribedGroup::default().with_error_code(error.code()),
            };
            if include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = operations::ON_GROUP;
            }
            groups.push(group.with_group_id(id));
        }
        call.reply(&DescribeGroupsResponse::default().with_groups(groups))
    })
}

fn missing(id: &str, version: i16) -> DescribedGroup {
    let dead = DescribedGroup::default().with_group_state("Dead".into());
    if version < FIRST_VERSION_WITH_GROUP_NOT_FOUND {
        return dead;
    }
    dead.with_error_code(ResponseError::GroupIdNotFound.code())
        .with_error_message(Some(format!("there is no classic group {id:.256}").into()))
}
