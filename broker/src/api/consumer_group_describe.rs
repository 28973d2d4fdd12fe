//! ConsumerGroupDescribe: the epochs, members and assignments of groups under the consumer protocol.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::consumer_group_describe_response::DescribedGroup;
use klamm_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, GroupId,
};

use super::{Services, operations};
use crate::controller::Refusal;
use crate::group::Shard;
use crate::metadata::Image;
use crate::server::{Call, Reply};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: ConsumerGroupDescribeRequest,
) -> Reply {
    let ConsumerGroupDescribeRequest { group_ids: mut ids, include_authorized_operations, .. } =
        request;
    // Repeats would let a short request ask for an answer of any size.
    let mut seen = BTreeSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    let describe = |id: &GroupId, shard: &mut Shard, image: &Image| match id.is_empty() {
        true => Err(ResponseError::InvalidGroupId.into()),
        false => shard.describe_consumer_group(id, image),
    };
    let pending = services.groups.apply_each(&ids, |id| id, describe).await;
    Reply::later(async move {
        let mut groups = Vec::with_capacity(ids.len());
        for (id, pending) in ids.into_iter().zip(pending) {
            let group = match pending.durable().await.map_err(Refusal::from).flatten() {
                Ok(group) if include_authorized_operations => {
                    group.with_authorized_operations(operations::ON_GROUP)
                }
                Ok(group) => group,
                Err(refusal) => DescribedGroup::default()
                    .with_error_code(refusal.error.code())
                    .with_error_message(Some(refusal.message)),
            };
            groups.push(group.with_group_id(id));
        }
        call.reply(&ConsumerGroupDescribeResponse::default().with_groups(groups))
    })
}
