//! The file that gives a data directory's format, node and cluster.

use klamm_protocol::messages::BrokerId;

use super::error::{Doing, Result, StorageError};
use super::files::Files;

const FILE: &str = "klamm.properties";
const APACHE_FILE: &str = "meta.properties";
/// Raised by any change that an older broker would misread.
const FORMAT_VERSION: u32 = 1;

#[derive(Debug)]
pub(super) struct Identity {
    node_id: BrokerId,
    pub(super) cluster_id: Option<String>,
}

impl Identity {
    /// The directory's identity, or `None` if it is new. Fails if it is not for this node.
    pub(super) fn read(files: &Files, node_id: BrokerId) -> Result<Option<Self>> {
        let refuse = |reason: String| Err(StorageError::refused(&files.root, reason));
        let path = files.root.join(FILE);
        let Some(contents) = files.read(&path)? else {
            if files.list(&files.root)?.iter().any(|name| name == APACHE_FILE) {
                return refuse("it belongs to an Apache Kafka broker".to_owned());
            }
            return Ok(None);
        };
        let text = String::from_utf8_lossy(&contents);
        let number = |key| {
            let value = property(&text, key).and_then(|value| value.parse::<u32>().ok());
            value.ok_or_else(|| StorageError::damaged(&path, format!("it has no {key}")))
        };
        let version = number("format.version")?;
        if version > FORMAT_VERSION {
            return refuse(format!(
                "it is in format {version}, and this broker reads up to {FORMAT_VERSION}; \
                 run a newer Klamm"
            ));
        }
        let owner = number("node.id")?;
        if owner != node_id.cast_unsigned() {
            return refuse(format!("it belongs to node {owner}, and node.id is {}", node_id.0));
        }
        Ok(Some(Self { node_id, cluster_id: property(&text, "cluster.id").map(str::to_owned) }))
    }

    pub(super) fn create(files: &Files, node_id: BrokerId) -> Result<Self> {
        Self { node_id, cluster_id: None }.store(files)
    }

    pub(super) fn bind(&mut self, files: &Files, cluster_id: &str) -> Result<()> {
        match &self.cluster_id {
            Some(bound) if bound == cluster_id => {}
            Some(bound) => {
                let reason = format!("it belongs to cluster {bound}, not to {cluster_id}");
                return Err(StorageError::refused(&files.root, reason));
            }
            None => {
                *self = Self { cluster_id: Some(cluster_id.to_owned()), ..*self }.store(files)?;
            }
        }
        Ok(())
    }

    fn store(self, files: &Files) -> Result<Self> {
        let mut text = format!("format.version={FORMAT_VERSION}\nnode.id={}\n", self.node_id.0);
        if let Some(cluster_id) = &self.cluster_id {
            text += &format!("cluster.id={cluster_id}\n");
        }
        let path = files.root.join(FILE);
        files.disk.replace(&path, text.into()).doing("write", &path)?;
        Ok(self)
    }
}

fn property<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text.trim_start_matches('\u{feff}').lines().filter_map(|l| l.split_once('='));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}
