//! What becomes of a record that has failed for good: it is set aside, or it stops the run.

use std::sync::Arc;

use super::handler::HandlerError;
use crate::consumer::{DecodeError, RawRecord};
use crate::error::{Error, ErrorKind};
use crate::producer::ProducerRecord;
use crate::topic::Topic;

const HEADER_PREFIX: &str = "klamm.dead.";
/// Enough to tell what went wrong, without making the record too large to store.
const MAX_ERROR_BYTES: usize = 1024;

/// A topic for records that can't be handled.
#[derive(Debug, Clone)]
pub(super) struct DeadLetters {
    pub(super) topic: Topic,
    pub(super) group: Arc<str>,
}

/// Why a record was given up.
#[derive(Debug)]
pub(super) enum Cause {
    Undecodable(DecodeError),
    Handler { error: HandlerError, attempts: u32 },
}

impl DeadLetters {
    /// The record as it was, with its origin and its error in further headers.
    pub(super) fn letter<'a>(
        &'a self,
        record: &'a RawRecord,
        cause: &Cause,
    ) -> ProducerRecord<'a, Option<bytes::Bytes>, Option<bytes::Bytes>> {
        let (error, attempts) = match cause {
            Cause::Undecodable(error) => (error.to_string(), 0),
            Cause::Handler { error, attempts } => (error.to_string(), *attempts),
        };
        let notes = [
            ("group", self.group.to_string()),
            ("topic", record.topic().to_owned()),
            ("partition", record.partition().to_string()),
            ("offset", record.offset().to_string()),
            ("timestamp", record.timestamp().map(|ms| ms.to_string()).unwrap_or_default()),
            ("attempts", attempts.to_string()),
            ("error", error[..error.floor_char_boundary(MAX_ERROR_BYTES)].to_owned()),
        ];
        // A record that was sent back and has failed again keeps only the latest notes.
        let own =
            record.headers().filter(|header| !header.key.starts_with(HEADER_PREFIX.as_bytes()));
        let letter = ProducerRecord::new(&self.topic, record.key(), record.value()).headers(own);
        notes.into_iter().fold(letter, |letter, (name, note)| {
            letter.header(&format!("{HEADER_PREFIX}{name}"), note)
        })
    }
}

impl Cause {
    /// The error that ends a run, for a failure at `first` or in the batch that it begins.
    pub(super) fn into_error(self, first: &RawRecord) -> Error {
        let (partition, offset) = (first.view().topic_partition(), first.offset());
        match self {
            Self::Undecodable(error) => error.into(),
            Self::Handler { error, attempts } => {
                let tries =
                    if attempts == 1 { String::new() } else { format!(" {attempts} times") };
                let message =
                    format!("the handler failed{tries} at offset {offset} of {partition}");
                Error::new(ErrorKind::Handler, message)
                    .caused_by(error.cause)
                    .in_partition(partition)
                    .at_offsets(offset..offset + 1)
            }
        }
    }
}
