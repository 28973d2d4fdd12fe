//! Runs the handler over one job's records, with its retries and dead letters.

use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::Environment;
use tokio_util::sync::CancellationToken;

use super::dead_letter::{Cause, DeadLetters};
use super::handler::{self, Attempts, HandlerResult, Retry};
use super::record::{self, RecordOf};
use crate::codec::Deserializer;
use crate::consumer::RawRecord;
use crate::error::Result;
use crate::producer::Producer;
use crate::telemetry::ProcessorMeters;
use crate::telemetry::spans::{ProcessSpan, Tracer};
use crate::topic::Topic;

/// How a partition's jobs are told that it is going.
#[derive(Debug, Clone, Default)]
pub(super) struct Signals {
    /// Start no further attempt.
    pub(super) stop: CancellationToken,
    /// Drop the attempt under way.
    pub(super) cancel: CancellationToken,
}

/// What every job of a processor shares.
pub(super) struct Worker<K, V, H> {
    pub(super) topic: Topic<K, V>,
    pub(super) handler: H,
    pub(super) retry: Retry,
    pub(super) timeout: Option<Duration>,
    pub(super) dead_letters: Option<(DeadLetters, Producer)>,
    pub(super) environment: Environment,
    pub(super) meters: ProcessorMeters,
    pub(super) tracer: Option<Tracer>,
}

impl<K: Deserializer, V: Deserializer, H> Worker<K, V, H> {
    /// Handles the records one after another.
    pub(super) async fn each<F>(
        self: Arc<Self>,
        records: Vec<RawRecord>,
        stop: CancellationToken,
    ) -> Result<()>
    where
        H: Fn(RecordOf<K, V>) -> F,
        F: Future<Output = HandlerResult>,
    {
        let mut tally = self.meters.tally();
        for raw in records.into_iter().take_while(|_| !stop.is_cancelled()) {
            let mut attempts = Attempts::default();
            let cause = loop {
                let record = match record::decode(&raw, &self.topic, attempts.number()) {
                    Ok(record) => record,
                    Err(error) => break Some(Cause::Undecodable(error)),
                };
                let call = || (self.handler)(record);
                match self.attempt(std::slice::from_ref(&raw), call, &mut attempts, &stop).await {
                    Verdict::Again => {}
                    Verdict::Stopped => return Ok(()),
                    Verdict::Ended(cause) => break cause,
                }
            };
            tally.handled += u64::from(cause.is_none());
            self.conclude([raw], cause).await?;
        }
        Ok(())
    }

    /// Handles the records as one batch. One that won't decode ends a batch, and stands alone.
    pub(super) async fn together<F>(
        self: Arc<Self>,
        mut records: Vec<RawRecord>,
        stop: CancellationToken,
    ) -> Result<()>
    where
        H: Fn(Vec<RecordOf<K, V>>) -> F,
        F: Future<Output = HandlerResult>,
    {
        let mut attempts = Attempts::default();
        while !records.is_empty() && !stop.is_cancelled() {
            let (count, verdict) =
                match record::decode_run(&records, &self.topic, attempts.number()) {
                    Ok(batch) => (
                        batch.len(),
                        self.attempt(
                            &records[..batch.len()],
                            || (self.handler)(batch),
                            &mut attempts,
                            &stop,
                        )
                        .await,
                    ),
                    Err(error) => (1, Verdict::Ended(Some(Cause::Undecodable(error)))),
                };
            if let Verdict::Ended(cause) = verdict {
                if cause.is_none() {
                    self.meters.handled.increment(count as u64);
                }
                let rest = records.split_off(count);
                self.conclude(std::mem::replace(&mut records, rest), cause).await?;
                attempts = Attempts::default();
            }
        }
        Ok(())
    }

    async fn attempt<F: Future<Output = HandlerResult>>(
        &self,
        records: &[RawRecord],
        call: impl FnOnce() -> F,
        attempts: &mut Attempts,
        stop: &CancellationToken,
    ) -> Verdict {
        let span =
            ProcessSpan::start(self.tracer.as_ref(), records.iter().map(|raw| raw.view().origin()));
        let Err(error) = span.around(handler::call(call, self.timeout)).await else {
            return Verdict::Ended(None);
        };
        let Some(pause) = attempts.pause_after(&error, self.retry, &self.environment) else {
            return Verdict::Ended(Some(Cause::Handler { error, attempts: attempts.number() }));
        };
        self.meters.retried.increment(records.len() as u64);
        tracing::warn!(%error, ?pause, "a handler failed, and will be tried again");
        stop.run_until_cancelled(tokio::time::sleep(pause))
            .await
            .map_or(Verdict::Stopped, |()| Verdict::Again)
    }

    /// Finishes the records: at once if they were handled, or else once they are set aside.
    async fn conclude(
        &self,
        records: impl AsRef<[RawRecord]> + IntoIterator<Item = RawRecord>,
        cause: Option<Cause>,
    ) -> Result<()> {
        match (cause, &self.dead_letters) {
            (None, _) => {}
            (Some(cause), None) => {
                self.meters.failed.increment(records.as_ref().len() as u64);
                return Err(cause.into_error(&records.as_ref()[0]));
            }
            (Some(cause), Some((dead_letters, producer))) => {
                let sent = set_aside(producer, dead_letters, records.as_ref(), &cause).await;
                let outcome =
                    if sent.is_ok() { &self.meters.dead_lettered } else { &self.meters.failed };
                outcome.increment(records.as_ref().len() as u64);
                sent.map_err(|error| {
                    error.context(format_args!("cannot set {:?} aside", records.as_ref()[0]))
                })?;
            }
        }
        records.into_iter().for_each(RawRecord::done);
        Ok(())
    }
}

async fn set_aside(
    producer: &Producer,
    dead_letters: &DeadLetters,
    records: &[RawRecord],
    cause: &Cause,
) -> Result<()> {
    let mut deliveries = Vec::new();
    for record in records {
        deliveries.push(producer.submit(dead_letters.letter(record, cause)).await?);
    }
    futures_util::future::try_join_all(deliveries).await.map(drop)
}

enum Verdict {
    Again,
    /// The partition is going, so its next owner will try.
    Stopped,
    /// With why it failed, if it did.
    Ended(Option<Cause>),
}
