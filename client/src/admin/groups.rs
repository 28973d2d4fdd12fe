//! Listing and describing groups, of the classic protocol and of KIP-848 alike.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::connection::Connection;
use klamm_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, GroupId, ListGroupsRequest,
    consumer_group_describe_response as kip848, describe_groups_response as classic,
};
use klamm_protocol::{ResponseError, StrBytes};

use super::controller::outcome;
use super::{
    Admin, GroupDescription, GroupList, GroupListing, GroupState, MemberDescription, PerName,
    explained, only, owned,
};
use crate::assignor::wire;
use crate::cluster::{Lookup, NodeId, TopicMetadata};
use crate::error::{Error, ErrorCode, Result};
use crate::topic::{TopicPartition, wire_text};

const OFFSETS_TOPIC: &str = "__consumer_offsets";
const CONSUMER: &str = "consumer";

impl Admin {
    /// Every group that this client may see. A broker that is down leaves a gap in the list.
    pub async fn list_groups(&self) -> Result<GroupList> {
        let topics = self.cluster.topics(&Lookup::Existing(vec![OFFSETS_TOPIC.into()])).await?;
        let mut gaps: Vec<_> = topics.values().flatten().filter_map(|t| leaderless(t)).collect();

        let brokers: Vec<_> = self.cluster.metadata().brokers.keys().copied().collect();
        let locate = |brokers: Vec<NodeId>, _| {
            let metadata = self.cluster.metadata();
            let routes = brokers.into_iter().map(|broker| Ok((metadata.address(broker)?, ())));
            std::future::ready(Ok(routes.collect()))
        };
        let mut groups = BTreeMap::new();
        for (broker, listed) in self.cluster.ask_each(brokers, self.limit, locate, list).await {
            match listed {
                Ok(listed) => groups.extend(listed.into_iter().map(|g| (g.group.clone(), g))),
                Err(error) => {
                    gaps.push(error.context(format_args!("cannot list broker {broker}'s groups")));
                }
            }
        }
        Ok(GroupList { groups: groups.into_values().collect(), gaps })
    }

    /// A group's state and members. If there is no such group, the error's code is
    /// [`GROUP_ID_NOT_FOUND`](ErrorCode::GROUP_ID_NOT_FOUND).
    pub async fn describe_group(&self, group: impl AsRef<str>) -> Result<GroupDescription> {
        only(self.describe_groups([group]).await)
    }

    /// Describes several groups, with one request to each coordinator for each kind of group.
    pub async fn describe_groups(
        &self,
        groups: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> PerName<GroupDescription> {
        let groups = self.cluster.ask_coordinators(owned(groups), self.limit, describe).await;
        explained(groups, "describe group")
    }
}

/// A broker that is down is not listed, so only this shows that its groups are missing.
fn leaderless(offsets: &TopicMetadata) -> Option<Error> {
    let count = offsets.partitions.iter().filter(|partition| partition.leader.is_none()).count();
    let detail =
        format!("groups may be missing: {count} partitions of {OFFSETS_TOPIC} are offline");
    (count > 0).then(|| Error::refused(ResponseError::CoordinatorNotAvailable, Some(&detail)))
}

async fn list(
    connection: Connection,
    brokers: Vec<(NodeId, ())>,
) -> Result<BTreeMap<NodeId, Result<Vec<GroupListing>>>> {
    let version = connection.version::<ListGroupsRequest>(0..=i16::MAX)?;
    let response = connection.call(&ListGroupsRequest::default(), version).await?;
    Error::check(response.error_code)?;
    let groups = response.groups.iter().map(|group| GroupListing {
        group: group.group_id.to_string(),
        state: known(&group.group_state).map(|state| GroupState::from_wire(&state)),
        group_type: known(&group.group_type).map(|name| name.to_lowercase()),
        protocol_type: known(&group.protocol_type),
    });
    Ok(brokers.iter().map(|(broker, ())| (*broker, Ok(groups.clone().collect()))).collect())
}

async fn describe(
    connection: Connection,
    groups: Vec<String>,
) -> Result<PerName<GroupDescription>> {
    let request = DescribeGroupsRequest::default().with_groups(groups.iter().map(id).collect());
    let version = connection.version::<DescribeGroupsRequest>(0..=i16::MAX)?;
    let answers = connection.call(&request, version).await?.groups.into_iter();
    let mut results: PerName<_> =
        answers.map(|group| (group.group_id.to_string(), from_classic(group))).collect();

    // The classic call takes a KIP-848 group for one that does not exist.
    let is_missing = |error: &Error| error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND);
    let missing = results.iter().filter(|(_, result)| result.as_ref().is_err_and(is_missing));
    let missing: Vec<_> = missing.map(|(group, _)| id(group)).collect();
    if !missing.is_empty()
        && let Ok(version) = connection.version::<ConsumerGroupDescribeRequest>(0..=i16::MAX)
    {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(missing);
        for group in connection.call(&request, version).await?.groups {
            let unserved = [ResponseError::GroupIdNotFound, ResponseError::UnsupportedVersion];
            if !unserved.iter().any(|error| error.code() == group.error_code) {
                results.insert(group.group_id.to_string(), from_kip848(group));
            }
        }
    }
    Ok(results)
}

fn from_classic(group: classic::DescribedGroup) -> Result<GroupDescription> {
    let state = GroupState::from_wire(&group.group_state);
    let not_found = ResponseError::GroupIdNotFound;
    if group.error_code == not_found.code() || (group.error_code == 0 && state == GroupState::Dead)
    {
        return Err(Error::refused(not_found, Some("there is no such consumer group")));
    }
    outcome(group.error_code, &group.error_message)?;

    let is_consumer = group.protocol_type.as_str() == CONSUMER;
    let members = group.members.into_iter().map(|member| MemberDescription {
        member_id: member.member_id.to_string(),
        instance_id: member.group_instance_id.as_ref().and_then(known),
        client_id: member.client_id.to_string(),
        host: host(&member.client_host),
        assignment: is_consumer
            .then(|| wire::decode_assignment(member.member_assignment).ok())
            .flatten(),
    });
    Ok(GroupDescription {
        group: group.group_id.to_string(),
        state,
        group_type: "classic".to_owned(),
        protocol_type: known(&group.protocol_type),
        assignor: known(&group.protocol_data),
        members: in_order(members.collect()),
    })
}

fn from_kip848(group: kip848::DescribedGroup) -> Result<GroupDescription> {
    outcome(group.error_code, &group.error_message)?;
    let members = group.members.iter().map(|member| {
        let partitions = member.assignment.topic_partitions.iter().flat_map(|topic| {
            let name = Arc::<str>::from(topic.topic_name.as_str());
            topic.partitions.iter().map(move |number| TopicPartition::new(name.clone(), *number))
        });
        MemberDescription {
            member_id: member.member_id.to_string(),
            instance_id: member.instance_id.as_ref().and_then(known),
            client_id: member.client_id.to_string(),
            host: host(&member.client_host),
            assignment: Some(partitions.collect()),
        }
    });
    Ok(GroupDescription {
        group: group.group_id.to_string(),
        state: GroupState::from_wire(&group.group_state),
        group_type: CONSUMER.to_owned(),
        protocol_type: Some(CONSUMER.to_owned()),
        assignor: known(&group.assignor_name),
        members: in_order(members.collect()),
    })
}

fn in_order(mut members: Vec<MemberDescription>) -> Vec<MemberDescription> {
    members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
    members.iter_mut().flat_map(|member| &mut member.assignment).for_each(|list| list.sort());
    members
}

fn id(group: &impl AsRef<str>) -> GroupId {
    wire_text(group.as_ref()).into()
}

fn known(text: &StrBytes) -> Option<String> {
    (!text.is_empty()).then(|| text.to_string())
}

/// Kafka writes a host as Java prints an address, after a slash.
fn host(text: &str) -> String {
    text.trim_start_matches('/').to_owned()
}
