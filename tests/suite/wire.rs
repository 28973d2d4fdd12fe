//! A connection with nothing between the test and the bytes.

use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::environment::SocketWriter;
use klamm_protocol::frame::{self, FrameReader};
use klamm_protocol::messages::create_topics_request::CreatableTopic;
use klamm_protocol::messages::create_topics_response::CreatableTopicResult;
use klamm_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use klamm_protocol::messages::metadata_request::MetadataRequestTopic;
use klamm_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use klamm_protocol::messages::*;
use klamm_protocol::records::{BatchBuilder, Batches, Compression, Headers};
use klamm_protocol::{Address, Environment, Request};
use tokio::io::{AsyncRead, AsyncWriteExt};

/// Longer than any answer should take, so that a hang fails the test.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Wire {
    frames: FrameReader<Box<dyn AsyncRead + Send + Unpin>>,
    writer: Box<dyn SocketWriter>,
    sent: i32,
}

impl Wire {
    pub(crate) async fn to(address: &Address) -> Self {
        let socket = Environment::default().network.connect(address).await.unwrap();
        Self { frames: FrameReader::new(socket.reader, 1 << 26), writer: socket.writer, sent: 0 }
    }

    pub(crate) async fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        let id = self.send(request, version).await;
        self.receive::<R>(id, version).await
    }

    /// Sends `request`, and gives its correlation id.
    pub(crate) async fn send<R: Request>(&mut self, request: &R, version: i16) -> i32 {
        self.sent += 1;
        self.write(&frame::encode_request(request, version, self.sent, &"wire".into()).unwrap())
            .await;
        self.sent
    }

    /// The next response, which must be the one to request `id`.
    pub(crate) async fn receive<R: Request>(&mut self, id: i32, version: i16) -> R::Response {
        let frame = self.read().await.expect("the connection should be open");
        assert_eq!(frame[..4], id.to_be_bytes(), "correlation id");
        frame::decode_response(frame, version).unwrap()
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) {
        self.writer.write_all(bytes).await.unwrap();
    }

    /// The next frame, or `None` if the broker has closed the connection.
    pub(crate) async fn read(&mut self) -> Option<Bytes> {
        tokio::time::timeout(PATIENCE, self.frames.next()).await.unwrap().ok()?
    }

    pub(crate) async fn create(&mut self, topic: CreatableTopic) -> CreatableTopicResult {
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        self.call(&request, 7).await.topics.remove(0)
    }

    /// The values in partition 0 of `topic`.
    pub(crate) async fn values(&mut self, topic: &str) -> Vec<String> {
        values(&self.call(&fetch(topic, 0), 12).await)
    }
}

pub(crate) fn name(topic: &str) -> TopicName {
    TopicName(topic.to_owned().into())
}

/// A topic that leaves everything to the broker.
pub(crate) fn new_topic(topic: &str) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(-1)
        .with_replication_factor(-1)
}

pub(crate) fn metadata(topics: &[&str]) -> MetadataRequest {
    let topics = topics.iter().map(|t| MetadataRequestTopic::default().with_name(Some(name(t))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

/// One record for partition 0 of `topic`.
pub(crate) fn produce(topic: &str, value: &str) -> ProduceRequest {
    let mut batch = BatchBuilder::new();
    batch.push(0, None, Some(value.as_bytes()), Headers::default());
    let records = batch.finish(Compression::None).unwrap();
    let partition = PartitionProduceData::default().with_records(Some(records.into()));
    let topic =
        TopicProduceData::default().with_name(name(topic)).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

/// Partition 0 of `topic` from its start, with a wait of up to `wait_ms` for a record.
pub(crate) fn fetch(topic: &str, wait_ms: i32) -> FetchRequest {
    let partition = FetchPartition::default().with_partition_max_bytes(i32::MAX);
    let topic = FetchTopic::default().with_topic(name(topic)).with_partitions(vec![partition]);
    FetchRequest::default().with_max_wait_ms(wait_ms).with_min_bytes(1).with_topics(vec![topic])
}

pub(crate) fn values(response: &FetchResponse) -> Vec<String> {
    let partition = &response.responses[0].partitions[0];
    assert_eq!(partition.error_code, 0);
    let mut values = Vec::new();
    for batch in Batches::new(partition.records.as_ref().unwrap()) {
        for record in batch.unwrap().records(&mut Vec::new(), usize::MAX).unwrap() {
            values.push(String::from_utf8(record.unwrap().value.unwrap().to_vec()).unwrap());
        }
    }
    values
}
