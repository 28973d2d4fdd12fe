//! Pauses between attempts: doubling, capped, and jittered so that clients don't retry in step.

use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::Environment;
use klamm_protocol::environment::Random;
use tokio::time::Instant;

#[derive(Debug, Clone)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
    random: Arc<dyn Random>,
}

impl Backoff {
    pub(crate) fn new(first: Duration, longest: Duration, environment: &Environment) -> Self {
        const HOUR: Duration = Duration::from_secs(3600);
        let first = first.clamp(Duration::from_millis(1), HOUR);
        let longest = longest.clamp(first, HOUR);
        Self { first, longest, failures: 0, random: environment.random.clone() }
    }

    /// The pause after one more failure, give or take a fifth.
    pub(crate) fn next_pause(&mut self) -> Duration {
        let pause = self.first.saturating_mul(2u32.saturating_pow(self.failures)).min(self.longest);
        self.failures = self.failures.saturating_add(1);
        pause * (800 + self.random.below(401) as u32) / 1000
    }

    pub(crate) fn reset(&mut self) {
        self.failures = 0;
    }

    /// Pauses, and tells whether there is time for another attempt. The last one is at `deadline`.
    pub(crate) async fn sleep_before(&mut self, deadline: Instant) -> bool {
        let now = Instant::now();
        if now < deadline {
            tokio::time::sleep_until(deadline.min(now + self.next_pause())).await;
        }
        now < deadline
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_cap_with_jitter() {
        let millis = Duration::from_millis;
        let mut backoff = Backoff::new(millis(100), millis(500), &Environment::default());
        for expected in [100, 200, 400, 500, 500] {
            let pause = backoff.next_pause();
            assert!((millis(expected * 4 / 5)..=millis(expected * 6 / 5)).contains(&pause));
        }
        let later: std::collections::BTreeSet<_> = (0..100).map(|_| backoff.next_pause()).collect();
        assert!(later.len() > 1);
    }
}
