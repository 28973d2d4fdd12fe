//! One topic, spoken to in raw requests, so that the broker's tests don't depend on our client.

use std::ops::RangeInclusive;

use bytes::Bytes;
use klamm_protocol::connection::{Connection, Options};
use klamm_protocol::environment::Environment;
use klamm_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use klamm_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use klamm_protocol::messages::fetch_response::PartitionData;
use klamm_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use klamm_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use klamm_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use klamm_protocol::messages::produce_response::PartitionProduceResponse;
use klamm_protocol::messages::*;
use klamm_protocol::records::{BatchBuilder, BatchHeader, Batches, Compression, Headers};
use klamm_protocol::{Address, Message, ResponseError, StrBytes, Uuid};
use klamm_tests::{Testbed, eventually, unique};

pub(crate) const LATEST: i64 = -1;

pub(crate) struct Wire {
    pub(crate) connection: Connection,
    pub(crate) topic: TopicName,
    pub(crate) topic_id: Uuid,
    _testbed: Option<Testbed>,
}

impl Wire {
    /// A new topic on the broker under test, which may be Apache Kafka.
    pub(crate) async fn start(partitions: i32, configs: &[(&'static str, &'static str)]) -> Self {
        let testbed = Testbed::start().await;
        let address = testbed.connection().await.address().clone();
        let wire = Self::create(&address, &unique("wire"), partitions, configs).await;
        Self { _testbed: Some(testbed), ..wire }
    }

    /// A new topic at `address`, once its partitions are served.
    pub(crate) async fn create(
        address: &Address,
        name: &str,
        partitions: i32,
        configs: &[(&'static str, &'static str)],
    ) -> Self {
        let connection = connect(address).await;
        let topic = TopicName(StrBytes::from_string(name.to_owned()));
        let configs = configs.iter().map(|&(name, value)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
        });
        let new = CreatableTopic::default()
            .with_name(topic.clone())
            .with_num_partitions(partitions)
            .with_replication_factor(1)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default().with_topics(vec![new]);
        let created = connection.call(&request, 7).await.unwrap().topics.remove(0);
        assert_eq!(created.error_code, 0, "{:?}", created.error_message);

        let wire = Self { connection, topic, topic_id: created.topic_id, _testbed: None };
        for partition in 0..partitions {
            eventually(async || wire.list_offset(partition, LATEST, 7).await.error_code == 0).await;
        }
        wire
    }

    pub(crate) async fn reconnect(&mut self) {
        self.move_to(&self.connection.address().clone()).await;
    }

    pub(crate) async fn move_to(&mut self, address: &Address) {
        self.connection = connect(address).await;
    }

    pub(crate) fn produce_request(
        &self,
        batches: impl IntoIterator<Item = (i32, Bytes)>,
    ) -> ProduceRequest {
        let partitions = batches.into_iter().map(|(index, batch)| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch))
        });
        let topic = TopicProduceData::default()
            .with_name(self.topic.clone())
            .with_topic_id(self.topic_id)
            .with_partition_data(partitions.collect());
        ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
    }

    /// Sends `request` at once, and gives the answer for its first partition.
    pub(crate) fn send(
        &self,
        request: &ProduceRequest,
        version: i16,
    ) -> impl Future<Output = PartitionProduceResponse> + use<> {
        let response = self.connection.call(request, version);
        async { response.await.unwrap().responses.remove(0).partition_responses.remove(0) }
    }

    /// Sends `batch` to partition 0 at once, and gives its offset.
    pub(crate) fn produce(
        &self,
        batch: Bytes,
    ) -> impl Future<Output = Result<i64, ResponseError>> + use<> {
        let answer = self.send(&self.produce_request([(0, batch)]), 13);
        async {
            let answer = answer.await;
            outcome(answer.error_code).map(|()| answer.base_offset)
        }
    }

    /// A fetch that does not wait, from an offset of each of some partitions.
    pub(crate) fn fetch_request(&self, from: &[(i32, i64)], max_bytes: i32) -> FetchRequest {
        let partitions = from.iter().map(|&(partition, offset)| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(max_bytes)
        });
        let topic = FetchTopic::default()
            .with_topic(self.topic.clone())
            .with_topic_id(self.topic_id)
            .with_partitions(partitions.collect());
        FetchRequest::default().with_topics(vec![topic])
    }

    /// Sends `request` at once, and gives the answers for its partitions.
    pub(crate) fn fetch(
        &self,
        request: &FetchRequest,
        version: i16,
    ) -> impl Future<Output = Vec<PartitionData>> + use<> {
        let response = self.connection.call(request, version);
        async { response.await.unwrap().responses.remove(0).partitions }
    }

    /// The header of every batch of `partition`.
    pub(crate) async fn stored(&self, partition: i32) -> Vec<BatchHeader> {
        let mut stored = Vec::new();
        loop {
            let offset = stored.last().map_or(0, BatchHeader::next_offset);
            let data = self.fetch(&self.fetch_request(&[(partition, offset)], 300_000), 18).await;
            assert_eq!(outcome(data[0].error_code), Ok(()));
            if offset == data[0].high_watermark {
                return stored;
            }
            stored.extend(headers(&data[0]));
        }
    }

    pub(crate) async fn list_offset(
        &self,
        partition: i32,
        timestamp: i64,
        version: i16,
    ) -> ListOffsetsPartitionResponse {
        let wanted = ListOffsetsPartition::default()
            .with_partition_index(partition)
            .with_timestamp(timestamp);
        let topic =
            ListOffsetsTopic::default().with_name(self.topic.clone()).with_partitions(vec![wanted]);
        let request =
            ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        self.connection.call(&request, version).await.unwrap().topics.remove(0).partitions.remove(0)
    }
}

async fn connect(address: &Address) -> Connection {
    Connection::open(&Environment::default(), address, &Options::default()).await.unwrap()
}

pub(crate) fn versions<R: Message>() -> RangeInclusive<i16> {
    R::VERSIONS.min..=R::VERSIONS.max
}

pub(crate) fn outcome(error_code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), Err)
}

/// The whole batches in a fetch's answer, which must be intact and not null.
pub(crate) fn headers(data: &PartitionData) -> Vec<BatchHeader> {
    let batches = Batches::new(data.records.as_ref().unwrap()).map(Result::unwrap);
    batches.inspect(|batch| batch.verify().unwrap()).map(|batch| batch.header).collect()
}

/// A keyed record of `size` bytes for each of `timestamps`.
pub(crate) fn records(timestamps: &[i64], size: usize) -> BatchBuilder {
    let mut batch = BatchBuilder::new();
    for &timestamp in timestamps {
        batch.push(timestamp, Some(b"key"), Some(&vec![b'v'; size]), Headers::default());
    }
    batch
}

pub(crate) fn plain(batch: &BatchBuilder) -> Bytes {
    batch.finish(Compression::None).unwrap().into()
}

/// A batch of `count` records from an idempotent producer.
pub(crate) fn sequenced(producer_id: i64, epoch: i16, sequence: i32, count: usize) -> Bytes {
    let mut batch = records(&vec![Environment::default().now_ms(); count], 10);
    let header = &mut batch.header;
    (header.producer_id, header.producer_epoch, header.base_sequence) =
        (producer_id, epoch, sequence);
    plain(&batch)
}
