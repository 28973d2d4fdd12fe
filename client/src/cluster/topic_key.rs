//! Produce and Fetch name topics by id from one version on, and by name before it.

use klamm_protocol::Uuid;

const LAST_VERSION_WITH_NAMES: i16 = 12;

/// How a topic is told in a Produce or Fetch of some version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TopicKey<'a> {
    Name(&'a str),
    Id(Uuid),
}

impl<'a> TopicKey<'a> {
    pub(crate) fn new(version: i16, name: &'a str, id: Uuid) -> Self {
        if version > LAST_VERSION_WITH_NAMES { Self::Id(id) } else { Self::Name(name) }
    }

    /// The newest version that can name topics with these ids, of which older clusters give none.
    pub(crate) fn newest_version(mut ids: impl Iterator<Item = Uuid>) -> i16 {
        if ids.any(|id| id.is_nil()) { LAST_VERSION_WITH_NAMES } else { i16::MAX }
    }
}
