//! Metrics and spans. A metric is registered once and updated per request, batch or run. Without
//! the `opentelemetry` feature, spans are empty types and calls that compile to nothing.

mod catalog;
mod instruments;
mod meters;
#[cfg_attr(not(feature = "opentelemetry"), path = "spans/off.rs")]
pub(crate) mod spans;

pub(crate) use instruments::Level;
pub(crate) use meters::{ConsumerMeters, ProducerMeters, RequestMeters};
