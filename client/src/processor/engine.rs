//! The loop of an at-least-once processor: it feeds the scheduler, runs its jobs, and drains
//! partitions before they go.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::job::Signals;
use super::scheduler::{Appetite, Job, Limits, Scheduler, Tenure};
use super::shutdown::Shutdown;
use crate::consumer::{Consumer, Notice, Notices, RawRecord};
use crate::error::{Error, Result};
use crate::group::Handover;
use crate::topic::TopicPartition;

/// The most records taken in one go, between looks at the jobs.
const INTAKE: usize = 256;

pub(super) struct Engine {
    consumer: Consumer,
    notices: Notices,
    scheduler: Scheduler,
    signals: BTreeMap<Tenure, Signals>,
    shutdown: Shutdown,
    drain_timeout: Duration,
    drain: Option<Drain>,
    /// How the run ends, once it is ending.
    outcome: Option<Result<()>>,
}

/// Jobs of partitions that are going.
struct Drain {
    signals: Vec<Signals>,
    /// `None` once they have been cancelled.
    deadline: Option<Instant>,
    /// The rebalance goes on when these are dropped.
    notices: Vec<Notice>,
}

impl Engine {
    pub(super) fn new(
        consumer: Consumer,
        notices: Notices,
        limits: Limits,
        shutdown: Shutdown,
        drain_timeout: Duration,
    ) -> Self {
        Self {
            consumer,
            notices,
            scheduler: Scheduler::new(limits),
            signals: BTreeMap::new(),
            shutdown,
            drain_timeout,
            drain: None,
            outcome: None,
        }
    }

    /// Runs a job made by `launch` for each lane's records, until the shutdown or a failure.
    pub(super) async fn run<F>(
        mut self,
        launch: impl Fn(Vec<RawRecord>, CancellationToken) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let mut jobs = FuturesUnordered::new();
        loop {
            while let Some(Job { records, receipt }) = self.scheduler.next_job() {
                let Signals { stop, cancel } = self.signals[&receipt.tenure()].clone();
                jobs.push(
                    cancel
                        .run_until_cancelled_owned(launch(records, stop))
                        .map(|outcome| (receipt, outcome)),
                );
            }
            self.drain.take_if(|_| !self.scheduler.is_draining());
            if jobs.is_empty()
                && let Some(outcome) = self.outcome.take()
            {
                drop(self.notices);
                return outcome.and(self.consumer.close().await);
            }
            let wants_more = self.outcome.is_none() && self.regulate();
            let deadline = self.drain.as_ref().and_then(|drain| drain.deadline);
            tokio::select! {
                biased;
                () = &mut self.shutdown, if self.outcome.is_none() => self.end(Ok(())),
                Some(notice) = self.notices.recv() => self.on_notice(notice),
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => self.cancel_drain(),
                Some(first) = jobs.next() => {
                    let others = std::iter::from_fn(|| jobs.next().now_or_never().flatten());
                    for (receipt, outcome) in [first].into_iter().chain(others) {
                        self.scheduler.finish(receipt);
                        outcome.and_then(Result::err).into_iter().for_each(|error| self.end(Err(error)));
                    }
                }
                record = next_record(&mut self.consumer, wants_more) => self.take_in(record),
            }
        }
    }

    fn regulate(&mut self) -> bool {
        let Appetite { wants_more, pause, resume } = self.scheduler.appetite();
        // These fail only for a partition that has just gone, of which a notice is on its way.
        pause.chunks(1).for_each(|partition| _ = self.consumer.pause(partition));
        resume.chunks(1).for_each(|partition| _ = self.consumer.resume(partition));
        wants_more
    }

    fn take_in(&mut self, first: Result<RawRecord>) {
        let mut next = first.map(Some);
        for taken in 1.. {
            match next {
                Ok(Some(record)) => self.scheduler.push(record),
                Ok(None) => return,
                Err(error) => return tolerate(error).unwrap_or_else(|error| self.end(Err(error))),
            }
            // One run may hold large records, so the bound is checked for each.
            next = if taken < INTAKE && self.scheduler.has_room() {
                self.consumer.try_recv_owned()
            } else {
                Ok(None)
            };
        }
    }

    fn on_notice(&mut self, notice: Notice) {
        match notice.handover {
            Handover::Assigned if self.outcome.is_some() => {}
            Handover::Assigned => {
                let tenures = notice
                    .partitions
                    .iter()
                    .map(|partition| self.scheduler.assign(partition.clone()));
                self.signals.extend(tenures.map(|tenure| (tenure, Signals::default())));
            }
            Handover::Revoked | Handover::Lost => {
                let is_lost = notice.handover == Handover::Lost;
                self.withdraw(&notice.partitions).notices.push(notice);
                if is_lost {
                    self.cancel_drain();
                }
            }
        }
    }

    /// Stops dispatch for good. The first failure is the run's, even during a shutdown.
    fn end(&mut self, outcome: Result<()>) {
        self.outcome = Some(self.outcome.take().unwrap_or(Ok(())).and(outcome));
        self.withdraw(&self.scheduler.partitions());
    }

    fn withdraw(&mut self, partitions: &[TopicPartition]) -> &mut Drain {
        let deadline = Instant::now().checked_add(self.drain_timeout);
        let drain = self.drain.get_or_insert_with(|| Drain {
            signals: Vec::new(),
            deadline,
            notices: Vec::new(),
        });
        drain.deadline = drain.deadline.or(deadline);
        for signals in self
            .scheduler
            .withdraw(partitions)
            .iter()
            .filter_map(|tenure| self.signals.remove(tenure))
        {
            signals.stop.cancel();
            drain.signals.push(signals);
        }
        drain
    }

    fn cancel_drain(&mut self) {
        if let Some(drain) = &mut self.drain {
            drain.signals.drain(..).for_each(|signals| signals.cancel.cancel());
            drain.deadline = None;
        }
    }
}

async fn next_record(consumer: &mut Consumer, is_wanted: bool) -> Result<RawRecord> {
    if is_wanted { consumer.recv_owned().await } else { match consumer.rest().await {} }
}

/// Lets a processor outlast an outage, which its consumer keeps retrying.
pub(super) fn tolerate(error: Error) -> Result<()> {
    if !error.is_retriable() {
        return Err(error);
    }
    tracing::warn!(%error, "the processor is waiting for the cluster");
    Ok(())
}
