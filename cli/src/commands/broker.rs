//! `klamm broker run`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use klamm_broker::{Address, Broker, Environment, MemoryDisk, Settings};
use serde::Serialize;

use crate::exit::{Outcome, usage};
use crate::global::Global;
use crate::output::{Format, Layout, deliver};
use crate::{properties, signals};

/// Stopping syncs every open log.
const TIME_TO_STOP: Duration = Duration::from_secs(300);

const READY: Layout = Layout { name: "brokers", columns: &["address", "cluster_id"], details: &[] };

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Run a broker until Ctrl-C or SIGTERM, and print its address once it is ready
    Run(Run),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Run {
    /// Where to listen; port 0 takes a free one [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Address>,
    /// Where to keep the data [default: ./klamm-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Keep the data in memory, and lose it on stopping
    #[arg(long, conflicts_with = "data_dir")]
    memory: bool,
    /// A file of broker settings, such as Kafka's server.properties
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Set a broker setting, over those of --config
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Allow listening beyond loopback, where anyone may then read, write and delete everything
    #[arg(long)]
    allow_unauthenticated: bool,
}

impl Command {
    pub(crate) async fn run(self, global: &Global) -> anyhow::Result<Outcome> {
        let Self::Run(command) = self;
        if global.describes_a_client() {
            let advice = "a broker takes --listen, --config and --set";
            return Err(usage(format!("-b, --command-config and -X are for clients; {advice}")));
        }
        let mut environment = Environment::default();
        if command.memory {
            environment.disk = Arc::new(MemoryDisk::default());
        }
        let stop = signals::stop_request(TIME_TO_STOP)?;
        let broker = Broker::start(command.settings()?, environment).await?;
        announce(global.output, &broker)?;
        if let Some(error) = stop.run_until_cancelled(broker.failed()).await {
            anyhow::bail!("the broker has failed: {error}");
        }
        broker.stop().await?;
        Ok(Outcome::Fine)
    }
}

impl Run {
    fn settings(&self) -> anyhow::Result<Settings> {
        let given = properties::gather(self.config.as_deref(), "--set", &self.set)?.into_iter();
        let listener =
            self.listen.iter().map(|at| ("listeners".into(), format!("PLAINTEXT://{at}")));
        let directory = self.data_dir.iter().map(|path| ("log.dirs".into(), path.clone()));
        let mut settings = Settings::default();
        for (name, value) in given.chain(listener).chain(directory) {
            settings.set(&name, &value).map_err(usage)?;
        }
        if self.allow_unauthenticated {
            settings.allow_unauthenticated();
        }
        settings.fit_open_files(raise_open_file_limit());
        Ok(settings)
    }
}

/// Takes as many open files as the system grants, since shells start with few, and tells how many.
#[cfg(unix)]
fn raise_open_file_limit() -> u64 {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    /// macOS reports no maximum, yet may refuse more than this.
    const OPEN_MAX: u64 = 10_240;

    let Rlimit { current, maximum } = getrlimit(Nofile);
    let Some(current) = current else { return u64::MAX };
    let wanted = maximum.unwrap_or(OPEN_MAX).max(current);
    setrlimit(Nofile, Rlimit { current: Some(wanted), maximum }).map_or(current, |()| wanted)
}

#[cfg(not(unix))]
fn raise_open_file_limit() -> u64 {
    u64::MAX
}

#[derive(Serialize)]
struct Ready {
    address: String,
    cluster_id: String,
}

/// By default this is the address alone, which a script can read and use as it is.
fn announce(format: Format, broker: &Broker) -> anyhow::Result<()> {
    let address = broker.address().to_string();
    match format {
        Format::Table => deliver(&mut std::io::stdout(), (address + "\n").as_bytes()).map(drop),
        _ => {
            format.print(&READY, &[Ready { address, cluster_id: broker.cluster_id().to_string() }])
        }
    }
}
