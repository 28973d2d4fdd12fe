//! Scenarios on one shard under a clock that moves only when told to.

mod consumer;
mod membership;
mod offsets;
mod records;
mod static_members;
mod transactions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use klamm_protocol::messages::leave_group_request::MemberIdentity;
use klamm_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use klamm_protocol::messages::*;
use klamm_protocol::records::Batch;
use klamm_protocol::{ResponseError, StrBytes, Uuid};
use tokio::time::Instant;

use super::context::Ticket;
use super::record::Record;
use super::{Commit, Identity, Join, Shard};
use crate::coordinator::{Machine, Now, replay};
use crate::metadata::Image;
use crate::settings::Settings;

type Outcome = Result<(), ResponseError>;

const GROUP: StrBytes = StrBytes::from_static_str("g");
const SESSION_MS: u64 = 10_000;
const REBALANCE_MS: u64 = 60_000;
const MAX_BATCH_BYTES: usize = 2000;

struct Stage {
    shard: Shard,
    settings: Settings,
    now: Now,
    tickets: u64,
    joins: BTreeMap<Ticket, JoinGroupResponse>,
    syncs: BTreeMap<Ticket, SyncGroupResponse>,
    log: Vec<Bytes>,
}

/// A member as it sees itself.
#[derive(Debug, Clone)]
struct Consumer {
    name: &'static str,
    id: StrBytes,
    instance_id: Option<StrBytes>,
    generation: i32,
    protocols: Vec<&'static str>,
    metadata: Bytes,
    version: i16,
}

impl Consumer {
    fn new(name: &'static str) -> Self {
        Self {
            name,
            id: StrBytes::new(),
            instance_id: None,
            generation: -1,
            protocols: vec!["range"],
            // A subscription to the topic `t`.
            metadata: Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff"),
            version: 9,
        }
    }

    fn with_instance_id(name: &'static str) -> Self {
        Self { instance_id: Some(name.into()), ..Self::new(name) }
    }

    fn identity(&self) -> Identity<'_> {
        let Self { id, instance_id, generation, .. } = self;
        Identity { member_id: id, instance_id: instance_id.as_ref(), generation: *generation }
    }

    fn join_request(&self) -> JoinGroupRequest {
        let protocol = |&name: &&'static str| {
            let protocol = JoinGroupRequestProtocol::default().with_name(name.into());
            protocol.with_metadata(self.metadata.clone())
        };
        JoinGroupRequest::default()
            .with_group_id(GroupId(GROUP))
            .with_session_timeout_ms(SESSION_MS as i32)
            .with_rebalance_timeout_ms(REBALANCE_MS as i32)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_protocol_type("consumer".into())
            .with_protocols(self.protocols.iter().map(protocol).collect())
    }
}

impl Stage {
    fn new(changes: &[(&str, &str)]) -> Self {
        let mut settings = Settings::default();
        changes.iter().for_each(|(name, value)| settings.set(name, value).unwrap());
        let now = Now { instant: Instant::now(), unix_ms: 1_000_000 };
        let shard = new_shard(&settings, now);
        let (joins, syncs, log) = Default::default();
        Self { shard, settings, now, tickets: 0, joins, syncs, log }
    }

    /// A stable group. Its first member leads, and each is assigned its own id.
    fn with_group<const N: usize>(
        changes: &[(&str, &str)],
        mut members: [Consumer; N],
    ) -> (Self, [Consumer; N]) {
        let mut stage = Self::new(changes);
        for count in 1..=N {
            stage.rebalance(&mut members[..count]);
        }
        (stage, members)
    }

    /// Takes `members` through both phases. The last joins first, so it may be new.
    fn rebalance(&mut self, members: &mut [Consumer]) {
        let joins: Vec<_> = members.iter_mut().rev().map(|member| self.join(member)).collect();
        let answers = members.iter_mut().rev().zip(joins).map(|(m, join)| self.joined(m, join));
        let listed: Vec<_> = answers.flat_map(|answer| answer.members).collect();
        let shares: Vec<_> =
            listed.iter().map(|m| (&m.member_id, m.member_id.as_bytes())).collect();
        let syncs: Vec<_> = members.iter().map(|member| self.sync(member, &shares)).collect();
        for (member, sync) in members.iter().zip(syncs) {
            assert_eq!(self.synced(sync), Some(Ok(member.id.clone().into_bytes())));
        }
    }

    /// Lets time pass, stopping at each deadline as the driver does.
    fn wait(&mut self, ms: u64) {
        let end = self.now.instant + Duration::from_millis(ms);
        while self.now.instant < end {
            let next = self.shard.next_deadline().map_or(end, |deadline| deadline.min(end));
            self.now.unix_ms += (next - self.now.instant).as_millis() as i64;
            self.now.instant = next;
            self.shard.advance(self.now);
        }
        self.collect();
    }

    /// Lets time pass while `member` sends heartbeats.
    fn wait_beating(&mut self, member: &Consumer, ms: u64) {
        for start in (0..ms).step_by(3000) {
            let _ = self.heartbeat(member);
            self.wait((ms - start).min(3000));
        }
    }

    fn collect(&mut self) {
        let answers = self.shard.take_answers();
        for (ticket, answer) in answers.joins {
            assert!(self.joins.insert(ticket, answer).is_none(), "{ticket:?} is answered twice");
        }
        for (ticket, answer) in answers.syncs {
            assert!(self.syncs.insert(ticket, answer).is_none(), "{ticket:?} is answered twice");
        }
        self.log.extend(self.shard.journal().take());
    }

    fn send_join(&mut self, member: &Consumer, request: JoinGroupRequest) -> Ticket {
        self.tickets += 1;
        let join = Join {
            request,
            version: member.version,
            client_id: member.name.into(),
            client_host: "/127.0.0.1".into(),
            nonce: Uuid::from_u128(self.tickets.into()),
        };
        self.shard.join(Ticket(self.tickets), &join);
        self.collect();
        Ticket(self.tickets)
    }

    /// Joins, and joins again if the answer is an id to do that with.
    fn join(&mut self, member: &mut Consumer) -> Ticket {
        let ticket = self.send_join(member, member.join_request());
        if self.join_outcome(ticket) != Some(Err(ResponseError::MemberIdRequired)) {
            return ticket;
        }
        member.id = self.joins[&ticket].member_id.clone();
        self.join(member)
    }

    fn join_outcome(&self, ticket: Ticket) -> Option<Outcome> {
        self.joins.get(&ticket).map(|answer| outcome(answer.error_code))
    }

    /// The answer to a join that must have succeeded, which `member` takes note of.
    #[track_caller]
    fn joined(&self, member: &mut Consumer, ticket: Ticket) -> JoinGroupResponse {
        assert_eq!(self.join_outcome(ticket), Some(Ok(())), "the join of {}", member.name);
        let answer = self.joins[&ticket].clone();
        (member.id, member.generation) = (answer.member_id.clone(), answer.generation_id);
        answer
    }

    #[track_caller]
    fn join_at_once(&mut self, member: &mut Consumer) -> JoinGroupResponse {
        let ticket = self.join(member);
        self.joined(member, ticket)
    }

    fn sync(&mut self, member: &Consumer, shares: &[(&StrBytes, &[u8])]) -> Ticket {
        let share = |&(id, share): &(&StrBytes, &[u8])| {
            let assignment = SyncGroupRequestAssignment::default().with_member_id(id.clone());
            assignment.with_assignment(Bytes::copy_from_slice(share))
        };
        let request = SyncGroupRequest::default()
            .with_group_id(GroupId(GROUP))
            .with_generation_id(member.generation)
            .with_member_id(member.id.clone())
            .with_group_instance_id(member.instance_id.clone())
            .with_assignments(shares.iter().map(share).collect());
        self.tickets += 1;
        self.shard.sync(Ticket(self.tickets), &request);
        self.collect();
        Ticket(self.tickets)
    }

    fn synced(&self, ticket: Ticket) -> Option<Result<Bytes, ResponseError>> {
        let answer = self.syncs.get(&ticket)?;
        Some(outcome(answer.error_code).map(|()| answer.assignment.clone()))
    }

    fn heartbeat(&mut self, member: &Consumer) -> Outcome {
        self.shard.heartbeat(&GROUP, member.identity())
    }

    fn leave(&mut self, member: &Consumer) -> Outcome {
        let leaver = MemberIdentity::default().with_member_id(member.id.clone());
        let leaver = leaver.with_group_instance_id(member.instance_id.clone());
        let outcomes = self.shard.leave(&GROUP, &[leaver]);
        self.collect();
        outcomes[0]
    }

    fn commit(&mut self, member: &Consumer, offset: i64) -> Outcome {
        self.shard.commit(&GROUP, member.identity(), vec![commit("t", 0, offset)])
    }

    fn offset(&self, topic: &'static str) -> Option<i64> {
        Some(self.shard.offsets(&GROUP)?.get(&topic.into(), 0)?.offset)
    }

    /// The group's state and its members' client ids, as in `Stable a b`.
    fn summary(&self) -> String {
        let Some(group) = self.shard.describe(&GROUP) else { return "Dead".to_owned() };
        let names = group.members.iter().map(|member| member.client_id.as_str());
        [group.group_state.as_str()].into_iter().chain(names).collect::<Vec<_>>().join(" ")
    }

    /// Replaces the shard by one that is loaded from what it wrote.
    fn reload(&mut self) {
        self.collect();
        self.shard = new_shard(&self.settings, self.now);
        for bytes in &self.log {
            assert!(bytes.len() <= MAX_BATCH_BYTES);
            let batch = Batch::parse(bytes).unwrap().unwrap();
            replay(&batch, &mut self.shard, &Image::default(), &mut Vec::new()).unwrap();
        }
        self.shard.start(self.now);
    }
}

fn new_shard(settings: &Settings, now: Now) -> Shard {
    let mut shard = Shard::new(Arc::new(settings.clone()), now);
    shard.journal().limit(MAX_BATCH_BYTES);
    shard
}

fn outcome(code: i16) -> Outcome {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

fn topic_id(topic: &str) -> Uuid {
    Uuid::from_u128(topic.as_bytes()[0].into())
}

fn commit(topic: &'static str, partition: i32, offset: i64) -> Commit<'static> {
    Commit {
        topic: topic.into(),
        topic_id: topic_id(topic),
        partition,
        offset,
        leader_epoch: 3,
        metadata: "",
        retention_ms: None,
    }
}
