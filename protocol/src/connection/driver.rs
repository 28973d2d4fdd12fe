//! The task behind a connection: writes requests in order and matches responses to them.
//!
//! When it ends, a request that was at least partly written is told the fault, and one that was
//! not has its reply dropped. That is how callers know whether the broker may have acted.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::{Fault, Options};
use crate::environment::SocketWriter;
use crate::frame::{Frame, FrameReader};

/// Linux takes no more pieces in one write.
const MAX_SLICES: usize = 1024;

type Reply = oneshot::Sender<Result<Bytes, Fault>>;

/// A request, and where its response goes.
#[derive(Debug)]
pub(super) struct Exchange {
    pub(super) frame: Frame,
    /// `None` if the broker will not answer.
    pub(super) correlation_id: Option<i32>,
    pub(super) timeout: Duration,
    pub(super) reply: Reply,
}

/// The time before which the broker has asked for no further request.
#[derive(Debug)]
pub(super) struct Throttle(Mutex<Instant>);

impl Throttle {
    pub(super) fn new(until: Instant) -> Self {
        Self(Mutex::new(until))
    }

    pub(super) fn extend(&self, pause: Duration) {
        if !pause.is_zero() {
            let mut until = self.0.lock();
            *until = (Instant::now() + pause).max(*until);
        }
    }

    fn until(&self) -> Instant {
        *self.0.lock()
    }
}

pub(super) struct Driver {
    frames: FrameReader<Box<dyn AsyncRead + Send + Unpin>>,
    writer: Box<dyn SocketWriter>,
    requests: mpsc::UnboundedReceiver<Exchange>,
    throttle: Arc<Throttle>,
    options: Options,
    /// The next request, held back by the throttle.
    throttled: Option<Exchange>,
    /// What is left to write of the newest request.
    unwritten: VecDeque<Bytes>,
    /// The reply of the newest request, if writing it is all that it waits for.
    on_written: Option<Reply>,
    unanswered: VecDeque<Unanswered>,
    /// When the present wait began: for the oldest response, for room to write, or for any work.
    waiting_since: Instant,
}

struct Unanswered {
    correlation_id: i32,
    timeout: Duration,
    reply: Reply,
}

impl Driver {
    pub(super) fn new(
        frames: FrameReader<Box<dyn AsyncRead + Send + Unpin>>,
        writer: Box<dyn SocketWriter>,
        requests: mpsc::UnboundedReceiver<Exchange>,
        throttle: Arc<Throttle>,
        options: &Options,
    ) -> Self {
        Self {
            frames,
            writer,
            requests,
            throttle,
            options: options.clone(),
            throttled: None,
            unwritten: VecDeque::new(),
            on_written: None,
            unanswered: VecDeque::new(),
            waiting_since: Instant::now(),
        }
    }

    pub(super) async fn run(mut self) {
        let Err(fault) = self.serve().await;
        // Closed first, so that a caller who hears of the fault finds the connection closed.
        self.requests.close();
        let replies = self.unanswered.into_iter().map(|request| request.reply);
        for reply in replies.chain(self.on_written) {
            let _ = reply.send(Err(fault.clone()));
        }
    }

    async fn serve(&mut self) -> Result<std::convert::Infallible, Fault> {
        let mut timer = std::pin::pin!(sleep_until(self.waiting_since));
        loop {
            let deadline = self.next_deadline();
            // A timer that fires early only checks again, so it is seldom set.
            if timer.is_elapsed() || deadline < timer.deadline() {
                timer.as_mut().reset(deadline);
            }
            let has_room = self.throttled.is_none()
                && self.unwritten.is_empty()
                && self.unanswered.len() < self.options.max_in_flight;
            tokio::select! {
                biased;
                frame = self.frames.next() => self.answer(frame?.ok_or(Fault::Closed)?)?,
                written = write(&mut self.writer, &self.unwritten), if !self.unwritten.is_empty() => {
                    self.advance(written?).await?;
                }
                exchange = self.requests.recv(), if has_room => {
                    self.begin(exchange.ok_or(Fault::Closed)?);
                }
                () = &mut timer => self.on_timer()?,
            }
        }
    }

    /// How long the present wait may last.
    fn patience(&self) -> Duration {
        match self.unanswered.front() {
            Some(oldest) => oldest.timeout,
            None if self.unwritten.is_empty() && self.throttled.is_none() => self.options.max_idle,
            None => self.options.request_timeout,
        }
    }

    fn give_up_at(&self) -> Instant {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
        self.waiting_since.max(self.throttle.until()) + self.patience().min(YEAR)
    }

    fn next_deadline(&self) -> Instant {
        if self.throttled.is_some() { self.throttle.until() } else { self.give_up_at() }
    }

    fn on_timer(&mut self) -> Result<(), Fault> {
        if let Some(exchange) = self.throttled.take() {
            self.begin(exchange);
        } else if Instant::now() >= self.give_up_at() {
            return Err(Fault::TimedOut(self.patience()));
        }
        Ok(())
    }

    fn begin(&mut self, exchange: Exchange) {
        let now = Instant::now();
        if exchange.reply.is_closed() {
            return;
        }
        if now < self.throttle.until() {
            self.throttled = Some(exchange);
            return;
        }
        if self.unanswered.is_empty() {
            self.waiting_since = now;
        }
        let Exchange { frame, correlation_id, timeout, reply } = exchange;
        self.unwritten.extend(frame.into_iter().map(Bytes::from).filter(|b| !b.is_empty()));
        match correlation_id {
            Some(correlation_id) => {
                self.unanswered.push_back(Unanswered { correlation_id, timeout, reply });
            }
            None => self.on_written = Some(reply),
        }
    }

    async fn advance(&mut self, mut written: usize) -> Result<(), Fault> {
        if written == 0 {
            return Err(Fault::Closed);
        }
        while let Some(chunk) = self.unwritten.pop_front_if(|chunk| chunk.len() <= written) {
            written -= chunk.len();
        }
        if let Some(chunk) = self.unwritten.front_mut() {
            chunk.advance(written);
            return Ok(());
        }
        let patience = self.patience();
        let flush = tokio::time::timeout(patience, self.writer.flush());
        flush.await.map_err(|_| Fault::TimedOut(patience))??;
        if let Some(reply) = self.on_written.take() {
            let _ = reply.send(Ok(Bytes::new()));
        }
        Ok(())
    }

    fn answer(&mut self, frame: Bytes) -> Result<(), Fault> {
        let id = frame.first_chunk().map(|id| i32::from_be_bytes(*id));
        let Some(request) =
            self.unanswered.pop_front_if(|oldest| Some(oldest.correlation_id) == id)
        else {
            return Err(Fault::Malformed("it answered a request that was not next".to_owned()));
        };
        self.waiting_since = Instant::now();
        let _ = request.reply.send(Ok(frame));
        Ok(())
    }
}

async fn write(
    writer: &mut Box<dyn SocketWriter>,
    chunks: &VecDeque<Bytes>,
) -> std::io::Result<usize> {
    if let (Some(only), 1) = (chunks.front(), chunks.len()) {
        return writer.write(only).await;
    }
    let slices: Vec<_> = chunks.iter().take(MAX_SLICES).map(|chunk| IoSlice::new(chunk)).collect();
    writer.write_vectored(&slices).await
}
