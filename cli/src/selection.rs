//! Topics or groups as they are named on the command line.

use regex::RegexSet;

use crate::exit::usage;

#[derive(Debug, clap::Args)]
pub(crate) struct Selection {
    /// Their names
    #[arg(value_name = "NAME")]
    pub(crate) names: Vec<String>,
    /// Take each name as a regular expression, which must match a whole name
    #[arg(long, requires = "names")]
    regex: bool,
    #[arg(skip)]
    allows_none: bool,
}

impl Selection {
    /// The names, if they can be used as they are, without a list to choose from.
    pub(crate) fn literal(&self) -> Option<&[String]> {
        (!self.regex && !self.names.is_empty()).then_some(&self.names)
    }

    /// Lets patterns match nothing, if `allowed`.
    pub(crate) fn allow_none(self, allowed: bool) -> Self {
        Self { allows_none: allowed, ..self }
    }

    /// Those of `existing` that match, or all of them if nothing is named.
    pub(crate) fn among(
        &self,
        existing: impl Iterator<Item = String>,
    ) -> anyhow::Result<Vec<String>> {
        // Checked bare first, as `a)|(b` would pass once it is in brackets.
        RegexSet::new(&self.names).map_err(usage)?;
        let patterns = RegexSet::new(self.names.iter().map(|name| format!("^(?:{name})$")))?;
        let names: Vec<_> =
            existing.filter(|name| patterns.is_empty() || patterns.is_match(name)).collect();
        anyhow::ensure!(
            self.allows_none || patterns.is_empty() || !names.is_empty(),
            "no name matches"
        );
        Ok(names)
    }
}
