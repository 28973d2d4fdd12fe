//! A classic group's members. At least one protocol is always common to all of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::{ResponseError, StrBytes};

use crate::group::context::millis;

#[derive(Debug, Clone)]
pub(super) struct Member {
    pub(super) id: StrBytes,
    /// A static member keeps this across restarts, while its id changes.
    pub(super) instance_id: Option<StrBytes>,
    pub(super) client_id: StrBytes,
    pub(super) client_host: StrBytes,
    pub(super) session_timeout_ms: i32,
    pub(super) rebalance_timeout_ms: i32,
    /// Names and metadata, the preferred first. No name repeats.
    pub(super) protocols: Vec<(StrBytes, Bytes)>,
    pub(super) assignment: Bytes,
    /// Whether it has yet to be part of a generation.
    pub(super) is_new: bool,
}

impl Member {
    pub(super) fn metadata(&self, protocol: Option<&StrBytes>) -> Bytes {
        let offered = self.protocols.iter().find(|(name, _)| Some(name) == protocol);
        offered.map(|(_, metadata)| metadata.clone()).unwrap_or_default()
    }
}

#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<StrBytes, Member>,
    ids_by_instance: BTreeMap<StrBytes, StrBytes>,
    /// How many members offer each protocol.
    offers: BTreeMap<StrBytes, usize>,
}

impl Members {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_id.values()
    }

    pub(super) fn get(&self, id: &StrBytes) -> Option<&Member> {
        self.by_id.get(id)
    }

    pub(super) fn by_instance(&self, instance_id: &StrBytes) -> Option<&Member> {
        self.get(self.ids_by_instance.get(instance_id)?)
    }

    /// The member that a request says it is from.
    pub(super) fn identify(
        &self,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
    ) -> Result<&Member, ResponseError> {
        let member =
            instance_id.map_or_else(|| self.get(id), |instance| self.by_instance(instance));
        match member {
            Some(member) if member.id == *id => Ok(member),
            Some(_) => Err(ResponseError::FencedInstanceId),
            None => Err(ResponseError::UnknownMemberId),
        }
    }

    /// Adds `member`, in place of any with its id.
    pub(super) fn insert(&mut self, member: Member) {
        self.remove(&member.id);
        for (name, _) in &member.protocols {
            *self.offers.entry(name.clone()).or_default() += 1;
        }
        if let Some(instance_id) = &member.instance_id {
            self.ids_by_instance.insert(instance_id.clone(), member.id.clone());
        }
        self.by_id.insert(member.id.clone(), member);
    }

    pub(super) fn remove(&mut self, id: &StrBytes) {
        let Some(member) = self.by_id.remove(id) else { return };
        for (name, _) in &member.protocols {
            match self.offers.get_mut(name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.offers.remove(name)),
            }
        }
        if let Some(instance_id) = &member.instance_id {
            self.ids_by_instance.remove(instance_id);
        }
    }

    /// Gives each member its assignment, or an empty one.
    pub(super) fn assign(&mut self, assignments: &BTreeMap<&StrBytes, &[u8]>) {
        for member in self.by_id.values_mut() {
            let assignment = assignments.get(&member.id).copied().unwrap_or_default();
            member.assignment = Bytes::copy_from_slice(assignment);
        }
    }

    pub(super) fn enter_generation(&mut self) {
        self.by_id.values_mut().for_each(|member| member.is_new = false);
    }

    /// How long the slowest member may take over a step of a rebalance.
    pub(super) fn rebalance_timeout(&self) -> Duration {
        millis(self.iter().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0))
    }

    pub(super) fn all_offer(&self, protocol: &StrBytes) -> bool {
        self.offers.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for its favourite among the protocols that all offer. The leader's order
    /// settles a tie.
    pub(super) fn elect_protocol(&self, leader: Option<&StrBytes>) -> Option<StrBytes> {
        let mut votes = BTreeMap::<_, usize>::new();
        for member in self.iter() {
            let (favourite, _) = member.protocols.iter().find(|(name, _)| self.all_offer(name))?;
            *votes.entry(favourite).or_default() += 1;
        }
        let names = self.get(leader?)?.protocols.iter().map(|(name, _)| name);
        names.min_by_key(|name| Reverse(votes.get(name))).cloned()
    }
}
