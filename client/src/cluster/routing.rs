//! Gets a request to a broker that can answer it, and tries again while that may help.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use klamm_protocol::Address;
use klamm_protocol::connection::Connection;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Cluster, Lookup, NodeId, Route};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// How long a silent broker keeps a lookup to itself before the next one is asked too.
const HEDGE_AFTER: Duration = Duration::from_secs(1);

/// A result for each partition.
pub(crate) type PerPartition<T> = BTreeMap<TopicPartition, Result<T>>;

impl Cluster {
    /// Runs `attempt` until it succeeds, fails for good, or the API timeout passes.
    pub(crate) async fn retry<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let limit = self.settings().cluster.api_timeout;
        let deadline = Instant::now() + limit;
        let mut backoff = self.backoff();
        let mut last = no_answer();
        while let Ok(outcome) = timeout_at(deadline, attempt()).await {
            match outcome {
                Err(error) if error.is_retriable() => last = error,
                outcome => return outcome,
            }
            if !backoff.sleep_before(deadline).await {
                break;
            }
        }
        Err(last.gave_up(limit))
    }

    /// Puts a question that changes nothing to one broker after another, until one answers. When
    /// every known broker fails, that includes the bootstrap servers again.
    pub(crate) async fn ask_any<T, F>(&self, ask: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempt = |address: Address| {
            let ask = &ask;
            async move { Ok((ask(self.connections().to(&address).await?).await?, address)) }
        };
        let mut candidates = self.candidates().into_iter();
        let mut attempts = FuturesUnordered::new();
        let mut failures: Vec<Error> = Vec::new();
        loop {
            attempts.extend(candidates.next().map(attempt));
            match timeout(HEDGE_AFTER, attempts.next()).await {
                Ok(Some(Ok((answer, address)))) => {
                    *self.0.favourite.lock() = Some(address);
                    return Ok(answer);
                }
                Ok(Some(Err(error))) => failures.push(error),
                Ok(None) => return Err(all_failed(failures)),
                Err(_silence) => {}
            }
        }
    }

    fn candidates(&self) -> Vec<Address> {
        let mut brokers: Vec<_> = self.metadata().brokers.values().cloned().collect();
        let first = self.environment().random.below(brokers.len());
        brokers.rotate_left(first);
        let favourite = self.0.favourite.lock().clone();
        let bootstrap = self.settings().cluster.bootstrap.iter().cloned();
        let mut seen = BTreeSet::new();
        let all = favourite.into_iter().chain(brokers).chain(bootstrap);
        all.filter(|address| seen.insert(address.clone())).collect()
    }

    /// Calls each leader once with all of its `partitions`, side by side. Those that fail in a way
    /// that may pass are routed and tried again, for up to `limit`.
    pub(crate) async fn ask_leaders<T, F>(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        limit: Duration,
        ask: impl Fn(Connection, Vec<(TopicPartition, Route)>) -> F,
    ) -> PerPartition<T>
    where
        F: Future<Output = Result<PerPartition<T>>>,
    {
        let deadline = Instant::now() + limit;
        let mut results: PerPartition<T> =
            partitions.into_iter().map(|p| (p, Err(no_answer()))).collect();
        let mut backoff = self.backoff();
        let mut may_use_cache = true;
        loop {
            let leaders = self.route_unanswered(&mut results, may_use_cache, deadline).await;
            let calls = leaders.into_iter().map(|(node, routes)| {
                let asked: Vec<_> = routes.iter().map(|(partition, _)| partition.clone()).collect();
                let call = async { ask(self.connection(routes[0].1.leader).await?, routes).await };
                async move { (node, asked, timeout_at(deadline, call).await) }
            });
            for (node, asked, answer) in join_all(calls).await {
                let Ok(mut answer) = answer else { continue };
                for partition in asked {
                    let result = match &mut answer {
                        Ok(answers) => {
                            answers.remove(&partition).unwrap_or_else(|| Err(left_out(node)))
                        }
                        Err(error) => Err(error.clone()),
                    };
                    results.insert(partition, result);
                }
            }
            if !results.values().any(may_pass) || !backoff.sleep_before(deadline).await {
                break;
            }
            may_use_cache = false;
        }
        for result in results.values_mut().filter(|result| may_pass(result)) {
            *result =
                std::mem::replace(result, Err(no_answer())).map_err(|last| last.gave_up(limit));
        }
        results
    }

    /// Groups the partitions that still lack an answer by leader, and notes why others have none.
    async fn route_unanswered<T>(
        &self,
        results: &mut PerPartition<T>,
        may_use_cache: bool,
        deadline: Instant,
    ) -> BTreeMap<NodeId, Vec<(TopicPartition, Route)>> {
        let cached = self.metadata();
        let unanswered = results.iter().filter(|(_, result)| may_pass(result)).map(|(p, _)| p);
        let stale =
            unanswered.filter(|partition| !may_use_cache || cached.route(partition).is_err());
        let stale: BTreeSet<_> = stale.map(|partition| partition.topic.clone()).collect();
        let refreshed = if stale.is_empty() {
            Ok(BTreeMap::new())
        } else {
            let lookup = Lookup::Existing(stale.into_iter().collect());
            let Ok(refreshed) = timeout_at(deadline, self.refresh(&lookup)).await else {
                return BTreeMap::new();
            };
            refreshed
        };

        let mut leaders = BTreeMap::<_, Vec<_>>::new();
        for (partition, result) in results.iter_mut().filter(|(_, result)| may_pass(result)) {
            let route = match refreshed.as_ref().map(|topics| topics.get(&partition.topic)) {
                Ok(Some(Ok(topic))) => topic.route(partition.partition),
                Ok(None) => cached.route(partition),
                Ok(Some(Err(error))) | Err(error) => Err(error.clone()),
            };
            match route {
                Ok(route) => {
                    leaders.entry(route.leader).or_default().push((partition.clone(), route))
                }
                Err(error) => *result = Err(error),
            }
        }
        leaders
    }
}

fn may_pass<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(Error::is_retriable)
}

fn no_answer() -> Error {
    Error::new(ErrorKind::TimedOut, "no broker answered")
}

fn left_out(node: NodeId) -> Error {
    Error::new(ErrorKind::Connection, format!("broker {node} left the partition out of its answer"))
}

/// One error that names the first few addresses and why each failed.
fn all_failed(failures: Vec<Error>) -> Error {
    let named = failures.into_iter().take(5).rev();
    named.reduce(|later, earlier| later.preceded_by(&earlier)).unwrap_or_else(no_answer)
}
