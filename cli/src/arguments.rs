//! The command line as it is typed.

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{broker, consume, group, lag, produce, topic};
use crate::global::Global;

const PROPERTY: &str = "property";

/// Work with the topics, records and groups of any Kafka cluster, or run a broker.
#[derive(Debug, Parser)]
#[command(name = "klamm", version)]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(crate) global: Global,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// List, describe, create, alter and delete topics
    #[command(subcommand)]
    Topic(topic::Command),
    /// List and describe groups
    #[command(subcommand)]
    Group(group::Command),
    /// Show how far groups are behind, worst first
    Lag(lag::Command),
    /// Store each line of standard input as a record
    Produce(produce::Command),
    /// Print a topic's records
    Consume(consume::Command),
    /// Run a broker
    #[command(subcommand)]
    Broker(broker::Command),
}

impl Arguments {
    /// Parses the process's arguments, or exits with help or a usage error.
    pub(crate) fn from_command_line() -> Self {
        let matches = with_properties(Self::command()).get_matches();
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let levels = std::iter::successors(Some(&matches), |level| Some(level.subcommand()?.1));
        let properties = levels.filter_map(|level| level.get_many::<String>(PROPERTY)).flatten();
        arguments.global.properties = properties.cloned().collect();
        arguments
    }
}

/// Gives every level its own `-X`. Of a global flag, clap keeps only the deepest level's values.
fn with_properties(command: clap::Command) -> clap::Command {
    let flag = Arg::new(PROPERTY)
        .short('X')
        .value_name("KEY=VALUE")
        .action(ArgAction::Append)
        .help("Set a client property, over those of --command-config")
        .help_heading(crate::global::HEADING);
    command.arg(flag).mut_subcommands(with_properties)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_do_not_clash() {
        with_properties(Arguments::command()).debug_assert();
    }
}
