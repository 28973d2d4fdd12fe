//! Listeners and connections: frames in, frames out, in order and within bounds.

mod reply;

pub(crate) use reply::{Call, Reply};
