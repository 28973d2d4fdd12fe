//! Why a consumer is or is not moving. A snapshot only reads what the consumer's tasks have noted.

mod diagnosis;
mod snapshot;

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
pub use snapshot::{HealthSnapshot, PartitionHealth, Status};

use super::shared::Shared;

/// Tells any task or thread how a consumer is doing. Clones are cheap, and keep no consumer alive.
///
/// Take one from a consumer, or make one with [`default`](Self::default) and give it to a builder,
/// so that a probe can answer before the consumer exists.
#[derive(Debug, Clone, Default)]
pub struct Health(Arc<Mutex<Weak<Shared>>>);

impl Health {
    /// How things stand now. It asks no broker and does not wait for the program.
    pub fn snapshot(&self) -> HealthSnapshot {
        let shared = self.0.lock().upgrade();
        match shared {
            Some(shared) => diagnosis::examine(&shared),
            None => HealthSnapshot { status: Status::Stopped, partitions: Vec::new() },
        }
    }

    pub(super) fn of(shared: &Arc<Shared>) -> Self {
        Self(Arc::new(Arc::downgrade(shared).into()))
    }

    pub(super) fn follow(&self, shared: &Arc<Shared>) {
        *self.0.lock() = Arc::downgrade(shared);
    }
}
