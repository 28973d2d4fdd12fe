//! A producer as one transaction sees it.

use super::batch::{Interest, Watch};
use super::enlistment::Opening;
use super::gate::Pass;
use super::{Delivery, Producer, ProducerRecord};
use crate::codec::Serializer;
use crate::error::{Error, Result};

/// A cheap handle that takes records only while its transaction is open.
#[derive(Debug, Clone)]
pub(crate) struct Scope {
    producer: Producer,
    pass: Pass,
}

/// How a transaction's records fared.
#[derive(Debug)]
pub(crate) struct Ending {
    pub(crate) has_records: bool,
    /// Why it can only be aborted.
    pub(crate) doom: Option<Error>,
}

impl Scope {
    /// The producer's earlier transaction must have [ended](Self::end).
    pub(crate) fn begin(producer: &Producer, opening: Opening) -> Self {
        Self {
            pass: producer.accumulator().inbox.begin_transaction(opening),
            producer: producer.clone(),
        }
    }

    #[inline]
    pub(crate) async fn enqueue<K: Serializer, V: Serializer>(
        &self,
        record: &ProducerRecord<'_, K, V>,
    ) -> Result<()> {
        self.accept(record, &mut Interest { pass: self.pass, ..Watch::Nobody.into() }).await
    }

    pub(crate) async fn submit<K: Serializer, V: Serializer>(
        &self,
        record: &ProducerRecord<'_, K, V>,
    ) -> Result<Delivery> {
        let mut interest = Interest { pass: self.pass, ..Watch::Delivery.into() };
        self.accept(record, &mut interest).await.map(|()| interest.into_delivery())
    }

    #[inline]
    async fn accept<K: Serializer, V: Serializer>(
        &self,
        record: &ProducerRecord<'_, K, V>,
        interest: &mut Interest,
    ) -> Result<()> {
        self.producer.accept(record, interest).await.inspect_err(|error| self.doom(error.clone()))
    }

    /// Refuses further records and drops those that have not left.
    pub(crate) fn doom(&self, cause: Error) {
        self.producer.accumulator().inbox.doom(self.pass, cause);
    }

    /// Why the transaction can only be aborted, if that is so.
    pub(crate) fn doomed_by(&self) -> Option<Error> {
        self.producer.accumulator().inbox.doom_of(self.pass)
    }

    /// Refuses further records, and waits until none is in flight.
    pub(crate) async fn end(&self) -> Ending {
        let has_records = self.producer.accumulator().inbox.end_transaction();
        // Whatever failed has doomed the transaction, which is how the program hears of it.
        let _ = self.producer.flush().await;
        Ending { has_records, doom: self.doomed_by() }
    }
}
