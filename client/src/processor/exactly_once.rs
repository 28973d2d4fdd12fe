//! The exactly-once form of a processor, with a handler.

use std::time::Duration;

use futures_util::FutureExt;
use klamm_protocol::ResponseError;

use super::Processor;
use super::handler::{self, HandlerError, HandlerResult};
use super::record::RecordOf;
use super::round::Round;
use super::session::Session;
use crate::codec::Deserializer;
use crate::error::{Error, ErrorKind, Result};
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
        mut self,
        handler: impl Fn(Vec<RecordOf<K, V>>, TransactionWriter) -> F,
    ) -> Result<()>
    where
        F: Future<Output = HandlerResult>,
    {
        let Processor { timeout, drain_timeout, .. } = self.processor;
        let shutdown = std::mem::take(&mut self.processor.shutdown).shared();
        self.processor.shutdown.add(shutdown.clone());
        let mut session = self.start().await?;
        let handling = async {
            while let Some((batch, round)) = session.next().await? {
                let writer = round.writer();
                let given = writer.clone();
                if let Err(failure) = handle(round, || handler(batch, given), timeout).await? {
                    session
                        .on_failure(
                            failure,
                            writer.doomed_by().filter(|doom| !is_about_an_output(doom)),
                        )
                        .await?;
                }
            }
            Ok(())
        };
        let outcome = tokio::select! {
            biased;
            outcome = handling => outcome,
            () = shutdown.then(|()| tokio::time::sleep(drain_timeout)) => Ok(()),
        };
        outcome.and(session.close().await)
    }

    /// Starts the same work as a plain loop, for a program with mutable state.
    pub async fn start(self) -> Result<Session<K, V>> {
        Box::pin(Session::start(self.processor)).await
    }
}

/// Runs the handler and commits, and gives the failure of either.
async fn handle<K, V, F>(
    round: Round<'_, K, V>,
    handler: impl FnOnce() -> F,
    timeout: Option<Duration>,
) -> Result<HandlerResult>
where
    K: Deserializer,
    V: Deserializer,
    F: Future<Output = HandlerResult>,
{
    let span = round.session.span();
    let outcome = tokio::select! {
        biased;
        outcome = span.around(handler::call(handler, timeout)) => outcome,
        () = round.session.overstay() => return Ok(Ok(())),
    };
    // A handler that fails because its transaction has, for a passing reason, is not at fault.
    if outcome.is_err() && !round.writer().doomed_by().is_some_and(|doom| doom.is_retriable()) {
        return Ok(outcome);
    }
    match round.commit().await {
        Err(error) if error.kind() == ErrorKind::Aborted => {
            Ok(Err(HandlerError { is_permanent: is_about_an_output(&error), cause: error.into() }))
        }
        committed => committed.map(|_| Ok(())),
    }
}

/// Whether a transaction was doomed by what its handler sent, rather than by the cluster.
fn is_about_an_output(doom: &Error) -> bool {
    use ResponseError::{InvalidRecord, InvalidTimestamp, MessageTooLarge, RecordListTooLarge};
    matches!(
        doom.response_error(),
        None | Some(InvalidRecord | InvalidTimestamp | MessageTooLarge | RecordListTooLarge)
    )
}
