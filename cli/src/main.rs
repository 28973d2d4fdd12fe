//! The `klamm` command: it parses, calls the libraries and prints.
//!
//! Data goes to standard output, and all else to standard error.

mod arguments;
mod commands;
mod confirmation;
mod exit;
mod global;
mod output;
mod position;
mod properties;
mod record;
mod selection;
mod signals;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use exit::Outcome;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// What is logged unless `KLAMM_LOG` says otherwise.
const DEFAULT_LOG: &str = "klamm=warn,klamm_broker=info";
/// One for the connections and one for compression. More would only take turns.
const CLIENT_THREADS: usize = 2;

fn main() -> ExitCode {
    exit::conclude(run(Arguments::from_command_line()))
}

fn run(Arguments { global, command }: Arguments) -> anyhow::Result<Outcome> {
    start_logging()?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if !matches!(command, Command::Broker(_)) {
        runtime.worker_threads(CLIENT_THREADS);
    }
    // Commands run on this thread, so one that waits for a slow pipe holds up no heartbeat.
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Topic(command) => command.run(&global).await,
            Command::Group(command) => command.run(&global).await,
            Command::Lag(command) => command.run(&global).await,
            Command::Produce(command) => command.run(&global).await,
            Command::Consume(command) => command.run(&global).await,
            Command::Broker(command) => command.run(&global).await,
        }
    });
    // A read of standard input may never return.
    runtime.shutdown_background();
    outcome
}

fn start_logging() -> anyhow::Result<()> {
    let wanted = std::env::var("KLAMM_LOG").unwrap_or_else(|_| DEFAULT_LOG.to_owned());
    let targets: Targets =
        wanted.parse().map_err(|error| exit::usage(format!("cannot read KLAMM_LOG: {error}")))?;
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(log).with(targets).init();
    Ok(())
}
