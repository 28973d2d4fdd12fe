//! Prints answers as tables, JSON or CSV. All three come from the same fields.

mod table;
mod text;

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Context;
use serde::Serialize;
pub(crate) use table::Layout;
pub(crate) use text::{inert_cell, printable, write_json_line};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

impl Format {
    /// Prints `items`. A reader that has gone away is no failure.
    pub(crate) fn print(self, layout: &Layout, items: &[impl Serialize]) -> anyhow::Result<()> {
        let mut bytes = Vec::new();
        match self {
            Self::Table => layout.write_tables(&mut bytes, &values(items)?)?,
            Self::Json => write_json_line(&mut bytes, &BTreeMap::from([(layout.name, items)]))?,
            Self::Csv => layout.write_csv(&mut bytes, &values(items)?)?,
        }
        deliver(&mut io::stdout(), &bytes).map(drop)
    }
}

/// Writes and flushes `bytes`, and tells whether the reader is still there.
pub(crate) fn deliver(output: &mut impl Write, bytes: &[u8]) -> anyhow::Result<bool> {
    match output.write_all(bytes).and_then(|()| output.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

/// Returns once standard output is a pipe that its reader has closed, so that a command with
/// nothing to write ends too.
pub(crate) async fn reader_gone() {
    if !klamm::Environment::default().run_blocking(wait_for_hangup).await {
        std::future::pending().await
    }
}

/// False if the system cannot tell.
#[cfg(unix)]
fn wait_for_hangup() -> bool {
    use rustix::event::{PollFd, PollFlags, poll};
    let output = io::stdout();
    let mut watched = [PollFd::new(&output, PollFlags::empty())];
    rustix::io::retry_on_intr(|| poll(&mut watched, None)).is_ok()
        && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

#[cfg(not(unix))]
fn wait_for_hangup() -> bool {
    false
}

fn values(items: &[impl Serialize]) -> serde_json::Result<Vec<serde_json::Value>> {
    items.iter().map(serde_json::to_value).collect()
}
