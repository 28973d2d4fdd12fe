//! Finds the coordinators of groups and transactions, and remembers one for as long as it answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use klamm_protocol::connection::Connection;
use klamm_protocol::messages::FindCoordinatorRequest;
use klamm_protocol::{Address, ResponseError};
use parking_lot::Mutex;

use super::{Cluster, Connections, NodeId};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::wire_text;

const FIRST_BATCHED_VERSION: i16 = 4;

#[derive(Debug, Clone, Copy)]
enum KeyKind {
    Group = 0,
    Transaction = 1,
}

/// A cheap handle to the coordinator of one group or transactional id, wherever it is.
#[derive(Debug, Clone)]
pub(crate) struct Coordinator {
    cluster: Cluster,
    connections: Connections,
    kind: KeyKind,
    key: Arc<str>,
    address: Arc<Mutex<Option<Address>>>,
}

impl Coordinator {
    /// The coordinator of `group`, reached over the cluster's shared connections.
    pub(crate) fn new(cluster: &Cluster, group: &str) -> Self {
        Self {
            cluster: cluster.clone(),
            connections: cluster.connections().clone(),
            kind: KeyKind::Group,
            key: group.into(),
            address: Arc::default(),
        }
    }

    /// The same coordinator over a connection that nothing else uses.
    pub(crate) fn on_own_connection(&self) -> Self {
        Self { connections: self.cluster.own_connections(2), ..self.clone() }
    }

    pub(crate) fn of_transactions(cluster: &Cluster, transactional_id: &str) -> Self {
        Self { kind: KeyKind::Transaction, ..Self::new(cluster, transactional_id) }
            .on_own_connection()
    }

    /// The group or transactional id.
    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    /// Makes one attempt at `ask`. If the coordinator has moved or gone, the next looks it up.
    pub(crate) async fn ask<T, F>(&self, ask: impl FnOnce(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let address = self.locate().await?;
        // Forgotten meanwhile, so that an attempt that is given up for its silence counts as failed.
        let doubt = Doubt(&self.address);
        let outcome = async { ask(self.connections.to(&address).await?).await }.await;
        if !outcome.as_ref().is_err_and(has_moved) {
            std::mem::forget(doubt);
        }
        outcome
    }

    async fn locate(&self) -> Result<Address> {
        if let Some(address) = self.address.lock().clone() {
            return Ok(address);
        }
        let found = self.cluster.find_coordinators(self.kind, &[&self.key]).await?.pop();
        let (_, address) = found.unwrap_or_else(|| Err(not_named()))?;
        *self.address.lock() = Some(address.clone());
        Ok(address)
    }
}

/// Forgets the coordinator's address when dropped.
struct Doubt<'a>(&'a Mutex<Option<Address>>);

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        *self.0.lock() = None;
    }
}

fn has_moved(error: &Error) -> bool {
    use ResponseError::{CoordinatorNotAvailable, NotCoordinator};
    error.kind() == ErrorKind::Connection
        || matches!(error.response_error(), Some(NotCoordinator | CoordinatorNotAvailable))
}

impl Cluster {
    /// Calls each coordinator once with all of its `groups`, as [`ask_each`](Self::ask_each) does.
    pub(crate) async fn ask_coordinators<T, F>(
        &self,
        groups: Vec<String>,
        limit: Duration,
        ask: impl Fn(Connection, Vec<String>) -> F,
    ) -> BTreeMap<String, Result<T>>
    where
        F: Future<Output = Result<BTreeMap<String, Result<T>>>>,
    {
        let locate = |groups: Vec<String>, _| async move {
            let groups: Vec<_> = groups.iter().map(String::as_str).collect();
            let found = self.find_coordinators(KeyKind::Group, &groups).await?.into_iter();
            Ok(found.map(|found| found.map(|(_, address)| (address, ()))).collect())
        };
        let ask = |connection, groups: Vec<(String, ())>| {
            ask(connection, groups.into_iter().map(|(group, ())| group).collect())
        };
        self.ask_each(groups, limit, locate, ask).await
    }

    /// Asks once where the coordinator of each of `keys` is, and answers in the same order.
    async fn find_coordinators(
        &self,
        kind: KeyKind,
        keys: &[&str],
    ) -> Result<Vec<Result<(NodeId, Address)>>> {
        self.ask_any(|connection| async move {
            let version = connection.version::<FindCoordinatorRequest>(0..=i16::MAX)?;
            if version >= FIRST_BATCHED_VERSION {
                find_together(&connection, version, kind, keys).await
            } else {
                try_join_all(keys.iter().map(|key| find_one(&connection, version, kind, key))).await
            }
        })
        .await
    }
}

async fn find_together(
    connection: &Connection,
    version: i16,
    kind: KeyKind,
    keys: &[&str],
) -> Result<Vec<Result<(NodeId, Address)>>> {
    let names = keys.iter().map(|key| wire_text(key)).collect();
    let request =
        FindCoordinatorRequest::default().with_key_type(kind as i8).with_coordinator_keys(names);
    let response = connection.call(&request, version).await?;
    let by_key: BTreeMap<_, _> =
        response.coordinators.iter().map(|found| (found.key.as_str(), found)).collect();
    let located = keys.iter().map(|key| {
        let found = by_key.get(key).ok_or_else(not_named)?;
        location(found.error_code, found.node_id.0, &found.host, found.port)
    });
    Ok(located.collect())
}

async fn find_one(
    connection: &Connection,
    version: i16,
    kind: KeyKind,
    key: &str,
) -> Result<Result<(NodeId, Address)>> {
    let request =
        FindCoordinatorRequest::default().with_key_type(kind as i8).with_key(wire_text(key));
    let found = connection.call(&request, version).await?;
    Ok(location(found.error_code, found.node_id.0, &found.host, found.port))
}

fn location(code: i16, node: NodeId, host: &str, port: i32) -> Result<(NodeId, Address)> {
    Error::check(code)?;
    Ok((node, Address::new(host, port.try_into().map_err(|_| not_named())?)))
}

fn not_named() -> Error {
    Error::refused(ResponseError::CoordinatorNotAvailable, None)
}
