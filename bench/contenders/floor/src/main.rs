//! The least that any client must do, as a measure of how much room is left.
//!
//! It keeps the contenders' guarantees on the wire but is no client: it talks to one node, joins
//! no group, knows no codec and gives up at the first error. It shares no code with Klamm.

mod connection;
mod consume;
mod produce;

use crc_fast::CrcAlgorithm;

/// Where a record batch's length field ends. The length counts what follows.
const LENGTH_END: usize = 12;
/// Where a record batch's CRC starts. It covers everything after itself.
const CRC_START: usize = 17;
const CRC_END: usize = 21;
const BATCH_HEADER_SIZE: usize = 61;

fn main() -> anyhow::Result<()> {
    bench_job::contend(produce::run, consume::run)
}

fn crc_of(batch: &[u8]) -> [u8; 4] {
    (crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, &batch[CRC_END..]) as u32).to_be_bytes()
}
