//! A thin handler for each request. One table says what is served, so dispatch and the ApiVersions
//! answer cannot disagree.
//!
//! A connection awaits each handler before it starts the next, and never cancels one. A handler
//! with a long wait ahead returns [`Reply::later`].

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_producers;
mod describe_topic_partitions;
mod describe_transactions;
mod end_txn;
mod fetch;
mod fetch_sessions;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod operations;
mod produce;
mod repeats;
mod sync_group;
mod txn_offset_commit;

use std::sync::Arc;

use bytes::Bytes;
pub(crate) use fetch_sessions::FetchSessions;
use klamm_protocol::messages::*;
use klamm_protocol::{Environment, Message, ResponseError, VersionRange, frame};
use parking_lot::Mutex;

use crate::controller::Controller;
use crate::replica::Replicas;
use crate::server::{Call, Reply, Service};
use crate::settings::Settings;
use crate::transaction::ProducerIds;
use crate::{group, transaction};

/// The parts of a running node that handlers work with.
#[derive(Debug)]
pub(crate) struct Services {
    pub(crate) environment: Environment,
    pub(crate) settings: Arc<Settings>,
    pub(crate) controller: Controller,
    pub(crate) replicas: Replicas,
    pub(crate) groups: Arc<group::Coordinator>,
    pub(crate) transactions: transaction::Coordinator,
    pub(crate) producer_ids: ProducerIds,
    pub(crate) fetch_sessions: Mutex<FetchSessions>,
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
    AddOffsetsToTxn: AddOffsetsToTxnRequest => add_offsets_to_txn::handle,
    AddPartitionsToTxn: AddPartitionsToTxnRequest => add_partitions_to_txn::handle,
    ApiVersions: ApiVersionsRequest => api_versions::handle,
    ConsumerGroupDescribe: ConsumerGroupDescribeRequest => consumer_group_describe::handle,
    ConsumerGroupHeartbeat: ConsumerGroupHeartbeatRequest => consumer_group_heartbeat::handle,
    CreatePartitions: CreatePartitionsRequest => create_partitions::handle,
    CreateTopics: CreateTopicsRequest => create_topics::handle,
    DeleteGroups: DeleteGroupsRequest => delete_groups::handle,
    DeleteTopics: DeleteTopicsRequest => delete_topics::handle,
    DescribeCluster: DescribeClusterRequest => describe_cluster::handle,
    DescribeConfigs: DescribeConfigsRequest => describe_configs::handle,
    DescribeGroups: DescribeGroupsRequest => describe_groups::handle,
    DescribeProducers: DescribeProducersRequest => describe_producers::handle,
    DescribeTopicPartitions: DescribeTopicPartitionsRequest => describe_topic_partitions::handle,
    DescribeTransactions: DescribeTransactionsRequest => describe_transactions::handle,
    EndTxn: EndTxnRequest => end_txn::handle,
    Fetch: FetchRequest => fetch::handle,
    FindCoordinator: FindCoordinatorRequest => find_coordinator::handle,
    Heartbeat: HeartbeatRequest => heartbeat::handle,
    IncrementalAlterConfigs: IncrementalAlterConfigsRequest => incremental_alter_configs::handle,
    InitProducerId: InitProducerIdRequest => init_producer_id::handle,
    JoinGroup: JoinGroupRequest => join_group::handle,
    LeaveGroup: LeaveGroupRequest => leave_group::handle,
    ListGroups: ListGroupsRequest => list_groups::handle,
    ListOffsets: ListOffsetsRequest => list_offsets::handle,
    ListPartitionReassignments: ListPartitionReassignmentsRequest
        => list_partition_reassignments::handle,
    ListTransactions: ListTransactionsRequest => list_transactions::handle,
    Metadata: MetadataRequest => metadata::handle,
    OffsetCommit: OffsetCommitRequest => offset_commit::handle,
    OffsetDelete: OffsetDeleteRequest => offset_delete::handle,
    OffsetFetch: OffsetFetchRequest => offset_fetch::handle,
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest => offset_for_leader_epoch::handle,
    Produce: ProduceRequest => produce::handle,
    SyncGroup: SyncGroupRequest => sync_group::handle,
    TxnOffsetCommit: TxnOffsetCommitRequest => txn_offset_commit::handle,
}

impl Service for Arc<Services> {
    async fn apply(&self, key: ApiKey, call: Call, body: Bytes) -> Reply {
        // A client can't know what is too new until it has asked.
        if key == ApiKey::ApiVersions && call.version > ApiVersionsRequest::VERSIONS.max {
            return api_versions::unsupported(call);
        }
        dispatch(self, key, call, body).await
    }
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

fn error_code(outcome: Result<(), ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}

/// Like [`error_code`], for a request whose older versions don't know PRODUCER_FENCED.
fn fenced_code(outcome: Result<(), ResponseError>, knows_fenced: bool) -> i16 {
    error_code(outcome.map_err(|error| match error {
        ResponseError::ProducerFenced if !knows_fenced => ResponseError::InvalidProducerEpoch,
        error => error,
    }))
}
