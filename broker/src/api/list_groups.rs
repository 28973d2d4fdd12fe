//! ListGroups: the groups that this broker coordinates.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::StrBytes;
use klamm_protocol::messages::{ListGroupsRequest, ListGroupsResponse};

use super::Services;
use crate::server::{Call, Reply};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: ListGroupsRequest,
) -> Reply {
    let (states, types) = (filter(&request.states_filter), filter(&request.types_filter));
    let pending = services.groups.apply_all(|shard| {
        let wanted = shard.list().filter(|g| states(&g.group_state) && types(&g.group_type));
        wanted.collect::<Vec<_>>()
    });
    let pending = pending.await;
    Reply::later(async move {
        let mut groups = Vec::new();
        for shard in pending {
            match shard.durable().await {
                Ok(listed) => groups.extend(listed),
                // A list with groups missing would pass for the whole.
                Err(error) => {
                    return call
                        .reply(&ListGroupsResponse::default().with_error_code(error.code()));
                }
            }
        }
        call.reply(&ListGroupsResponse::default().with_groups(groups))
    })
}

/// Tells whether a word is among `words`, in any case. With no words, every one is.
fn filter(words: &[StrBytes]) -> impl Fn(&str) -> bool {
    let words: BTreeSet<_> = words.iter().map(|word| word.trim().to_ascii_lowercase()).collect();
    move |word| words.is_empty() || words.contains(&word.to_ascii_lowercase())
}
