//! Metrics and spans. A metric is registered once and updated per request, batch or run. Without
//! the `opentelemetry` feature, spans are empty types and calls that compile to nothing.

mod catalog;
mod instruments;
mod meters;
#[cfg_attr(not(feature = "opentelemetry"), path = "spans/off.rs")]
pub(crate) mod spans;

pub(crate) use instruments::Level;
use klamm_protocol::records::Headers;
pub(crate) use meters::{
    ConsumerMeters, ProcessorMeters, ProducerMeters, RequestMeters, TransactionMeters,
};

use crate::topic::TopicPartition;

/// What a span needs of a fetched record: its partition, its offset and its headers.
pub(crate) type Origin<'a> = (&'a TopicPartition, i64, Headers<'a>);
