//! Fetch sessions (KIP-227), as a state machine. A client in a session names only the partitions
//! that changed, and hears only of those with news. The cache is bounded, and a client that finds
//! no room in it fetches without a session.

mod session;

use std::collections::BTreeMap;
use std::time::Duration;

use klamm_protocol::ResponseError;
use klamm_protocol::environment::Random;
use klamm_protocol::messages::{FetchRequest, FetchResponse};
use session::Session;
use tokio::time::Instant;

const OPENING_EPOCH: i32 = 0;
const SESSIONLESS_EPOCH: i32 = -1;

/// A session may be evicted once it is this old, or has been idle for this long.
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);
/// Over all sessions.
const MAX_PARTITIONS: usize = 500_000;
/// No topic has a longer name, and none longer is kept.
const MAX_NAME_BYTES: usize = 249;

#[derive(Debug)]
pub(crate) struct FetchSessions {
    slots: usize,
    sessions: BTreeMap<i32, Session>,
    partitions: usize,
}

/// A request's place in its session.
#[derive(Debug, Clone, Copy)]
pub(super) struct Turn {
    id: i32,
    next_epoch: i32,
    is_full: bool,
}

impl FetchSessions {
    pub(crate) fn new(slots: usize) -> Self {
        Self { slots, sessions: BTreeMap::new(), partitions: 0 }
    }

    /// Has `request` name every partition that is to be read. Gives its turn if it has a session.
    pub(super) fn begin(
        &mut self,
        request: &mut FetchRequest,
        has_topic_ids: bool,
        random: &dyn Random,
        now: Instant,
    ) -> Result<Option<Turn>, ResponseError> {
        let (id, epoch) = (request.session_id, request.session_epoch);
        if matches!(epoch, OPENING_EPOCH | SESSIONLESS_EPOCH) {
            self.remove(id);
            let wants_session = epoch == OPENING_EPOCH && has_short_names(request);
            return Ok(wants_session
                .then(|| self.open(request, has_topic_ids, random, now))
                .flatten());
        }

        let session = self.sessions.get_mut(&id).ok_or(ResponseError::FetchSessionIdNotFound)?;
        if session.epoch != epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        if session.has_topic_ids != has_topic_ids {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        self.partitions -= session.len();
        session.update(request, now);
        self.partitions += session.len();
        if self.partitions > MAX_PARTITIONS || !has_short_names(request) {
            self.remove(id);
            return Err(ResponseError::FetchSessionIdNotFound);
        }
        if session.len() == 0 {
            self.remove(id);
            return Ok(None);
        }
        request.topics = session.topics();
        Ok(Some(Turn { id, next_epoch: session.epoch, is_full: false }))
    }

    /// Takes out of `response` the partitions without news. `records` has an item for each
    /// partition, in order, and keeps in step.
    pub(super) fn end<T>(
        &mut self,
        turn: Turn,
        response: &mut FetchResponse,
        records: &mut Vec<Vec<T>>,
    ) {
        response.session_id = turn.id;
        // The client hears of an eviction at its next request.
        let Some(session) = self.sessions.get_mut(&turn.id) else { return };
        let mut all_records = std::mem::take(records).into_iter();
        if session.epoch != turn.next_epoch {
            response.error_code = ResponseError::InvalidFetchSessionEpoch.code();
            return response.responses.clear();
        }
        response.responses.retain_mut(|topic| {
            let mut key = (topic.topic.clone(), topic.topic_id, 0);
            topic.partitions.retain(|data| {
                let batches = all_records.next().unwrap_or_default();
                key.2 = data.partition_index;
                let is_kept = session.tell(&key, data, !batches.is_empty()) || turn.is_full;
                records.extend(is_kept.then_some(batches));
                is_kept
            });
            !topic.partitions.is_empty()
        });
    }

    fn open(
        &mut self,
        request: &FetchRequest,
        has_topic_ids: bool,
        random: &dyn Random,
        now: Instant,
    ) -> Option<Turn> {
        let size = request.topics.iter().map(|topic| topic.partitions.len()).sum();
        while self.sessions.len() >= self.slots || self.partitions + size > MAX_PARTITIONS {
            self.remove(self.victim(size, now)?);
        }
        let mut session = Session::new(has_topic_ids, now);
        session.update(request, now);
        // Random, so that a client from before a restart does not land in another's session.
        let first = 1 + random.below(i32::MAX as usize / 2) as i32;
        let id = (first..i32::MAX).find(|id| !self.sessions.contains_key(id))?;
        let turn = Turn { id, next_epoch: session.epoch, is_full: true };
        self.partitions += session.len();
        self.sessions.insert(id, session);
        Some(turn)
    }

    /// The session that gives way to one of `size` partitions: an idle one, or an old and smaller one.
    fn victim(&self, size: usize, now: Instant) -> Option<i32> {
        let is_old = |since| now.duration_since(since) > EVICTABLE_AFTER;
        let idle = self.sessions.iter().filter(|(_, session)| is_old(session.last_used));
        let smaller = self.sessions.iter().filter(|(_, s)| is_old(s.opened) && s.len() < size);
        let victim = idle
            .min_by_key(|(_, session)| session.last_used)
            .or_else(|| smaller.min_by_key(|(_, session)| session.len()));
        victim.map(|(id, _)| *id)
    }

    fn remove(&mut self, id: i32) {
        self.partitions -= self.sessions.remove(&id).map_or(0, |session| session.len());
    }
}

fn has_short_names(request: &FetchRequest) -> bool {
    request.topics.iter().all(|topic| topic.topic.len() <= MAX_NAME_BYTES)
}

#[cfg(test)]
mod tests {
    use klamm_protocol::Environment;
    use klamm_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

    use super::*;

    type Begun = Result<Option<i32>, ResponseError>;

    /// Sends a request that names `partitions`, and gives the session's id.
    fn begin(
        sessions: &mut FetchSessions,
        (id, epoch): (i32, i32),
        partitions: std::ops::Range<i32>,
        now: Instant,
    ) -> Begun {
        let partitions = partitions.map(|number| FetchPartition::default().with_partition(number));
        let mut request = FetchRequest::default()
            .with_session_id(id)
            .with_session_epoch(epoch)
            .with_topics(vec![FetchTopic::default().with_partitions(partitions.collect())]);
        let turn = sessions.begin(&mut request, true, &*Environment::default().random, now)?;
        Ok(turn.map(|turn| turn.id))
    }

    #[test]
    fn full_cache_evicts_only_an_idle_session_or_an_old_and_smaller_one() {
        let (mut sessions, start) = (FetchSessions::new(1), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        let first = begin(&mut sessions, (0, 0), 0..2, start).unwrap().unwrap();
        assert_eq!(begin(&mut sessions, (0, 0), 0..9, after(100)), Ok(None));
        assert_eq!(begin(&mut sessions, (first, 1), 0..0, after(100)), Ok(Some(first)));
        assert_eq!(begin(&mut sessions, (0, 0), 0..2, after(130)), Ok(None));

        assert!(begin(&mut sessions, (0, 0), 0..3, after(130)).unwrap().is_some());
        let evicted = begin(&mut sessions, (first, 2), 0..0, after(130));
        assert_eq!(evicted, Err(ResponseError::FetchSessionIdNotFound));
        assert!(begin(&mut sessions, (0, 0), 0..1, after(260)).unwrap().is_some());
        assert_eq!((sessions.sessions.len(), sessions.partitions), (1, 1));
    }

    #[test]
    fn session_that_outgrows_the_cache_is_dropped() {
        let (mut sessions, now) = (FetchSessions::new(9), Instant::now());
        sessions.partitions = MAX_PARTITIONS - 2;
        assert_eq!(begin(&mut sessions, (0, 0), 0..3, now), Ok(None));
        let id = begin(&mut sessions, (0, 0), 0..2, now).unwrap().unwrap();
        let grown = begin(&mut sessions, (id, 1), 2..3, now);
        assert_eq!(grown, Err(ResponseError::FetchSessionIdNotFound));
        assert_eq!(sessions.partitions, MAX_PARTITIONS - 2);
    }

    #[test]
    fn cache_without_slots_gives_no_session() {
        assert_eq!(begin(&mut FetchSessions::new(0), (0, 0), 0..1, Instant::now()), Ok(None));
    }
}
