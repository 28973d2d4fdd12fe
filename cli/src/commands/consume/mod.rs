//! `klamm consume`.

mod holding;
mod printer;
mod reading;
mod window;

use std::str::FromStr;
use std::time::Duration;

use anyhow::ensure;
use holding::Holding;
use klamm::admin::Admin;
use klamm::{Client, TopicPartition};
use printer::Printer;
use reading::Reading;
use window::Window;

use crate::confirmation::Confirmation;
use crate::exit::{Outcome, tell, usage};
use crate::global::Global;
use crate::position::{Extent, Offsets, Position};
use crate::signals;

/// Time for a last write, a commit and leaving the group.
const TIME_TO_STOP: Duration = Duration::from_secs(15);
/// Each poll ends in a write, so it should bring about all that one fetch has for a partition.
const RECORDS_PER_POLL: &str = "16384";

#[derive(Debug, clap::Args)]
#[command(after_help = "A POS is start, end, an offset, +N after the start, -N before the end, a \
    time ago such as -2h, a time such as 2026-01-31T09:00, or group:NAME. It holds for each \
    partition. The end is the last stable offset when the command starts.")]
pub(crate) struct Command {
    /// What to read
    #[arg(value_name = "TOPIC[:PARTITION]")]
    source: Source,
    /// Where to start [default: the group's offset, or else the start]
    #[arg(long, value_name = "POS", allow_hyphen_values = true)]
    from: Option<Position>,
    /// Stop on reaching this position [default: wait for more]
    #[arg(long, value_name = "POS", allow_hyphen_values = true)]
    to: Option<Position>,
    /// Join this group, and commit what is printed
    #[arg(long)]
    group: Option<String>,
    /// Stop after this many records
    #[arg(short = 'n', long)]
    count: Option<u64>,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Command {
    pub(crate) async fn run(self, global: &Global) -> anyhow::Result<Outcome> {
        if self.group.is_some() && self.source.partition.is_some() {
            return Err(usage("a group chooses its members' partitions; name only the topic"));
        }
        let kafka = connect(global).await?;
        let partitions = self.source.partitions(&kafka.admin()).await?;
        let window = self.window(&kafka.admin(), &partitions).await?;
        if self.count == Some(0) {
            return Ok(Outcome::Fine);
        }

        let (consumer, holding) = match (&self.group, self.source.partition) {
            (Some(group), _) => {
                let (holding, listener) = Holding::of_member();
                let consumer = kafka.consumer().group(group).listener(listener);
                (consumer.subscribe(&self.source.topic), holding)
            }
            (None, None) => {
                (kafka.consumer().subscribe(&self.source.topic), Holding::of(partitions))
            }
            (None, Some(_)) => {
                (kafka.consumer().assign(partitions.clone()), Holding::of(partitions))
            }
        };
        let mut consumer = consumer.build().await?;
        let stop = signals::stop_request(TIME_TO_STOP)?;
        let reading = Reading::new(window, holding, Printer::new(global.output));
        let ending = reading.run(&mut consumer, &stop).await;

        // Closing commits all but the last poll's records, so those count only if they are out.
        let is_out = ending.as_ref().is_ok_and(|ending| ending.is_all_written);
        let committed =
            if is_out && self.group.is_some() { consumer.commit().await } else { Ok(()) };
        let closed = consumer.close().await;
        let outcome = ending?.outcome;
        Ok(committed.and(closed).map(|()| outcome)?)
    }

    async fn window(&self, admin: &Admin, partitions: &[TopicPartition]) -> anyhow::Result<Window> {
        let mut window = Window::new(self.count);
        if self.from.is_none() && self.to.is_none() {
            return Ok(window);
        }
        let extent = Extent::read(admin, partitions).await?;
        if let Some(from) = &self.from {
            let from = from.resolve(admin, &extent).await?;
            self.confirm_move(admin, &from).await?;
            window.start_at(from, &extent.ends);
        }
        if let Some(to) = &self.to {
            window.end_at(to.resolve(admin, &extent).await?);
        }
        Ok(window)
    }

    /// Starting elsewhere than a group has committed makes the group skip or repeat records.
    async fn confirm_move(&self, admin: &Admin, from: &Offsets) -> anyhow::Result<()> {
        let Some(group) = &self.group else { return Ok(()) };
        let mut is_move = false;
        for (partition, commit) in admin.committed_offsets(group).await? {
            let old = commit.offset;
            if let Some(new) = from.get(&partition).filter(|new| **new != old) {
                tell(format_args!("this moves {group:?} from {old} to {new} in {partition}"));
                is_move = true;
            }
        }
        if is_move { self.confirmation.require() } else { Ok(()) }
    }
}

/// A shared properties file may name an application's group, whose offsets must stay as they are.
async fn connect(global: &Global) -> anyhow::Result<Client> {
    let mut properties = vec![("max.poll.records".to_owned(), RECORDS_PER_POLL.to_owned())];
    for (name, value) in global.client_properties()? {
        if name.eq_ignore_ascii_case("group.id") {
            tell("ignoring group.id: only --group joins a group");
        } else {
            properties.push((name, value));
        }
    }
    Ok(global.client(properties).connect().await?)
}

#[derive(Debug, Clone)]
struct Source {
    topic: String,
    partition: Option<i32>,
}

impl Source {
    async fn partitions(&self, admin: &Admin) -> anyhow::Result<Vec<TopicPartition>> {
        let Self { topic, partition } = self;
        let mut partitions = admin.partitions(topic).await?;
        if let Some(number) = partition {
            let count = partitions.len();
            partitions.retain(|found| found.partition == *number);
            ensure!(!partitions.is_empty(), "{topic:?} has no partition {number}; it has {count}");
        }
        Ok(partitions)
    }
}

impl FromStr for Source {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (topic, partition) = text.split_once(':').map_or((text, None), |(t, p)| (t, Some(p)));
        let partition = partition.map(str::parse).transpose().or(Err("a partition is a number"))?;
        Ok(Self { topic: topic.to_owned(), partition })
    }
}
