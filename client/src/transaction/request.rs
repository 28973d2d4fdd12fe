//! The requests of a transactional producer, each a single attempt.

use std::time::Duration;

use klamm_protocol::connection::Connection;
use klamm_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use klamm_protocol::messages::{
    AddOffsetsToTxnRequest, EndTxnRequest, InitProducerIdRequest, TransactionalId,
    TxnOffsetCommitRequest,
};

use super::machine::{Licence, Protocol, Verdict};
use crate::cluster::Coordinator;
use crate::config::wire_ms;
use crate::error::{Error, Result};
use crate::group::{Offsets, Seat, commit_failure};
use crate::producer::{Identity, LAST_INIT_PRODUCER_ID_VERSION};
use crate::topic::{TopicPartition, by_topic, wire_name, wire_text};

/// From this version on, EndTxn and TxnOffsetCommit speak the second protocol.
const SECOND_PROTOCOL_VERSION: i16 = 5;
const FIRST_INIT_VERSION_WITH_CURRENT_IDENTITY: i16 = 3;
const FIRST_OFFSET_COMMIT_VERSION_WITH_MEMBER: i16 = 3;

/// A cheap handle for making one transactional id's requests.
#[derive(Debug, Clone)]
pub(super) struct Requests {
    pub(super) coordinator: Coordinator,
    pub(super) transaction_timeout: Duration,
}

impl Requests {
    pub(super) async fn initialize(&self, current: Option<Identity>) -> Result<Licence> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id()))
            .with_transaction_timeout_ms(wire_ms(self.transaction_timeout));
        self.coordinator
            .ask(|connection| async move {
                // Without the current identity, a fenced instance would fence its successor in turn.
                let oldest = current.map_or(0, |_| FIRST_INIT_VERSION_WITH_CURRENT_IDENTITY);
                let version = connection
                    .version::<InitProducerIdRequest>(oldest..=LAST_INIT_PRODUCER_ID_VERSION)?;
                let Identity { id, epoch } = current.unwrap_or(Identity { id: -1, epoch: -1 });
                let response = connection
                    .call(&request.with_producer_id(id.into()).with_producer_epoch(epoch), version)
                    .await?;
                Error::check(response.error_code)?;
                let identity =
                    Identity { id: response.producer_id.0, epoch: response.producer_epoch };
                Ok(Licence { identity, protocol: protocol_of(&connection) })
            })
            .await
    }

    /// Gives the next transaction's identity, under the second protocol.
    pub(super) async fn end(&self, licence: Licence, verdict: Verdict) -> Result<Option<Identity>> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(licence.identity.id.into())
            .with_producer_epoch(licence.identity.epoch)
            .with_committed(verdict == Verdict::Commit);
        self.coordinator
            .ask(|connection| async move {
                let version = connection.version::<EndTxnRequest>(versions(0, licence.protocol))?;
                let response = connection.call(&request, version).await?;
                Error::check(response.error_code)?;
                Ok((response.producer_id.0 >= 0).then_some(Identity {
                    id: response.producer_id.0,
                    epoch: response.producer_epoch,
                }))
            })
            .await
    }

    /// Tells the transaction's coordinator of a group, if the protocol leaves that to the producer.
    pub(super) async fn add_group(&self, licence: Licence, group: &str) -> Result<()> {
        if licence.protocol == Protocol::Second {
            return Ok(());
        }
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(licence.identity.id.into())
            .with_producer_epoch(licence.identity.epoch)
            .with_group_id(wire_text(group).into());
        self.coordinator
            .ask(|connection| async move {
                let version = connection.version::<AddOffsetsToTxnRequest>(0..=i16::MAX)?;
                Error::check(connection.call(&request, version).await?.error_code)
            })
            .await
    }

    pub(super) async fn commit_offsets(
        &self,
        licence: Licence,
        group: &Coordinator,
        seat: &Seat,
        offsets: &Offsets,
    ) -> Result<()> {
        let partitions = offsets.iter().map(|(partition, committed)| {
            let commit = TxnOffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition)
                .with_committed_offset(committed.offset)
                .with_committed_leader_epoch(committed.leader_epoch.unwrap_or(-1))
                .with_committed_metadata(Some(wire_text(&committed.metadata)));
            (&partition.topic, commit)
        });
        let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
            TxnOffsetCommitRequestTopic::default()
                .with_name(wire_name(name))
                .with_partitions(partitions)
        });
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(licence.identity.id.into())
            .with_producer_epoch(licence.identity.epoch)
            .with_group_id(wire_text(group.key()).into())
            .with_group_instance_id(seat.instance_id.as_deref().map(wire_text))
            .with_member_id(wire_text(&seat.member_id))
            .with_generation_id_or_member_epoch(seat.generation)
            .with_topics(topics.collect());
        group
            .ask(|connection| async move {
                // A broker that can't fence members would let two of them commit one record.
                let oldest = if seat.member_id.is_empty() {
                    0
                } else {
                    FIRST_OFFSET_COMMIT_VERSION_WITH_MEMBER
                };
                let version = connection
                    .version::<TxnOffsetCommitRequest>(versions(oldest, licence.protocol))?;
                for topic in connection.call(&request, version).await?.topics {
                    for answer in topic.partitions {
                        let partition =
                            || TopicPartition::new(topic.name.as_str(), answer.partition_index);
                        Error::check(answer.error_code)
                            .map_err(|error| commit_failure(error, &partition(), seat))?;
                    }
                }
                Ok(())
            })
            .await
    }

    fn id(&self) -> TransactionalId {
        wire_text(self.coordinator.key()).into()
    }
}

/// A cluster may offer the new versions with the new meaning turned off.
fn protocol_of(connection: &Connection) -> Protocol {
    let is_offered = connection.version::<EndTxnRequest>(versions(0, Protocol::Second)).is_ok();
    if is_offered && connection.versions().feature_level("transaction.version") >= 2 {
        Protocol::Second
    } else {
        Protocol::First
    }
}

fn versions(oldest: i16, protocol: Protocol) -> std::ops::RangeInclusive<i16> {
    match protocol {
        Protocol::First => oldest..=SECOND_PROTOCOL_VERSION - 1,
        Protocol::Second => SECOND_PROTOCOL_VERSION..=SECOND_PROTOCOL_VERSION,
    }
}
