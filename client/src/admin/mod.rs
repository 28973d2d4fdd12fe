//! Managing topics, and looking at groups and offsets.
//!
//! A call about several things gives a result for each, so one failure never hides the rest.
//!
//! ```no_run
//! # use klamm::admin::NewTopic;
//! # async fn example(kafka: klamm::Client) -> klamm::Result<()> {
//! let admin = kafka.admin();
//! admin.create_topic(NewTopic::new("orders").partitions(3)).await?;
//! admin.grow_topic("orders", 6).await?;
//! assert_eq!(admin.describe_topic("orders").await?.partitions.len(), 6);
//! # Ok(()) }
//! ```

mod configs;
mod controller;
mod create;
mod delete;
mod group;
mod groups;
mod grow;
mod offsets;
mod topics;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

pub use configs::ConfigChange;
pub use create::NewTopic;
pub use group::{GroupDescription, GroupList, GroupListing, GroupState, MemberDescription};
use klamm_protocol::Api;
pub use offsets::OffsetAt;
pub use topics::{PartitionDescription, TopicDescription, TopicListing};

use crate::cluster::Cluster;
use crate::error::{Error, ErrorKind, Result};

/// A result for each topic or group, by name.
pub type PerName<T> = BTreeMap<String, Result<T>>;

/// A cheap handle for administering a cluster, from [`Client::admin`](crate::Client::admin).
#[derive(Debug, Clone)]
pub struct Admin {
    pub(crate) cluster: Cluster,
    /// How long a call tries, its retries included.
    pub(crate) limit: Duration,
}

impl Admin {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self { limit: cluster.settings().cluster.api_timeout, cluster }
    }

    /// Sends any request of the `klamm-protocol` crate to the broker with the id `broker`, or to
    /// the controller, in the newest of `versions` that it speaks.
    ///
    /// The request is sent once, and the error codes in its response are the caller's to read.
    pub async fn raw_request<R: Api>(
        &self,
        broker: Option<i32>,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response> {
        let address = match broker {
            Some(node) => self.cluster.metadata().address(node)?,
            None => self.controller(true).await?,
        };
        let connection = self.cluster.connections().to(&address).await?;
        Ok(connection.call(request, connection.version::<R>(versions)?).await?)
    }
}

fn owned(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    names.into_iter().map(|name| name.as_ref().to_owned()).collect()
}

/// The result of a call that was about one thing.
fn only<T>(mut results: PerName<T>) -> Result<T> {
    let missing = || Err(Error::new(ErrorKind::Connection, "the broker gave no answer"));
    results.pop_first().map_or_else(missing, |(_, result)| result)
}

/// Puts `cannot {action} "name"` before each error.
fn explained<T>(results: PerName<T>, action: &str) -> PerName<T> {
    let explain = |(name, result): (String, Result<T>)| {
        let result = result.map_err(|e| e.context(format_args!("cannot {action} {name:?}")));
        (name, result)
    };
    results.into_iter().map(explain).collect()
}
