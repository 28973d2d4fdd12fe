//! How far the in-sync replicas have come. The high watermark is the lowest end that they hold,
//! and it never falls.

use std::collections::BTreeMap;

use klamm_protocol::messages::BrokerId;

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// The end that each in-sync replica is known to hold.
    held: BTreeMap<BrokerId, i64>,
    high_watermark: i64,
}

impl Progress {
    pub(super) fn high_watermark(&self) -> i64 {
        self.high_watermark
    }

    pub(super) fn in_sync(&self) -> usize {
        self.held.len()
    }

    /// Takes a new ISR. To be in it, a newcomer must hold the log up to the high watermark.
    pub(super) fn set_isr(&mut self, isr: &[BrokerId]) {
        let end_of = |replica| self.held.get(replica).copied().unwrap_or(self.high_watermark);
        self.held = isr.iter().map(|replica| (*replica, end_of(replica))).collect();
        self.advance();
    }

    /// Notes that `replica` holds the log up to `end`.
    pub(super) fn holds(&mut self, replica: BrokerId, end: i64) {
        self.held.entry(replica).and_modify(|held| *held = end);
        self.advance();
    }

    fn advance(&mut self) {
        let lowest = self.held.values().copied().min().unwrap_or(0);
        self.high_watermark = self.high_watermark.max(lowest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn high_watermark_is_the_lowest_end_in_the_isr_and_never_falls() {
        let [one, two, three] = [1, 2, 3].map(BrokerId);
        let mut progress = Progress::default();
        progress.set_isr(&[one, two]);
        for (replica, end) in [(one, 9), (two, 4), (three, 1)] {
            progress.holds(replica, end);
        }
        assert_eq!(progress.high_watermark(), 4);
        progress.set_isr(&[one]);
        assert_eq!(progress.high_watermark(), 9);
        progress.set_isr(&[one, two]);
        progress.holds(two, 5);
        assert_eq!(progress.high_watermark(), 9);
    }
}
