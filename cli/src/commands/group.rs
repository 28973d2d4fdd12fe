//! `klamm group`.

use std::collections::BTreeMap;

use klamm::admin::{Admin, GroupDescription, MemberDescription};
use klamm::{CommittedOffset, TopicPartition};
use serde::Serialize;

use crate::exit::{Outcome, tell, tell_errors};
use crate::global::Global;
use crate::output::Layout;
use crate::selection::Selection;

const LIST: Layout =
    Layout { name: "groups", columns: &["group", "state", "type", "protocol"], details: &[] };

const DESCRIPTION: Layout = Layout {
    name: "groups",
    columns: &["group", "state", "type", "protocol", "assignor"],
    details: &[
        ("members", &["member_id", "instance_id", "client_id", "host", "assignment"]),
        ("offsets", &["topic", "partition", "committed"]),
    ],
};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List groups
    List,
    /// Show the members and committed offsets of the named groups, or of all
    Describe(Selection),
}

impl Command {
    pub(crate) async fn run(self, global: &Global) -> anyhow::Result<Outcome> {
        let admin = global.connect().await?.admin();
        match self {
            Self::List => list(global, &admin).await,
            Self::Describe(groups) => describe(global, &admin, &groups).await,
        }
    }
}

/// The selected groups, and whether a broker's silence may have hidden some.
pub(super) async fn selected(
    admin: &Admin,
    selection: &Selection,
) -> anyhow::Result<(Vec<String>, bool)> {
    if let Some(names) = selection.literal() {
        return Ok((names.to_vec(), false));
    }
    let list = admin.list_groups().await?;
    list.gaps.iter().for_each(tell);
    Ok((selection.among(list.groups.into_iter().map(|g| g.group))?, !list.gaps.is_empty()))
}

async fn list(global: &Global, admin: &Admin) -> anyhow::Result<Outcome> {
    let list = admin.list_groups().await?;
    list.gaps.iter().for_each(tell);
    let rows = list.groups.into_iter().map(|group| Listed {
        group: group.group,
        state: group.state.map(|state| state.to_string()),
        r#type: group.group_type,
        protocol: group.protocol_type,
    });
    global.output.print(&LIST, &rows.collect::<Vec<_>>())?;
    Ok(if list.gaps.is_empty() { Outcome::Fine } else { Outcome::Incomplete })
}

async fn describe(global: &Global, admin: &Admin, groups: &Selection) -> anyhow::Result<Outcome> {
    let (names, has_gaps) = selected(admin, groups).await?;
    let (groups, offsets) =
        tokio::join!(admin.describe_groups(&names), admin.committed_offsets_of(&names));
    let rows = groups.into_values().zip(offsets.into_values());
    let (rows, failed) =
        tell_errors(rows.map(|(group, offsets)| Ok(Described::new(group?, offsets?))));
    if !rows.is_empty() || failed == 0 {
        global.output.print(&DESCRIPTION, &rows)?;
    }
    Ok(if has_gaps { Outcome::Incomplete } else { Outcome::of_answers(rows.len(), failed) })
}

#[derive(Serialize)]
struct Listed {
    group: String,
    state: Option<String>,
    r#type: Option<String>,
    protocol: Option<String>,
}

#[derive(Serialize)]
struct Described {
    #[serde(flatten)]
    listed: Listed,
    assignor: Option<String>,
    members: Vec<Member>,
    offsets: Vec<Offset>,
}

impl Described {
    fn new(
        group: GroupDescription,
        offsets: impl IntoIterator<Item = (TopicPartition, CommittedOffset)>,
    ) -> Self {
        let offsets = offsets.into_iter().map(|(partition, commit)| Offset {
            topic: partition.topic.to_string(),
            partition: partition.partition,
            committed: commit.offset,
            metadata: commit.metadata,
        });
        Self {
            listed: Listed {
                group: group.group,
                state: Some(group.state.to_string()),
                r#type: Some(group.group_type),
                protocol: group.protocol_type,
            },
            assignor: group.assignor,
            members: group.members.into_iter().map(Member::from).collect(),
            offsets: offsets.collect(),
        }
    }
}

#[derive(Serialize)]
struct Member {
    member_id: String,
    instance_id: Option<String>,
    client_id: String,
    host: String,
    /// The partitions' numbers, by topic.
    assignment: Option<BTreeMap<String, Vec<i32>>>,
}

impl From<MemberDescription> for Member {
    fn from(member: MemberDescription) -> Self {
        let assignment = member.assignment.map(|partitions| {
            let topics = partitions.chunk_by(|a, b| a.topic == b.topic);
            let numbers = |run: &[TopicPartition]| run.iter().map(|p| p.partition).collect();
            topics.map(|run| (run[0].topic.to_string(), numbers(run))).collect()
        });
        Self {
            member_id: member.member_id,
            instance_id: member.instance_id,
            client_id: member.client_id,
            host: member.host,
            assignment,
        }
    }
}

#[derive(Serialize)]
struct Offset {
    topic: String,
    partition: i32,
    committed: i64,
    metadata: String,
}
