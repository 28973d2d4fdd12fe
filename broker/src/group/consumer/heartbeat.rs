//! ConsumerGroupHeartbeat, by which members join, report, hear of their partitions and leave.

use klamm_protocol::ResponseError::*;
use klamm_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use klamm_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use klamm_protocol::{StrBytes, Uuid};

use super::member::{self, Member};
use super::{ConsumerGroup, removal};
use crate::controller::Refusal;
use crate::group::context::{Context, detach};
use crate::group::record::{Change, Partitions, Profile, Progress, by_topic};
use crate::metadata::Image;
use crate::settings::Settings;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member's place is kept for its next incarnation.
const AWAY_EPOCH: i32 = -2;
/// No record could hold a longer one, so it is not worth compiling.
const MAX_PATTERN_BYTES: usize = i16::MAX as usize;
const FIRST_VERSION_WITH_CLIENT_MADE_IDS: i16 = 1;

/// A ConsumerGroupHeartbeat request and its circumstances. What it leaves out has not changed.
#[derive(Debug, Clone)]
pub(crate) struct Heartbeat {
    pub(crate) request: ConsumerGroupHeartbeatRequest,
    pub(crate) client_id: StrBytes,
    pub(crate) client_host: StrBytes,
}

impl Heartbeat {
    /// Checks what can be checked without the group. A member that may lack an id gets `nonce`.
    pub(crate) fn check(
        &mut self,
        version: i16,
        nonce: Uuid,
        settings: &Settings,
    ) -> Result<(), Refusal> {
        if version < FIRST_VERSION_WITH_CLIENT_MADE_IDS
            && self.is_join()
            && self.request.member_id.is_empty()
        {
            self.request.member_id = nonce.to_string().into();
        }
        if let Some(fault) = self.fault() {
            return Err(Refusal::new(InvalidRequest, fault));
        }
        let offered = &settings.consumer_group_assignors;
        if let Some(asked) = &self.request.server_assignor
            && !offered.iter().any(|assignor| asked == assignor.name())
        {
            let names = offered.iter().map(|a| a.name()).collect::<Vec<_>>().join(", ");
            let message = format!("there is no assignor {asked:.256}; this broker has {names}");
            return Err(Refusal::new(UnsupportedAssignor, message));
        }
        match self.request.subscribed_topic_regex.as_deref().map(member::compile) {
            Some(Err(error)) => Err(Refusal::new(
                InvalidRegularExpression,
                format!("the subscription's pattern is not valid: {:.1024}", error.to_string()),
            )),
            _ => Ok(()),
        }
    }

    fn fault(&self) -> Option<&'static str> {
        let request = &self.request;
        let names = [&request.instance_id, &request.rack_id].into_iter().flatten();
        let mut names = names.chain([&request.group_id.0, &request.member_id]);
        Some(match request.member_epoch {
            _ if names.any(|name| name.trim().is_empty()) => {
                "a group id, member id, instance id or rack must not be empty"
            }
            _ if request
                .subscribed_topic_regex
                .as_ref()
                .is_some_and(|p| p.len() > MAX_PATTERN_BYTES) =>
            {
                "the subscription's pattern is too long"
            }
            JOIN_EPOCH if !self.is_full() => {
                "a join must state a rebalance timeout, a subscription and its partitions"
            }
            JOIN_EPOCH if request.topic_partitions.iter().flatten().next().is_some() => {
                "a member that joins must own no partitions"
            }
            AWAY_EPOCH if request.instance_id.is_none() => {
                "only a static member can keep its place"
            }
            ..AWAY_EPOCH => "the member epoch is not valid",
            _ => return None,
        })
    }

    pub(in crate::group) fn is_join(&self) -> bool {
        self.request.member_epoch == JOIN_EPOCH
    }

    /// A member states everything when it may have missed an answer.
    fn is_full(&self) -> bool {
        let request = &self.request;
        request.rebalance_timeout_ms != -1
            && request.topic_partitions.is_some()
            && (request.subscribed_topic_names.is_some()
                || request.subscribed_topic_regex.is_some())
    }

    fn owned(&self) -> Option<Partitions> {
        let topics = self.request.topic_partitions.as_ref()?.iter();
        Some(topics.flat_map(|t| t.partitions.iter().map(|&number| (t.topic_id, number))).collect())
    }

    fn update(&self, known: &Profile) -> Profile {
        let request = &self.request;
        let stated = |text: &Option<StrBytes>| text.as_deref().map(detach);
        Profile {
            instance_id: stated(&request.instance_id).or_else(|| known.instance_id.clone()),
            rack: stated(&request.rack_id).or_else(|| known.rack.clone()),
            client_id: detach(&self.client_id),
            client_host: self.client_host.clone(),
            topics: match &request.subscribed_topic_names {
                Some(names) => names.iter().map(|name| detach(name)).collect(),
                None => known.topics.clone(),
            },
            pattern: stated(&request.subscribed_topic_regex).unwrap_or(known.pattern.clone()),
            rebalance_timeout_ms: match request.rebalance_timeout_ms {
                -1 => known.rebalance_timeout_ms,
                stated => stated,
            },
            assignor: stated(&request.server_assignor).or_else(|| known.assignor.clone()),
        }
    }
}

impl ConsumerGroup {
    pub(in crate::group) fn heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        image: &Image,
        context: &mut Context,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let ConsumerGroupHeartbeatRequest { member_id, member_epoch, .. } = &heartbeat.request;
        let (id, owned) = (detach(member_id), heartbeat.owned());
        let response = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(id.clone()));
        match *member_epoch {
            JOIN_EPOCH => self.admit(heartbeat, &id, context)?,
            LEAVE_EPOCH | AWAY_EPOCH => {
                self.depart(heartbeat, context)?;
                return Ok(response.with_member_epoch(*member_epoch));
            }
            epoch => check_epoch(&self.sender(heartbeat)?.progress, epoch, owned.as_ref())?,
        }
        let has_resubscribed = self.update_profile(heartbeat, &id, context)?;
        self.extend_session(&id, context);
        self.update_targets(image, context)?;
        let has_news = (has_resubscribed
            || !self.members[&id].is_reconciled_to(self.assignment_epoch))
            && self.reconcile(&id, owned.as_ref(), image, context)?;

        let progress = &self.members[&id].progress;
        let interval = context.settings.consumer_group_heartbeat_interval;
        Ok(response
            .with_member_epoch(progress.epoch)
            .with_heartbeat_interval_ms(interval.as_millis().try_into().unwrap_or(i32::MAX))
            .with_assignment((has_news || heartbeat.is_full()).then(|| assignment(progress))))
    }

    /// The member that a heartbeat other than a join says it is from.
    fn sender(&self, heartbeat: &Heartbeat) -> Result<&Member, Refusal> {
        let ConsumerGroupHeartbeatRequest { member_id, instance_id, .. } = &heartbeat.request;
        self.identify(member_id, instance_id.as_ref()).map_err(|error| match error {
            FencedInstanceId => Refusal::new(error, "another member has taken this instance id"),
            _ => Refusal::new(error, "the group has no such member"),
        })
    }

    /// Checks that there is room for a member that joins, and gives a static one its old place.
    fn admit(
        &mut self,
        heartbeat: &Heartbeat,
        id: &StrBytes,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        let max_size = context.settings.consumer_group_max_size;
        let former = heartbeat.request.instance_id.as_ref().and_then(|i| self.by_instance(i));
        match former {
            None if self.members.len() >= max_size && !self.members.contains_key(id) => {
                let message = format!("the group is at its limit of {max_size} members");
                Err(Refusal::new(GroupMaxSizeReached, message))
            }
            None => Ok(()),
            Some(former) if former.progress.epoch == AWAY_EPOCH => {
                let progress = Progress { epoch: 0, previous_epoch: 0, ..former.progress.clone() };
                let mut changes = Vec::from(removal(&former.id));
                changes.extend([
                    Change::Profile(id.clone(), Some(former.profile.clone())),
                    Change::Target(id.clone(), Some(former.target.clone())),
                    Change::Progress(id.clone(), Some(progress)),
                ]);
                self.store(changes, context)?;
                self.extend_session(id, context);
                Ok(())
            }
            Some(former) => {
                let message = format!("member {} still has this instance id", former.id);
                Err(Refusal::new(UnreleasedInstanceId, message))
            }
        }
    }

    fn depart(&mut self, heartbeat: &Heartbeat, context: &mut Context) -> Result<(), Refusal> {
        let member = self.sender(heartbeat)?;
        let (id, mut progress) = (member.id.clone(), member.progress.clone());
        if heartbeat.request.member_epoch == LEAVE_EPOCH {
            return Ok(self.remove(&id, context)?);
        }
        progress.epoch = AWAY_EPOCH;
        progress.revoking.clear();
        progress.assigned.values_mut().for_each(|since| *since = JOIN_EPOCH);
        self.store(vec![Change::Progress(id.clone(), Some(progress))], context)?;
        self.time_revocation(&id, context);
        Ok(())
    }

    /// Stores what the member says of itself, and tells whether its subscription has changed.
    fn update_profile(
        &mut self,
        heartbeat: &Heartbeat,
        id: &StrBytes,
        context: &mut Context,
    ) -> Result<bool, Refusal> {
        let (known, blank) = (self.members.get(id).map(|m| &m.profile), Profile::default());
        let (before, after) = (known.unwrap_or(&blank), heartbeat.update(known.unwrap_or(&blank)));
        if known == Some(&after) {
            return Ok(false);
        }
        let has_resubscribed = (&before.topics, &before.pattern) != (&after.topics, &after.pattern);
        // The epoch goes first, so that no crash leaves a new subscription under the old one.
        let mut changes = Vec::from_iter(has_resubscribed.then(|| self.next_epoch()));
        changes.push(Change::Profile(id.clone(), Some(after)));
        let assignor = self.assignor(&context.settings);
        self.store(changes, context)?;
        if !has_resubscribed && self.assignor(&context.settings) != assignor {
            self.store(vec![self.next_epoch()], context)?;
        }
        Ok(has_resubscribed)
    }

    /// Takes the member a step towards its target, and tells whether its partitions have changed.
    fn reconcile(
        &mut self,
        id: &StrBytes,
        owned: Option<&Partitions>,
        image: &Image,
        context: &mut Context,
    ) -> Result<bool, Refusal> {
        let member = &self.members[id];
        // The target may be older than the subscription.
        let mut target = Partitions::new();
        for (topic, numbers) in by_topic(&member.target) {
            if image.topic_by_id(topic).is_some_and(|topic| member.subscribes_to(&topic.name)) {
                target.extend(numbers.into_iter().map(|number| (topic, number)));
            }
        }
        let (current, target) = (&member.progress, (self.assignment_epoch, &target));
        let next = member::reconcile(current, target, owned, |p| self.holders.contains_key(p));
        let has_news = !next.assigned.keys().eq(current.assigned.keys());
        if next != *current {
            self.store(vec![Change::Progress(id.clone(), Some(next))], context)?;
            self.time_revocation(id, context);
        }
        Ok(has_news)
    }
}

/// A member may be one epoch behind, if it only missed the answer that took it to the next.
fn check_epoch(known: &Progress, epoch: i32, owned: Option<&Partitions>) -> Result<(), Refusal> {
    let has_missed_answer = (known.previous_epoch == epoch && epoch < known.epoch)
        && owned.is_some_and(|owned| owned.iter().all(|p| known.assigned.contains_key(p)));
    if epoch == known.epoch || has_missed_answer {
        return Ok(());
    }
    let message = format!(
        "the member is at epoch {}, not {epoch}; it must give up its partitions and join again",
        known.epoch
    );
    Err(Refusal::new(FencedMemberEpoch, message))
}

fn assignment(progress: &Progress) -> Assignment {
    let topics = by_topic(progress.assigned.keys()).into_iter().map(|(topic, numbers)| {
        TopicPartitions::default().with_topic_id(topic).with_partitions(numbers)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
