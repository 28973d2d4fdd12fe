//! A fetch session with one broker (KIP-227), as a state machine. The broker remembers the
//! partitions, so a request names only those that changed. Any doubt about what it remembers is
//! settled by naming them all again.

use std::collections::BTreeMap;

use klamm_protocol::messages::fetch_request::{
    FetchPartition, FetchRequest, FetchTopic, ForgottenTopic,
};
use klamm_protocol::{ResponseError, Uuid};

use super::plan::Want;
use crate::cluster::TopicKey;
use crate::topic::{TopicPartition, by_topic, wire_name};

const NO_SESSION: i32 = 0;
/// Names every partition, closes the session given, and asks for a new one.
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

#[derive(Debug, Default)]
pub(super) struct Session {
    id: i32,
    /// That of the request in flight, or else of the next.
    epoch: i32,
    /// What the broker remembers once it has the latest request.
    told: BTreeMap<TopicPartition, Told>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Told {
    topic_id: Uuid,
    leader_epoch: i32,
    offset: i64,
}

impl Session {
    /// The request that has the broker read exactly `wants`.
    pub(super) fn request(&mut self, wants: &[Want], partition_max_bytes: i32) -> FetchRequest {
        let told = wants.iter().map(|want| (want.ticket.partition.clone(), Told::of(want)));
        let mut before = std::mem::replace(&mut self.told, told.collect());
        if self.epoch == OPENING_EPOCH || self.names_topics_otherwise_than(&before) {
            self.epoch = OPENING_EPOCH;
            before.clear();
        }

        let changed = wants
            .iter()
            .filter(|want| before.remove(&want.ticket.partition) != Some(Told::of(want)));
        let topics = topics(changed, partition_max_bytes);
        FetchRequest::default()
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(topics)
            .with_forgotten_topics_data(forgotten(&before))
    }

    /// A session goes by ids or by names throughout, and by name a new topic passes for the old.
    fn names_topics_otherwise_than(&self, before: &BTreeMap<TopicPartition, Told>) -> bool {
        let version = |told: &BTreeMap<_, Told>| {
            TopicKey::newest_version(told.values().map(|told| told.topic_id))
        };
        let is_remade = |(name, told): (_, &Told)| {
            before.get(name).is_some_and(|earlier| earlier.topic_id != told.topic_id)
        };
        version(before) != version(&self.told) || self.told.iter().any(is_remade)
    }

    /// The broker answered, in the session with this id, or in none.
    pub(super) fn on_answer(&mut self, id: i32) {
        let goes_on = id != NO_SESSION && (self.epoch == OPENING_EPOCH || id == self.id);
        self.epoch = if goes_on { self.epoch.checked_add(1).unwrap_or(1) } else { OPENING_EPOCH };
        self.id = id;
    }

    /// The request failed as a whole, or its answer was lost. Tells whether only the session was
    /// at fault, so that a full request may follow at once.
    pub(super) fn on_failure(&mut self, code: Option<ResponseError>) -> bool {
        use ResponseError::*;
        if code == Some(FetchSessionIdNotFound) {
            self.id = NO_SESSION;
        }
        std::mem::replace(&mut self.epoch, OPENING_EPOCH) != OPENING_EPOCH
            && matches!(
                code,
                Some(FetchSessionIdNotFound | InvalidFetchSessionEpoch | FetchSessionTopicIdError)
            )
    }

    /// The request that frees the broker's slot, if the session has one.
    pub(super) fn close(self) -> Option<FetchRequest> {
        let request = FetchRequest::default().with_session_epoch(CLOSING_EPOCH);
        (self.id != NO_SESSION).then(|| request.with_session_id(self.id))
    }
}

impl Told {
    fn of(Want { route, offset, .. }: &Want) -> Self {
        Self { topic_id: route.topic_id, leader_epoch: route.leader_epoch, offset: *offset }
    }
}

fn topics<'a>(wants: impl Iterator<Item = &'a Want>, max_bytes: i32) -> Vec<FetchTopic> {
    let partitions = wants.map(|Want { ticket, route, offset }| {
        let partition = FetchPartition::default()
            .with_partition(ticket.partition.partition)
            .with_current_leader_epoch(route.leader_epoch)
            .with_fetch_offset(*offset)
            .with_partition_max_bytes(max_bytes);
        ((&ticket.partition.topic, route.topic_id), partition)
    });
    let topics = by_topic(partitions).into_iter().map(|((name, id), partitions)| {
        FetchTopic::default()
            .with_topic(wire_name(name))
            .with_topic_id(id)
            .with_partitions(partitions)
    });
    topics.collect()
}

fn forgotten(left: &BTreeMap<TopicPartition, Told>) -> Vec<ForgottenTopic> {
    let partitions = left.iter().map(|(name, told)| ((&name.topic, told.topic_id), name.partition));
    let topics = by_topic(partitions).into_iter().map(|((name, id), partitions)| {
        ForgottenTopic::default()
            .with_topic(wire_name(name))
            .with_topic_id(id)
            .with_partitions(partitions)
    });
    topics.collect()
}

#[cfg(test)]
mod tests {
    use super::super::assignment::Ticket;
    use super::*;
    use crate::cluster::Route;

    /// Partition 0 of a topic with an id, at an offset.
    type Asked = (&'static str, u128, i64);

    /// The session id and epoch, the topics named, and the ids of those forgotten.
    fn ask(session: &mut Session, asked: &[Asked]) -> (i32, i32, String, Vec<u128>) {
        let wants = asked.iter().map(|&(topic, id, offset)| Want {
            ticket: Ticket { partition: TopicPartition::new(topic, 0), course: Default::default() },
            route: Route { leader: 1, leader_epoch: 0, topic_id: Uuid::from_u128(id) },
            offset,
        });
        let request = session.request(&wants.collect::<Vec<_>>(), 100);
        let named = request.topics.iter().map(|topic| topic.topic.as_str()).collect();
        let forgotten = request.forgotten_topics_data.iter().map(|topic| topic.topic_id.as_u128());
        (request.session_id, request.session_epoch, named, forgotten.collect())
    }

    const BOTH: &[Asked] = &[("a", 1, 0), ("b", 2, 0)];

    fn opened() -> Session {
        let mut session = Session::default();
        assert_eq!(ask(&mut session, BOTH), (0, 0, "ab".into(), vec![]));
        session.on_answer(7);
        session
    }

    #[test]
    fn only_changes_are_named_and_a_topic_that_leaves_is_forgotten_by_id() {
        let mut session = opened();
        assert_eq!(ask(&mut session, BOTH), (7, 1, "".into(), vec![]));
        session.on_answer(7);
        assert_eq!(ask(&mut session, &[("b", 2, 5), ("c", 3, 0)]), (7, 2, "bc".into(), vec![1]));
        session.on_answer(7);
        assert_eq!(ask(&mut session, &[("b", 2, 5), ("c", 3, 0)]), (7, 3, "".into(), vec![]));
    }

    #[test]
    fn lost_answer_is_followed_by_a_full_request_that_closes_the_old_session() {
        let mut session = opened();
        ask(&mut session, BOTH);
        assert!(!session.on_failure(None));
        assert_eq!(ask(&mut session, &BOTH[..1]), (7, 0, "a".into(), vec![]));
    }

    #[test]
    fn evicted_session_is_opened_anew_at_once_but_not_in_a_loop() {
        let mut session = opened();
        ask(&mut session, BOTH);
        assert!(session.on_failure(Some(ResponseError::FetchSessionIdNotFound)));
        assert_eq!(ask(&mut session, BOTH), (0, 0, "ab".into(), vec![]));
        assert!(!session.on_failure(Some(ResponseError::FetchSessionIdNotFound)));
    }

    #[test]
    fn broker_that_gives_no_session_is_sent_every_partition() {
        let mut session = opened();
        ask(&mut session, BOTH);
        session.on_answer(NO_SESSION);
        assert_eq!(ask(&mut session, BOTH), (0, 0, "ab".into(), vec![]));
        assert!(session.close().is_none());
    }

    #[test]
    fn topic_that_is_made_again_or_has_no_id_starts_a_new_session() {
        for asked in [[("a", 1, 0), ("b", 9, 0)], [("a", 1, 0), ("c", 0, 0)]] {
            let (id, epoch, named, forgotten) = ask(&mut opened(), &asked);
            assert_eq!((id, epoch, named.len(), forgotten), (7, 0, 2, vec![]));
        }
    }

    #[test]
    fn epoch_wraps_to_one() {
        let mut session = Session { epoch: i32::MAX, ..opened() };
        session.on_answer(7);
        assert_eq!(ask(&mut session, BOTH).1, 1);
    }
}
