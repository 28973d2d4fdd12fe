//! DescribeTransactions: where transactional ids stand.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::ResponseError;
use klamm_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use klamm_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TopicName, TransactionalId,
};

use super::Services;
use crate::server::{Call, Reply};
use crate::transaction::{Shard, Transaction};

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: DescribeTransactionsRequest,
) -> Reply {
    // Repeats would let a short request ask for an answer of any size.
    let (mut ids, mut seen) = (request.transactional_ids, BTreeSet::new());
    ids.retain(|id| seen.insert(id.clone()));
    let find = |id: &TransactionalId, shard: &mut Shard, _: &_| {
        shard.get(id).map(describe).ok_or(ResponseError::TransactionalIdNotFound)
    };
    let pending = services.transactions.apply_each(&ids, |id| id, find).await;
    Reply::later(async move {
        let mut states = Vec::with_capacity(ids.len());
        for (id, pending) in ids.into_iter().zip(pending) {
            let state = pending.durable().await.flatten();
            let state =
                state.unwrap_or_else(|e| TransactionState::default().with_error_code(e.code()));
            states.push(state.with_transactional_id(id));
        }
        call.reply(&DescribeTransactionsResponse::default().with_transaction_states(states))
    })
}

fn describe(transaction: &Transaction) -> TransactionState {
    let topics = transaction.topics().into_iter().map(|(name, partitions)| {
        let name = TopicName(name.to_owned().into());
        TopicData::default().with_topic(name).with_partitions(partitions)
    });
    TransactionState::default()
        .with_transaction_state(transaction.state.name().into())
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.started_ms)
        .with_producer_id(transaction.producer.id.into())
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.collect())
}
