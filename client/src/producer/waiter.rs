//! A record that could not be appended at once, copied so that the sender can append it in turn.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::batch::{Draft, Interest};
use super::delivery::Delivery;
use super::scratch::HeaderList;
use crate::error::{Error, ErrorKind, Result};

const MAX_TOPIC_NAME_BYTES: usize = 249;

pub(super) type Admitted = Result<Option<Delivery>>;

/// Each belongs to a call that is waiting, which bounds their number.
#[derive(Debug)]
pub(super) struct Waiter {
    pub(super) record: CopiedRecord,
    pub(super) partition: Option<i32>,
    pub(super) interest: Interest,
    pub(super) since: Instant,
    pub(super) reply: oneshot::Sender<Admitted>,
}

#[derive(Debug)]
pub(super) struct CopiedRecord {
    pub(super) topic: Arc<str>,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: HeaderList,
}

impl Waiter {
    /// Fails for a record that no wait could help.
    pub(super) fn new(
        draft: &Draft<'_>,
        interest: Interest,
    ) -> Result<(Self, oneshot::Receiver<Admitted>)> {
        let Draft { topic, partition, timestamp, key, value, headers } = *draft;
        if !(1..=MAX_TOPIC_NAME_BYTES).contains(&topic.len()) {
            let message = format!(
                "a topic's name has 1 to {MAX_TOPIC_NAME_BYTES} bytes, not {}",
                topic.len()
            );
            return Err(Error::new(ErrorKind::Usage, message));
        }
        if let Some(negative @ ..0) = partition {
            let message = format!(
                "cannot send to partition {negative} of topic {topic:?}: they count from 0"
            );
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let record = CopiedRecord {
            topic: topic.into(),
            timestamp,
            key: key.map(<[u8]>::to_vec),
            value: value.map(<[u8]>::to_vec),
            headers: headers.collect(),
        };
        let (reply, admitted) = oneshot::channel();
        Ok((Self { record, partition, interest, since: Instant::now(), reply }, admitted))
    }
}

impl CopiedRecord {
    pub(super) fn draft(&self) -> Draft<'_> {
        Draft {
            topic: &self.topic,
            partition: None,
            timestamp: self.timestamp,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: self.headers.view(),
        }
    }
}
