//! Who takes part. A new contender needs a variant here and a line in `bench/build`.

use std::fmt;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Contender {
    Floor,
    Klamm,
    Rdkafka,
    FranzGo,
    Java,
}

impl Contender {
    /// Writes what the consumers read, so that its batches have the most common shape.
    pub(crate) const FILLER: Self = Self::Java;

    pub(crate) fn is_peer(self) -> bool {
        !matches!(self, Self::Floor | Self::Klamm)
    }

    pub(crate) fn supports(self, codec: &str) -> bool {
        self != Self::Floor || codec == "none"
    }

    /// The cheapest other contender that can read back what this one wrote.
    pub(crate) fn verifier(self, codec: &str) -> Self {
        if self != Self::Floor && Self::Floor.supports(codec) {
            Self::Floor
        } else if self == Self::Java {
            Self::FranzGo
        } else {
            Self::Java
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
