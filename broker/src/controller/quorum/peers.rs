//! The way to the other voters. A quorum has one voter, so any other is out of reach: no call here
//! grants a vote or accepts an entry on another's behalf.

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::VoteOf;
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};

use super::types::{ImageRecords, Snapshot, Types};

type Answer<T> = Result<T, RPCError<Types>>;

#[derive(Debug)]
pub(super) struct Peers;

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, id: i32, _: &EmptyNode) -> Peer {
        Peer { id }
    }
}

#[derive(Debug)]
pub(super) struct Peer {
    id: i32,
}

impl Peer {
    fn unreachable<T, E: From<Unreachable<Types>>>(&self) -> Result<T, E> {
        Err(Unreachable::from_string(format!("voter {} has no address", self.id)).into())
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = ImageRecords;

    async fn append_entries(
        &mut self,
        _: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendResult<Types>> {
        self.unreachable()
    }

    async fn vote(&mut self, _: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        self.unreachable()
    }

    // The trait's own version grants every pre-vote.
    async fn pre_vote(
        &mut self,
        _: VoteRequest<Types>,
        _: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        self.unreachable()
    }

    async fn full_snapshot(
        &mut self,
        _: VoteOf<Types>,
        _: Snapshot,
        _: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        self.unreachable()
    }
}
