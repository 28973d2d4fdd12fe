//! What a process measures of itself.

use std::time::Duration;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{Outcome, Tally};

/// A contender's line of output.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    /// Time on the clock, as [`Pass`](crate::Pass) defines it.
    pub wall_ns: u64,
    /// User and system time of all threads, from the client's creation to the end of its close.
    pub cpu_ns: u64,
    /// The most memory that the process has had resident.
    pub peak_kib: u64,
    /// What a consumer read. A producer reports zeros.
    #[serde(flatten)]
    pub read: Tally,
}

impl Report {
    pub(crate) fn measure(pass: impl FnOnce() -> Result<Outcome>) -> Result<Self> {
        let before = cpu_time()?;
        let outcome = pass()?;
        let cpu = cpu_time()? - before;
        Ok(Self {
            wall_ns: outcome.wall.as_nanos().try_into()?,
            cpu_ns: cpu.as_nanos().try_into()?,
            peak_kib: peak_kib()?,
            read: outcome.read,
        })
    }
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// Unlike `getrusage`, this doesn't count what the parent had resident before `exec`.
fn peak_kib() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    Ok(kib.context("/proc/self/status has no VmHWM")?.parse()?)
}
