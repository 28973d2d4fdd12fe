//! A client's connection to one broker. A task of its own does all reading and writing, so a
//! caller that gives up never leaves half a frame on the wire.

mod driver;
mod error;
mod observer;
mod versions;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::frame::{self, CodecError, Frame, FrameReader, Payload};
use crate::{Address, Api, Environment};
use driver::{Driver, Exchange, Throttle};
pub use error::{ConnectionError, Fault};
pub use observer::Observer;
pub use versions::ApiVersions;

/// How a [`Connection`] introduces itself, and its limits.
#[derive(Debug, Clone)]
pub struct Options {
    /// The name under which the broker logs and meters this client.
    pub client_id: StrBytes,
    /// The time allowed for connecting and for the first exchange.
    pub setup_timeout: Duration,
    /// The time allowed for a response, once all earlier ones are in.
    pub request_timeout: Duration,
    /// How long an unused connection stays open.
    pub max_idle: Duration,
    /// How many requests may await a response. Further ones wait their turn.
    pub max_in_flight: usize,
    /// The longest response that is accepted.
    pub max_response_bytes: usize,
    /// Who is told what each request cost.
    pub observer: Option<Arc<dyn Observer>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            client_id: StrBytes::from_static_str("klamm"),
            setup_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_secs(30),
            max_idle: Duration::from_secs(9 * 60),
            max_in_flight: 64,
            max_response_bytes: 256 << 20,
            observer: None,
        }
    }
}

/// A handle to an open connection, which closes when its last handle and last call are dropped.
///
/// Requests take their place in line when the method is called, not when its future is polled.
/// One whose future is dropped before its turn is not sent.
#[derive(Debug, Clone)]
pub struct Connection(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    address: Address,
    options: Options,
    versions: ApiVersions,
    next_correlation_id: AtomicI32,
    throttle: Arc<Throttle>,
    /// Each entry belongs to a caller that waits for it, which is what bounds the queue.
    queue: mpsc::UnboundedSender<Exchange>,
}

impl Connection {
    /// Connects to `address` and learns which versions it speaks.
    pub async fn open(
        environment: &Environment,
        address: &Address,
        options: &Options,
    ) -> Result<Self, ConnectionError> {
        let setup = async {
            let mut socket = environment.network.connect(address).await?;
            let mut frames = FrameReader::new(socket.reader, ApiVersions::MAX_RESPONSE_BYTES);
            let versions = ApiVersions::ask(&mut frames, &mut socket.writer, options).await?;
            frames.set_max_frame_bytes(options.max_response_bytes);
            Ok((frames, socket.writer, versions))
        };
        let (frames, writer, versions) = tokio::time::timeout(options.setup_timeout, setup)
            .await
            .unwrap_or(Err(Fault::TimedOut(options.setup_timeout)))
            .map_err(|fault| ConnectionError::connecting(address, fault))?;

        let (queue, requests) = mpsc::unbounded_channel();
        let throttle = Arc::new(Throttle::new(Instant::now()));
        tokio::spawn(Driver::new(frames, writer, requests, throttle.clone(), options).run());
        Ok(Self(Arc::new(Shared {
            address: address.clone(),
            options: options.clone(),
            versions,
            next_correlation_id: AtomicI32::new(1),
            throttle,
            queue,
        })))
    }

    /// Where this connection leads.
    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// Whether the connection has ended, so that every call on it fails.
    pub fn is_closed(&self) -> bool {
        self.0.queue.is_closed()
    }

    /// What the broker speaks.
    pub fn versions(&self) -> &ApiVersions {
        &self.0.versions
    }

    /// The newest version of `R` among `usable` that the broker speaks too.
    pub fn version<R: Api>(&self, usable: RangeInclusive<i16>) -> Result<i16, ConnectionError> {
        self.versions().newest::<R>(usable).map_err(|fault| self.failure::<R>(fault, false))
    }

    /// Sends `request` and gives its response.
    pub fn call<R: Api>(
        &self,
        request: &R,
        version: i16,
    ) -> impl Future<Output = Result<R::Response, ConnectionError>> + Send + use<R> {
        self.call_held(request, version, Duration::ZERO)
    }

    /// Like [`call`](Self::call), for a request that the broker may hold for up to `hold`.
    pub fn call_held<R: Api>(
        &self,
        request: &R,
        version: i16,
        hold: Duration,
    ) -> impl Future<Output = Result<R::Response, ConnectionError>> + Send + use<R> {
        let id = self.next_correlation_id();
        let frame = frame::encode_request(request, version, id, &self.0.options.client_id);
        let answer = self.exchange::<R>(frame.map(Frame::from), Some(id), hold);
        let connection = self.clone();
        async move { connection.accept::<R>(answer.await?, version) }
    }

    /// Sends `request` with one of `batches` in each partition, in order and without copying it.
    ///
    /// With acks 0 there is no response, and the call ends when the request is written.
    pub fn produce(
        &self,
        mut request: ProduceRequest,
        version: i16,
        batches: Vec<[Bytes; 2]>,
    ) -> impl Future<Output = Result<Option<ProduceResponse>, ConnectionError>> + Send + use<> {
        let id = self.next_correlation_id();
        let awaited = (request.acks != 0).then_some(id);
        let encode = |records: Option<Bytes>| {
            for partition in request.topic_data.iter_mut().flat_map(|t| &mut t.partition_data) {
                partition.records.clone_from(&records);
            }
            frame::encode_request(&request, version, id, &self.0.options.client_id)
        };
        let frame = Frame::splice(encode, batches);
        let answer = self.exchange::<ProduceRequest>(frame, awaited, Duration::ZERO);
        let connection = self.clone();
        async move {
            let answer = answer.await?;
            awaited.map(|_| connection.accept::<ProduceRequest>(answer, version)).transpose()
        }
    }

    fn next_correlation_id(&self) -> i32 {
        self.0.next_correlation_id.fetch_add(1, Ordering::Relaxed) & i32::MAX
    }

    fn exchange<R: Api>(
        &self,
        frame: Result<Frame, CodecError>,
        correlation_id: Option<i32>,
        hold: Duration,
    ) -> impl Future<Output = Result<Bytes, ConnectionError>> + Send + use<R> {
        let (queued_at, size) = (Instant::now(), frame.as_ref().map_or(0, Frame::byte_len));
        let queued = frame.map_err(Fault::Unencodable).map(|frame| {
            let (reply, answer) = oneshot::channel();
            let timeout = self.0.options.request_timeout.saturating_add(hold);
            // A closed queue drops the reply, which the caller sees below.
            let _ = self.0.queue.send(Exchange { frame, correlation_id, timeout, reply });
            answer
        });
        let connection = self.clone();
        async move {
            let answer = queued.map_err(|fault| connection.failure::<R>(fault, false))?;
            let answer = match answer.await {
                Ok(answer) => answer.map_err(|fault| connection.failure::<R>(fault, true)),
                Err(_) => Err(connection.failure::<R>(Fault::Closed, false)),
            };
            connection.observe(|observer| match &answer {
                Ok(frame) => observer.on_answer(R::API_KEY, queued_at.elapsed(), size, frame.len()),
                Err(_) => observer.on_failure(R::API_KEY),
            });
            answer
        }
    }

    fn accept<R: Api>(&self, frame: Bytes, version: i16) -> Result<R::Response, ConnectionError> {
        let response = frame::decode_response(frame, version)
            .map_err(|error| self.failure::<R>(Fault::Malformed(error.to_string()), true))?;
        let pause = R::throttle(&response);
        self.0.throttle.extend(pause.min(self.0.options.request_timeout));
        if !pause.is_zero() {
            self.observe(|observer| observer.on_throttle(R::API_KEY, pause));
        }
        Ok(response)
    }

    fn observe(&self, tell: impl FnOnce(&dyn Observer)) {
        if let Some(observer) = &self.0.options.observer {
            tell(&**observer);
        }
    }

    fn failure<R: Api>(&self, fault: Fault, sent: bool) -> ConnectionError {
        ConnectionError::calling(self.address(), R::API_KEY, fault, sent)
    }
}
