//! Every setting, with its default. Typed builders and Kafka's property names both end up here.

mod cluster;
mod consumer;
mod producer;
mod properties;
mod rules;

use std::time::Duration;

pub(crate) use cluster::{ClusterSettings, Security};
pub(crate) use consumer::{AssignorName, ConsumerSettings};
pub use consumer::{GroupProtocol, Isolation, OffsetReset};
pub use producer::Acks;
pub(crate) use producer::{IDEMPOTENT_WINDOW, PartitionerName, ProducerSettings};
pub(crate) use properties::{Scope, addresses};

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub(crate) cluster: ClusterSettings,
    pub(crate) producer: ProducerSettings,
    pub(crate) consumer: ConsumerSettings,
}

/// `duration` as Kafka's fields hold it.
pub(crate) fn wire_ms(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

/// `size` as Kafka's fields hold it.
pub(crate) fn wire_size(size: usize) -> i32 {
    size.try_into().unwrap_or(i32::MAX)
}

/// Builder methods that each store their argument in one field of `self.settings`.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($type:ty) => $($field:ident).+;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.settings.$($field).+ = $name.into();
            self
        }
    )*};
}

pub(crate) use setters;
