//! ListTransactions: the transactional ids that this broker coordinates.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::messages::list_transactions_response::TransactionState;
use klamm_protocol::messages::{
    ListTransactionsRequest, ListTransactionsResponse, ProducerId, TransactionalId,
};
use klamm_protocol::{ResponseError, StrBytes};
use regex::Regex;

use super::Services;
use crate::server::{Call, Reply};
use crate::transaction::{Shard, State, Transaction};

/// Kafka knows these too, though it never lists a transaction in either.
const PASSING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: ListTransactionsRequest,
) -> Reply {
    let refuse =
        |error: ResponseError| ListTransactionsResponse::default().with_error_code(error.code());
    let Ok(filter) = Filter::of(&request, services.environment.now_ms()) else {
        return call.reply(&refuse(ResponseError::InvalidRegularExpression));
    };
    let list = |shard: &Shard| {
        let wanted = shard.list().filter(|(id, transaction)| filter.passes(id, transaction));
        wanted.map(|(id, transaction)| summarize(id, transaction)).collect::<Vec<_>>()
    };
    let pending = services.transactions.apply_all(list).await;
    let unknown = filter.states.into_iter().filter(|name| !is_state(name)).collect();
    Reply::later(async move {
        let mut response = ListTransactionsResponse::default().with_unknown_state_filters(unknown);
        for shard in pending {
            match shard.durable().await {
                Ok(listed) => response.transaction_states.extend(listed),
                // A list with some missing would pass for the whole.
                Err(error) => return call.reply(&refuse(error)),
            }
        }
        call.reply(&response)
    })
}

/// An empty set lets everything pass.
struct Filter {
    states: BTreeSet<StrBytes>,
    producers: BTreeSet<ProducerId>,
    started_before_ms: i64,
    pattern: Option<Regex>,
}

impl Filter {
    fn of(request: &ListTransactionsRequest, now_ms: i64) -> Result<Self, regex::Error> {
        let pattern = request.transactional_id_pattern.as_deref().filter(|text| !text.is_empty());
        // Compiled alone first, since the brackets around it could mend one such as `a)(b`.
        let whole = |text| Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
        Ok(Self {
            states: request.state_filters.iter().cloned().collect(),
            producers: request.producer_id_filters.iter().copied().collect(),
            started_before_ms: match request.duration_filter {
                ..0 => i64::MAX,
                duration => now_ms.saturating_sub(duration),
            },
            pattern: pattern.map(whole).transpose()?,
        })
    }

    fn passes(&self, id: &str, transaction: &Transaction) -> bool {
        let state = StrBytes::from_static_str(transaction.state.name());
        let producer = ProducerId(transaction.producer.id);
        (self.states.is_empty() || self.states.contains(&state))
            && (self.producers.is_empty() || self.producers.contains(&producer))
            && transaction.started_ms < self.started_before_ms
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(id))
    }
}

fn is_state(name: &str) -> bool {
    State::ALL.map(State::name).contains(&name) || PASSING_STATES.contains(&name)
}

fn summarize(id: &str, transaction: &Transaction) -> TransactionState {
    TransactionState::default()
        .with_transactional_id(TransactionalId(id.to_owned().into()))
        .with_producer_id(transaction.producer.id.into())
        .with_transaction_state(transaction.state.name().into())
}
