//! A Kafka broker for tests, development and small installations.

mod api;
mod controller;
mod group;
mod log;
mod metadata;
mod replica;
mod server;
mod settings;
mod tasks;

pub use log::StorageError;
pub use settings::{InvalidSetting, Settings};
