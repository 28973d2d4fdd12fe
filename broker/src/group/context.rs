//! What a group sees of the world, and where it leaves what it has to say.

use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use klamm_protocol::{ResponseError, StrBytes};

use super::record::Record;
use crate::coordinator::{Journal, Now};
use crate::settings::Settings;

#[derive(Debug)]
pub(super) struct Context {
    pub(super) now: Now,
    pub(super) settings: Arc<Settings>,
    pub(super) journal: Journal,
    pub(super) answers: Answers,
}

impl Context {
    /// Writes `records`, or none of them.
    pub(super) fn write(&mut self, records: &[Record]) -> Result<(), ResponseError> {
        self.journal.write(records, self.now.unix_ms)
    }
}

/// Who a request says it is from.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Identity<'a> {
    pub(crate) member_id: &'a StrBytes,
    pub(crate) instance_id: Option<&'a StrBytes>,
    /// Or the member's epoch. Negative from a client that is no member and only stores offsets.
    pub(crate) generation: i32,
}

/// Stands for a request whose answer may have to wait for other members. It gets exactly one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(pub(super) u64);

#[derive(Debug, Default)]
pub(super) struct Answers {
    pub(super) joins: Vec<(Ticket, JoinGroupResponse)>,
    pub(super) syncs: Vec<(Ticket, SyncGroupResponse)>,
}

impl Answers {
    pub(super) fn refuse_join(&mut self, ticket: Ticket, member: &StrBytes, error: ResponseError) {
        let response = JoinGroupResponse::default().with_member_id(member.clone());
        self.joins.push((ticket, response.with_error_code(error.code())));
    }

    pub(super) fn refuse_sync(&mut self, ticket: Ticket, error: ResponseError) {
        self.syncs.push((ticket, SyncGroupResponse::default().with_error_code(error.code())));
    }
}

/// A timeout from a request. Less than none is none.
pub(super) fn millis(timeout_ms: i32) -> Duration {
    Duration::from_millis(timeout_ms.try_into().unwrap_or(0))
}

/// A copy to keep. A request's own strings would hold on to the whole buffer that it came in.
pub(super) fn detach(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}
