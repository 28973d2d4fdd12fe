//! The server with a scripted service, over pipes in memory and over loopback.

use std::io;
use std::net::SocketAddr;

use async_trait::async_trait;
use bytes::Bytes;
use klamm_protocol::Address;
use klamm_protocol::environment::Socket;
use klamm_protocol::frame::{self, Frame, FrameReader};
use klamm_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use klamm_protocol::messages::{ApiKey, ApiVersionsRequest, FetchResponse};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::*;
use crate::log::{Extent, FileRange};

/// On a paused clock this passes only once every task is stuck.
const UNTIL_STUCK: Duration = Duration::from_secs(1);

/// Hands each request to the test, which answers when it likes.
struct Script(mpsc::UnboundedSender<oneshot::Sender<Reply>>);

impl Service for Script {
    async fn apply(&self, _: ApiKey, _: Call, _: Bytes) -> Reply {
        let (answer, reply) = oneshot::channel();
        self.0.send(answer).unwrap();
        Reply::later(async { reply.await.unwrap_or(Reply::Nothing) })
    }
}

#[derive(Debug)]
struct Pipes(Mutex<mpsc::UnboundedReceiver<io::Result<Socket>>>);

#[async_trait]
impl Listener for Pipes {
    async fn accept(&self) -> io::Result<(Socket, SocketAddr)> {
        Ok((self.0.lock().await.recv().await.unwrap()?, self.local_address()?))
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        Ok(([127, 0, 0, 1], 0).into())
    }
}

struct Bench {
    server: Arc<Server<Script>>,
    arrivals: mpsc::UnboundedSender<io::Result<Socket>>,
    applied: mpsc::UnboundedReceiver<oneshot::Sender<Reply>>,
}

impl Bench {
    fn new(pairs: &[(&str, &str)]) -> Self {
        let mut settings = Settings::default();
        pairs.iter().for_each(|(name, value)| settings.set(name, value).unwrap());
        let ((script, applied), (arrivals, pipes)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let server =
            Server::new(Environment::default(), settings.into(), Tasks::default(), Script(script));
        server.serve("PIPES", Box::new(Pipes(Mutex::new(pipes))));
        Self { server, arrivals, applied }
    }

    fn connect(&self) -> Socket {
        let (near, far) = tokio::io::duplex(4096);
        self.arrivals.send(Ok(Socket::from_stream(far))).unwrap();
        Socket::from_stream(near)
    }

    /// The requests that are applied before the server gets stuck.
    async fn all_applied(&mut self) -> Vec<oneshot::Sender<Reply>> {
        let mut applied = Vec::new();
        while let Ok(answer) = timeout(UNTIL_STUCK, self.applied.recv()).await {
            applied.extend(answer);
        }
        applied
    }
}

fn request(padding: usize) -> Bytes {
    let request =
        ApiVersionsRequest::default().with_client_software_name("x".repeat(padding).into());
    frame::encode_request(&request, 3, 0, &"test".into()).unwrap()
}

fn answer(to: oneshot::Sender<Reply>, body: &[u8]) {
    let frame = Bytes::from([&(body.len() as u32).to_be_bytes(), body].concat());
    assert!(to.send(Reply::Frame(frame.into())).is_ok());
}

async fn until_closed(reader: impl AsyncRead + Unpin) -> Vec<Bytes> {
    let (mut frames, mut all) = (FrameReader::new(reader, usize::MAX), Vec::new());
    while let Some(frame) = frames.next().await.unwrap() {
        all.push(frame);
    }
    all
}

#[tokio::test(start_paused = true)]
async fn replies_keep_their_order_and_none_follows_a_close() {
    let mut bench = Bench::new(&[]);
    let mut socket = bench.connect();
    socket.writer.write_all(&request(0).repeat(5)).await.unwrap();

    let mut last_first = bench.all_applied().await.into_iter().rev();
    answer(last_first.next().unwrap(), b"too late");
    assert!(last_first.next().unwrap().send(Reply::Close(String::new())).is_ok());
    answer(last_first.next().unwrap(), b"third");
    assert!(last_first.next().unwrap().send(Reply::Nothing).is_ok());
    answer(last_first.next().unwrap(), b"first");
    assert_eq!(until_closed(socket.reader).await, ["first", "third"]);
}

#[tokio::test(start_paused = true)]
async fn ready_reply_is_not_held_back_by_a_later_one_that_waits() {
    let mut bench = Bench::new(&[]);
    let mut socket = bench.connect();
    socket.writer.write_all(&request(0).repeat(2)).await.unwrap();
    let mut applied = bench.all_applied().await;
    answer(applied.remove(0), b"first");

    let mut frames = FrameReader::new(socket.reader, 100);
    assert_eq!(timeout(UNTIL_STUCK, frames.next()).await.unwrap().unwrap().unwrap(), "first");
}

#[tokio::test(start_paused = true)]
async fn pipelining_is_bounded_in_count_and_in_bytes_and_resumes() {
    for (padding, sent, most) in [(0, 100, 66), (4 << 20, 6, 4)] {
        let mut bench = Bench::new(&[]);
        let Socket { reader: _reader, mut writer } = bench.connect();
        tokio::spawn(async move { writer.write_all(&request(padding).repeat(sent)).await });

        assert_eq!(bench.all_applied().await.len(), most);
        assert_eq!(bench.all_applied().await.len(), sent - most);
    }
}

#[tokio::test(start_paused = true)]
async fn held_request_is_dropped_when_its_peer_goes() {
    let mut bench = Bench::new(&[]);
    let mut socket = bench.connect();
    socket.writer.write_all(&request(0)).await.unwrap();
    let mut held = bench.applied.recv().await.unwrap();
    drop(socket);
    timeout(UNTIL_STUCK, held.closed()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn requests_sent_just_before_the_peer_went_are_applied() {
    let mut bench = Bench::new(&[]);
    bench.connect().writer.write_all(&request(0).repeat(3)).await.unwrap();
    assert_eq!(bench.all_applied().await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn connection_is_closed_once_idle_even_inside_a_frame() {
    let bench = Bench::new(&[("connections.max.idle.ms", "5000")]);
    let (mut socket, began) = (bench.connect(), Instant::now());
    tokio::time::sleep(Duration::from_secs(4)).await;
    socket.writer.write_all(&[&request(0)[..], b"\0\0\0\x20half"].concat()).await.unwrap();
    assert!(until_closed(socket.reader).await.is_empty());
    assert_eq!(began.elapsed().as_secs(), 9);
}

#[tokio::test(start_paused = true)]
async fn peer_that_does_not_read_is_closed_and_a_waiting_one_takes_its_place() {
    let mut bench = Bench::new(&[("max.connections", "1"), ("connections.max.idle.ms", "5000")]);
    let (mut stalled, mut waiting, began) = (bench.connect(), bench.connect(), Instant::now());
    stalled.writer.write_all(&request(0)).await.unwrap();
    waiting.writer.write_all(&request(0)).await.unwrap();
    answer(bench.applied.recv().await.unwrap(), &[0; 100_000]);

    bench.applied.recv().await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn failed_accept_does_not_end_the_listener() {
    let mut bench = Bench::new(&[]);
    bench.arrivals.send(Err(io::Error::other("too many open files"))).unwrap();
    bench.connect().writer.write_all(&request(0)).await.unwrap();
    assert_eq!(bench.all_applied().await.len(), 1);
}

#[tokio::test]
async fn file_ranges_arrive_whole_by_sendfile_and_by_copy() {
    let (mut bench, environment) = (Bench::new(&[]), Environment::default());
    let listener = environment.network.listen(&Address::new("127.0.0.1", 0)).await.unwrap();
    let tcp = environment.network.connect(&listener.local_address().unwrap().into()).await.unwrap();
    bench.server.serve("TCP", listener);

    // More than a socket's buffers hold, so that the sender has to wait for room.
    let stored: Bytes = (0..251).collect::<Vec<u8>>().repeat(100_000).into();
    let directory = tempfile::tempdir().unwrap();
    let file = environment.disk.create(&directory.path().join("segment")).unwrap();
    file.write_at(0, std::slice::from_ref(&stored)).unwrap();
    let ranges = [7..stored.len(), 0..0, 1000..1001];
    let encode = |records: Vec<Option<Bytes>>| {
        let partitions = records.into_iter().map(|r| PartitionData::default().with_records(r));
        let topic = FetchableTopicResponse::default().with_partitions(partitions.collect());
        frame::encode_response(&FetchResponse::default().with_responses(vec![topic]), 12, 0)
    };
    let expected = encode(ranges.clone().map(|range| Some(stored.slice(range))).into()).unwrap();

    for mut socket in [tcp, bench.connect()] {
        let extents = ranges.clone().map(|range| {
            let (file, position) = (file.clone(), range.start as u64);
            [Extent::File(FileRange { file, position, length: range.len() })]
        });
        let frame = Frame::splice(|records| encode(vec![records; 3]), extents);
        socket.writer.write_all(&request(0).repeat(2)).await.unwrap();
        assert!(bench.applied.recv().await.unwrap().send(frame.into()).is_ok());
        answer(bench.applied.recv().await.unwrap(), b"next");

        let mut frames = FrameReader::new(socket.reader, usize::MAX);
        assert!(frames.next().await.unwrap().unwrap() == expected[4..]);
        assert_eq!(frames.next().await.unwrap().unwrap(), "next");
    }
}
