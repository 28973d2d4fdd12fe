//! Gets a request to a broker that can answer it, and tries again while that may help.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use klamm_protocol::Address;
use klamm_protocol::connection::Connection;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Cluster, Lookup, Route};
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
            self.0.meters.on_retry();
        }
        Err(last.gave_up(limit))
    }

    /// Puts a question that changes nothing to one broker after another, until one answers. When
    /// every known broker fails, that includes the bootstrap servers again.
    pub(crate) async fn ask_any<T, F>(&self, ask: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.ask_in_turn(self.candidates(), ask).await
    }

    /// Catches a broker that is reached at one address and advertises another that doesn't work,
    /// as in many a container, before every later request waits on that.
    pub(super) async fn reach_an_advertised_broker(&self) -> Result<()> {
        let metadata = self.metadata();
        let advertised = self
            .candidates()
            .into_iter()
            .filter(|address| metadata.brokers.values().any(|b| b == address));
        self.ask_in_turn(advertised.collect(), |_| async { Ok(()) }).await.map_err(|error| {
            error.context("the cluster answered, but no address that its brokers advertise works (see advertised.listeners)")
        })
    }

    async fn ask_in_turn<T, F>(
        &self,
        candidates: Vec<Address>,
        ask: impl Fn(Connection) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempt = |address: Address| {
            let ask = &ask;
            async move { Ok((ask(self.connections().to(&address).await?).await?, address)) }
        };
        let mut candidates = candidates.into_iter();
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

    /// Calls each leader once with all of its `partitions`, as [`ask_each`](Self::ask_each) does.
    pub(crate) async fn ask_leaders<T, F>(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        limit: Duration,
        ask: impl Fn(Connection, Vec<(TopicPartition, Route)>) -> F,
    ) -> PerPartition<T>
    where
        F: Future<Output = Result<PerPartition<T>>>,
    {
        let locate = |partitions, may_use_cache| self.locate_leaders(partitions, may_use_cache);
        self.ask_each(partitions.into_iter().collect(), limit, locate, ask).await
    }

    /// Has `locate` find the broker for each of `keys`, in their order, and calls each broker once
    /// with all of its keys, side by side. Those that fail in a way that may pass are located
    /// anew, this time not from a cache, and tried again for up to `limit`.
    pub(crate) async fn ask_each<K: Ord + Clone, R, T, L, F>(
        &self,
        keys: Vec<K>,
        limit: Duration,
        locate: impl Fn(Vec<K>, bool) -> L,
        ask: impl Fn(Connection, Vec<(K, R)>) -> F,
    ) -> BTreeMap<K, Result<T>>
    where
        L: Future<Output = Result<Vec<Result<(Address, R)>>>>,
        F: Future<Output = Result<BTreeMap<K, Result<T>>>>,
    {
        let deadline = Instant::now() + limit;
        let mut results: BTreeMap<_, _> = keys.into_iter().map(|k| (k, Err(no_answer()))).collect();
        let mut backoff = self.backoff();
        let mut may_use_cache = true;
        loop {
            let open = results.iter().filter(|(_, result)| may_pass(result));
            let open: Vec<_> = open.map(|(key, _)| key.clone()).collect();
            if open.is_empty() || !(may_use_cache || backoff.sleep_before(deadline).await) {
                break;
            }
            let located = timeout_at(deadline, locate(open.clone(), may_use_cache)).await;
            let Ok(located) = located else { break };
            let calls =
                by_broker(open, located, &mut results).into_iter().map(|(address, keys)| {
                    let asked: Vec<_> = keys.iter().map(|(key, _)| key.clone()).collect();
                    let ask = &ask;
                    async move {
                        let call =
                            async { ask(self.connections().to(&address).await?, keys).await };
                        let answer = timeout_at(deadline, call).await;
                        answer.map(|answer| answers_to(asked, answer, &address)).unwrap_or_default()
                    }
                });
            let answers = join_all(calls).await;
            results.extend(answers.into_iter().flatten());
            may_use_cache = false;
        }
        for result in results.values_mut().filter(|result| may_pass(result)) {
            *result =
                std::mem::replace(result, Err(no_answer())).map_err(|last| last.gave_up(limit));
        }
        results
    }

    async fn locate_leaders(
        &self,
        partitions: Vec<TopicPartition>,
        may_use_cache: bool,
    ) -> Result<Vec<Result<(Address, Route)>>> {
        let cached = self.metadata();
        let stale = partitions.iter().filter(|p| !may_use_cache || cached.route(p).is_err());
        let stale: BTreeSet<_> = stale.map(|partition| partition.topic.clone()).collect();
        let refreshed = if stale.is_empty() {
            Ok(BTreeMap::new())
        } else {
            self.refresh(&Lookup::Existing(stale.into_iter().collect())).await
        };
        let brokers = self.metadata();
        let located = partitions.iter().map(|partition| {
            let route = match refreshed.as_ref().map(|topics| topics.get(&partition.topic)) {
                Ok(Some(Ok(topic))) => topic.route(partition.partition),
                Ok(None) => cached.route(partition),
                Ok(Some(Err(error))) | Err(error) => Err(error.clone()),
            }?;
            Ok((brokers.address(route.leader)?, route))
        });
        Ok(located.collect())
    }
}

/// Groups `keys` by where they were `located`, and notes in `results` why others were not.
fn by_broker<K: Ord, R, T>(
    keys: Vec<K>,
    located: Result<Vec<Result<(Address, R)>>>,
    results: &mut BTreeMap<K, Result<T>>,
) -> BTreeMap<Address, Vec<(K, R)>> {
    let located = located.unwrap_or_else(|error| keys.iter().map(|_| Err(error.clone())).collect());
    let mut brokers = BTreeMap::<_, Vec<_>>::new();
    for (key, location) in keys.into_iter().zip(located) {
        match location {
            Ok((address, route)) => brokers.entry(address).or_default().push((key, route)),
            Err(error) => drop(results.insert(key, Err(error))),
        }
    }
    brokers
}

/// A result for each key that was `asked` about, and for no other.
fn answers_to<K: Ord, T>(
    asked: Vec<K>,
    mut answer: Result<BTreeMap<K, Result<T>>>,
    broker: &Address,
) -> Vec<(K, Result<T>)> {
    let mut take = |key: &K| match &mut answer {
        Ok(answers) => answers.remove(key).unwrap_or_else(|| Err(left_out(broker))),
        Err(error) => Err(error.clone()),
    };
    asked.into_iter().map(|key| (take(&key), key)).map(|(result, key)| (key, result)).collect()
}

fn may_pass<T>(result: &Result<T>) -> bool {
    result.as_ref().is_err_and(Error::is_retriable)
}

fn no_answer() -> Error {
    Error::new(ErrorKind::TimedOut, "no broker answered")
}

fn left_out(broker: &Address) -> Error {
    Error::new(ErrorKind::Connection, format!("{broker} left it out of its answer"))
}

/// One error that names the first few addresses and why each failed.
fn all_failed(failures: Vec<Error>) -> Error {
    let named = failures.into_iter().take(5).rev();
    named.reduce(|later, earlier| later.preceded_by(&earlier)).unwrap_or_else(no_answer)
}
