//! Transactions, as raw requests see them. The tests that break no broker also run against Apache
//! Kafka.

mod durability;
mod inspection;
mod offsets;
mod producers;

use std::collections::BTreeSet;

use klamm_protocol::ResponseError::{self, *};
use klamm_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use klamm_protocol::messages::describe_transactions_response::TransactionState;
use klamm_protocol::messages::fetch_response::PartitionData;
use klamm_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use klamm_protocol::messages::txn_offset_commit_request::*;
use klamm_protocol::messages::*;
use klamm_protocol::records::{Attributes, BatchBuilder, Batches, Headers};
use klamm_protocol::{Api, Environment, StrBytes};
use klamm_tests::{eventually, unique, within};

use super::fixtures::{RawTopic, outcome, plain, versions};

type Outcome<T = ()> = Result<T, ResponseError>;

const COMMIT: bool = true;
const ABORT: bool = false;

/// The versions that a producer sends.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Dialect {
    init: i16,
    produce: i16,
    end: i16,
    commit: i16,
    /// Of AddPartitionsToTxn and AddOffsetsToTxn, which only the first protocol has.
    add: Option<(i16, i16)>,
}

const V1: Dialect = Dialect { init: 5, produce: 11, end: 4, commit: 4, add: Some((3, 4)) };
const V2: Dialect = Dialect { init: 5, produce: 13, end: 5, commit: 6, add: None };

/// A topic of two partitions, with a transactional id and a group of its own.
struct Scene {
    topic: RawTopic,
    id: TransactionalId,
    group: GroupId,
    /// Whether a request is repeated while its error says that it came too early.
    patient: bool,
}

/// One instance of the producer, as it sees itself.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Instance {
    id: ProducerId,
    epoch: i16,
    sequences: [i32; 2],
    dialect: Dialect,
}

impl Scene {
    async fn start() -> Self {
        Self::on(RawTopic::start(2, &[]).await).await
    }

    async fn on(topic: RawTopic) -> Self {
        let name = StrBytes::from(unique("transactor"));
        let (id, group) = (TransactionalId(name.clone()), GroupId(name.clone()));
        let scene = Self { topic, id, group, patient: true };
        for key_type in [0, 1] {
            let find = FindCoordinatorRequest::default().with_key(name.clone());
            let find = find.with_key_type(key_type);
            scene.ask(&find, 3, |answer| answer.error_code).await.unwrap();
        }
        scene
    }

    async fn call<R: Api>(&self, request: &R, version: i16) -> R::Response {
        self.topic.connection.call(request, version).await.unwrap()
    }

    /// The answer to `request`, unless its `code` is an error.
    async fn ask<R: Api>(
        &self,
        request: &R,
        version: i16,
        code: impl Fn(&R::Response) -> i16,
    ) -> Outcome<R::Response> {
        within(async {
            loop {
                let answer = self.call(request, version).await;
                match outcome(code(&answer)) {
                    Err(
                        ConcurrentTransactions
                        | CoordinatorLoadInProgress
                        | CoordinatorNotAvailable
                        | NotCoordinator
                        | NotEnoughReplicas,
                    ) if self.patient => {}
                    outcome => return outcome.map(|()| answer),
                }
            }
        })
        .await
    }

    fn init_request(&self, known: Option<Instance>) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_transaction_timeout_ms(120_000)
            .with_producer_id(known.map_or(ProducerId(-1), |known| known.id))
            .with_producer_epoch(known.map_or(-1, |known| known.epoch))
    }

    async fn init(&self, request: InitProducerIdRequest, dialect: Dialect) -> Outcome<Instance> {
        let answer = self.ask(&request, dialect.init, |answer| answer.error_code).await?;
        let (id, epoch) = (answer.producer_id, answer.producer_epoch);
        Ok(Instance { id, epoch, sequences: [0; 2], dialect })
    }

    async fn instance(&self, dialect: Dialect) -> Instance {
        self.init(self.init_request(None), dialect).await.unwrap()
    }

    async fn bump(&self, known: Instance) -> Outcome<Instance> {
        self.init(self.init_request(Some(known)), known.dialect).await
    }

    fn add_request(&self, from: Instance, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default().with_name(self.topic.name.clone());
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(from.id)
            .with_v3_and_below_producer_epoch(from.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.to_vec())])
    }

    /// Adds the partition if the protocol asks for that, and writes `value` to it.
    async fn send(&self, from: &mut Instance, partition: i32, value: i64) -> Outcome<i64> {
        if let Some((version, _)) = from.dialect.add {
            let code = |answer: &AddPartitionsToTxnResponse| {
                answer.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
            };
            self.ask(&self.add_request(*from, &[partition]), version, code).await?;
        }
        self.produce(from, partition, value).await
    }

    async fn produce(&self, from: &mut Instance, partition: i32, value: i64) -> Outcome<i64> {
        let mut batch = BatchBuilder::new();
        batch.push(
            Environment::default().now_ms(),
            None,
            Some(&value.to_be_bytes()),
            Headers::default(),
        );
        batch.header.attributes = Attributes::TRANSACTIONAL;
        (batch.header.producer_id, batch.header.producer_epoch) = (from.id.0, from.epoch);
        batch.header.base_sequence = from.sequences[partition as usize];
        let request = self.topic.produce_request([(partition, plain(&batch))]);
        let request = request.with_transactional_id(Some(self.id.clone()));
        let first = |answer: &ProduceResponse| answer.responses[0].partition_responses[0].clone();
        let answer = self.ask(&request, from.dialect.produce, |a| first(a).error_code).await?;
        from.sequences[partition as usize] += 1;
        Ok(first(&answer).base_offset)
    }

    async fn end(&self, from: &mut Instance, committed: bool) -> Outcome {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(from.id)
            .with_producer_epoch(from.epoch)
            .with_committed(committed);
        let answer = self.ask(&request, from.dialect.end, |answer| answer.error_code).await?;
        if from.dialect.add.is_none() {
            let (id, epoch) = (answer.producer_id, answer.producer_epoch);
            *from = Instance { id, epoch, sequences: [0; 2], ..*from };
        }
        Ok(())
    }

    /// A commit for partition 0 that names no member.
    fn commit_request(&self, from: Instance, offset: i64) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_topic_id(self.topic.id)
            .with_partitions(vec![partition]);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(self.group.clone())
            .with_producer_id(from.id)
            .with_producer_epoch(from.epoch)
            .with_topics(vec![topic])
    }

    async fn commit(&self, request: TxnOffsetCommitRequest, dialect: Dialect) -> Outcome {
        self.ask(&request, dialect.commit, |a| a.topics[0].partitions[0].error_code).await.map(drop)
    }

    /// Adds the group if the protocol asks for that, and commits `offset`.
    async fn send_offset(&self, from: Instance, offset: i64) -> Outcome {
        if let Some((_, version)) = from.dialect.add {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(self.id.clone())
                .with_producer_id(from.id)
                .with_producer_epoch(from.epoch)
                .with_group_id(self.group.clone());
            self.ask(&request, version, |answer| answer.error_code).await?;
        }
        self.commit(self.commit_request(from, offset), from.dialect).await
    }

    async fn offset(&self, require_stable: bool) -> Outcome<i64> {
        let topic = OffsetFetchRequestTopic::default().with_name(self.topic.name.clone());
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]))
            .with_require_stable(require_stable);
        let answer = self.ask(&request, 7, |answer| answer.error_code).await?;
        let partition = &answer.topics[0].partitions[0];
        outcome(partition.error_code).map(|()| partition.committed_offset)
    }

    async fn describe(&self) -> Outcome<TransactionState> {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![self.id.clone()]);
        let answer = self.ask(&request, 0, |answer| answer.transaction_states[0].error_code).await;
        answer.map(|mut answer| answer.transaction_states.remove(0))
    }

    /// Waits for the markers of the last transaction.
    async fn completion(&self) {
        let state = async || self.describe().await.unwrap().transaction_state;
        eventually(async || state().await.starts_with("Complete")).await;
    }

    async fn fetch_committed(&self, partition: i32) -> PartitionData {
        let request = self.topic.fetch_request(&[(partition, 0)], i32::MAX).with_isolation_level(1);
        self.topic.fetch(&request, 18).await.remove(0)
    }

    /// The values that a `read_committed` consumer gets.
    async fn visible(&self, partition: i32) -> Vec<i64> {
        let data = self.fetch_committed(partition).await;
        let aborted = data.aborted_transactions.unwrap();
        let (mut values, mut aborting) = (Vec::new(), BTreeSet::new());
        for batch in Batches::new(&data.records.unwrap()).map(Result::unwrap) {
            let (offset, producer_id) = (batch.header.base_offset, batch.header.producer_id);
            let starting = aborted.iter().filter(|aborted| aborted.first_offset == offset);
            aborting.extend(starting.map(|aborted| aborted.producer_id.0));
            if batch.header.attributes.has(Attributes::CONTROL) {
                aborting.remove(&producer_id);
            } else if !aborting.contains(&producer_id) {
                let mut scratch = Vec::new();
                let record = batch.records(&mut scratch, 0).unwrap().next().unwrap().unwrap();
                values.push(i64::from_be_bytes(record.value.unwrap().try_into().unwrap()));
            }
        }
        values
    }

    /// The last stable offset and the high watermark.
    async fn ends(&self, partition: i32) -> (i64, i64) {
        let data = self.fetch_committed(partition).await;
        (data.last_stable_offset, data.high_watermark)
    }
}
