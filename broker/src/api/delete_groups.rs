//! DeleteGroups: remove groups that have no members, with their offsets.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::messages::delete_groups_response::DeletableGroupResult;
use klamm_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::{Services, error_code};

use crate::server::{Call, Reply};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: DeleteGroupsRequest,
) -> Reply {
    let (mut ids, mut seen) = (request.groups_names, BTreeSet::new());
    ids.retain(|id| seen.insert(id.clone()));
    let pending = services.groups.apply_each(&ids, |id| id, |id, shard, _| shard.delete(id)).await;
    Reply::later(async move {
        let mut results = Vec::with_capacity(ids.len());
        for (id, pending) in ids.into_iter().zip(pending) {
            let code = error_code(pending.durable().await.flatten());
            results.push(DeletableGroupResult::default().with_group_id(id).with_error_code(code));
        }
        call.reply(&DeleteGroupsResponse::default().with_results(results))
    })
}
