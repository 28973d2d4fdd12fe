//! Changes to a topic's configs. An image only ever holds valid ones, in their standard spelling.

use std::collections::{BTreeMap, BTreeSet};

use super::Draft;
use crate::controller::refusal::{Refusal, refuse};
use crate::metadata::Record;
use crate::settings::{Kind, TopicConfig, items};

/// The longest string that every version of the protocol can carry.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

/// What to do with one config.
#[derive(Debug, Clone, Copy)]
pub(crate) enum ConfigEdit<'a> {
    Set(&'a str),
    /// Goes back to the broker's default.
    Delete,
    /// Adds items to a list.
    Append(&'a str),
    /// Takes items from a list.
    Subtract(&'a str),
}

impl Draft<'_> {
    /// Makes all of `edits`, or none.
    pub(crate) fn alter_topic_configs(
        &mut self,
        name: &str,
        edits: &[(&str, ConfigEdit<'_>)],
    ) -> Result<(), Refusal> {
        let topic = self.topic(name)?;
        let mut configs = topic.configs.clone();
        for &(name, edit) in edits {
            let config = known(name)?;
            let current = items(self.settings.topic_value(config, &topic.configs).0);
            let is_list = matches!(config.kind, Kind::Words(_) | Kind::Replicas);
            let value = match edit {
                ConfigEdit::Set(value) => value.to_owned(),
                ConfigEdit::Delete => {
                    configs.remove(name);
                    continue;
                }
                _ if !is_list => refuse!(
                    InvalidConfig,
                    "{name} is not a list, so it can only be set or deleted."
                ),
                ConfigEdit::Append(added) => {
                    current.chain(items(added)).collect::<Vec<_>>().join(",")
                }
                ConfigEdit::Subtract(taken) => {
                    let taken: BTreeSet<_> = items(taken).collect();
                    current.filter(|item| !taken.contains(item)).collect::<Vec<_>>().join(",")
                }
            };
            configs.insert(name.to_owned(), value);
        }
        let configs = validated(&configs)?;
        if configs != topic.configs {
            self.write(Record::TopicConfigs { topic: topic.id, configs });
        }
        Ok(())
    }
}

/// `configs` in their standard spelling.
pub(super) fn validated(
    configs: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, Refusal> {
    configs.iter().map(|(name, value)| Ok((name.clone(), validated_value(name, value)?))).collect()
}

fn validated_value(name: &str, value: &str) -> Result<String, Refusal> {
    let config = known(name)?;
    if value.len() > MAX_VALUE_BYTES {
        refuse!(InvalidConfig, "The value of {name} is longer than {MAX_VALUE_BYTES} bytes.");
    }
    match config.validate(value) {
        Ok(value) if name == "remote.storage.enable" && value == "true" => {
            refuse!(InvalidConfig, "This broker has no tiered storage, so {name} cannot be true.")
        }
        Ok(value) => Ok(value),
        Err(reason) => refuse!(InvalidConfig, "Invalid value {value:?} for {name}: {reason}."),
    }
}

fn known(name: &str) -> Result<&'static TopicConfig, Refusal> {
    match TopicConfig::by_name(name) {
        Some(config) => Ok(config),
        None => refuse!(InvalidConfig, "Unknown topic config name: {}", name.escape_debug()),
    }
}
