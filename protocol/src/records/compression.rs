//! Kafka's codecs. Each writes the one form that every client reads, and reads every form that
//! some client writes.

use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use bytes::{Buf, BufMut};
use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::BatchError;

/// How the records of a batch are compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// Small and slow.
    Gzip,
    /// Fast.
    Snappy,
    /// Fastest.
    Lz4,
    /// Smallest, and fairly fast. It needs the `zstd` feature, which is on by default.
    Zstd,
}

impl Compression {
    /// Every codec, in the order of their numbers on the wire.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Kafka's name for the codec.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    /// Fails if this build lacks the codec.
    pub fn check(self) -> Result<(), BatchError> {
        if self == Self::Zstd && !cfg!(feature = "zstd") {
            return Err(BatchError::CodecDisabled(self));
        }
        Ok(())
    }

    /// Appends the compressed form of `input` to `out`.
    pub fn compress(self, input: &[u8], out: &mut Vec<u8>) -> Result<(), BatchError> {
        let written = match self {
            Self::None => out.write_all(input),
            Self::Gzip => write_gzip(input, out),
            Self::Snappy => write_snappy(input, out),
            Self::Lz4 => write_lz4(input, out),
            #[cfg(feature = "zstd")]
            Self::Zstd => zstd::bulk::compress(input, 3).and_then(|frame| out.write_all(&frame)),
            #[cfg(not(feature = "zstd"))]
            Self::Zstd => return self.check(),
        };
        written.map_err(|cause| self.failure(&cause))
    }

    /// Replaces the contents of `out` with what `input` inflates to, which may be `limit` bytes.
    pub fn decompress(
        self,
        input: &[u8],
        out: &mut Vec<u8>,
        limit: usize,
    ) -> Result<(), BatchError> {
        out.clear();
        let within_limit = match self {
            Self::None => read_all(input, out, limit),
            Self::Gzip => read_all(flate2::bufread::MultiGzDecoder::new(input), out, limit),
            Self::Snappy => read_snappy(input, out, limit),
            Self::Lz4 => read_lz4(input, out, limit),
            #[cfg(feature = "zstd")]
            Self::Zstd => zstd::Decoder::with_buffer(input).and_then(|d| read_all(d, out, limit)),
            #[cfg(not(feature = "zstd"))]
            Self::Zstd => return self.check(),
        };
        match within_limit {
            Ok(true) => Ok(()),
            Ok(false) => Err(BatchError::Inflated(limit)),
            Err(cause) => Err(self.failure(&cause)),
        }
    }

    fn failure(self, cause: &io::Error) -> BatchError {
        BatchError::Codec { codec: self, cause: cause.to_string() }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Compression {
    type Err = UnknownCompression;

    fn from_str(name: &str) -> Result<Self, UnknownCompression> {
        let named = |codec: &Self| codec.name().eq_ignore_ascii_case(name);
        Self::ALL.into_iter().find(named).ok_or(UnknownCompression)
    }
}

/// A name that is not a codec's.
#[derive(Debug, Clone, thiserror::Error)]
#[error("expected none, gzip, snappy, lz4 or zstd")]
pub struct UnknownCompression;

/// Appends what `reader` gives to `out`, and tells whether `out` stayed within `limit`.
fn read_all(reader: impl Read, out: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
    let room = limit.saturating_sub(out.len()) as u64;
    reader.take(room.saturating_add(1)).read_to_end(out)?;
    Ok(out.len() <= limit)
}

fn write_gzip(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    encoder.write_all(input)?;
    encoder.try_finish()
}

fn write_lz4(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    // Java refuses linked blocks.
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
    let mut encoder = FrameEncoder::with_frame_info(frame, out);
    encoder.write_all(input)?;
    Ok(encoder.try_finish()?)
}

fn read_lz4(input: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
    // The decoder stops at the end of each frame.
    let mut decoder = FrameDecoder::new(input);
    while !decoder.get_ref().is_empty() {
        if !read_all(&mut decoder, out, limit)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Java frames snappy blocks as the xerial library does: this magic, two versions, then each
/// block after its length. librdkafka writes one bare block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_BLOCK_BYTES: usize = 64 * 1024;

fn write_snappy(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(XERIAL_MAGIC);
    out.extend_from_slice(XERIAL_VERSIONS);
    let mut encoder = snap::raw::Encoder::new();
    let mut block = vec![0; snap::raw::max_compress_len(input.len().min(XERIAL_BLOCK_BYTES))];
    for chunk in input.chunks(XERIAL_BLOCK_BYTES) {
        let length = encoder.compress(chunk, &mut block)?;
        out.put_u32(length as u32);
        out.extend_from_slice(&block[..length]);
    }
    Ok(())
}

fn read_snappy(mut input: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
    if !input.starts_with(XERIAL_MAGIC) {
        return read_snappy_block(input, out, limit);
    }
    while !input.is_empty() {
        if let Some(rest) = input.strip_prefix(XERIAL_MAGIC) {
            input = rest.get(XERIAL_VERSIONS.len()..).ok_or(io::ErrorKind::UnexpectedEof)?;
            continue;
        }
        let length = input.try_get_u32()? as usize;
        let block = input.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
        if !read_snappy_block(block, out, limit)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn read_snappy_block(block: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
    /// Three bytes of snappy copy at most 64, so a longer claim is a lie to be refused unpaid.
    const MAX_RATIO: usize = 22;
    let (start, length) = (out.len(), snap::raw::decompress_len(block)?);
    if length > block.len().saturating_mul(MAX_RATIO) {
        return Err(io::Error::other("a block claims more than it can hold"));
    }
    if length > limit - start {
        return Ok(false);
    }
    out.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text() -> Vec<u8> {
        (0..40_000).flat_map(|n| format!("line {n}\n").into_bytes()).collect()
    }

    fn compressed(codec: Compression, input: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        codec.compress(input, &mut out).unwrap();
        out
    }

    fn inflated(codec: Compression, input: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
        let mut out = Vec::new();
        codec.decompress(input, &mut out, limit).map(|()| out)
    }

    fn codecs() -> impl Iterator<Item = Compression> {
        Compression::ALL.into_iter().filter(|codec| codec.check().is_ok())
    }

    #[test]
    fn lz4_is_written_in_independent_64_kib_blocks() {
        let frame = compressed(Compression::Lz4, &text());
        assert_eq!(frame[4..6], [0b0110_0000, 0b0100_0000]);
    }

    #[test]
    fn lz4_is_read_with_any_options() {
        let noise = std::iter::repeat_with({
            let mut random = fastrand::Rng::with_seed(1);
            move || random.u8(..)
        });
        let input: Vec<u8> = noise.take(100_000).chain(text()).collect();
        for size in [BlockSize::Max64KB, BlockSize::Max4MB] {
            let options = FrameInfo::new()
                .block_size(size)
                .block_mode(BlockMode::Linked)
                .block_checksums(true)
                .content_checksum(true)
                .content_size(Some(input.len() as u64));
            let mut encoder = FrameEncoder::with_frame_info(options, Vec::new());
            encoder.write_all(&input).unwrap();
            assert!(
                inflated(Compression::Lz4, &encoder.finish().unwrap(), 1 << 20).unwrap() == input
            );
        }
    }

    #[test]
    fn several_frames_are_read_to_the_end() {
        for codec in codecs() {
            let frames = [compressed(codec, b"first "), compressed(codec, b"second")].concat();
            assert_eq!(inflated(codec, &frames, 100).unwrap(), b"first second", "{codec}");
        }
    }

    #[cfg(feature = "zstd")]
    #[test]
    fn zstd_is_read_without_a_declared_size() {
        let frame = zstd::encode_all(&text()[..], 1).unwrap();
        assert_eq!(zstd::zstd_safe::get_frame_content_size(&frame).unwrap(), None);
        assert!(inflated(Compression::Zstd, &frame, 1 << 20).unwrap() == text());
    }

    #[test]
    fn bare_snappy_is_read() {
        let block = snap::raw::Encoder::new().compress_vec(&text()).unwrap();
        assert!(inflated(Compression::Snappy, &block, 1 << 20).unwrap() == text());
    }

    #[test]
    fn inflating_stops_at_the_limit() {
        let zeros = vec![0; 1 << 20];
        for codec in codecs() {
            let input = compressed(codec, &zeros);
            assert!(inflated(codec, &input, zeros.len()).unwrap() == zeros, "{codec}");
            assert_eq!(inflated(codec, &input, 1000), Err(BatchError::Inflated(1000)), "{codec}");
        }
    }
}
