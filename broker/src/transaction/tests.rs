//! Scenarios on one shard under a clock that moves only when told to.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::ResponseError::{self, *};
use klamm_protocol::records::Batch;
use klamm_protocol::records::Marker::{self, Abort, Commit};
use tokio::time::Instant;

use super::Protocol::{V1, V2};
use super::record::Record;
use super::shard::Decision;
use super::state::{Denial, LAST_EPOCH, TopicPartition};
use super::*;
use crate::coordinator::{Machine, Now, Storable, replay};
use crate::log::Producer;
use crate::metadata::Image;
use crate::settings::Settings;

const ID: &str = "id";
const TIMEOUT_MS: i32 = 10_000;
const UNUSED_ID: i64 = 99;
const FIRST: Producer = Producer { id: 7, epoch: 0 };
const EXHAUSTED: Producer = Producer { id: 7, epoch: LAST_EPOCH };
const RENEWED: Producer = Producer { id: UNUSED_ID, epoch: 0 };

type Answer = Result<Producer, Denial>;

struct Stage {
    shard: Shard,
    settings: Arc<Settings>,
    now: Now,
    log: Vec<Bytes>,
}

impl Stage {
    /// With `producer` between transactions.
    fn new(producer: Producer, changes: &[(&str, &str)]) -> Self {
        let mut settings = Settings::default();
        changes.iter().for_each(|(name, value)| settings.set(name, value).unwrap());
        let (settings, now) = (Arc::new(settings), Now { instant: Instant::now(), unix_ms: 1000 });
        let mut shard = Shard::new(settings.clone(), now);
        let value = Transaction { updated_ms: 1000, ..Transaction::new(producer, TIMEOUT_MS) };
        shard.journal().limit(1000);
        shard.journal().write(&[Record { id: ID.into(), value: Some(value) }], 0).unwrap();
        let mut stage = Self { shard, settings, now, log: Vec::new() };
        stage.reload();
        stage
    }

    fn with_transaction(producer: Producer, changes: &[(&str, &str)]) -> Self {
        let mut stage = Self::new(producer, changes);
        stage.add(producer, 0).unwrap();
        stage
    }

    fn init(&mut self, known: Option<Producer>) -> Answer {
        self.shard.init(ID, known, TIMEOUT_MS, Some(UNUSED_ID))
    }

    fn add(&mut self, producer: Producer, index: i32) -> Result<(), ResponseError> {
        self.shard.add(ID, producer, &[partition(index)], V1)
    }

    fn end(&mut self, producer: Producer, outcome: Marker, protocol: Protocol) -> Answer {
        self.shard.end(ID, producer, outcome, protocol, Some(UNUSED_ID))
    }

    /// Writes the markers of the one decision that is due, and gives it.
    #[track_caller]
    fn complete(&mut self) -> Decision {
        let [decision] = self.shard.take_decisions().try_into().unwrap();
        self.shard.complete(ID);
        decision
    }

    fn state(&self) -> &'static str {
        self.shard.get(ID).map_or("Dead", |transaction| transaction.state.name())
    }

    fn wait(&mut self, ms: u32) {
        self.now.instant += Duration::from_millis(ms.into());
        self.now.unix_ms += i64::from(ms);
        self.shard.advance(self.now);
    }

    /// Replaces the shard by one that is loaded from what it wrote.
    fn reload(&mut self) {
        self.log.extend(self.shard.journal().take());
        self.shard = Shard::new(self.settings.clone(), self.now);
        for batch in self.log.iter().map(|bytes| Batch::parse(bytes).unwrap().unwrap()) {
            replay(&batch, &mut self.shard, &Image::default(), &mut Vec::new()).unwrap();
        }
        self.shard.start(self.now);
        self.shard.journal().limit(1000);
    }
}

fn partition(index: i32) -> TopicPartition {
    ("t".to_owned(), index)
}

fn at(epoch: i16) -> Producer {
    Producer { epoch, ..FIRST }
}

#[test]
fn nothing_begins_or_is_vouched_for_until_the_markers_are_written() {
    let mut stage = Stage::with_transaction(FIRST, &[]);
    assert_eq!(stage.end(FIRST, Commit, V1), Ok(FIRST));
    assert_eq!(stage.add(FIRST, 1), Err(ConcurrentTransactions));
    assert_eq!(stage.shard.verify(ID, FIRST, &partition(0)), Err(ConcurrentTransactions));
    assert_eq!(stage.init(None), Err(ConcurrentTransactions.into()));
    assert_eq!(stage.end(FIRST, Commit, V1), Err(ConcurrentTransactions.into()));
    assert_eq!(stage.end(FIRST, Abort, V1), Err(InvalidTxnState.into()));

    stage.complete();
    assert_eq!(stage.shard.verify(ID, FIRST, &partition(0)), Err(TransactionAbortable));
    assert_eq!(stage.add(FIRST, 1), Ok(()));
}

#[test]
fn prepared_transaction_gets_its_markers_again_after_a_crash_and_never_times_out() {
    let mut stage = Stage::with_transaction(FIRST, &[]);
    stage.add(FIRST, 3).unwrap();
    assert_eq!(stage.end(FIRST, Commit, V2), Ok(at(1)));
    let partitions = vec![partition(0), partition(3)];
    let due =
        Decision { id: ID.into(), producer: at(1), outcome: Commit, protocol: V2, partitions };
    assert_eq!(stage.shard.take_decisions(), std::slice::from_ref(&due));

    stage.reload();
    stage.wait(1_000_000);
    assert_eq!(stage.complete(), due);
    stage.reload();
    assert_eq!((stage.state(), stage.shard.take_decisions()), ("CompleteCommit", vec![]));
    assert_eq!(stage.end(FIRST, Commit, V2), Ok(at(1)));
}

#[test]
fn timeout_counts_from_the_first_partition_also_across_a_crash() {
    let mut stage = Stage::with_transaction(FIRST, &[]);
    stage.wait(4000);
    stage.add(FIRST, 1).unwrap();
    stage.reload();
    stage.wait(5999);
    stage.add(FIRST, 2).unwrap();
    assert_eq!(stage.state(), "Ongoing");
    stage.wait(1);
    let decision = stage.complete();
    assert_eq!((decision.outcome, decision.producer), (Abort, at(1)));
}

#[test]
fn producer_that_timed_out_is_fenced_for_good_only_below_transaction_version_2() {
    for (level, expected) in [("2", Ok(at(1))), ("1", Err(ProducerFenced.into()))] {
        let mut stage = Stage::with_transaction(FIRST, &[("transaction.version", level)]);
        stage.wait(10_000);
        stage.complete();
        assert_eq!(stage.add(FIRST, 0), Err(ProducerFenced));
        assert_eq!(stage.init(Some(FIRST)), expected);
    }
}

#[test]
fn fenced_instance_cannot_abort_the_transaction_of_its_successor() {
    let mut stage = Stage::new(FIRST, &[]);
    assert_eq!(stage.init(None), Ok(at(1)));
    stage.add(at(1), 0).unwrap();
    assert_eq!(stage.init(Some(FIRST)), Err(ProducerFenced.into()));
    assert_eq!(stage.state(), "Ongoing");
}

#[test]
fn bump_past_the_last_epoch_takes_a_new_producer_id_once() {
    let mut stage = Stage::new(at(LAST_EPOCH - 1), &[]);
    assert_eq!(stage.init(None), Ok(EXHAUSTED));
    assert_eq!(stage.shard.init(ID, Some(EXHAUSTED), 1, None), Err(Denial::NeedsProducerId));
    assert_eq!(stage.init(Some(EXHAUSTED)), Ok(RENEWED));
    assert_eq!(stage.shard.init(ID, Some(EXHAUSTED), 1, None), Ok(RENEWED));
    assert_eq!(stage.add(EXHAUSTED, 0), Err(InvalidProducerIdMapping));
}

#[test]
fn end_in_the_last_epoch_marks_with_the_old_id_and_goes_on_with_a_new_one() {
    let mut stage = Stage::with_transaction(EXHAUSTED, &[]);
    assert_eq!(stage.shard.end(ID, EXHAUSTED, Commit, V2, None), Err(Denial::NeedsProducerId));
    assert_eq!(stage.end(EXHAUSTED, Commit, V2), Ok(RENEWED));
    assert_eq!(stage.add(RENEWED, 0), Err(ConcurrentTransactions));
    stage.reload();
    assert_eq!(stage.complete().producer, at(i16::MAX));
    stage.reload();
    assert_eq!(stage.shard.end(ID, EXHAUSTED, Commit, V2, None), Ok(RENEWED));
    assert_eq!(stage.add(RENEWED, 0), Ok(()));
}

#[test]
fn epoch_that_fences_the_last_is_never_given_out() {
    let recoveries: [fn(&mut Stage) -> Answer; 3] = [
        |stage| stage.init(None),
        |stage| stage.init(Some(EXHAUSTED)),
        |stage| stage.end(EXHAUSTED, Abort, V2),
    ];
    for recover in recoveries {
        let mut stage = Stage::with_transaction(EXHAUSTED, &[]);
        stage.wait(10_000);
        assert_eq!(stage.complete().producer, at(i16::MAX));
        assert_eq!(stage.add(at(i16::MAX), 0), Err(ProducerFenced));
        assert_eq!(recover(&mut stage), Ok(RENEWED));
    }
}

#[test]
fn idle_id_expires_for_good_and_one_in_a_transaction_does_not() {
    let mut stage = Stage::with_transaction(FIRST, &[("transactional.id.expiration.ms", "100")]);
    stage.wait(5000);
    stage.end(FIRST, Commit, V1).unwrap();
    stage.complete();
    stage.wait(99);
    assert_eq!(stage.state(), "CompleteCommit");
    stage.wait(1);
    assert_eq!(stage.add(FIRST, 0), Err(InvalidProducerIdMapping));
    stage.reload();
    assert_eq!((stage.state(), stage.shard.next_deadline()), ("Dead", None));
    assert_eq!(stage.init(Some(FIRST)), Ok(RENEWED));
}

#[test]
fn transaction_that_has_outgrown_its_record_can_still_end() {
    let mut stage = Stage::new(EXHAUSTED, &[]);
    let added = (0..).take_while(|&index| stage.add(EXHAUSTED, index).is_ok()).count();
    stage.end(EXHAUSTED, Commit, V2).unwrap();
    assert_eq!(stage.complete().partitions.len(), added);
}

#[test]
fn both_versions_of_kafkas_record_are_read_and_the_later_is_written() {
    let front = b"\0\0\0\0\0\0\0\x07\0\x03\0\0\x27\x10\x01";
    let times = b"\0\0\0\0\0\0\0\x06\0\0\0\0\0\0\0\x05";
    let v0 = [&b"\0\0"[..], front, b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x02", times].concat();
    let tags = b"\x03\0\x08\0\0\0\0\0\0\0\x07\x01\x08\xff\xff\xff\xff\xff\xff\xff\xff\x02\x02\0\0";
    let v1 = [&b"\0\x01"[..], front, b"\x02\x02t\x02\0\0\0\x02\0", times, tags].concat();
    let key = b"\0\0\0\x02id";

    let open = Transaction::new(at(3), TIMEOUT_MS).extended(&[partition(2)], V1, 5);
    let record = Record { id: ID.into(), value: Some(Transaction { updated_ms: 6, ..open }) };
    for value in [&v0, &v1] {
        assert_eq!(Record::decode(key, Some(value)).unwrap().as_ref(), Some(&record));
        assert!((0..value.len()).all(|cut| Record::decode(key, Some(&value[..cut])).is_err()));
    }
    assert_eq!(record.encode(), Some((key.to_vec(), Some(v1))));
}
