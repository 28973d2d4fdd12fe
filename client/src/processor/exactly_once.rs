//! The exactly-once form of a processor, with a handler.

use std::time::Duration;

use super::Processor;
use super::handler::{self, HandlerError, HandlerResult};
use super::record::RecordOf;
use super::session::{Round, Session};
use crate::codec::Deserializer;
use crate::error::{ErrorKind, Result};
use crate::transaction::TransactionWriter;

/// A [`Processor`] whose outputs are stored exactly once for each record that it reads.
#[derive(Debug)]
#[must_use]
pub struct ExactlyOnce<K, V> {
    pub(super) processor: Processor<K, V>,
}

impl<K: Deserializer, V: Deserializer> ExactlyOnce<K, V> {
    /// Calls `handler` with each batch and a transaction, and commits what it has sent together
    /// with the batch's offsets. It runs until the shutdown, or a failure that it can't get past.
    ///
    /// After an abort the handler gets the same records again, so it should have no other effects.
    /// With a dead-letter topic, a batch that fails for good is taken again one record at a time,
    /// and only those that fail alone are set aside.
    pub async fn run<F>(
        self,
        handler: impl Fn(Vec<RecordOf<K, V>>, TransactionWriter) -> F,
    ) -> Result<()>
    where
        F: Future<Output = HandlerResult>,
    {
        let timeout = self.processor.timeout;
        let mut session = self.start().await?;
        let handling = async {
            while let Some((batch, round)) = session.next().await? {
                let writer = round.writer();
                if let Err(failure) = handle(round, || handler(batch, writer), timeout).await? {
                    session.on_failure(failure).await?;
                }
            }
            Ok(())
        };
        handling.await.and(session.close().await)
    }

    /// Starts the same work as a plain loop, for a program with mutable state.
    pub async fn start(self) -> Result<Session<K, V>> {
        Box::pin(Session::start(self.processor)).await
    }
}

/// Runs the handler and commits. The inner error is the batch's, and the outer one the run's.
async fn handle<K, V, F>(
    mut round: Round<'_, K, V>,
    handler: impl FnOnce() -> F,
    timeout: Option<Duration>,
) -> Result<HandlerResult>
where
    K: Deserializer,
    V: Deserializer,
    F: Future<Output = HandlerResult>,
{
    let span = round.span();
    let outcome = tokio::select! {
        biased;
        outcome = span.around(handler::call(handler, timeout)) => outcome,
        () = round.overstay() => return Ok(Ok(())),
    };
    // A handler that fails because its transaction has is not at fault.
    if outcome.is_err() && !round.writer().doomed_by().is_some_and(|doom| doom.is_retriable()) {
        return Ok(outcome);
    }
    match round.commit().await {
        Err(error) if error.kind() == ErrorKind::Aborted => Ok(Err(HandlerError::permanent(error))),
        committed => committed.map(|_| Ok(())),
    }
}
