//! Record batches in Kafka's format 2: a fixed [`BatchHeader`], then the records, which may be
//! compressed as a whole. Reading borrows from the input and allocates nothing per record.

mod batch;
mod compression;
mod error;
mod header;
mod record;
mod varint;

pub use batch::{Batch, BatchBuilder, Batches};
pub use compression::{Compression, UnknownCompression};
pub use error::BatchError;
pub use header::{Attributes, BatchHeader, sequence_after};
pub use record::{Header, Headers, Marker, Record, RecordCursor, RecordSpan, Records};
