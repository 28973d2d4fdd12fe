//! The requests that a [`Connection`](crate::connection::Connection) can carry.

use std::time::Duration;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

/// A request that clients send, whose response may ask them to slow down.
pub trait Api: Request<Response: Send> + Send + Sync + 'static {
    /// Which request this is.
    const API_KEY: ApiKey;

    /// How long the broker asks the client to stay quiet after `response`.
    fn throttle(response: &Self::Response) -> Duration;
}

macro_rules! apis {
    ($($key:ident: $request:ty,)*) => {$(
        impl Api for $request {
            const API_KEY: ApiKey = ApiKey::$key;

            fn throttle(response: &Self::Response) -> Duration {
                Duration::from_millis(response.throttle_time_ms.try_into().unwrap_or(0))
            }
        }
    )*};
}

apis! {
    AlterConfigs: AlterConfigsRequest,
    AlterPartitionReassignments: AlterPartitionReassignmentsRequest,
    AddOffsetsToTxn: AddOffsetsToTxnRequest,
    AddPartitionsToTxn: AddPartitionsToTxnRequest,
    ApiVersions: ApiVersionsRequest,
    ConsumerGroupDescribe: ConsumerGroupDescribeRequest,
    ConsumerGroupHeartbeat: ConsumerGroupHeartbeatRequest,
    CreatePartitions: CreatePartitionsRequest,
    CreateTopics: CreateTopicsRequest,
    DeleteGroups: DeleteGroupsRequest,
    DeleteRecords: DeleteRecordsRequest,
    DeleteTopics: DeleteTopicsRequest,
    DescribeCluster: DescribeClusterRequest,
    DescribeConfigs: DescribeConfigsRequest,
    DescribeGroups: DescribeGroupsRequest,
    DescribeTopicPartitions: DescribeTopicPartitionsRequest,
    DescribeTransactions: DescribeTransactionsRequest,
    EndTxn: EndTxnRequest,
    Fetch: FetchRequest,
    FindCoordinator: FindCoordinatorRequest,
    Heartbeat: HeartbeatRequest,
    IncrementalAlterConfigs: IncrementalAlterConfigsRequest,
    InitProducerId: InitProducerIdRequest,
    JoinGroup: JoinGroupRequest,
    LeaveGroup: LeaveGroupRequest,
    ListGroups: ListGroupsRequest,
    ListOffsets: ListOffsetsRequest,
    ListTransactions: ListTransactionsRequest,
    Metadata: MetadataRequest,
    OffsetCommit: OffsetCommitRequest,
    OffsetDelete: OffsetDeleteRequest,
    OffsetFetch: OffsetFetchRequest,
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest,
    Produce: ProduceRequest,
    SyncGroup: SyncGroupRequest,
    TxnOffsetCommit: TxnOffsetCommitRequest,
}
