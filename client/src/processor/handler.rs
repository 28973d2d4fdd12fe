//! How a handler fails, and how often it is tried again.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use klamm_protocol::Environment;

use crate::cluster::Backoff;
use crate::error::BoxError;

/// What a handler returns.
pub type HandlerResult = Result<(), HandlerError>;

/// A handler's failure. `?` turns any error into one that may be retried.
pub struct HandlerError {
    pub(super) cause: BoxError,
    pub(super) is_permanent: bool,
}

impl HandlerError {
    /// A failure that another attempt would only repeat.
    pub fn permanent(cause: impl Into<BoxError>) -> Self {
        Self { cause: cause.into(), is_permanent: true }
    }

    /// Whether it was marked as [permanent](Self::permanent).
    pub fn is_permanent(&self) -> bool {
        self.is_permanent
    }
}

// This is why it is not a `std::error::Error` itself.
impl<E: Into<BoxError>> From<E> for HandlerError {
    fn from(cause: E) -> Self {
        Self { cause: cause.into(), is_permanent: false }
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl fmt::Debug for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", if self.is_permanent { "permanent: " } else { "" }, self.cause)
    }
}

/// How often a handler that has failed is tried again, and after what pauses. The default is never.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retry {
    retries: u32,
    first_pause: Duration,
    longest_pause: Duration,
}

impl Retry {
    /// Up to `retries` more attempts, after pauses that double from 100 ms up to 10 s.
    pub fn times(retries: u32) -> Self {
        Self {
            retries,
            first_pause: Duration::from_millis(100),
            longest_pause: Duration::from_secs(10),
        }
    }

    /// Until the handler succeeds or fails permanently.
    pub fn forever() -> Self {
        Self::times(u32::MAX)
    }

    /// With pauses that double from `first` up to `longest`, give or take a fifth.
    #[must_use]
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first_pause: first, longest_pause: longest, ..self }
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self::times(0)
    }
}

/// The attempts at one record or batch.
#[derive(Debug, Default)]
pub(super) struct Attempts {
    failures: u32,
    backoff: Option<Backoff>,
}

impl Attempts {
    /// The number of the next one, from 1.
    pub(super) fn number(&self) -> u32 {
        self.failures.saturating_add(1)
    }

    /// The pause before the next one, unless `failure` is final.
    pub(super) fn pause_after(
        &mut self,
        failure: &HandlerError,
        retry: Retry,
        environment: &Environment,
    ) -> Option<Duration> {
        if failure.is_permanent || self.failures >= retry.retries {
            return None;
        }
        self.failures += 1;
        Some(
            self.backoff
                .get_or_insert_with(|| {
                    Backoff::new(retry.first_pause, retry.longest_pause, environment)
                })
                .next_pause(),
        )
    }
}

/// Calls a handler, and takes its panic, or its running past `timeout`, as a failure.
pub(super) async fn call<F: Future<Output = HandlerResult>>(
    handler: impl FnOnce() -> F,
    timeout: Option<Duration>,
) -> HandlerResult {
    let guarded = AssertUnwindSafe(async { handler().await }).catch_unwind();
    let outcome = match timeout {
        Some(limit) => tokio::time::timeout(limit, guarded)
            .await
            .map_err(|_| format!("it took longer than {limit:?}"))?,
        None => guarded.await,
    };
    outcome.map_err(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        format!("it panicked: {}", message.unwrap_or("with no message"))
    })?
}
