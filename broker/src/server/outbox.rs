//! Writes frames to a socket. Bytes in memory are gathered into vectored writes. Ranges of files go
//! by sendfile where they can, and are otherwise read by a worker, a piece at a time.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use bytes::{Buf, Bytes};
use klamm_protocol::Environment;
use klamm_protocol::environment::SocketWriter;
use klamm_protocol::frame::{Chunk, Frame};
use tokio::io::AsyncWriteExt;

use super::activity::Activity;
use crate::log::{Extent, FileRange};

/// What is gathered is written once it reaches this size, without waiting for more.
const FLUSH_BYTES: usize = 256 << 10;
/// Linux and macOS take no more in one call.
const MAX_SLICES: usize = 1024;

pub(super) struct Outbox<'a> {
    socket: Box<dyn SocketWriter>,
    environment: &'a Environment,
    activity: &'a Activity,
    gathered: VecDeque<Bytes>,
    gathered_bytes: usize,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(
        socket: Box<dyn SocketWriter>,
        environment: &'a Environment,
        activity: &'a Activity,
    ) -> Self {
        Self { socket, environment, activity, gathered: VecDeque::new(), gathered_bytes: 0 }
    }

    /// Adds `frame` to the stream. Its last bytes may wait for a [`flush`](Self::flush).
    pub(super) async fn push(&mut self, frame: Frame<Extent>) -> io::Result<()> {
        let mut extents = frame.into_iter().map(|chunk| match chunk {
            Chunk::Encoded(bytes) => Extent::Memory(bytes),
            Chunk::Payload(extent) => extent,
        });
        while let Some(extent) = extents.next() {
            match extent {
                Extent::Memory(bytes) => self.gather(bytes).await?,
                #[cfg(target_os = "linux")]
                first @ Extent::File(_) if self.socket.plain_tcp().is_some() => {
                    return self.send_files([first].into_iter().chain(extents).collect()).await;
                }
                Extent::File(range) => self.copy(range).await?,
            }
        }
        Ok(())
    }

    pub(super) async fn flush(&mut self) -> io::Result<()> {
        while self.gathered_bytes > 0 {
            let slices = self.gathered.iter().take(MAX_SLICES).map(|bytes| IoSlice::new(bytes));
            match self.socket.write_vectored(&slices.collect::<Vec<_>>()).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => self.advance(written),
            }
            self.activity.note();
        }
        self.socket.flush().await
    }

    async fn gather(&mut self, bytes: Bytes) -> io::Result<()> {
        self.gathered_bytes += bytes.len();
        self.gathered.extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
        if self.gathered_bytes >= FLUSH_BYTES { self.flush().await } else { Ok(()) }
    }

    fn advance(&mut self, mut written: usize) {
        self.gathered_bytes -= written;
        while let Some(whole) = self.gathered.pop_front_if(|bytes| bytes.len() <= written) {
            written -= whole.len();
        }
        if let Some(part) = self.gathered.front_mut() {
            part.advance(written);
        }
    }

    async fn copy(&mut self, range: FileRange) -> io::Result<()> {
        for done in (0..range.length).step_by(FLUSH_BYTES) {
            let (file, position) = (range.file.clone(), range.position + done as u64);
            let length = FLUSH_BYTES.min(range.length - done);
            let bytes =
                self.environment.run_blocking(move || file.read_at(position, length)).await?;
            self.gather(bytes).await?;
        }
        Ok(())
    }

    #[cfg(target_os = "linux")]
    async fn send_files(&mut self, rest: Vec<Extent>) -> io::Result<()> {
        self.gathered_bytes = 0;
        let extents = self.gathered.drain(..).map(Extent::Memory).chain(rest).collect();
        let stream = self.socket.plain_tcp().ok_or(io::ErrorKind::Unsupported)?;
        super::sendfile::send(stream, extents, self.environment, self.activity).await
    }
}
