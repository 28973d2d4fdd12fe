//! A consumer's side of its group: a state machine for membership under each protocol, one for
//! commits, and the requests that carry out what they decide.

mod attempts;
mod classic;
mod commits;
mod consumer;
mod holdings;
mod membership;
mod request;

pub(crate) use classic::ClassicMembership;
pub(crate) use commits::{CommitQueue, Offsets, Origin};
pub(crate) use consumer::ConsumerMembership;
pub(crate) use membership::{Action, Answer, Handover, Membership, PartitionCounts, Seat};
pub(crate) use request::{Requests, commit_failure};
