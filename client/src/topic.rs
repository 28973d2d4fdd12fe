//! Names of topics and partitions.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::StrBytes;
use klamm_protocol::messages::TopicName;

/// A topic's name and the [codecs](crate::codec) of its keys and values, stated once for
/// producing and consuming. Making one does not create the topic.
///
/// ```
/// # use klamm::Topic;
/// let prices = Topic::<String, i64>::new("prices");
/// let with_tombstones = Topic::<String, Option<i64>>::new("prices");
/// let raw: Topic = Topic::new("prices");
/// ```
#[derive(Clone)]
pub struct Topic<K = Option<Bytes>, V = Option<Bytes>> {
    pub(crate) name: Arc<str>,
    pub(crate) key_codec: K,
    pub(crate) value_codec: V,
}

impl<K: Default, V: Default> Topic<K, V> {
    /// The topic called `name`.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self::with_codecs(name, K::default(), V::default())
    }
}

impl<K, V> Topic<K, V> {
    /// The topic called `name`, with codecs that hold state, such as a schema or a cipher.
    pub fn with_codecs(name: impl Into<Arc<str>>, key_codec: K, value_codec: V) -> Self {
        Self { name: name.into(), key_codec, value_codec }
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// One of the topic's partitions.
    pub fn partition(&self, partition: i32) -> TopicPartition {
        TopicPartition::new(self.name.clone(), partition)
    }
}

impl<K, V> AsRef<str> for Topic<K, V> {
    fn as_ref(&self) -> &str {
        &self.name
    }
}

impl<K, V> fmt::Debug for Topic<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.name).finish()
    }
}

/// One partition of one topic. It displays as `topic-0`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    /// The topic's name.
    pub topic: Arc<str>,
    /// The partition's number, from 0.
    pub partition: i32,
}

impl TopicPartition {
    /// Partition `partition` of `topic`.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic.escape_debug(), self.partition)
    }
}

/// `text` in the form that messages hold.
pub(crate) fn wire_text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// `topic` in the form that messages hold.
pub(crate) fn wire_name(topic: &str) -> TopicName {
    TopicName(wire_text(topic))
}

/// Gathers neighbours with the same topic, which is how requests list partitions.
pub(crate) fn by_topic<K: PartialEq, T>(
    items: impl IntoIterator<Item = (K, T)>,
) -> Vec<(K, Vec<T>)> {
    let mut topics: Vec<(K, Vec<T>)> = Vec::new();
    for (topic, item) in items {
        match topics.last_mut() {
            Some((last, items)) if *last == topic => items.push(item),
            _ => topics.push((topic, vec![item])),
        }
    }
    topics
}
