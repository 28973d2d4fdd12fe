//! Asks before a command destroys data or moves a group's offsets.

use std::io::{self, IsTerminal, Write};

use anyhow::ensure;

use crate::exit::usage;

#[derive(Debug, clap::Args)]
pub(crate) struct Confirmation {
    /// Go ahead without asking, which is needed where there is no terminal to ask on
    #[arg(short, long)]
    yes: bool,
}

impl Confirmation {
    /// Fails unless the user agrees to what has just been shown.
    pub(crate) fn require(&self) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            return Err(usage("nothing was changed; add --yes to go ahead"));
        }
        write!(io::stderr(), "Go ahead? [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(
            matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
            "nothing was changed"
        );
        Ok(())
    }
}
