//! How far groups are behind, in records and in time, and why where the number would mislead.
//!
//! Commits are read before the ends of the logs, so a group that keeps up never seems ahead.
//!
//! ```no_run
//! # async fn example(kafka: klamm::Client) {
//! for group in kafka.admin().lag(["billing"]).await.groups {
//!     println!("{}: {:?} records, {}", group.group, group.lag, group.status);
//! }
//! # }
//! ```

mod calculation;
mod logs;
mod report;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use calculation::{GroupReading, group_lag, worst_groups_first};
pub use report::{GroupLag, LagReport, LagStatus, PartitionLag};

use crate::admin::Admin;
use crate::error::{ErrorCode, Result};

/// How long each step waits for a broker that is down, under the default API timeout.
const PATIENCE: Duration = Duration::from_secs(5);

impl Admin {
    /// The lag of `groups`, worst first. A broker that is down costs a few seconds, and puts an
    /// error on the rows that need it. The requests are per broker, however many groups there are.
    pub async fn lag(&self, groups: impl IntoIterator<Item = impl AsRef<str>>) -> LagReport {
        let groups: Vec<_> = groups.into_iter().map(|group| group.as_ref().to_owned()).collect();
        LagReport { groups: self.impatient().measure(groups).await, gaps: Vec::new() }
    }

    /// The lag of every group that consumes or has committed, as [`lag`](Self::lag) gives it.
    pub async fn lag_of_all(&self) -> Result<LagReport> {
        let admin = self.impatient();
        let list = admin.list_groups().await?;
        let listed: BTreeMap<_, _> =
            list.groups.into_iter().map(|g| (g.group.clone(), g)).collect();
        let mut groups = admin.measure(listed.keys().cloned().collect()).await;
        groups.retain_mut(|group| {
            let listing = &listed[&group.group];
            group.state = group.state.take().or_else(|| listing.state.clone());
            match &group.error {
                // It was removed since it was listed, or it is of a kind that has no offsets.
                Some(error) => error.code() != Some(ErrorCode::GROUP_ID_NOT_FOUND),
                None if listing.protocol_type.as_deref() == Some("consumer") => true,
                None => !group.partitions.is_empty(),
            }
        });
        Ok(LagReport { groups, gaps: list.gaps })
    }

    fn impatient(&self) -> Self {
        Self { limit: self.limit.min(PATIENCE).max(self.limit / 6), ..self.clone() }
    }

    async fn measure(&self, groups: Vec<String>) -> Vec<GroupLag> {
        let (descriptions, commits) =
            tokio::join!(self.describe_groups(&groups), self.committed_offsets_of(&groups));
        let readings = descriptions.into_iter().zip(commits.into_values());
        let readings: Vec<_> = readings
            .map(|((group, description), commits)| GroupReading { group, description, commits })
            .collect();

        let mut commits = BTreeMap::<_, BTreeSet<i64>>::new();
        for (partition, commit) in readings.iter().flat_map(GroupReading::partitions) {
            commits.entry(partition).or_default().extend(commit);
        }
        let logs = logs::read(self, commits).await;
        let now = self.cluster.environment().now_ms();
        worst_groups_first(readings.into_iter().map(|group| group_lag(group, &logs, now)).collect())
    }
}

#[cfg(test)]
mod tests {
    use crate::admin::{Admin, ConfigChange, NewTopic, OffsetAt};

    /// This is a test for the compiler, which loses sight of `Send` behind some closures.
    #[test]
    fn calls_can_be_spawned() {
        fn spawnable<F: Future + Send>(_: impl Fn(Admin) -> F) {}
        spawnable(|admin| async move {
            let _ = admin.create_topic(NewTopic::new("t")).await;
            let _ = admin.grow_topic("t", 2).await;
            let _ = admin.configure_topic("t", [ConfigChange::reset("retention.ms")]).await;
            let _ = admin.offsets([], OffsetAt::End).await;
            let _ = (admin.list_topics().await, admin.delete_topic("t").await);
            let _ = (admin.lag(["g"]).await, admin.lag_of_all().await);
        });
    }
}
