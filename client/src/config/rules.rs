//! Checks that settings of every kind share.

use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};

/// Kafka's fields hold milliseconds in 32 bits, and no timer needs more.
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(i32::MAX as u64);

pub(super) fn require(condition: bool, rule: impl Into<String>) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::new(ErrorKind::Setting, rule)) }
}

pub(super) fn require_waits(waits: &[(&str, Duration)]) -> Result<()> {
    waits.iter().try_for_each(|(name, wait)| {
        let sane = (Duration::from_millis(1)..=LONGEST_WAIT).contains(wait);
        require(sane, format!("{name} must be from 1 ms to 24 days"))
    })
}

pub(super) fn require_sizes(sizes: &[(&str, usize)]) -> Result<()> {
    sizes.iter().try_for_each(|(name, size)| {
        require(
            (1..=i32::MAX as usize).contains(size),
            format!("{name} must be from 1 to {}", i32::MAX),
        )
    })
}
