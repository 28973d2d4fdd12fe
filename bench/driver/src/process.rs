//! Running another program for its output.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Returns the command's standard output. If it fails, the error holds all that it printed.
pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} ended with {}\n{text}{errors}", output.status);
    Ok(text)
}
