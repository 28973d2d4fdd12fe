//! The network's side of the seam.

use std::fmt::{self, Debug};
use std::io;
use std::net::SocketAddr;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;

use crate::Address;

/// Makes and accepts stream connections.
#[async_trait]
pub trait Network: Debug + Send + Sync {
    /// Resolves `address` and connects to the first of its results that accepts.
    async fn connect(&self, address: &Address) -> io::Result<Socket>;

    /// Listens on `address`. Port 0 takes a free port.
    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>>;
}

/// A bound port.
#[async_trait]
pub trait Listener: Debug + Send + Sync {
    /// Waits for a connection, and tells where it comes from. Safe to cancel.
    async fn accept(&self) -> io::Result<(Socket, SocketAddr)>;

    /// The address that is bound.
    fn local_address(&self) -> io::Result<SocketAddr>;
}

/// The two directions of a connection, which closes when both are dropped.
pub struct Socket {
    /// What the peer sends.
    pub reader: Box<dyn AsyncRead + Send + Unpin>,
    /// What the peer receives.
    pub writer: Box<dyn SocketWriter>,
}

impl Socket {
    /// A socket over any byte stream.
    pub fn from_stream(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self { reader: Box::new(reader), writer: Box::new(writer) }
    }

    pub(super) fn from_tcp(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let (reader, writer) = stream.into_split();
        Ok(Self { reader: Box::new(reader), writer: Box::new(writer) })
    }
}

impl Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Socket").finish_non_exhaustive()
    }
}

/// The writing half of a [`Socket`].
pub trait SocketWriter: AsyncWrite + Send + Unpin {
    /// The TCP stream, if bytes reach it unchanged, so that the kernel can send files to it.
    fn plain_tcp(&self) -> Option<&TcpStream> {
        None
    }
}

impl SocketWriter for OwnedWriteHalf {
    fn plain_tcp(&self) -> Option<&TcpStream> {
        Some(self.as_ref())
    }
}

impl<T: AsyncWrite + Send> SocketWriter for tokio::io::WriteHalf<T> {}
