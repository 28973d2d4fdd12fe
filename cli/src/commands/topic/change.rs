//! `topic create`, `topic alter` and `topic delete`.

use anyhow::Context;
use clap::value_parser;
use klamm::admin::{ConfigChange, NewTopic, PerName};
use klamm::{ErrorCode, ErrorKind};
use serde::Serialize;

use super::loss::{self, Edit};
use crate::confirmation::Confirmation;
use crate::exit::{Outcome, tell_errors};
use crate::global::Global;
use crate::output::Layout;
use crate::properties;
use crate::selection::Selection;

const CHANGES: Layout = Layout { name: "topics", columns: &["topic", "result"], details: &[] };

#[derive(Debug, clap::Args)]
pub(crate) struct Create {
    /// Their names
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// How many partitions each has [default: the cluster's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many brokers hold each partition [default: the cluster's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// Give it a setting, such as retention.ms=86400000
    #[arg(long, value_name = "KEY=VALUE")]
    config: Vec<String>,
    /// Leave a topic that exists as it is, and do not fail
    #[arg(long)]
    if_not_exists: bool,
}

impl Create {
    pub(super) async fn run(self, global: &Global) -> anyhow::Result<Outcome> {
        let configs = properties::gather(None, "--config", &self.config)?;
        let topics = self.names.iter().map(|name| {
            let topic = self.partitions.into_iter().fold(NewTopic::new(name), NewTopic::partitions);
            let topic =
                self.replication_factor.into_iter().fold(topic, NewTopic::replication_factor);
            configs.iter().fold(topic, |topic, (key, value)| topic.config(key, value))
        });
        let results = global.connect().await?.admin().create_topics(topics).await;
        let results = results.into_iter().map(|(topic, result)| match result {
            Err(error)
                if self.if_not_exists && error.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS) =>
            {
                Ok(Change { topic, result: "exists" })
            }
            result => result.map(|()| Change { topic, result: "created" }),
        });
        report(global, results)
    }
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct Alter {
    /// Its name
    name: String,
    /// Grow it to this many partitions, after which keys map to other partitions than before
    #[arg(long, value_name = "N", group = "change", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Give it a setting
    #[arg(long, value_name = "KEY=VALUE", group = "change")]
    config: Vec<String>,
    /// Return a setting to the cluster's default
    #[arg(long, value_name = "KEY", group = "change")]
    delete_config: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Alter {
    pub(super) async fn run(self, global: &Global) -> anyhow::Result<Outcome> {
        let configs = properties::gather(None, "--config", &self.config)?;
        let sets = configs.iter().map(|(key, value)| (key.as_str(), Some(value.as_str())));
        let resets = self.delete_config.iter().map(|key| (key.as_str(), None));
        let edits: Vec<Edit<'_>> = sets.chain(resets).collect();

        // Growth cannot be undone, so it comes after the settings, which may be refused. A wish to
        // shrink comes before them, to be refused while nothing has changed.
        let admin = global.connect().await?.admin();
        let topic = admin.describe_topic(&self.name).await?;
        let present = topic.partitions.len();
        if let Some(count) = self.partitions.filter(|count| (*count as usize) < present) {
            admin.grow_topic(&self.name, count).await?;
        }
        if loss::tell_of_edits(&admin, &topic, &edits).await {
            self.confirmation.require()?;
        }
        let configured = !edits.is_empty();
        if configured {
            let changes = edits.iter().map(|&(key, value)| match value {
                Some(value) => ConfigChange::set(key, value),
                None => ConfigChange::reset(key),
            });
            admin.configure_topic(&self.name, changes).await?;
        }
        if let Some(count) = self.partitions {
            let grown = admin.grow_topic(&self.name, count).await;
            if configured { grown.context("only its settings were changed")? } else { grown? }
        }
        report(global, [Ok(Change { topic: self.name, result: "altered" })])
    }
}

#[derive(Debug, clap::Args)]
#[command(mut_arg("names", |names| names.required(true)))]
pub(crate) struct Delete {
    #[command(flatten)]
    topics: Selection,
    /// Pass over a topic that does not exist, and do not fail
    #[arg(long)]
    if_exists: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Delete {
    pub(super) async fn run(self, global: &Global) -> anyhow::Result<Outcome> {
        let admin = global.connect().await?.admin();
        let names = super::selected(&admin, &self.topics.allow_none(self.if_exists)).await?;
        let (mut doomed, mut results) = (Vec::new(), PerName::new());
        for (name, topic) in admin.describe_topics(names).await {
            match topic {
                // The library says why an internal topic stays.
                Ok(topic) if topic.internal => results.extend(admin.delete_topics([name]).await),
                Ok(topic) => doomed.push(topic),
                Err(error) => drop(results.insert(name, Err(error))),
            }
        }
        if !doomed.is_empty() {
            loss::tell_of_deletion(&admin, &doomed).await;
            self.confirmation.require()?;
            results.extend(admin.delete_topics(doomed.iter().map(|topic| &topic.name)).await);
        }
        let results = results.into_iter().map(|(topic, result)| match result {
            Err(error) if self.if_exists && error.kind() == ErrorKind::UnknownTopic => {
                Ok(Change { topic, result: "absent" })
            }
            result => result.map(|()| Change { topic, result: "deleted" }),
        });
        report(global, results)
    }
}

#[derive(Serialize)]
struct Change {
    topic: String,
    result: &'static str,
}

fn report(
    global: &Global,
    results: impl IntoIterator<Item = klamm::Result<Change>>,
) -> anyhow::Result<Outcome> {
    let (changes, failed) = tell_errors(results);
    if !changes.is_empty() {
        global.output.print(&CHANGES, &changes)?;
    }
    Ok(Outcome::of_changes(failed))
}
