//! Cuts a byte stream into frames. Large frames are read straight into buffers that are used again
//! once the frame is dropped, since fresh memory costs a page fault every 4 KiB.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const LENGTH_BYTES: usize = 4;
/// Frames up to this size share one buffer, so that one read can bring several.
const SMALL_FRAME_BYTES: usize = 8 * 1024;
const MAX_SPARE_BUFFERS: usize = 6;
/// A connection that is quiet for this long gives its large buffers back.
const SPARE_LIFETIME: Duration = Duration::from_secs(1);

/// Reads length-prefixed frames of at most a given size.
#[derive(Debug)]
pub struct FrameReader<R> {
    source: R,
    max_frame_bytes: usize,
    small: BytesMut,
    /// The large frame that is arriving, and its whole length.
    large: Option<(BytesMut, usize)>,
    /// Handles to the buffers of earlier large frames, oldest first.
    spares: Vec<BytesMut>,
    spares_expire: tokio::time::Instant,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    /// A reader that refuses any frame longer than `max_frame_bytes`.
    pub fn new(source: R, max_frame_bytes: usize) -> Self {
        Self {
            source,
            max_frame_bytes,
            small: BytesMut::new(),
            large: None,
            spares: Vec::new(),
            spares_expire: tokio::time::Instant::now(),
        }
    }

    /// Changes the limit for the frames that follow.
    pub fn set_max_frame_bytes(&mut self, max_frame_bytes: usize) {
        self.max_frame_bytes = max_frame_bytes;
    }

    /// The next frame without its length, or `None` if the stream ended between frames.
    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Bytes>, ReadError> {
        while self.large.is_none() {
            match self.announced_length()? {
                Some(length) if self.small.len() >= LENGTH_BYTES + length => {
                    self.small.advance(LENGTH_BYTES);
                    return Ok(Some(self.small.split_to(length).freeze()));
                }
                Some(length) if length > SMALL_FRAME_BYTES => self.begin_large(length),
                _ if self.fill_small().await? > 0 => {}
                _ if self.small.is_empty() => return Ok(None),
                _ => return Err(ReadError::Truncated),
            }
        }
        self.finish_large().await
    }

    fn announced_length(&self) -> Result<Option<usize>, ReadError> {
        let Some(prefix) = self.small.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes(*prefix) as usize;
        if length > self.max_frame_bytes {
            return Err(ReadError::TooLarge { length, limit: self.max_frame_bytes });
        }
        Ok(Some(length))
    }

    async fn fill_small(&mut self) -> io::Result<usize> {
        if self.small.capacity() - self.small.len() < SMALL_FRAME_BYTES / 8 {
            self.small.reserve(SMALL_FRAME_BYTES);
        }
        if !self.spares.is_empty() {
            let read = self.source.read_buf(&mut self.small);
            match tokio::time::timeout_at(self.spares_expire, read).await {
                Ok(read) => return read,
                Err(_) => self.spares.clear(),
            }
        }
        self.source.read_buf(&mut self.small).await
    }

    fn begin_large(&mut self, length: usize) {
        // A small frame must not pin a huge buffer for as long as its reader holds on to it.
        let fits =
            |spare: &mut BytesMut| spare.try_reclaim(length) && spare.capacity() / 4 <= length;
        let mut buffer = match self.spares.iter_mut().position(fits) {
            Some(index) => self.spares.remove(index),
            // The slack lets the buffer serve a slightly longer frame later.
            None => BytesMut::with_capacity(length + length / 8),
        };
        buffer.extend_from_slice(&self.small[LENGTH_BYTES..]);
        self.small.clear();
        self.large = Some((buffer, length));
    }

    async fn finish_large(&mut self) -> Result<Option<Bytes>, ReadError> {
        while let Some((buffer, length)) = &mut self.large
            && buffer.len() < *length
        {
            let missing = *length - buffer.len();
            if self.source.read_buf(&mut buffer.limit(missing)).await? == 0 {
                return Err(ReadError::Truncated);
            }
        }
        Ok(self.large.take().map(|(mut buffer, _)| {
            let frame = buffer.split().freeze();
            self.keep_spare(buffer);
            frame
        }))
    }

    fn keep_spare(&mut self, mut buffer: BytesMut) {
        // With no capacity left, the handle can only ever reclaim the buffer as a whole.
        drop(buffer.split_off(0));
        if self.spares.len() == MAX_SPARE_BUFFERS {
            self.spares.remove(0);
        }
        self.spares.push(buffer);
        self.spares_expire = tokio::time::Instant::now() + SPARE_LIFETIME;
    }
}

/// Why no further frame can be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The length prefix is past the limit, or is not a length at all.
    #[error("it announced a frame of {length} bytes, and the limit is {limit}")]
    TooLarge {
        /// The announced length.
        length: usize,
        /// The reader's limit.
        limit: usize,
    },
    /// The stream ended inside a frame.
    #[error("it closed the connection in the middle of a frame")]
    Truncated,
    /// The stream failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    fn stream_of(lengths: &[usize]) -> Vec<u8> {
        let mut stream = Vec::new();
        for &length in lengths {
            stream.put_u32(length as u32);
            stream.put_bytes(length as u8, length);
        }
        stream
    }

    #[tokio::test]
    async fn frames_come_whole_however_the_stream_is_cut() {
        let lengths = [0, 1, 100_000, 7, SMALL_FRAME_BYTES, SMALL_FRAME_BYTES + 1, 90_001, 3];
        for pipe_bytes in [1, 5, 4096, 1 << 20] {
            let (mut writer, reader) = tokio::io::duplex(pipe_bytes);
            tokio::spawn(async move { writer.write_all(&stream_of(&lengths)).await });
            let mut frames = FrameReader::new(reader, 100_000);
            for length in lengths {
                assert_eq!(frames.next().await.unwrap().unwrap(), vec![length as u8; length]);
            }
            assert!(frames.next().await.unwrap().is_none());
        }
    }

    #[tokio::test]
    async fn buffer_of_a_dropped_frame_is_used_again_and_a_held_one_is_not() {
        let stream = stream_of(&[100_000, 100_001, 100_002]);
        let mut frames = FrameReader::new(&stream[..], 1 << 20);
        let first = frames.next().await.unwrap().unwrap();
        let second = frames.next().await.unwrap().unwrap();
        assert_ne!(first.as_ptr(), second.as_ptr());
        drop(first);
        assert_eq!(frames.spares.len(), 2);
        let _third = frames.next().await.unwrap().unwrap();
        assert_eq!(frames.spares.len(), 2, "the first buffer served the third frame");
    }

    #[tokio::test]
    async fn oversized_frame_is_refused_before_its_body_arrives() {
        let mut frames = FrameReader::new(&b"HTTP"[..], 1 << 20);
        assert!(matches!(frames.next().await, Err(ReadError::TooLarge { .. })));
    }

    #[tokio::test]
    async fn stream_that_ends_inside_a_frame_is_an_error() {
        for length in [10, 100_000] {
            let stream = stream_of(&[length]);
            let mut frames = FrameReader::new(&stream[..length], 1 << 20);
            assert!(matches!(frames.next().await, Err(ReadError::Truncated)));
        }
    }
}
