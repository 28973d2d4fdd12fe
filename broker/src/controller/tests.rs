//! The controller over a real quorum, on a disk that fails and loses power.

use std::collections::BTreeMap;

use klamm_protocol::environment::{Disk, MemoryDisk};
use klamm_protocol::messages::BrokerId;

use super::*;
use crate::metadata::Record;

struct Voter {
    controller: Controller,
    tasks: Tasks,
}

impl Voter {
    async fn start(disk: &MemoryDisk) -> io::Result<Self> {
        let (tasks, mut environment) = (Tasks::default(), Environment::default());
        environment.disk = Arc::new(disk.clone());
        let (environment, directory) = (tasks.track(environment), Path::new("metadata"));
        match Controller::start(&environment, &Arc::default(), &tasks, directory).await {
            Ok(controller) => Ok(Self { controller, tasks }),
            Err(error) => {
                tasks.end().await;
                Err(error)
            }
        }
    }

    async fn create(&self, name: &str, partitions: i32) -> Result<Arc<Topic>, Refusal> {
        let topic =
            NewTopic { name: name.to_owned(), partitions: Some(partitions), ..NewTopic::default() };
        let create = |draft: &mut Draft<'_>| {
            draft.register_broker(BrokerId(1), BTreeMap::new(), None);
            draft.create_topic(&topic)
        };
        self.controller.agree(Intent::Apply, create).await?
    }

    async fn allocate(&self) -> Result<Range<i64>, Refusal> {
        self.controller.agree(Intent::Apply, |draft| draft.allocate_producer_ids()).await
    }

    async fn latest(&self) -> Arc<Image> {
        self.controller.0.quorum.latest().await.unwrap()
    }

    async fn end(self) {
        self.controller.stop().await;
        self.tasks.end().await;
    }
}

/// Makes topics, the second large enough to cause a snapshot, for as long as the disk lasts.
async fn create_until_failure(disk: &MemoryDisk) -> Vec<Arc<Topic>> {
    let Ok(voter) = Voter::start(disk).await else { return Vec::new() };
    let mut created = Vec::new();
    for (name, partitions) in [("a", 1), ("b", 300), ("c", 1), ("d", 1)] {
        created.extend(voter.create(name, partitions).await);
    }
    voter.end().await;
    created
}

#[tokio::test]
async fn power_loss_at_any_step_keeps_what_was_agreed_and_no_half_of_anything() {
    let mut outlasted = false;
    for steps in 0..60 {
        let disk = MemoryDisk::new();
        disk.fail_after(steps);
        let created = create_until_failure(&disk).await;
        outlasted = created.len() == 4;

        let voter = Voter::start(&disk.lose_power(Some(steps))).await.unwrap();
        let image = voter.latest().await;
        for topic in created {
            assert_eq!(image.topic(&topic.name).map(|found| found.id), Some(topic.id), "{steps}");
        }
        assert!(image.topics().all(|topic| matches!(topic.partitions.len(), 1 | 300)), "{steps}");
        voter.create("afterwards", 1).await.unwrap();
        voter.end().await;
    }
    assert!(outlasted, "the last run should have had no failure");
}

#[tokio::test]
async fn producer_ids_are_not_given_twice_across_power_losses() {
    let (mut disk, mut next) = (MemoryDisk::new(), 0);
    for _ in 0..3 {
        let voter = Voter::start(&disk).await.unwrap();
        let block = voter.allocate().await.unwrap();
        assert!(block.start >= next && !block.is_empty());
        next = block.end;
        voter.end().await;
        disk = disk.lose_power(None);
    }
}

#[tokio::test]
async fn snapshots_keep_the_journal_short_and_the_image_whole() {
    let disk = MemoryDisk::new();
    let voter = Voter::start(&disk).await.unwrap();
    voter.create("t", 2).await.unwrap();
    for _ in 0..1500 {
        voter.allocate().await.unwrap();
    }
    let image = voter.latest().await;
    voter.end().await;

    let journal = disk.read(Path::new("metadata/journal")).unwrap().unwrap();
    assert!(journal.iter().filter(|&&byte| byte == b'\n').count() < 1000);
    assert_eq!(Voter::start(&disk.lose_power(None)).await.unwrap().latest().await, image);
}

#[tokio::test]
async fn records_decided_on_an_older_image_take_no_effect() {
    let voter = Voter::start(&MemoryDisk::new()).await.unwrap();
    let stale = voter.latest().await.version();
    let block = voter.allocate().await.unwrap();

    let rewind = vec![Record::ProducerIds { next: 0 }];
    assert_eq!(voter.controller.0.quorum.propose(stale, rewind).await, Ok(false));
    assert_eq!(voter.latest().await.next_producer_id(), block.end);
}

#[tokio::test]
async fn failed_disk_refuses_changes_and_is_reported() {
    let disk = MemoryDisk::new();
    let voter = Voter::start(&disk).await.unwrap();
    voter.allocate().await.unwrap();
    disk.fail_after(0);

    assert_eq!(voter.allocate().await.unwrap_err().error, ResponseError::NotController);
    assert!(voter.controller.failure().await.to_string().contains("Write"));
}

#[tokio::test(start_paused = true)]
async fn start_waits_for_no_election_timeout() {
    let (disk, began) = (MemoryDisk::new(), tokio::time::Instant::now());
    for _ in 0..2 {
        let voter = Voter::start(&disk).await.unwrap();
        voter.allocate().await.unwrap();
        voter.end().await;
    }
    assert!(began.elapsed() < Duration::from_millis(100), "a paused clock moves only for timers");
}
