//! A file's bytes as a row of shared pieces, so that it grows without moving them.

use std::mem;
use std::ops::Range;

use bytes::Bytes;

/// Shorter pieces are copied, since each could keep a far larger buffer alive.
const MIN_SHARED_BYTES: usize = 8 * 1024;
/// Copied bytes become a piece of their own at this length.
const MAX_TAIL_BYTES: usize = 32 * 1024;

#[derive(Clone, Default)]
pub(super) struct Contents {
    /// Each piece with the position at which it starts.
    pieces: Vec<(u64, Bytes)>,
    /// What follows the last piece.
    tail: Vec<u8>,
}

impl Contents {
    pub(super) fn size(&self) -> u64 {
        self.tail_start() + self.tail.len() as u64
    }

    /// The bytes of `range`, which lies within the file.
    pub(super) fn read(&self, range: Range<u64>) -> Vec<Bytes> {
        let overlap = |start: u64, length: usize| {
            let within = |position: u64| position.saturating_sub(start).min(length as u64) as usize;
            within(range.start)..within(range.end)
        };
        let first = self.pieces.partition_point(|(start, _)| *start <= range.start);
        let shared = self.pieces[first.saturating_sub(1)..]
            .iter()
            .take_while(|(start, _)| *start < range.end)
            .map(|(start, piece)| piece.slice(overlap(*start, piece.len())));
        let tail = Bytes::copy_from_slice(&self.tail[overlap(self.tail_start(), self.tail.len())]);
        shared.chain([tail]).filter(|piece| !piece.is_empty()).collect()
    }

    pub(super) fn write(&mut self, position: u64, pieces: &[Bytes]) {
        let end = position + pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
        let after = if end < self.size() { self.read(end..self.size()) } else { Vec::new() };
        self.resize(position);
        pieces.iter().chain(&after).for_each(|piece| self.push(piece));
    }

    /// Cuts the file to `size`, or fills it up with zeros.
    pub(super) fn resize(&mut self, size: u64) {
        if size < self.tail_start() {
            self.pieces.truncate(self.pieces.partition_point(|(start, _)| *start < size));
            if let Some((start, last)) = self.pieces.last_mut() {
                last.truncate((size - *start) as usize);
            }
        }
        self.tail.resize((size - self.tail_start()) as usize, 0);
    }

    fn push(&mut self, piece: &Bytes) {
        if piece.len() >= MIN_SHARED_BYTES {
            self.close_tail();
            self.pieces.push((self.tail_start(), piece.clone()));
        } else {
            self.tail.extend_from_slice(piece);
            if self.tail.len() >= MAX_TAIL_BYTES {
                self.close_tail();
            }
        }
    }

    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            let tail = mem::take(&mut self.tail).into_boxed_slice();
            self.pieces.push((self.tail_start(), tail.into()));
        }
    }

    fn tail_start(&self) -> u64 {
        self.pieces.last().map_or(0, |(start, piece)| start + piece.len() as u64)
    }
}
