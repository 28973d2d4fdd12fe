//! Runs the real `klamm` binary, against brokers that it starts itself.

#![cfg(unix)]
#![allow(
    clippy::disallowed_methods,
    clippy::unwrap_used,
    reason = "these tests use the real world"
)]

mod broker;
mod consume;
mod fixture;
mod groups;
mod interop;
mod produce;
mod settings;
mod topics;
