//! `klamm topic`.

mod change;
mod loss;
mod show;

use klamm::admin::Admin;

use crate::exit::Outcome;
use crate::global::Global;
use crate::selection::Selection;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List topics
    List(show::List),
    /// Show the partitions and settings of the named topics, or of all
    Describe(show::Describe),
    /// Create topics, and wait until they are usable
    Create(change::Create),
    /// Add partitions to a topic, or change its settings
    Alter(change::Alter),
    /// Delete topics with all their records
    Delete(change::Delete),
}

impl Command {
    pub(crate) async fn run(self, global: &Global) -> anyhow::Result<Outcome> {
        match self {
            Self::List(command) => command.run(global).await,
            Self::Describe(command) => command.run(global).await,
            Self::Create(command) => command.run(global).await,
            Self::Alter(command) => command.run(global).await,
            Self::Delete(command) => command.run(global).await,
        }
    }
}

/// The selected topics. An internal one has to be named in full.
async fn selected(admin: &Admin, selection: &Selection) -> anyhow::Result<Vec<String>> {
    if let Some(names) = selection.literal() {
        return Ok(names.to_vec());
    }
    let topics = admin.list_topics().await?.into_iter();
    selection.among(topics.filter(|topic| !topic.internal).map(|topic| topic.name))
}
