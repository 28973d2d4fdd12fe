//! ListPartitionReassignments, which Apache's topics tool sends whenever it describes a topic.

use std::sync::Arc;

use klamm_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::Services;
use crate::server::{Call, Reply};

/// This broker takes no request that moves a partition, so none is ever on the move.
pub(super) async fn handle(
    _: &Arc<Services>,
    call: Call,
    _: ListPartitionReassignmentsRequest,
) -> Reply {
    call.reply(&ListPartitionReassignmentsResponse::default().with_error_message(None))
}
