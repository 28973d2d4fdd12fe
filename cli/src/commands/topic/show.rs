//! `topic list` and `topic describe`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use klamm::admin::{PartitionDescription, TopicDescription};
use serde::Serialize;

use crate::exit::{Outcome, tell, tell_errors};
use crate::global::Global;
use crate::output::Layout;
use crate::selection::Selection;

const LIST: Layout = Layout {
    name: "topics",
    columns: &["topic", "partitions", "replication_factor"],
    details: &[],
};

const DESCRIPTION: Layout = Layout {
    name: "topics",
    columns: &["topic", "id", "partitions", "replication_factor", "configs"],
    details: &[("partitions", &["partition", "leader", "replicas", "isr", "offline"])],
};

#[derive(Debug, clap::Args)]
pub(crate) struct List {
    /// List the cluster's internal topics too
    #[arg(long)]
    internal: bool,
}

impl List {
    pub(super) async fn run(self, global: &Global) -> anyhow::Result<Outcome> {
        let topics = global.connect().await?.admin().list_topics().await?.into_iter();
        let rows = topics.filter(|topic| self.internal || !topic.internal).map(|topic| Listed {
            topic: topic.name,
            partitions: topic.partitions,
            replication_factor: topic.replication_factor,
            internal: topic.internal,
        });
        global.output.print(&LIST, &rows.collect::<Vec<_>>())?;
        Ok(Outcome::Fine)
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Describe {
    #[command(flatten)]
    topics: Selection,
}

impl Describe {
    pub(super) async fn run(self, global: &Global) -> anyhow::Result<Outcome> {
        let admin = global.connect().await?.admin();
        let names = super::selected(&admin, &self.topics).await?;
        let (topics, mut failed) = tell_errors(admin.describe_topics(names).await.into_values());
        for topic in topics.iter().filter(|topic| topic.configs.is_none()) {
            tell(format_args!("the broker did not tell the settings of {:?}", topic.name));
            failed += 1;
        }
        let rows: Vec<_> = topics.into_iter().map(Described::from).collect();
        if !rows.is_empty() || failed == 0 {
            global.output.print(&DESCRIPTION, &rows)?;
        }
        Ok(Outcome::of_answers(rows.len(), failed))
    }
}

#[derive(Serialize)]
struct Listed {
    topic: String,
    partitions: Option<usize>,
    replication_factor: Option<usize>,
    internal: bool,
}

#[derive(Serialize)]
struct Described {
    topic: String,
    id: Option<String>,
    internal: bool,
    replication_factor: usize,
    configs: Option<BTreeMap<String, Option<String>>>,
    partitions: Vec<Partition>,
}

impl From<TopicDescription> for Described {
    fn from(topic: TopicDescription) -> Self {
        Self {
            replication_factor: topic.replication_factor(),
            topic: topic.name,
            id: topic.id.map(|id| BASE64_URL_SAFE_NO_PAD.encode(id)),
            internal: topic.internal,
            configs: topic.configs,
            partitions: topic.partitions.into_iter().map(Partition::from).collect(),
        }
    }
}

#[derive(Serialize)]
struct Partition {
    partition: i32,
    leader: Option<i32>,
    leader_epoch: Option<i32>,
    replicas: Vec<i32>,
    isr: Vec<i32>,
    offline: Vec<i32>,
}

impl From<PartitionDescription> for Partition {
    fn from(partition: PartitionDescription) -> Self {
        Self {
            partition: partition.partition,
            leader: partition.leader,
            leader_epoch: partition.leader_epoch,
            replicas: partition.replicas,
            isr: partition.in_sync_replicas,
            offline: partition.offline_replicas,
        }
    }
}
