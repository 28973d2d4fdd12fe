//! A broker's host and port, as people write them and as brokers advertise them.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;

const DEFAULT_PORT: u16 = 9092;

/// A host name or IP address, and a port. Names are resolved anew for each connection.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// The name or address, without the brackets of an IPv6 literal.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

impl Address {
    /// The address of `port` on `host`.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self { host: host.into(), port }
    }
}

impl FromStr for Address {
    type Err = InvalidAddress;

    /// Reads `host`, `host:port` or `[v6]:port`. The port defaults to 9092.
    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let invalid = |reason| InvalidAddress { text: text.to_owned(), reason };
        let trimmed = text.trim();
        let (host, port) = match trimmed.rsplit_once(':') {
            Some((host, port)) if !trimmed.ends_with(']') => {
                (host, port.parse().map_err(|_| invalid("its port is not a number up to 65535"))?)
            }
            _ => (trimmed, DEFAULT_PORT),
        };
        if let Some(literal) = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            literal.parse::<Ipv6Addr>().map_err(|_| invalid("it is not an IPv6 address"))?;
            return Ok(Self::new(literal, port));
        }
        let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
        if host.is_empty() || !host.chars().all(is_name) {
            return Err(invalid("write it as HOST:PORT, with an IPv6 address in brackets"));
        }
        Ok(Self::new(host, port))
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::new(address.ip().to_string(), address.port())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Brokers choose their advertised names, so a name is not trusted with a terminal.
        let host = self.host.escape_debug();
        if self.host.contains(':') {
            write!(f, "[{host}]:{}", self.port)
        } else {
            write!(f, "{host}:{}", self.port)
        }
    }
}

/// Text that is not a host and port.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{text:?} is not an address: {reason}")]
pub struct InvalidAddress {
    text: String,
    reason: &'static str,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_are_read() {
        for (text, expected) in [
            ("kafka-1:19092", "kafka-1:19092"),
            (" localhost ", "localhost:9092"),
            ("[::1]:9093", "[::1]:9093"),
            ("[::1]", "[::1]:9092"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn mistakes_are_refused() {
        for text in ["", ":9092", "host:", "host:99999", "::1", "a b:1", "[host]:1"] {
            assert!(text.parse::<Address>().is_err(), "{text:?}");
        }
    }
}
