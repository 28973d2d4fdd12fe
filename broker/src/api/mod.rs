//! A thin handler for each request. One table says what is served, so dispatch and the ApiVersions
//! answer cannot disagree.
//!
//! A connection awaits each handler before it starts the next, and never cancels one. A handler
//! with a long wait ahead returns [`Reply::later`].

mod api_versions;
mod delete_groups;
mod describe_groups;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod sync_group;

use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::messages::*;
use klamm_protocol::{Environment, Message, VersionRange, frame};

use crate::controller::Controller;
use crate::group::Coordinator;
use crate::replica::Replicas;
use crate::server::{Call, Reply};
use crate::settings::Settings;
use init_producer_id::ProducerIds;

/// The parts of a running node that handlers work with.
#[derive(Debug)]
pub(crate) struct Services {
    pub(crate) environment: Environment,
    pub(crate) settings: Arc<Settings>,
    pub(crate) controller: Controller,
    pub(crate) replicas: Replicas,
    pub(crate) groups: Coordinator,
    pub(crate) producer_ids: ProducerIds,
}

/// Decoded structs can take a hundred times their size on the wire, so this bounds their memory.
/// It leaves room for a fetch of some sixty thousand partitions.
const REQUEST_STRUCTURE_BYTES: usize = 2 << 20;

macro_rules! served {
    ($($key:ident: $request:ty => $handler:path,)*) => {
        /// Each API that has a handler, in all the versions that Kafka has.
        const SERVED: &[(ApiKey, VersionRange)] = &[$((ApiKey::$key, <$request>::VERSIONS)),*];

        async fn dispatch(services: &Arc<Services>, key: ApiKey, call: Call, body: Bytes) -> Reply {
            match key {
                $(ApiKey::$key => match decode::<$request>(key, &call, body) {
                    Ok(request) => $handler(services, call, request).await,
                    Err(reason) => Reply::Close(reason),
                },)*
                _ => Reply::Close(format!("it sent {key:?}, which this broker does not serve")),
            }
        }
    };
}

served! {
    ApiVersions: ApiVersionsRequest => api_versions::handle,
    DeleteGroups: DeleteGroupsRequest => delete_groups::handle,
    DescribeGroups: DescribeGroupsRequest => describe_groups::handle,
    Fetch: FetchRequest => fetch::handle,
    FindCoordinator: FindCoordinatorRequest => find_coordinator::handle,
    Heartbeat: HeartbeatRequest => heartbeat::handle,
    InitProducerId: InitProducerIdRequest => init_producer_id::handle,
    JoinGroup: JoinGroupRequest => join_group::handle,
    LeaveGroup: LeaveGroupRequest => leave_group::handle,
    ListGroups: ListGroupsRequest => list_groups::handle,
    ListOffsets: ListOffsetsRequest => list_offsets::handle,
    OffsetCommit: OffsetCommitRequest => offset_commit::handle,
    OffsetDelete: OffsetDeleteRequest => offset_delete::handle,
    OffsetFetch: OffsetFetchRequest => offset_fetch::handle,
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest => offset_for_leader_epoch::handle,
    Produce: ProduceRequest => produce::handle,
    SyncGroup: SyncGroupRequest => sync_group::handle,
}

fn decode<R: klamm_protocol::Request>(
    key: ApiKey,
    call: &Call,
    mut body: Bytes,
) -> Result<R, String> {
    let version = call.version;
    if !(R::VERSIONS.min..=R::VERSIONS.max).contains(&version) {
        return Err(format!("it sent {key:?} v{version}, and this broker serves {}", R::VERSIONS));
    }
    frame::decode(&mut body, version, REQUEST_STRUCTURE_BYTES)
        .map_err(|error| format!("it sent a malformed {key:?} v{version}: {error}"))
}

fn error_code(outcome: Result<(), klamm_protocol::ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}
