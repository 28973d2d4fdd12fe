//! The flags that go with every command, and the client that they describe.

use std::path::PathBuf;

use klamm::{Client, ClientBuilder};

use crate::output::Format;
use crate::properties::{self, Property};

pub(crate) const HEADING: &str = "Global options";
const DEFAULT_SERVER: &str = "localhost:9092";

#[derive(Debug, clap::Args)]
pub(crate) struct Global {
    /// The brokers to ask first [default: localhost:9092]
    #[arg(short, long, value_name = "HOST:PORT,…", global = true, help_heading = HEADING)]
    bootstrap_server: Option<String>,
    /// A file of client properties
    #[arg(long, value_name = "FILE", global = true, help_heading = HEADING)]
    command_config: Option<PathBuf>,
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t, global = true, help_heading = HEADING)]
    pub(crate) output: Format,
    /// The values of `-X`.
    #[arg(skip)]
    pub(crate) properties: Vec<String>,
}

impl Global {
    pub(crate) async fn connect(&self) -> anyhow::Result<Client> {
        Ok(self.client(self.client_properties()?).connect().await?)
    }

    /// The file's properties, then those of the command line.
    pub(crate) fn client_properties(&self) -> anyhow::Result<Vec<Property>> {
        properties::gather(self.command_config.as_deref(), "-X", &self.properties)
    }

    pub(crate) fn client(&self, properties: Vec<Property>) -> ClientBuilder {
        let client = Client::builder().bootstrap_servers(DEFAULT_SERVER).properties(properties);
        self.bootstrap_server.iter().fold(client, ClientBuilder::bootstrap_servers)
    }

    pub(crate) fn describes_a_client(&self) -> bool {
        self.bootstrap_server.is_some()
            || self.command_config.is_some()
            || !self.properties.is_empty()
    }
}
