//! Where a broker listens and what it tells clients. Nothing is bound until all is found safe.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use klamm_protocol::Address;

use super::Settings;
use super::value::{Parsed, items};

/// A listener's name, in upper case, and an address.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Endpoint {
    pub(crate) name: String,
    pub(crate) address: Address,
}

impl Endpoint {
    /// Reads a list of `NAME://HOST:PORT`.
    pub(super) fn list(text: &str) -> Parsed<Vec<Self>> {
        let endpoints = items(text).map(Self::parse).collect::<Parsed<Vec<_>>>()?;
        let mut names = BTreeSet::new();
        match endpoints.iter().find(|endpoint| !names.insert(&endpoint.name)) {
            Some(repeated) => Err(format!("{:?} appears twice", repeated.name)),
            None => Ok(endpoints),
        }
    }

    fn parse(text: &str) -> Parsed<Self> {
        let (name, address) = text.split_once("://").ok_or("expected NAME://HOST:PORT")?;
        // As in Kafka, no host means every interface.
        let every_interface = if address.starts_with(':') { "0.0.0.0" } else { "" };
        let address = format!("{every_interface}{address}").parse::<Address>();
        Ok(Self { name: name.to_uppercase(), address: address.map_err(|error| error.to_string())? })
    }

    fn ip(&self) -> Option<IpAddr> {
        self.address.host.parse().ok()
    }

    fn is_loopback(&self) -> bool {
        self.address.host.eq_ignore_ascii_case("localhost")
            || self.ip().is_some_and(|ip| ip.is_loopback())
    }
}

impl Settings {
    /// The listeners for clients, or why they can't be served.
    pub(crate) fn client_listeners(&self) -> Result<Vec<&Endpoint>, String> {
        let for_clients =
            |listener: &&Endpoint| !self.controller_listeners.contains(&listener.name);
        let listeners: Vec<_> = self.listeners.iter().filter(for_clients).collect();
        if listeners.is_empty() {
            return Err("`listeners` has no listener for clients".to_owned());
        }
        let is_bound =
            |advertised: &&Endpoint| self.listeners.iter().any(|l| l.name == advertised.name);
        if let Some(stray) = self.advertised_listeners.iter().find(|a| !is_bound(a)) {
            return Err(format!(
                "{:?} is in `advertised.listeners` but not in `listeners`",
                stray.name
            ));
        }
        listeners.iter().try_for_each(|listener| self.check_listener(listener))?;
        Ok(listeners)
    }

    /// Where clients are told to find `listener`, which is bound to `bound`.
    pub(crate) fn advertised(&self, listener: &Endpoint, bound: SocketAddr) -> Address {
        let Address { host, port } = &self.advertisement(listener).address;
        Address::new(host, if *port == 0 { bound.port() } else { *port })
    }

    /// Makes the listener called `name` take `port` from now on.
    pub(crate) fn pin_port(&mut self, name: &str, port: u16) {
        if let Some(listener) = self.listeners.iter_mut().find(|listener| listener.name == name) {
            listener.address.port = port;
        }
    }

    fn check_listener(&self, listener: &Endpoint) -> Result<(), String> {
        let Endpoint { name, address } = listener;
        let protocol = self.listener_protocols.get(name).unwrap_or(name);
        if protocol != "PLAINTEXT" {
            return Err(format!(
                "listener {name:?} is not PLAINTEXT, the only security protocol that this broker \
                 has; `listener.security.protocol.map` gives a listener's protocol"
            ));
        }
        if !listener.is_loopback() && !self.allow_unauthenticated {
            return Err(format!(
                "refusing to listen on {address}: it is beyond loopback, and anyone who reached it \
                 could read and delete everything; to accept that, give --allow-unauthenticated"
            ));
        }
        if self.advertisement(listener).ip().is_some_and(|ip| ip.is_unspecified()) {
            return Err(format!(
                "clients can't be told to connect to every interface; name a host with \
                 advertised.listeners={name}://HOST:{}",
                address.port
            ));
        }
        Ok(())
    }

    fn advertisement<'a>(&'a self, listener: &'a Endpoint) -> &'a Endpoint {
        self.advertised_listeners.iter().find(|a| a.name == listener.name).unwrap_or(listener)
    }
}

pub(super) fn names(text: &str) -> Parsed<Vec<String>> {
    Ok(items(text).map(str::to_uppercase).collect())
}

/// Reads a list of `NAME:PROTOCOL`.
pub(super) fn protocols(text: &str) -> Parsed<BTreeMap<String, String>> {
    let pair = |item: &str| {
        let (name, protocol) = item.split_once(':').ok_or("expected NAME:PROTOCOL")?;
        Ok((name.trim().to_uppercase(), protocol.trim().to_uppercase()))
    };
    items(text).map(pair).collect()
}
