//! One client's whole life: what it is asked to do, and what it hands back.

use std::time::{Duration, Instant};

use crate::Tally;

/// A number of records to write to a topic, or to read from its start.
///
/// A producer waits for its first record's acknowledgement, starts the clock, and stops it at the
/// last acknowledgement. A consumer starts it at its first record and stops it once it has
/// committed the last. Connecting and joining thus cost CPU but no time on the clock.
#[derive(Debug)]
pub struct Pass<'a> {
    /// Where Kafka listens.
    pub bootstrap: &'a str,
    /// The topic, which exists.
    pub topic: &'a str,
    /// A consumer group that has never been used.
    pub group: String,
    /// How many partitions the topic has. Only the floor may rely on this.
    pub partitions: u32,
    /// The value of `compression.type`.
    pub codec: &'a str,
    /// How many records to write or read.
    pub records: u64,
}

/// What a contender knows at the end of a pass.
#[derive(Debug)]
pub struct Outcome {
    pub(crate) wall: Duration,
    pub(crate) read: Tally,
}

impl Outcome {
    /// Stops a producer's clock.
    pub fn produced(started: Instant) -> Self {
        Self::consumed(Some(started), Tally::default())
    }

    /// Stops a consumer's clock, which never started if nothing was read.
    pub fn consumed(started: Option<Instant>, read: Tally) -> Self {
        Self { wall: started.map(|started| started.elapsed()).unwrap_or_default(), read }
    }
}
