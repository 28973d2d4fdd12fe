//! Tests over the public APIs. Those of the client run on an embedded cluster, or on Apache Kafka
//! if `KLAMM_TEST_KAFKA` names one.
#![allow(clippy::unwrap_used, reason = "a test's own functions fail it by panicking")]

mod admin;
mod blocking;
mod broker;
mod connections;
mod consumer;
mod exactly_once;
mod fetching;
mod groups;
mod health;
mod java;
mod lag;
mod metrics;
mod peer;
mod processor;
mod producer;
mod producer_faults;
mod settings;
mod spans;
mod transactions;
