//! How a connection's owner learns what its requests cost.

use std::fmt::Debug;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;

/// Hears of each request whose caller waited for its end. It runs on that caller's task.
pub trait Observer: Debug + Send + Sync {
    /// A request was answered, or written if it has no answer, `latency` after it was queued.
    fn on_answer(&self, api: ApiKey, latency: Duration, sent_bytes: usize, received_bytes: usize);

    /// A request got no answer.
    fn on_failure(&self, api: ApiKey);

    /// An answer asked the client to stay quiet for `pause`, which is not zero.
    fn on_throttle(&self, api: ApiKey, pause: Duration);
}
