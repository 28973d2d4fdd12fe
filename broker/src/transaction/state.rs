//! One transactional id, and the rules by which it changes. Each rule gives the next state and
//! leaves this one alone, so that nothing changes unless its record can be written.

use std::collections::{BTreeMap, BTreeSet};

use klamm_protocol::ResponseError::{self, *};
use klamm_protocol::records::Marker;

use crate::log::Producer;

/// The highest epoch that a producer is given. The one above is kept for fencing it.
pub(super) const LAST_EPOCH: i16 = i16::MAX - 1;

pub(crate) type TopicPartition = (String, i32);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Transaction {
    pub(crate) producer: Producer,
    /// What the producer was before its last bump, for as long as it may not have heard of that.
    pub(super) last: Option<Producer>,
    /// The id that takes over when this transaction, of the last epoch, is complete.
    pub(super) next_id: Option<i64>,
    pub(crate) timeout_ms: i32,
    pub(crate) state: State,
    pub(super) partitions: BTreeSet<TopicPartition>,
    /// -1 before the producer's first transaction.
    pub(crate) started_ms: i64,
    pub(super) updated_ms: i64,
    pub(super) protocol: Protocol,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Empty,
    Ongoing,
    /// Decided, with markers still to write.
    Prepare(Marker),
    Complete(Marker),
}

impl State {
    /// In the order of their numbers in a record.
    pub(crate) const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepare(Marker::Commit),
        Self::Prepare(Marker::Abort),
        Self::Complete(Marker::Commit),
        Self::Complete(Marker::Abort),
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepare(Marker::Commit) => "PrepareCommit",
            Self::Prepare(Marker::Abort) => "PrepareAbort",
            Self::Complete(Marker::Commit) => "CompleteCommit",
            Self::Complete(Marker::Abort) => "CompleteAbort",
        }
    }
}

/// The two protocols of KIP-890. The version of a request says which its producer speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// The producer adds its partitions, and keeps its epoch from one transaction to the next.
    V1,
    /// A write adds its partition, and each transaction ends in a new epoch.
    V2,
}

impl Protocol {
    /// The one for `version`, of a request or a feature that has the second from `v2_since` on.
    pub(crate) fn of(version: i16, v2_since: i16) -> Self {
        if version >= v2_since { Self::V2 } else { Self::V1 }
    }
}

/// Why a request changed nothing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Denial {
    Error(ResponseError),
    /// It must be made again with an unused producer id.
    NeedsProducerId,
}

impl From<ResponseError> for Denial {
    fn from(error: ResponseError) -> Self {
        Self::Error(error)
    }
}

impl Transaction {
    pub(super) fn new(producer: Producer, timeout_ms: i32) -> Self {
        Self {
            producer,
            last: None,
            next_id: None,
            timeout_ms,
            state: State::Empty,
            partitions: BTreeSet::new(),
            started_ms: -1,
            updated_ms: -1,
            protocol: Protocol::V1,
        }
    }

    /// Its partitions, by topic.
    pub(crate) fn topics(&self) -> BTreeMap<&str, Vec<i32>> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for (topic, index) in &self.partitions {
            topics.entry(topic.as_str()).or_default().push(*index);
        }
        topics
    }

    /// Who may begin the next transaction.
    pub(super) fn successor(&self) -> Producer {
        self.next_id.map_or(self.producer, |id| Producer { id, epoch: 0 })
    }

    /// Whether `producer` is the current instance, perhaps one bump apart.
    pub(super) fn recognizes(&self, producer: Producer) -> bool {
        [Some(self.producer), Some(self.successor()), self.last].contains(&Some(producer))
    }

    /// A new epoch, between transactions. `known` is what a running producer believes itself to be.
    pub(super) fn initialized(
        &self,
        known: Option<Producer>,
        timeout_ms: i32,
        unused_id: Option<i64>,
    ) -> Result<Self, Denial> {
        // A producer that missed a bump is told of it, and not bumped again.
        let is_behind = known.is_some() && known == self.last;
        let producer = match self.producer.epoch.saturating_add((!is_behind).into()) {
            epoch @ ..=LAST_EPOCH => Producer { epoch, ..self.producer },
            _ => first_epoch_of(unused_id)?,
        };
        Ok(Self { last: known, ..Self::new(producer, timeout_ms) })
    }

    /// Fails unless `producer` may write now, to the partitions that it has added.
    pub(super) fn admit(&self, producer: Producer) -> Result<(), ResponseError> {
        if matches!(self.state, State::Prepare(_))
            && [self.producer, self.successor()].contains(&producer)
        {
            return Err(ConcurrentTransactions);
        }
        self.identify(producer)?;
        if producer.epoch > LAST_EPOCH { Err(ProducerFenced) } else { Ok(()) }
    }

    /// With `partitions` added, which begins a transaction unless one is open.
    pub(super) fn extended(
        &self,
        partitions: &[TopicPartition],
        protocol: Protocol,
        now_ms: i64,
    ) -> Self {
        let started_ms = if self.state == State::Ongoing { self.started_ms } else { now_ms };
        let partitions = self.partitions.iter().chain(partitions).cloned().collect();
        let blank = Self::new(self.producer, self.timeout_ms);
        Self { state: State::Ongoing, partitions, started_ms, protocol, ..blank }
    }

    /// After an EndTxn of the first protocol. A repeat changes nothing.
    pub(super) fn ended_v1(&self, producer: Producer, outcome: Marker) -> Result<Self, Denial> {
        self.identify(producer)?;
        if self.state != State::Ongoing {
            return self.repeated(outcome);
        }
        Ok(Self { state: State::Prepare(outcome), protocol: Protocol::V1, ..self.clone() })
    }

    /// After an EndTxn of the second protocol, where a repeat is known by its older epoch.
    pub(super) fn ended_v2(
        &self,
        producer: Producer,
        outcome: Marker,
        unused_id: Option<i64>,
        now_ms: i64,
    ) -> Result<Self, Denial> {
        if self.last == Some(producer) && self.state != State::Empty {
            let mut same = self.repeated(outcome)?;
            // It was aborted on a timeout, when no producer id was at hand.
            if same.producer.epoch > LAST_EPOCH {
                same.producer = first_epoch_of(unused_id)?;
            }
            return Ok(same);
        }
        self.identify(producer)?;
        let started_ms = match (self.state, outcome) {
            (State::Prepare(_), _) => return Err(ProducerFenced.into()),
            (State::Ongoing, _) => self.started_ms,
            // The producer can't know whether its failed writes began a transaction.
            (_, Marker::Abort) => now_ms,
            (_, Marker::Commit) => return Err(InvalidTxnState.into()),
        };
        let is_exhausted = producer.epoch >= LAST_EPOCH;
        let next_id = is_exhausted.then(|| unused_id.ok_or(Denial::NeedsProducerId)).transpose()?;
        Ok(Self { next_id, started_ms, ..self.bumped(outcome, Protocol::V2) })
    }

    /// Decided, in an epoch that its producer's late writes don't have.
    pub(super) fn bumped(&self, outcome: Marker, protocol: Protocol) -> Self {
        Self {
            producer: Producer { epoch: self.producer.epoch.saturating_add(1), ..self.producer },
            last: (protocol == Protocol::V2).then_some(self.producer),
            state: State::Prepare(outcome),
            protocol,
            ..self.clone()
        }
    }

    /// Once every partition has its marker.
    pub(super) fn completed(&self, outcome: Marker) -> Self {
        let Self { last, started_ms, protocol, .. } = *self;
        let blank = Self::new(self.successor(), self.timeout_ms);
        Self { state: State::Complete(outcome), last, started_ms, protocol, ..blank }
    }

    fn repeated(&self, outcome: Marker) -> Result<Self, Denial> {
        match self.state {
            state if state == State::Complete(outcome) => Ok(self.clone()),
            state if state == State::Prepare(outcome) => Err(ConcurrentTransactions.into()),
            _ => Err(InvalidTxnState.into()),
        }
    }

    fn identify(&self, producer: Producer) -> Result<(), ResponseError> {
        if producer.id != self.producer.id {
            Err(InvalidProducerIdMapping)
        } else if producer.epoch != self.producer.epoch {
            Err(ProducerFenced)
        } else {
            Ok(())
        }
    }
}

pub(super) fn first_epoch_of(unused_id: Option<i64>) -> Result<Producer, Denial> {
    unused_id.map(|id| Producer { id, epoch: 0 }).ok_or(Denial::NeedsProducerId)
}
