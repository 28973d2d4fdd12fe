//! Running another program for its output.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The path of one of the repository's scripts. `bench/run` says where the repository is.
pub(crate) fn script(path: &str) -> Result<PathBuf> {
    let root = std::env::var_os("KLAMM_ROOT").context("the driver is started by bench/run")?;
    Ok(Path::new(&root).join(path))
}

/// Returns the command's standard output. If it fails, the error holds all that it printed.
pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} ended with {}\n{text}{errors}", output.status);
    Ok(text)
}
