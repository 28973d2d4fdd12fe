//! What a coordinator's state machine must offer in order to be loaded, timed and stored.

use std::fmt::Debug;
use std::sync::Arc;

use klamm_protocol::Environment;
use tokio::time::Instant;

use super::codec::MalformedRecord;
use super::journal::Journal;
use crate::log::EndMarker;
use crate::metadata::Image;
use crate::settings::Settings;

/// The state that one partition of an internal topic holds.
pub(crate) trait Machine: Debug + Send + 'static {
    /// The topic that keeps its records.
    const TOPIC: &str;

    /// How that topic is made.
    fn layout(settings: &Settings) -> Layout;

    /// An empty one, which can write once its journal has a limit.
    fn new(settings: Arc<Settings>, now: Now) -> Self;

    /// Applies the next entry of the log.
    fn load(&mut self, entry: Entry<'_>, image: &Image) -> Result<(), MalformedRecord>;

    /// Applies a marker, in a topic that transactions write to.
    fn load_marker(&mut self, _marker: EndMarker) {}

    /// Ends the loading.
    fn start(&mut self, now: Now);

    /// Sets the time, and acts on every deadline that has come.
    fn advance(&mut self, now: Now);

    /// Takes in a change of the cluster's metadata.
    fn observe(&mut self, _image: &Arc<Image>) {}

    fn next_deadline(&self) -> Option<Instant>;

    /// Where it writes down what it did.
    fn journal(&mut self) -> &mut Journal;
}

/// The shape of an internal topic.
#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) partitions: i32,
    pub(crate) replication_factor: Option<i16>,
    pub(crate) segment_bytes: usize,
}

/// One record of a coordinator's log.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: Option<&'a [u8]>,
    /// The id of the producer in whose transaction it was written.
    pub(crate) transaction: Option<i64>,
}

/// One moment on both clocks: timeouts go by the first, and records carry the second.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Now {
    pub(crate) instant: Instant,
    pub(crate) unix_ms: i64,
}

impl Now {
    pub(super) fn read(environment: &Environment) -> Self {
        Self { instant: Instant::now(), unix_ms: environment.now_ms() }
    }
}
