//! Reads input on another thread, in large pieces that hold whole lines.

use std::io::{self, BufRead, BufReader, Read};
use std::pin::Pin;

use klamm::Environment;

const READ_BYTES: usize = 1 << 20;
/// Far more than brokers take by default. It only stops input with no line ends from filling memory.
const LONGEST_LINE_MIB: usize = 64;

type Source = BufReader<Box<dyn Read + Send>>;
type Reading = Pin<Box<dyn Future<Output = (Source, io::Result<Vec<u8>>)>>>;

/// Input whose next piece is always being read already.
pub(super) struct Input {
    environment: Environment,
    reading: Reading,
}

impl Input {
    pub(super) fn new(source: Box<dyn Read + Send>) -> Self {
        let environment = Environment::default();
        let reading = start_reading(&environment, BufReader::with_capacity(READ_BYTES, source));
        Self { environment, reading }
    }

    /// One or more lines, or nothing at the end. Cancelling this loses nothing.
    pub(super) async fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        let (source, piece) = self.reading.as_mut().await;
        // A terminal would wait for more after the end of its input.
        self.reading = match &piece {
            Ok(piece) if piece.ends_with(b"\n") => start_reading(&self.environment, source),
            _ => Box::pin(std::future::ready((source, Ok(Vec::new())))),
        };
        piece
    }
}

/// The lines of a piece, without their line feeds and otherwise untouched.
pub(super) fn lines(piece: &[u8]) -> impl Iterator<Item = &[u8]> {
    let unended = (!piece.ends_with(b"\n")).then_some(piece.len());
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', piece).chain(unended);
    ends.map(move |end| &piece[std::mem::replace(&mut start, end + 1)..end])
}

fn start_reading(environment: &Environment, mut source: Source) -> Reading {
    Box::pin(environment.run_blocking(move || {
        let piece = read_piece(&mut source);
        (source, piece)
    }))
}

/// Waits only until it has one whole line.
fn read_piece(source: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut piece = Vec::new();
    loop {
        let ready = match source.fill_buf() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            ready => ready?,
        };
        let whole = memchr::memrchr(b'\n', ready).map(|last| last + 1);
        let taken = whole.unwrap_or(ready.len());
        piece.extend_from_slice(&ready[..taken]);
        source.consume(taken);
        if whole.is_some() || taken == 0 {
            return Ok(piece);
        }
        if piece.len() > LONGEST_LINE_MIB << 20 {
            return Err(io::Error::other(format!("it is longer than {LONGEST_LINE_MIB} MiB")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_wherever_reads_end() {
        let text = b"one\n\n\xff\r\na long line\nlast";
        for capacity in 1..=text.len() {
            let mut source = BufReader::with_capacity(capacity, &text[..]);
            let pieces = std::iter::repeat_with(|| read_piece(&mut source).unwrap());
            let pieces: Vec<_> = pieces.take_while(|piece| !piece.is_empty()).collect();
            let found: Vec<_> = pieces.iter().flat_map(|piece| lines(piece)).collect();
            assert_eq!(found, [&b"one"[..], b"", b"\xff\r", b"a long line", b"last"]);
        }
    }

    #[test]
    fn endless_line_is_refused() {
        let error = read_piece(&mut BufReader::with_capacity(READ_BYTES, io::repeat(0)));
        assert_eq!(error.unwrap_err().to_string(), "it is longer than 64 MiB");
    }
}
