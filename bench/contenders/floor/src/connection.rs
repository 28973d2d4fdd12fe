//! A blocking socket that writes requests and reads responses field by field.

use std::io::{self, BufReader, IoSlice, Read, Write};
use std::net::TcpStream;

use anyhow::{Result, ensure};
use bytes::BufMut;

/// A request type at a version with fixed-width fields.
pub(crate) struct Api {
    pub(crate) key: i16,
    pub(crate) version: i16,
}

pub(crate) struct Connection {
    /// The buffer is small, so that batches bypass it.
    socket: BufReader<TcpStream>,
}

impl Connection {
    pub(crate) fn open(address: &str) -> Result<Self> {
        ensure!(!address.contains(','), "the floor needs a cluster of one node");
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        Ok(Self { socket: BufReader::with_capacity(512, socket) })
    }

    /// Sends a request whose body is `fields` followed by `payload`.
    pub(crate) fn send(&mut self, api: Api, fields: &[u8], payload: &[u8]) -> io::Result<()> {
        let mut header = [0; 14];
        let size = header.len() - 4 + fields.len() + payload.len();
        let mut out = &mut header[..];
        out.put_i32(size as i32);
        out.put_i16(api.key);
        out.put_i16(api.version);
        out.put_i32(0); // correlation id
        out.put_i16(0); // client id

        let mut parts = &mut [&header, fields, payload].map(IoSlice::new)[..];
        while !parts.is_empty() {
            let written = self.socket.get_mut().write_vectored(parts)?;
            IoSlice::advance_slices(&mut parts, written);
        }
        Ok(())
    }

    /// Waits for the next response and moves to its body.
    pub(crate) fn begin_response(&mut self) -> io::Result<()> {
        self.skip(8)
    }

    /// Moves past a list's only topic's name, and returns how many partitions follow.
    pub(crate) fn begin_topic(&mut self, name: &str) -> io::Result<i32> {
        self.skip(4 + 2 + name.len())?;
        self.i32()
    }

    /// Reads the index and the error code that open a partition's answer, and returns the index.
    pub(crate) fn begin_partition(&mut self) -> Result<u32> {
        let partition = self.i32()?;
        let code = self.i16()?;
        ensure!(code == 0, "Kafka answered with error {code} for partition {partition}");
        Ok(partition.try_into()?)
    }

    pub(crate) fn i16(&mut self) -> io::Result<i16> {
        self.array().map(i16::from_be_bytes)
    }

    pub(crate) fn i32(&mut self) -> io::Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    pub(crate) fn fill(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        self.socket.read_exact(bytes)
    }

    fn skip(&mut self, count: usize) -> io::Result<()> {
        io::copy(&mut self.socket.by_ref().take(count as u64), &mut io::sink()).map(drop)
    }
}

/// Writes the start of a list with one topic, whose `partitions` the caller then adds.
pub(crate) fn put_topic(out: &mut Vec<u8>, name: &str, partitions: usize) {
    out.put_i32(1);
    out.put_i16(name.len() as i16);
    out.put_slice(name.as_bytes());
    out.put_i32(partitions as i32);
}
