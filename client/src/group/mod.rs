//! A consumer's side of the classic group protocol: two state machines, and the requests that
//! carry out what they decide.

mod commits;
mod membership;
mod request;

pub(crate) use commits::{CommitQueue, Offsets, Origin};
pub(crate) use membership::{Action, Handover, Joined, Membership, PartitionCounts, Seat, Synced};
pub(crate) use request::Requests;
