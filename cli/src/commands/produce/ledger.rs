//! Keeps account of which lines are stored, and which are not and why.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use klamm::producer::Delivery;

use crate::exit::tell;

/// Enough to keep every request full. The producer's buffer bounds the records' own bytes.
const MOST_UNSETTLED: usize = 1 << 18;

#[derive(Debug, Default)]
pub(super) struct Ledger {
    unsettled: VecDeque<(u64, Delivery)>,
    stored: u64,
    /// Runs of lines that failed alike. Reading stops at the first, which bounds them.
    failures: Vec<(RangeInclusive<u64>, klamm::Error)>,
}

impl Ledger {
    #[inline]
    pub(super) fn add(&mut self, line: u64, delivery: Delivery) {
        self.unsettled.push_back((line, delivery));
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.unsettled.len() >= MOST_UNSETTLED
    }

    pub(super) fn stored(&self) -> u64 {
        self.stored
    }

    pub(super) fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Settles lines for as long as they succeed, and so returns only once one has failed.
    pub(super) async fn failure(&mut self) {
        while !self.has_failures() {
            if !self.settle_oldest().await {
                std::future::pending().await
            }
        }
    }

    /// Waits for the oldest line's outcome, if there is such a line. Cancelling this loses nothing.
    #[inline]
    pub(super) async fn settle_oldest(&mut self) -> bool {
        let Some((line, delivery)) = self.unsettled.front_mut() else { return false };
        let line = *line;
        match delivery.await {
            Ok(_) => self.stored += 1,
            Err(error) => self.add_failure(line, error),
        }
        self.unsettled.pop_front();
        true
    }

    pub(super) fn tell_failures(&self) {
        for (lines, error) in &self.failures {
            let fate = if error.may_be_stored() { "may not be stored" } else { "not stored" };
            match lines.clone().into_inner() {
                (first, last) if first == last => {
                    tell(format_args!("line {first} {fate}: {error}"))
                }
                (first, last) => tell(format_args!("lines {first} to {last} {fate}: {error}")),
            }
        }
    }

    #[cold]
    fn add_failure(&mut self, line: u64, error: klamm::Error) {
        let nature = |error: &klamm::Error| (error.kind(), error.code(), error.may_be_stored());
        match self.failures.last_mut() {
            Some((lines, last)) if lines.end() + 1 == line && nature(last) == nature(&error) => {
                *lines = *lines.start()..=line;
            }
            _ => self.failures.push((line..=line, error)),
        }
    }
}
