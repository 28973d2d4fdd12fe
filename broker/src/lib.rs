//! A Kafka broker for tests, development and small installations.

mod api;
mod controller;
mod metadata;
mod server;
mod settings;
mod tasks;

pub use settings::{InvalidSetting, Settings};
