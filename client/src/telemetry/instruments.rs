//! What the `metrics` crate's handles lack: lazy labels with a bound, and gauges that add up.

use std::collections::BTreeMap;

use metrics::{Counter, Gauge, Histogram, Label, Unit};
use parking_lot::Mutex;

/// A program may make up topic names without end, and a recorder forgets no series.
const MAX_LABEL_VALUES: usize = 1000;

/// No topic can have this name.
const OVERFLOW: &str = "(other)";

#[derive(Debug, Clone, Copy)]
pub(super) struct Metric {
    pub(super) name: &'static str,
    pub(super) unit: Unit,
    pub(super) help: &'static str,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Labels(Vec<Label>);

/// A counter for each value of one label, registered when that value first comes.
#[derive(Debug)]
pub(super) struct Counters {
    metric: Metric,
    labels: Labels,
    key: &'static str,
    by_value: Mutex<BTreeMap<Box<str>, Counter>>,
}

/// One owner's share of a gauge. Owners with equal labels add up, and a dropped one counts no more.
#[derive(Debug)]
pub(crate) struct Level {
    gauge: Gauge,
    value: f64,
}

impl Metric {
    pub(super) fn counter(self, labels: &Labels) -> Counter {
        metrics::describe_counter!(self.name, self.unit, self.help);
        metrics::counter!(self.name, labels.0.clone())
    }

    pub(super) fn counters(self, labels: &Labels, key: &'static str) -> Counters {
        Counters { metric: self, labels: labels.clone(), key, by_value: Mutex::default() }
    }

    pub(super) fn histogram(self, labels: &Labels) -> Histogram {
        metrics::describe_histogram!(self.name, self.unit, self.help);
        metrics::histogram!(self.name, labels.0.clone())
    }

    pub(super) fn level(self, labels: &Labels) -> Level {
        metrics::describe_gauge!(self.name, self.unit, self.help);
        Level { gauge: metrics::gauge!(self.name, labels.0.clone()), value: 0.0 }
    }
}

impl Labels {
    pub(super) fn of_client(client_id: &str) -> Self {
        Self::default().with("client_id", client_id)
    }

    pub(super) fn with(&self, key: &'static str, value: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([Label::new(key, value.to_string())]).collect())
    }
}

impl Counters {
    pub(super) fn add(&self, value: &str, amount: usize) {
        let mut by_value = self.by_value.lock();
        if let Some(counter) = by_value.get(value) {
            return counter.increment(amount as u64);
        }
        let value = if by_value.len() < MAX_LABEL_VALUES { value } else { OVERFLOW };
        let register = || self.metric.counter(&self.labels.with(self.key, value));
        by_value.entry(value.into()).or_insert_with(register).increment(amount as u64);
    }
}

impl Level {
    pub(crate) fn set(&mut self, value: f64) {
        let change = value - std::mem::replace(&mut self.value, value);
        if change != 0.0 {
            self.gauge.increment(change);
        }
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        self.set(0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_values_past_the_bound_share_one_series() {
        let metric = Metric { name: "test", unit: Unit::Count, help: "" };
        let counters = metric.counters(&Labels::default(), "topic");
        (0..2 * MAX_LABEL_VALUES).for_each(|number| counters.add(&number.to_string(), 1));
        let by_value = counters.by_value.lock();
        assert_eq!(by_value.len(), MAX_LABEL_VALUES + 1);
        assert!(by_value.contains_key(OVERFLOW));
    }
}
