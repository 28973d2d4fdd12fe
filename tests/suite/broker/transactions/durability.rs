//! What our broker keeps of transactions through crashes.

use klamm_broker::Cluster;
use klamm_protocol::environment::MemoryDisk;

use super::*;
use crate::broker::fixtures::start_in_memory;

#[tokio::test]
async fn open_transaction_and_its_pending_offset_outlive_a_power_cut() {
    for dialect in [V1, V2] {
        let cluster = Cluster::start().await.unwrap();
        let node = cluster.node(1);
        let mut scene = Scene::on(RawTopic::create(node.address(), "t", 2, &[]).await).await;
        let restart = async |scene: &mut Scene| {
            node.cut_power().await;
            node.restart().await.unwrap();
            scene.topic.reconnect().await;
        };
        let mut producer = scene.instance(dialect).await;
        scene.send(&mut producer, 0, 1).await.unwrap();
        scene.end(&mut producer, ABORT).await.unwrap();
        scene.send(&mut producer, 0, 2).await.unwrap();
        scene.send_offset(producer, 2).await.unwrap();

        restart(&mut scene).await;
        assert_eq!((scene.ends(0).await, scene.visible(0).await), ((2, 3), vec![]));
        assert_eq!(scene.offset(true).await, Err(UnstableOffsetCommit));
        scene.send(&mut producer, 0, 3).await.unwrap();
        let mut unanswered = producer;
        scene.end(&mut producer, COMMIT).await.unwrap();

        restart(&mut scene).await;
        assert_eq!(scene.end(&mut unanswered, COMMIT).await, Ok(()));
        assert_eq!(unanswered, producer);
        assert_eq!((scene.visible(0).await, scene.offset(true).await), (vec![2, 3], Ok(2)));
    }
}

/// What the producer knows of the transactions that it has tried.
#[derive(Default)]
struct Ledger {
    last: i64,
    committed: Vec<i64>,
    /// One whose commit was sent and not confirmed.
    in_doubt: Option<i64>,
}

impl Ledger {
    /// Writes the next number to both partitions and to the group.
    async fn transact(&mut self, scene: &Scene, producer: &mut Instance, ending: bool) -> Outcome {
        self.last += 1;
        scene.send(producer, 0, self.last).await?;
        scene.send_offset(*producer, self.last).await?;
        scene.send(producer, 1, self.last).await?;
        self.in_doubt = ending.then_some(self.last);
        scene.end(producer, ending).await?;
        self.committed.extend(self.in_doubt.take());
        Ok(())
    }

    async fn check(&mut self, scene: &Scene, seed: u64) {
        let visible = scene.visible(0).await;
        self.committed.extend(self.in_doubt.take().filter(|number| visible.contains(number)));
        assert_eq!(visible, self.committed, "seed {seed}");
        assert_eq!(scene.visible(1).await, self.committed, "seed {seed}");
        assert_eq!(
            scene.offset(true).await,
            Ok(*self.committed.last().unwrap_or(&-1)),
            "seed {seed}"
        );
        for (last_stable, end) in [scene.ends(0).await, scene.ends(1).await] {
            assert_eq!(last_stable, end, "seed {seed} left a transaction hanging");
        }
    }
}

#[tokio::test]
async fn loss_of_power_at_any_point_leaves_each_transaction_whole_or_absent() {
    let mut disk = MemoryDisk::new();
    let mut broker = start_in_memory(&disk).await;
    let mut scene = Scene::on(RawTopic::create(broker.address(), "t", 2, &[]).await).await;
    let mut ledger = Ledger::default();
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        // This returns once the last round's transaction is complete, one way or the other.
        let mut producer = scene.instance(if random.bool() { V1 } else { V2 }).await;
        ledger.check(&scene, seed).await;

        disk.fail_after(random.u64(..90));
        scene.patient = false;
        while ledger.transact(&scene, &mut producer, random.u8(..3) > 0).await.is_ok() {}
        scene.patient = true;

        broker.kill().await;
        disk = disk.lose_power(random.bool().then_some(seed));
        broker = start_in_memory(&disk).await;
        scene.topic.move_to(broker.address()).await;
    }
    assert!(!ledger.committed.is_empty());
}
