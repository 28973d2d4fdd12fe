//! What the cluster has agreed on: its brokers, topics and partitions. An [`Image`] never changes
//! once shared, so whoever holds one sees a single moment.

mod image;
mod record;

pub(crate) use image::{Image, Partition, Registration, Topic};
pub(crate) use record::Record;

/// Where group coordinators keep their state.
pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// Where transaction coordinators keep theirs.
pub(crate) const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Whether `name` is one of the topics in which Kafka's coordinators keep their state.
pub(crate) fn is_internal(name: &str) -> bool {
    matches!(name, OFFSETS_TOPIC | TRANSACTIONS_TOPIC | "__share_group_state")
}
