//! The controller decides every change to the cluster's metadata.

mod refusal;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::BrokerId;
use tokio::sync::watch;

use crate::metadata::{Image, Topic};
pub(crate) use refusal::Refusal;

/// A handle to the controller. A call returns once this node serves its result.
#[derive(Debug, Clone)]
pub(crate) struct Controller {
    served: watch::Receiver<Arc<Image>>,
}

impl Controller {
    /// The metadata that this node serves: its replicas are ready for all that it says.
    pub(crate) fn image(&self) -> Arc<Image> {
        self.served.borrow().clone()
    }

    /// Tells of each new [`image`](Self::image).
    pub(crate) fn watch(&self) -> watch::Receiver<Arc<Image>> {
        self.served.clone()
    }

    pub(crate) async fn create_topic(&self, _topic: NewTopic) -> Result<Arc<Topic>, Refusal> {
        Err(Refusal::new(ResponseError::NotController, "there is no controller"))
    }

    /// Producer ids that no one else has been given or will be.
    pub(crate) async fn allocate_producer_ids(&self) -> Result<Range<i64>, Refusal> {
        Err(Refusal::new(ResponseError::NotController, "there is no controller"))
    }
}

/// A topic to create. Whatever is left out takes the broker's default.
#[derive(Debug, Clone, Default)]
pub(crate) struct NewTopic {
    pub(crate) name: String,
    pub(crate) partitions: Option<i32>,
    pub(crate) replication_factor: Option<i16>,
    /// Replicas by partition, in place of the two counts.
    pub(crate) assignment: Vec<(i32, Vec<BrokerId>)>,
    pub(crate) configs: BTreeMap<String, String>,
}
