//! One client's connection. Requests are applied in the order in which they arrive and answered in
//! that order, but a reply that must wait doesn't keep the next request from being applied.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::poll_immediate;
use klamm_protocol::Environment;
use klamm_protocol::environment::Socket;
use klamm_protocol::frame::{self, FrameReader, Payload, ReadError};
use tokio::io::AsyncRead;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, oneshot};

use super::activity::Activity;
use super::outbox::Outbox;
use super::reply::{Call, Reply, Service};
use crate::settings::Settings;

/// A connection is not read while this many replies are due, or they weigh this much.
const MAX_DUE_REPLIES: usize = 64;
const MAX_DUE_BYTES: u32 = 16 << 20;

/// A reply, and its share of the connection's memory.
type Due<'a> = (Reply, SemaphorePermit<'a>);

pub(super) struct Connection<'a, S> {
    pub(super) environment: &'a Environment,
    pub(super) settings: &'a Settings,
    pub(super) service: &'a S,
    pub(super) listener: Arc<str>,
    pub(super) peer: SocketAddr,
}

impl<S: Service> Connection<'_, S> {
    pub(super) async fn run(self, socket: Socket) {
        let (room, activity) = (Semaphore::new(MAX_DUE_BYTES as usize), Activity::new());
        let (due, replies) = mpsc::channel(MAX_DUE_REPLIES);
        let (peer_left, on_peer_left) = oneshot::channel();
        let frames = FrameReader::new(socket.reader, self.settings.max_request_bytes);

        // The halves are joined, not raced: a request that is half applied is never cancelled.
        let reading = async {
            if self.read(frames, due, &room, &activity).await.is_none() {
                let _ = peer_left.send(());
            }
        };
        let writing = async {
            let (peer, outbox) =
                (self.peer, Outbox::new(socket.writer, self.environment, &activity));
            tokio::select! {
                biased;
                written = self.write(replies, outbox) => if let Err(error) = written {
                    tracing::debug!("cannot write to {peer}: {error}");
                },
                Ok(()) = on_peer_left => {}
                () = activity.lapse(self.settings.max_idle) => {
                    tracing::debug!("closing the connection from {peer}: it is idle or stalled");
                }
            }
        };
        tokio::join!(biased; reading, writing);
    }

    /// Applies requests until one ends the connection, or gives `None` if nobody is left to answer.
    async fn read<'a>(
        &self,
        mut frames: FrameReader<impl AsyncRead + Unpin>,
        due: mpsc::Sender<Due<'a>>,
        room: &'a Semaphore,
        activity: &Activity,
    ) -> Option<()> {
        loop {
            let frame = tokio::select! {
                biased;
                () = due.closed() => return None,
                frame = frames.next() => frame,
            };
            activity.note();
            let (reply, request_bytes) = match frame {
                Ok(Some(frame)) => (self.apply(frame.clone()).await, frame.len()),
                Err(error @ ReadError::TooLarge { .. }) => (Reply::Close(oversized(&error)), 0),
                Ok(None) | Err(ReadError::Truncated | ReadError::Io(_)) => return None,
            };
            let bytes = match &reply {
                Reply::Nothing => continue,
                Reply::Frame(frame) => frame.byte_len(),
                Reply::Later(_) | Reply::Close(_) => request_bytes,
            };
            let is_last = matches!(reply, Reply::Close(_));
            let share = room.acquire_many(bytes.min(MAX_DUE_BYTES as usize) as u32).await.ok()?;
            due.send((reply, share)).await.ok()?;
            if is_last {
                return Some(());
            }
        }
    }

    async fn apply(&self, mut frame: Bytes) -> Reply {
        let (key, header) = match frame::decode_request_header(&mut frame) {
            Ok(decoded) => decoded,
            Err(error) => return Reply::Close(format!("it sent a malformed request: {error}")),
        };
        let call = Call {
            version: header.request_api_version,
            correlation_id: header.correlation_id,
            client_id: header.client_id.unwrap_or_default(),
            peer: self.peer,
            listener: self.listener.clone(),
        };
        self.service.apply(key, call, frame).await
    }

    async fn write(
        &self,
        mut replies: mpsc::Receiver<Due<'_>>,
        mut outbox: Outbox<'_>,
    ) -> io::Result<()> {
        while let Some((mut reply, _share)) =
            flush_unless_ready(&mut outbox, replies.recv()).await?
        {
            while let Reply::Later(later) = reply {
                reply = flush_unless_ready(&mut outbox, later).await?;
            }
            match reply {
                Reply::Frame(frame) => outbox.push(frame).await?,
                Reply::Close(reason) => {
                    tracing::warn!("closing the connection from {}: {reason}", self.peer);
                    break;
                }
                Reply::Nothing | Reply::Later(_) => {}
            }
        }
        outbox.flush().await
    }
}

/// Replies that are ready together share a write, and none is held back for one that is not.
async fn flush_unless_ready<F: Future>(outbox: &mut Outbox<'_>, next: F) -> io::Result<F::Output> {
    let mut next = pin!(next);
    if let Some(ready) = poll_immediate(&mut next).await {
        return Ok(ready);
    }
    outbox.flush().await?;
    Ok(next.await)
}

fn oversized(error: &ReadError) -> String {
    format!(
        "{error} (socket.request.max.bytes); is it speaking TLS or HTTP to a plaintext listener?"
    )
}
