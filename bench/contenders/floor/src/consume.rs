//! Reads one batch at a time into one buffer, so that it is summed and parsed while in the cache.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bench_job::{Outcome, Pass, Tally};
use bytes::{Buf, BufMut};

use crate::connection::{Api, Connection, put_topic};
use crate::{BATCH_HEADER_SIZE, CRC_END, CRC_START, LENGTH_END, crc_of};

const FETCH: Api = Api { key: 1, version: 4 };

/// Large, because the batch that a limit cuts off is sent twice.
const PARTITION_MAX_BYTES: i32 = 16 << 20;
/// Kafka's default for `message.max.bytes`, with room to spare.
const MAX_BATCH_SIZE: usize = 2 << 20;

pub(crate) fn run(pass: &Pass) -> Result<Outcome> {
    ensure!(pass.codec == "none", "the floor does not decompress");
    let mut reader = Reader {
        connection: Connection::open(pass.bootstrap)?,
        topic: pass.topic,
        offsets: vec![0; pass.partitions as usize],
        buffer: vec![0; MAX_BATCH_SIZE],
        started: None,
        read: Tally::default(),
    };
    while reader.read.records < pass.records {
        let before = reader.read.records;
        reader.request()?;
        reader.read_response()?;
        ensure!(reader.read.records > before, "{} ends after {before} records", pass.topic);
    }
    Ok(Outcome::consumed(reader.started, reader.read))
}

struct Reader<'a> {
    connection: Connection,
    topic: &'a str,
    offsets: Vec<u64>,
    buffer: Vec<u8>,
    started: Option<Instant>,
    read: Tally,
}

impl Reader<'_> {
    fn request(&mut self) -> Result<()> {
        let mut fields = Vec::new();
        fields.put_i32(-1); // not a replica
        fields.put_i32(500); // longest wait
        fields.put_i32(1); // fewest bytes
        fields.put_i32(i32::MAX); // most bytes
        fields.put_i8(1); // read_committed
        put_topic(&mut fields, self.topic, self.offsets.len());
        for (partition, offset) in (0..).zip(&self.offsets) {
            fields.put_i32(partition);
            fields.put_u64(*offset);
            fields.put_i32(PARTITION_MAX_BYTES);
        }
        Ok(self.connection.send(FETCH, &fields, &[])?)
    }

    fn read_response(&mut self) -> Result<()> {
        self.connection.begin_response()?;
        self.connection.i32()?; // throttle time
        for _ in 0..self.connection.begin_topic(self.topic)? {
            let partition = self.connection.begin_partition()?;
            self.connection.array::<16>()?; // high watermark, last stable offset
            ensure!(self.connection.i32()? <= 0, "the floor reads no aborted transactions");
            let size = self.connection.i32()?.max(0);
            self.read_batches(partition, size as usize)?;
        }
        Ok(())
    }

    /// Reads `left` bytes, which may end part-way through a batch.
    fn read_batches(&mut self, partition: u32, mut left: usize) -> Result<()> {
        while left >= LENGTH_END {
            self.connection.fill(&mut self.buffer[..LENGTH_END])?;
            let size = LENGTH_END + (&self.buffer[LENGTH_END - 4..]).get_u32() as usize;
            let batch = self.buffer.get_mut(..size.min(left)).context("a batch is too large")?;
            self.connection.fill(&mut batch[LENGTH_END..])?;
            left -= batch.len();
            if batch.len() == size {
                self.started.get_or_insert_with(Instant::now);
                self.offsets[partition as usize] = parse_batch(batch, partition, &mut self.read)?;
            }
        }
        Ok(self.connection.fill(&mut self.buffer[..left])?)
    }
}

/// Adds the batch's records to `read`, and returns the offset that follows them.
fn parse_batch(batch: &[u8], partition: u32, read: &mut Tally) -> Result<u64> {
    let (header, mut records) =
        batch.split_at_checked(BATCH_HEADER_SIZE).context("a batch has no header")?;
    ensure!(header[CRC_START..CRC_END] == crc_of(batch), "a batch fails its CRC");
    let base_offset = (&header[..]).get_u64();
    let count = (&header[BATCH_HEADER_SIZE - 4..]).get_u32();
    for _ in 0..count {
        let (key, value) = parse_record(&mut records).context("a record is malformed")?;
        read.add(partition, key, value);
    }
    Ok(base_offset + u64::from(count))
}

fn parse_record<'a>(records: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let mut record = take_bytes(records)?;
    record.split_off_first()?; // attributes
    take_varint(&mut record)?; // timestamp delta
    take_varint(&mut record)?; // offset delta
    Some((take_bytes(&mut record)?, take_bytes(&mut record)?))
}

fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_varint(input)?;
    input.split_off(..length.try_into().ok()?)
}

fn take_varint(input: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}
