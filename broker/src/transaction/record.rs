//! The records of `__transaction_state`, in Kafka's formats. Each holds the whole state of one
//! transactional id, and one with no value forgets that id.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut};

use super::state::{LAST_EPOCH, Protocol, State, TopicPartition, Transaction};
use crate::coordinator::{MalformedRecord, Reader, Storable, Writer};
use crate::log::Producer;

const KEY: i16 = 0;
const FLEXIBLE: i16 = 1;
const PREVIOUS_ID_TAG: usize = 0;
const NEXT_ID_TAG: usize = 1;
const PROTOCOL_TAG: usize = 2;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Record {
    pub(super) id: String,
    pub(super) value: Option<Transaction>,
}

impl Storable for Record {
    fn subject(&self) -> &str {
        &self.id
    }

    fn encode(&self) -> Option<(Vec<u8>, Option<Vec<u8>>)> {
        let mut key = Writer::new(KEY);
        key.string(&self.id)?;
        Some((key.out, if let Some(value) = &self.value { Some(encode(value)?) } else { None }))
    }
}

impl Record {
    /// Gives `None` for a kind of record that a later release may write.
    pub(super) fn decode(
        mut key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<Option<Self>, MalformedRecord> {
        if key.try_get_i16().map_err(|_| MalformedRecord)? != KEY {
            return Ok(None);
        }
        let id = Reader::key(key).string().ok_or(MalformedRecord)?.to_string();
        let value = value.map(|value| decode(value).ok_or(MalformedRecord)).transpose()?;
        Ok(Some(Self { id, value }))
    }
}

fn encode(transaction: &Transaction) -> Option<Vec<u8>> {
    let Transaction { producer, last, next_id, state, .. } = transaction;
    let mut value = Writer::new(FLEXIBLE);
    value.out.put_i64(producer.id);
    value.out.put_i16(producer.epoch);
    value.out.put_i32(transaction.timeout_ms);
    value.out.put_u8(State::ALL.iter().position(|known| known == state)? as u8);

    let topics = transaction.topics();
    value.varint(if *state == State::Empty { 0 } else { topics.len() + 1 });
    for (topic, indexes) in topics {
        value.compact_string(topic)?;
        value.varint(indexes.len() + 1);
        indexes.into_iter().for_each(|index| value.out.put_i32(index));
        value.tags(&[]);
    }
    value.out.put_i64(transaction.updated_ms);
    value.out.put_i64(transaction.started_ms);
    // Defaults too, so that the record which ends a transaction fits if the one before it did.
    value.tags(&[
        (PREVIOUS_ID_TAG, &last.unwrap_or(*producer).id.to_be_bytes()),
        (NEXT_ID_TAG, &next_id.unwrap_or(-1).to_be_bytes()),
        (PROTOCOL_TAG, &[0, if transaction.protocol == Protocol::V2 { 2 } else { 0 }]),
    ]);
    Some(value.out)
}

fn decode(value: &[u8]) -> Option<Transaction> {
    let mut value = Reader::versioned(value, FLEXIBLE)?;
    let producer = Producer { id: value.i64()?, epoch: value.i16()? };
    let timeout_ms = value.i32()?;
    let state = *State::ALL.get(usize::from(value.u8()?))?;
    let partitions = decode_partitions(&mut value)?;
    let (updated_ms, started_ms, tags) = (value.i64()?, value.i64()?, value.tags()?);

    let tag = |wanted| tags.iter().find(|&&(tag, _)| tag == wanted).map(|&(_, field)| field);
    let id_in = |wanted| tag(wanted)?.try_get_i64().ok().filter(|&id| id >= 0);
    let level = tag(PROTOCOL_TAG).and_then(|mut field| field.try_get_i16().ok());
    let protocol = Protocol::of(level.unwrap_or(0), 2);
    // The format has no place for it, but the second protocol always ends one epoch further on.
    let last = match (protocol, state, producer.epoch) {
        (Protocol::V1, ..) | (_, State::Empty | State::Ongoing, _) => None,
        (.., epoch @ 1..) => Some(Producer { epoch: epoch - 1, ..producer }),
        _ => id_in(PREVIOUS_ID_TAG).map(|id| Producer { id, epoch: LAST_EPOCH }),
    };
    Some(Transaction {
        producer,
        last,
        next_id: id_in(NEXT_ID_TAG),
        timeout_ms,
        state,
        partitions,
        started_ms,
        updated_ms,
        protocol,
    })
}

fn decode_partitions(value: &mut Reader<'_>) -> Option<BTreeSet<TopicPartition>> {
    let mut partitions = BTreeSet::new();
    for _ in 0..value.nullable_length()?.unwrap_or(0) {
        let topic = value.string()?;
        for _ in 0..value.length()? {
            partitions.insert((topic.to_string(), value.i32()?));
        }
        value.tags()?;
    }
    Some(partitions)
}
