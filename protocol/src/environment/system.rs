//! The real world.
#![expect(clippy::disallowed_methods, reason = "this is the far side of the seam")]

use std::io;
use std::net::SocketAddr;

use async_trait::async_trait;
use tokio::net::{TcpListener, TcpStream};

use super::{Clock, Listener, Network, Random, Socket, Workers};
use crate::Address;

#[derive(Debug)]
pub(super) struct System;

#[async_trait]
impl Network for System {
    async fn connect(&self, address: &Address) -> io::Result<Socket> {
        Socket::from_tcp(TcpStream::connect((address.host.as_str(), address.port)).await?)
    }

    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(TcpListener::bind((address.host.as_str(), address.port)).await?))
    }
}

#[async_trait]
impl Listener for TcpListener {
    async fn accept(&self) -> io::Result<(Socket, SocketAddr)> {
        let (stream, peer) = TcpListener::accept(self).await?;
        Ok((Socket::from_tcp(stream)?, peer))
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }
}

impl Clock for System {
    // A producer reads this for every record, and `SystemTime` adds a third to its cost.
    #[cfg(unix)]
    fn now_ms(&self) -> i64 {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
        now.tv_sec * 1000 + now.tv_nsec as i64 / 1_000_000
    }

    #[cfg(not(unix))]
    fn now_ms(&self) -> i64 {
        let since_epoch = std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH);
        since_epoch.map_or(0, |since| since.as_millis() as i64)
    }
}

impl Random for System {
    fn next_u64(&self) -> u64 {
        fastrand::u64(..)
    }
}

impl Workers for System {
    fn spawn(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}
