//! The controller's decisions, free of I/O: an image and a wish go in, records or a refusal come
//! out. A refused wish leaves no record, and each decision sees those before it.

mod configs;
mod placement;
mod topics;

use std::collections::BTreeMap;
use std::ops::Range;

use klamm_protocol::Address;
use klamm_protocol::environment::Random;
use klamm_protocol::messages::BrokerId;

use super::refusal::{Refusal, refuse};
use crate::metadata::{Image, Partition, Record, Registration};
use crate::settings::Settings;
pub(crate) use configs::ConfigEdit;
pub(crate) use topics::{NewTopic, check_topic_name};

const PRODUCER_ID_BLOCK: i64 = 1000;

/// A change in the making.
#[derive(Debug)]
pub(crate) struct Draft<'a> {
    /// The metadata as it will be if the records are agreed.
    image: Image,
    records: Vec<Record>,
    existing_partitions: usize,
    added_partitions: usize,
    settings: &'a Settings,
    random: &'a dyn Random,
}

impl<'a> Draft<'a> {
    pub(super) fn new(image: &Image, settings: &'a Settings, random: &'a dyn Random) -> Self {
        Self {
            image: image.clone(),
            records: Vec::new(),
            existing_partitions: image.topics().map(|topic| topic.partitions.len()).sum(),
            added_partitions: 0,
            settings,
            random,
        }
    }

    /// The cluster's id, which a new cluster is given here: 16 random bytes in base64, as in Kafka.
    pub(crate) fn cluster_id(&mut self, may_form: bool) -> Result<String, Refusal> {
        if self.image.cluster_id().is_empty() {
            if !may_form {
                refuse!(
                    InconsistentClusterId,
                    "it is empty, but its data directory has been in use"
                );
            }
            // Base64's other two digits are left out, so that the id never passes for a flag.
            const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
            let digit = |_| char::from(DIGITS[self.random.below(DIGITS.len())]);
            let id = (0..21).map(digit).chain(['A']).collect();
            self.write(Record::Cluster { id });
        }
        Ok(self.image.cluster_id().to_string())
    }

    /// Admits a broker that has just started. Each partition that it leads takes a new epoch: the
    /// broker may have lost writes, and what it writes next must not be mistaken for them.
    pub(crate) fn register_broker(
        &mut self,
        id: BrokerId,
        endpoints: BTreeMap<String, Address>,
        rack: Option<String>,
    ) {
        let epoch = self.image.version().cast_signed();
        let mut records = vec![Registration { epoch, endpoints, rack }.record(id)];
        for topic in self.image.topics() {
            let led = topic.partitions.iter().enumerate().filter(|(_, p)| p.leader == Some(id));
            records.extend(led.map(|(index, partition)| {
                let leader_epoch = partition.leader_epoch + 1;
                Partition { leader_epoch, ..partition.clone() }.record(topic.id, index)
            }));
        }
        records.into_iter().for_each(|record| self.write(record));
    }

    pub(super) fn allocate_producer_ids(&mut self) -> Range<i64> {
        let first = self.image.next_producer_id();
        let next = first + PRODUCER_ID_BLOCK;
        self.write(Record::ProducerIds { next });
        first..next
    }

    pub(super) fn into_records(self) -> Vec<Record> {
        self.records
    }

    fn write(&mut self, record: Record) {
        self.image.apply(&record);
        self.records.push(record);
    }
}

#[cfg(test)]
mod tests;
