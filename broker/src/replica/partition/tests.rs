//! A replica whose syncs run only when the test says so.

use std::collections::VecDeque;
use std::fmt;

use bytes::Bytes;
use futures_util::FutureExt;
use klamm_protocol::Uuid;
use klamm_protocol::environment::{Disk, MemoryDisk, Workers};
use klamm_protocol::messages::BrokerId;
use klamm_protocol::records::{BatchBuilder, Batches, Compression, Headers};

use super::*;
use crate::log::ReadLimit;

#[derive(Default)]
struct Waiting(Mutex<VecDeque<Box<dyn FnOnce() + Send>>>);

impl Workers for Waiting {
    fn spawn(&self, work: Box<dyn FnOnce() + Send>) {
        self.0.lock().push_back(work);
    }
}

impl fmt::Debug for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Waiting")
    }
}

struct Node {
    work: Arc<Waiting>,
    replica: Arc<Replica>,
}

impl Node {
    fn start(disk: &MemoryDisk, durability: &str, leader_epoch: i32) -> Result<Self, StorageError> {
        let work = Arc::<Waiting>::default();
        let mut environment = Environment::default();
        (environment.disk, environment.workers) = (Arc::new(disk.clone()), work.clone());
        let mut settings = Settings::default();
        settings.set("log.durability", durability).unwrap();
        let topic = settings.for_topic(&Default::default());
        let topic = TopicSettings { segment_bytes: 600, index_interval_bytes: 0, ..topic };

        let directory = Arc::new(DataDirectory::open(&environment, "data".as_ref(), BrokerId(1))?);
        let id = PartitionId { topic: "t".to_owned(), topic_id: Uuid::from_u128(7), index: 0 };
        let log = match &directory.survey()?[..] {
            [] => Log::new(&directory, &id),
            _ => Log::recover(&directory, &id, &topic, 0)?,
        };
        let syncs = Pool::new(work.clone());
        let host = Host { environment, settings: Arc::new(settings), directory, syncs };
        let node = Self { work, replica: Replica::new(Arc::new(host), id, log, Arc::new(topic)) };
        node.lead(leader_epoch, &[1]);
        Ok(node)
    }

    fn new(disk: &MemoryDisk) -> Self {
        Self::start(disk, "sync", 0).unwrap()
    }

    fn lead(&self, leader_epoch: i32, isr: &[i32]) {
        let isr: Vec<_> = isr.iter().copied().map(BrokerId).collect();
        let partition =
            Partition { leader: Some(isr[0]), leader_epoch, replicas: isr.clone(), isr };
        let settings = self.replica.state.lock().settings.clone();
        self.replica.assign(&partition, &settings);
    }

    fn try_write(&self, sequence: i32, acks: Acks) -> Result<Appended, crate::replica::Rejection> {
        self.replica.write(self.replica.validate(&batch(sequence))?, acks, None)
    }

    fn write(&self, sequence: i32) -> Appended {
        self.try_write(sequence, Acks::All).unwrap()
    }

    fn run_syncs(&self) {
        let next = || self.work.0.lock().pop_front();
        std::iter::from_fn(next).for_each(|work| work());
    }

    fn answer(&self, appended: &Appended) -> Option<Result<(), ResponseError>> {
        self.replica.committed(appended).now_or_never()
    }

    /// The offset and sequence number of each batch that a consumer can read.
    fn readable(&self) -> Vec<(i64, i32)> {
        let (mut found, end) = (Vec::new(), self.replica.status().high_watermark);
        let limit = ReadLimit { max_bytes: usize::MAX, at_least_one: true };
        while let Some(range) = self.replica.read(found.len() as i64..end, limit).unwrap().batches {
            for batch in Batches::new(&range.read().unwrap()).map(Result::unwrap) {
                batch.verify().unwrap();
                found.push((batch.header.base_offset, batch.header.base_sequence));
            }
        }
        found
    }
}

/// One record of an idempotent producer.
fn batch(sequence: i32) -> Bytes {
    let mut batch = BatchBuilder::new();
    let header = &mut batch.header;
    (header.producer_id, header.producer_epoch, header.base_sequence) = (1, 0, sequence);
    batch.push(1, None, Some(&vec![9; sequence as usize % 90]), Headers::default());
    batch.finish(Compression::None).unwrap().into()
}

#[test]
fn batch_is_neither_acknowledged_nor_readable_before_its_sync() {
    let node = Node::new(&MemoryDisk::new());
    let all = node.write(0);
    let leader = node.try_write(1, Acks::Leader).unwrap();
    let duplicate = node.write(0);
    let mut waiting_fetch = Box::pin(node.replica.moved_on(node.replica.status()));
    assert_eq!([all, leader, duplicate].map(|appended| node.answer(&appended)), [None; 3]);
    assert_eq!((node.readable(), waiting_fetch.as_mut().now_or_never()), (vec![], None));

    node.run_syncs();
    assert_eq!([all, leader, duplicate].map(|appended| node.answer(&appended)), [Some(Ok(())); 3]);
    assert_eq!((node.readable(), waiting_fetch.now_or_never()), (vec![(0, 0), (1, 1)], Some(())));
}

#[test]
fn waiting_batches_share_one_sync() {
    let disk = MemoryDisk::new();
    let node = Node::new(&disk);
    node.write(0);
    node.run_syncs();
    let before = disk.syncs();
    let appended = [1, 2, 3, 4].map(|sequence| node.write(sequence));
    node.run_syncs();
    assert_eq!(appended.map(|appended| node.answer(&appended)), [Some(Ok(())); 4]);
    assert_eq!(disk.syncs() - before, 1);
}

#[test]
fn page_cache_durability_acknowledges_without_a_sync() {
    let disk = MemoryDisk::new();
    let node = Node::start(&disk, "page-cache", 0).unwrap();
    assert_eq!(node.answer(&node.write(0)), Some(Ok(())));
    node.run_syncs();
    let before = disk.syncs();
    assert_eq!(node.answer(&node.write(1)), Some(Ok(())));
    node.run_syncs();
    assert_eq!(disk.syncs(), before);
    assert_eq!(Node::new(&disk.crash()).readable(), [(0, 0), (1, 1)]);
}

#[test]
fn failed_sync_fails_its_waiters_and_takes_the_directory_offline() {
    let disk = MemoryDisk::new();
    let node = Node::new(&disk);
    let appended = node.write(0);
    disk.fail_after(0);
    node.run_syncs();
    assert_eq!(node.answer(&appended), Some(Err(ResponseError::KafkaStorageError)));
    let refused = node.try_write(0, Acks::All).unwrap_err();
    assert_eq!(refused.error, ResponseError::KafkaStorageError);
    assert!(matches!(node.replica.host.directory.close(), Err(StorageError::Offline { .. })));
}

#[test]
fn failed_append_is_not_remembered_as_stored() {
    let disk = MemoryDisk::new();
    let node = Node::new(&disk);
    disk.create("data/t-0".as_ref()).unwrap();
    let refused = node.try_write(0, Acks::All).unwrap_err();
    assert_eq!(refused.error, ResponseError::KafkaStorageError);

    disk.remove("data/t-0".as_ref()).unwrap();
    node.write(0);
    node.run_syncs();
    assert_eq!(node.readable(), [(0, 0)]);
}

#[test]
fn acks_all_waits_for_every_replica_in_sync_and_acks_one_does_not() {
    let node = Node::new(&MemoryDisk::new());
    node.lead(0, &[1, 2]);
    let (all, leader) = (node.write(0), node.try_write(1, Acks::Leader).unwrap());
    node.run_syncs();
    assert_eq!((node.answer(&all), node.answer(&leader)), (None, Some(Ok(()))));
    node.lead(0, &[1]);
    assert_eq!(node.answer(&all), Some(Ok(())));
}

#[test]
fn waiters_are_told_when_leadership_moves() {
    let node = Node::new(&MemoryDisk::new());
    let (appended, seen) = (node.write(0), node.replica.status());
    node.lead(1, &[2, 1]);
    assert_eq!(node.answer(&appended), Some(Err(ResponseError::NotLeaderOrFollower)));
    assert_eq!(node.replica.moved_on(seen).now_or_never(), Some(()));
}

/// A producer keeps five batches in flight and resends what was not acknowledged, while the broker
/// dies at a random change of its disk, during recovery too.
#[test]
fn acknowledged_batches_are_there_once_and_in_order_wherever_power_fails() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut disk, mut acknowledged) = (MemoryDisk::new(), 0);
        for epoch in 0..12 {
            let changes = if random.bool() { 0..25 } else { 0..120 };
            disk.fail_after(random.u64(changes));
            match Node::start(&disk, "sync", epoch) {
                Ok(node) => produce_until_failure(&node, &mut acknowledged, &mut random, seed),
                Err(error) => assert!(matches!(error, StorageError::Io { .. }), "{seed}: {error}"),
            }
            disk = match random.u8(0..4) {
                0 => disk.crash(),
                1 => disk.lose_power(None),
                _ => disk.lose_power(Some(random.u64(..))),
            };
        }
        let readable = Node::start(&disk, "sync", 12).unwrap().readable();
        assert!(readable.len() >= acknowledged as usize, "seed {seed} lost a batch");
        assert!(readable.iter().copied().eq((0..).zip(0..readable.len() as i32)), "seed {seed}");
    }
}

fn produce_until_failure(
    node: &Node,
    acknowledged: &mut i32,
    random: &mut fastrand::Rng,
    seed: u64,
) {
    assert!(node.replica.status().log_end >= i64::from(*acknowledged), "seed {seed} lost a batch");
    let mut in_flight = VecDeque::new();
    while !node.replica.status().offline {
        if in_flight.len() < 5 && random.u8(0..3) > 0 {
            let sequence = *acknowledged + in_flight.len() as i32;
            match node.try_write(sequence, Acks::All) {
                Ok(appended) => in_flight.push_back(appended),
                Err(refused) if refused.error == ResponseError::KafkaStorageError => return,
                Err(refused) => panic!("seed {seed}: {refused}"),
            }
        } else {
            node.run_syncs();
        }
        while let Some(appended) = in_flight.pop_front_if(|a| node.answer(a) == Some(Ok(()))) {
            assert_eq!(appended.base_offset, i64::from(*acknowledged), "seed {seed}");
            *acknowledged += 1;
        }
    }
}
