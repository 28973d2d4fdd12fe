//! Fetch sessions on the wire. Every test here holds on Apache Kafka too.

use klamm_protocol::ResponseError::{self, *};
use klamm_protocol::messages::fetch_request::ForgottenTopic;
use klamm_protocol::messages::{FetchRequest, FetchResponse};

use super::fixtures::{RawTopic, headers, outcome, plain, records};

/// One version that goes by names, and one that goes by ids.
const VERSIONS: [i16; 2] = [12, 18];

struct Session {
    topic: RawTopic,
    version: i16,
    id: i32,
    epoch: i32,
}

impl Session {
    /// A session for partitions 0 and 1, of which the first has one batch.
    async fn open(version: i16) -> Self {
        let mut session = Self { topic: RawTopic::start(2, &[]).await, version, id: 0, epoch: 0 };
        session.produce().await;
        let opened = session.send(session.naming(&[(0, 1), (1, 0)])).await;
        assert_eq!(news(&opened), [(0, 0), (1, 0)]);
        assert_ne!(opened.session_id, 0);
        session.id = opened.session_id;
        session
    }

    async fn produce(&self) {
        self.topic.produce(plain(&records(&[1], 10))).await.unwrap();
    }

    fn naming(&self, from: &[(i32, i64)]) -> FetchRequest {
        self.topic.fetch_request(from, 10_000)
    }

    fn forgetting(&self, partitions: &[i32]) -> FetchRequest {
        let topic = ForgottenTopic::default()
            .with_topic(self.topic.name.clone())
            .with_topic_id(self.topic.id)
            .with_partitions(partitions.to_vec());
        FetchRequest::default().with_forgotten_topics_data(vec![topic])
    }

    async fn send(&mut self, request: FetchRequest) -> FetchResponse {
        let request = request.with_session_id(self.id).with_session_epoch(self.epoch);
        self.epoch += 1;
        self.topic.connection.call(&request, self.version).await.unwrap()
    }

    async fn refusal(&mut self) -> ResponseError {
        outcome(self.send(FetchRequest::default()).await.error_code).unwrap_err()
    }
}

/// Each partition in the answer, with how many batches it has.
fn news(response: &FetchResponse) -> Vec<(i32, usize)> {
    assert_eq!(outcome(response.error_code), Ok(()));
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|data| (data.partition_index, headers(data).len())).collect()
}

#[tokio::test]
async fn session_answers_only_for_partitions_with_news() {
    for version in VERSIONS {
        let mut session = Session::open(version).await;
        assert_eq!(news(&session.send(FetchRequest::default()).await), []);
        session.produce().await;
        for _unmoved in 0..2 {
            assert_eq!(news(&session.send(FetchRequest::default()).await), [(0, 1)]);
        }
        assert_eq!(news(&session.send(session.naming(&[(0, 2)])).await), []);

        // An error is repeated, and a partition that gave records has gone to the back.
        assert_eq!(news(&session.send(session.naming(&[(1, 9)])).await), [(1, 0)]);
        assert_eq!(news(&session.send(session.naming(&[(0, 1)])).await), [(1, 0), (0, 1)]);
        assert_eq!(news(&session.send(session.forgetting(&[1])).await), [(0, 1)]);
    }
}

#[tokio::test]
async fn session_refuses_a_wrong_epoch_and_a_change_from_ids_to_names() {
    let mut session = Session::open(18).await;
    session.epoch = 2;
    assert_eq!(session.refusal().await, InvalidFetchSessionEpoch);
    (session.epoch, session.version) = (1, 12);
    assert_eq!(session.refusal().await, FetchSessionTopicIdError);
}

#[tokio::test]
async fn session_ends_when_it_is_closed_or_left_empty() {
    for (epoch, forgotten) in [(-1, &[][..]), (1, &[0, 1])] {
        let mut session = Session::open(18).await;
        session.epoch = epoch;
        assert_eq!(session.send(session.forgetting(forgotten)).await.session_id, 0);
        session.epoch = 2;
        assert_eq!(session.refusal().await, FetchSessionIdNotFound);
    }
}
