//! Hashes the key, appends the record, and sums and writes each batch as it fills.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail, ensure};
use bench_job::{Dataset, Outcome, Pass, partition_of};
use bytes::BufMut;

use crate::connection::{Api, Connection, put_topic};
use crate::{BATCH_HEADER_SIZE, CRC_END, CRC_START, LENGTH_END, crc_of};

const PRODUCE: Api = Api { key: 0, version: 3 };
const INIT_PRODUCER_ID: Api = Api { key: 22, version: 0 };
const COORDINATOR_LOAD_IN_PROGRESS: i16 = 14;

const BATCH_SIZE: usize = 256 * 1024;
const MAX_IN_FLIGHT: usize = 5;

pub(crate) fn run(pass: &Pass, dataset: &Dataset) -> Result<Outcome> {
    ensure!(pass.codec == "none", "the floor does not compress");
    let mut sender = Sender::connect(pass)?;
    let mut batches: Vec<_> = (0..pass.partitions).map(Batch::new).collect();

    let mut records = dataset.records(pass.records);
    write(records.by_ref().take(1), &mut batches, &mut sender)?;
    let started = Instant::now();
    write(records, &mut batches, &mut sender)?;
    Ok(Outcome::produced(started))
}

/// Returns once every record is acknowledged.
fn write<'a>(
    records: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    batches: &mut [Batch],
    sender: &mut Sender,
) -> Result<()> {
    let partitions = batches.len() as u32;
    for (key, value) in records {
        let batch = &mut batches[partition_of(key, partitions) as usize];
        batch.append(key, value);
        if batch.bytes.len() >= BATCH_SIZE {
            sender.send(batch)?;
        }
    }
    for batch in batches.iter_mut().filter(|batch| batch.count > 0) {
        sender.send(batch)?;
    }
    sender.await_in_flight(0)
}

/// A partition's open batch, with room left for its header.
struct Batch {
    partition: u32,
    bytes: Vec<u8>,
    count: u32,
    first_sequence: u32,
}

impl Batch {
    fn new(partition: u32) -> Self {
        Self { partition, bytes: vec![0; BATCH_HEADER_SIZE], count: 0, first_sequence: 0 }
    }

    fn append(&mut self, key: &[u8], value: &[u8]) {
        let offset_delta = self.count as usize;
        let lengths = varint_size(offset_delta) + varint_size(key.len()) + varint_size(value.len());
        let out = &mut self.bytes;
        put_varint(out, 3 + lengths + key.len() + value.len());
        out.extend_from_slice(&[0, 0]); // attributes, timestamp delta
        put_varint(out, offset_delta);
        put_varint(out, key.len());
        out.extend_from_slice(key);
        put_varint(out, value.len());
        out.extend_from_slice(value);
        out.push(0); // headers
        self.count += 1;
    }

    fn seal(&mut self, producer: &ProducerIdAndEpoch, now_ms: u64) {
        let length = self.bytes.len() - LENGTH_END;
        let mut header = &mut self.bytes[..BATCH_HEADER_SIZE];
        header.put_i64(0); // base offset
        header.put_u32(length as u32);
        header.put_i32(-1); // leader epoch
        header.put_u8(2); // magic
        header.put_u32(0); // CRC
        header.put_u16(0); // attributes
        header.put_u32(self.count - 1);
        header.put_u64(now_ms);
        header.put_u64(now_ms);
        header.put_slice(producer);
        header.put_u32(self.first_sequence);
        header.put_u32(self.count);
        let crc = crc_of(&self.bytes);
        self.bytes[CRC_START..CRC_END].copy_from_slice(&crc);
    }

    fn begin_next(&mut self) {
        self.first_sequence += std::mem::take(&mut self.count);
        self.bytes.truncate(BATCH_HEADER_SIZE);
    }
}

fn varint_size(number: usize) -> usize {
    (number << 1 | 1).ilog2() as usize / 7 + 1
}

fn put_varint(out: &mut Vec<u8>, number: usize) {
    let mut rest = number << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// The two fields lie side by side both where Kafka grants them and in a batch.
type ProducerIdAndEpoch = [u8; 10];

struct Sender<'a> {
    connection: Connection,
    topic: &'a str,
    producer: ProducerIdAndEpoch,
    in_flight: usize,
}

impl<'a> Sender<'a> {
    fn connect(pass: &Pass<'a>) -> Result<Self> {
        let mut connection = Connection::open(pass.bootstrap)?;
        let producer = init_producer_id(&mut connection)?;
        Ok(Self { connection, topic: pass.topic, producer, in_flight: 0 })
    }

    fn send(&mut self, batch: &mut Batch) -> Result<()> {
        batch.seal(&self.producer, SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64);
        let mut fields = Vec::with_capacity(128);
        fields.put_i16(-1); // no transactional id
        fields.put_i16(-1); // acks=all
        fields.put_i32(30_000); // timeout
        put_topic(&mut fields, self.topic, 1);
        fields.put_u32(batch.partition);
        fields.put_u32(batch.bytes.len() as u32);

        self.await_in_flight(MAX_IN_FLIGHT - 1)?;
        self.connection.send(PRODUCE, &fields, &batch.bytes)?;
        self.in_flight += 1;
        batch.begin_next();
        Ok(())
    }

    fn await_in_flight(&mut self, at_most: usize) -> Result<()> {
        while self.in_flight > at_most {
            self.connection.begin_response()?;
            self.connection.begin_topic(self.topic)?;
            self.connection.begin_partition()?;
            self.connection.array::<20>()?; // base offset, append time, throttle time
            self.in_flight -= 1;
        }
        Ok(())
    }
}

/// A new broker has no ids to give until the controller has sent it a block of them.
fn init_producer_id(connection: &mut Connection) -> Result<ProducerIdAndEpoch> {
    let mut fields = Vec::new();
    fields.put_i16(-1); // no transactional id
    fields.put_i32(-1); // and so no timeout
    for _ in 0..100 {
        connection.send(INIT_PRODUCER_ID, &fields, &[])?;
        connection.begin_response()?;
        connection.i32()?; // throttle time
        match (connection.i16()?, connection.array()?) {
            (0, producer) => return Ok(producer),
            (COORDINATOR_LOAD_IN_PROGRESS, _) => std::thread::sleep(Duration::from_millis(100)),
            (code, _) => bail!("Kafka refused a producer id with error {code}"),
        }
    }
    bail!("Kafka gave no producer id within 10 s")
}
