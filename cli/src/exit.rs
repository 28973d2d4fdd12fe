//! How a command ends: its exit code, and what it says on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use klamm::ErrorKind;

use crate::output::printable;

const USAGE: u8 = 2;

/// The end of a command that has already said all that it has to say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Fine = 0,
    Failed = 1,
    Incomplete = 4,
}

impl Outcome {
    /// Of a question about several things, of which some could not be answered.
    pub(crate) fn of_answers(answered: usize, failed: usize) -> Self {
        match (answered, failed) {
            (_, 0) => Self::Fine,
            (0, _) => Self::Failed,
            _ => Self::Incomplete,
        }
    }

    /// Of changes, of which none may fail.
    pub(crate) fn of_changes(failed: usize) -> Self {
        if failed == 0 { Self::Fine } else { Self::Failed }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// An error in how the command was called.
pub(crate) fn usage(message: impl Display) -> anyhow::Error {
    Usage(message.to_string()).into()
}

/// Says something on standard error, where a failure to write has no one left to tell.
pub(crate) fn tell(message: impl Display) {
    let _ = writeln!(io::stderr(), "klamm: {}", printable(message.to_string().as_bytes()));
}

/// Tells each error among `results`, and gives the rest with the number of errors.
pub(crate) fn tell_errors<T>(
    results: impl IntoIterator<Item = klamm::Result<T>>,
) -> (Vec<T>, usize) {
    let (mut values, mut errors) = (Vec::new(), 0);
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(error) => {
                tell(error);
                errors += 1;
            }
        }
    }
    (values, errors)
}

pub(crate) fn conclude(result: anyhow::Result<Outcome>) -> ExitCode {
    let error = match result {
        Ok(outcome) => return ExitCode::from(outcome as u8),
        Err(error) => error,
    };
    tell(format_args!("{error:#}"));
    let is_setting = |error: &klamm::Error| error.kind() == ErrorKind::Setting;
    if error.is::<Usage>() || error.downcast_ref().is_some_and(is_setting) {
        ExitCode::from(USAGE)
    } else {
        ExitCode::from(Outcome::Failed as u8)
    }
}
