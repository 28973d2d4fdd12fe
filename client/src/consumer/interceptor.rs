//! The program's hooks before a record is delivered and after a commit.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use klamm_protocol::records::Record;

use super::record::RecordRef;
use super::run::{Entry, Run, RunBatch};
use crate::cluster::CommittedOffset;
use crate::topic::TopicPartition;

/// Sees every record and commit of a consumer. Interceptors run in the order added.
pub trait ConsumerInterceptor: Send + Sync + 'static {
    /// Called on the caller's task before the record is delivered and decoded. It is called again
    /// if the record is fetched again, as after a seek, a pause or a rebalance.
    fn on_consume(&self, record: RecordRef<'_>) -> Verdict {
        let _ = record;
        Verdict::Deliver
    }

    /// Called when the coordinator has stored `offsets`, on the task that heartbeats, so be quick.
    fn on_commit(&self, offsets: &BTreeMap<TopicPartition, CommittedOffset>) {
        let _ = offsets;
    }
}

/// What becomes of an intercepted record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// It goes on as it is.
    Deliver,
    /// It is not delivered, and counts as finished.
    Skip,
    /// It goes on with this key and value, where `None` is null.
    Replace {
        /// The new key.
        key: Option<Vec<u8>>,
        /// The new value.
        value: Option<Vec<u8>>,
    },
}

#[derive(Clone, Default)]
pub(super) struct Interceptors(Vec<Arc<dyn ConsumerInterceptor>>);

impl Interceptors {
    pub(super) fn push(&mut self, interceptor: impl ConsumerInterceptor) {
        self.0.push(Arc::new(interceptor));
    }

    pub(super) fn on_consume(&self, run: Run) -> Arc<Run> {
        self.0
            .iter()
            .fold(Arc::new(run), |run, interceptor| Arc::new(intercept(&run, &**interceptor)))
    }

    pub(super) fn on_commit(&self, offsets: &BTreeMap<TopicPartition, CommittedOffset>) {
        for interceptor in &self.0 {
            crate::error::contain_panic(|| interceptor.on_commit(offsets));
        }
    }
}

fn intercept(run: &Arc<Run>, interceptor: &dyn ConsumerInterceptor) -> Run {
    let mut batches = run.batches.clone();
    let judged = run.entries.iter().enumerate().filter_map(|(index, entry)| {
        match interceptor.on_consume(RecordRef::new(run, index)) {
            Verdict::Deliver => Some(*entry),
            Verdict::Skip => None,
            Verdict::Replace { key, value } => {
                Some(replace(&mut batches, entry, key.as_deref(), value.as_deref()))
            }
        }
    });
    let entries: Vec<_> = judged.collect();
    let receipts = entries.iter().map(|entry| entry.offset(&batches)).collect();
    Run { partition: run.partition.clone(), batches, entries, receipts, ..**run }
}

/// Gives the changed record a batch of its own.
fn replace(
    batches: &mut Vec<RunBatch>,
    entry: &Entry,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
) -> Entry {
    let RunBatch { header, body } = &batches[entry.batch];
    let (batch, span) =
        RunBatch::of_one(*header, Record { key, value, ..entry.span.resolve(body) });
    batches.push(batch);
    Entry { span, batch: batches.len() - 1 }
}

impl fmt::Debug for Interceptors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} interceptors", self.0.len())
    }
}
