//! Sends ranges of files from the page cache to a socket with no copy in between.
//!
//! sendfile waits for the disk even on a socket that doesn't block. So a worker makes the calls,
//! until the socket is full, and the connection's task does the waiting for room.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use bytes::Buf;
use klamm_protocol::Environment;
use klamm_protocol::frame::Payload;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::SendFlags;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::activity::Activity;
use crate::log::Extent;

pub(super) async fn send(
    stream: &TcpStream,
    extents: VecDeque<Extent>,
    environment: &Environment,
    activity: &Activity,
) -> io::Result<()> {
    // A worker may outlive the connection, whose descriptor's number could then be another's.
    let mut transfer = Transfer { socket: stream.as_fd().try_clone_to_owned()?, extents };
    loop {
        transfer = environment.run_blocking(move || transfer.fill_socket()).await?;
        activity.note();
        if transfer.extents.is_empty() {
            return Ok(());
        }
        stream.async_io(Interest::WRITABLE, || check_room(stream)).await?;
    }
}

/// The runtime did not see the worker fill the socket, so its idea of readiness is checked here.
fn check_room(stream: &TcpStream) -> io::Result<()> {
    let mut socket = [PollFd::new(stream, PollFlags::OUT)];
    match rustix::io::retry_on_intr(|| {
        rustix::event::poll(&mut socket, Some(&Timespec::default()))
    })? {
        0 => Err(io::ErrorKind::WouldBlock.into()),
        _ => Ok(()),
    }
}

struct Transfer {
    socket: OwnedFd,
    extents: VecDeque<Extent>,
}

impl Transfer {
    fn fill_socket(mut self) -> io::Result<Self> {
        loop {
            while self.extents.pop_front_if(|extent| extent.byte_len() == 0).is_some() {}
            let is_last = self.extents.iter().skip(1).all(|extent| extent.byte_len() == 0);
            let Some(extent) = self.extents.front_mut() else { return Ok(self) };
            match send_some(&self.socket, extent, is_last) {
                Ok(0) => return Err(io::Error::other("a segment was cut while it was being sent")),
                Ok(_) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return Ok(self),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// Sends from the front of `extent`, and leaves the rest in it.
fn send_some(socket: &OwnedFd, extent: &mut Extent, is_last: bool) -> Result<usize, Errno> {
    match extent {
        Extent::Memory(bytes) => {
            // Without MORE, the few bytes between two ranges would make a packet of their own.
            let more = if is_last { SendFlags::empty() } else { SendFlags::MORE };
            rustix::net::send(socket, bytes, more | SendFlags::NOSIGNAL)
                .inspect(|&sent| bytes.advance(sent))
        }
        Extent::File(range) => {
            let file = range.file.system_file().ok_or(Errno::BADF)?;
            let sent = rustix::fs::sendfile(socket, file, Some(&mut range.position), range.length)?;
            range.length -= sent;
            Ok(sent)
        }
    }
}
