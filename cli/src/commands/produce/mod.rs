//! `klamm produce`. It stops at the first line that fails, and accounts for every line before.

mod input;
mod ledger;

use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use input::Input;
use klamm::producer::ProducerRecord;
use klamm::{Bytes, Compression, Producer, Topic};
use ledger::Ledger;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::exit::{Outcome, tell, usage};
use crate::global::Global;
use crate::output::{Format, Layout};
use crate::record::Parser;
use crate::signals;

const TIME_TO_STOP: Duration = Duration::from_secs(30);

const SUMMARY: Layout = Layout { name: "topics", columns: &["topic", "stored"], details: &[] };

#[derive(Debug, clap::Args)]
pub(crate) struct Command {
    /// The topic to write to
    topic: String,
    /// What each line is
    #[arg(long, value_enum, default_value_t = Form::Lines)]
    input: Form,
    /// How to compress: none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC")]
    compression: Option<Compression>,
    /// Send each JSON record to the partition that it names
    #[arg(long)]
    keep_partition: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Form {
    /// A value, byte for byte
    Lines,
    /// A record, as `consume -o json` prints it
    Json,
}

impl Command {
    pub(crate) async fn run(self, global: &Global) -> anyhow::Result<Outcome> {
        if self.keep_partition && self.input != Form::Json {
            return Err(usage("--keep-partition needs --input json"));
        }
        let builder = global.connect().await?.producer();
        let builder = self.compression.into_iter().fold(builder, |b, codec| b.compression(codec));
        let mut feed = Feed {
            producer: builder.build().await?,
            topic: Topic::new(self.topic.as_str()),
            parser: (self.input == Form::Json).then(Parser::default),
            keep_partition: self.keep_partition,
            line: 1,
            ledger: Ledger::default(),
        };

        let stop = signals::stop_request(TIME_TO_STOP)?;
        let fed = feed.send_all(Input::new(self.source()), &stop).await;
        let Feed { producer, mut ledger, line, .. } = feed;
        let closed = producer.close().await;
        while ledger.settle_oldest().await {}
        ledger.tell_failures();

        let stored = ledger.stored();
        if global.output != Format::Table {
            global.output.print(&SUMMARY, &[Summary { topic: &self.topic, stored }])?;
        }
        if let Err(error) = fed {
            bail!("stopped before line {line}: {error:#} (records stored: {stored})");
        }
        ensure!(!ledger.has_failures(), "some lines failed (records stored: {stored})");
        Ok(closed.map(|()| Outcome::Fine)?)
    }

    /// Values are bytes, but JSON is text, which may come with a byte order mark or in UTF-16.
    fn source(&self) -> Box<dyn Read + Send> {
        match self.input {
            Form::Lines => Box::new(io::stdin()),
            Form::Json => Box::new(
                DecodeReaderBytesBuilder::new()
                    .utf8_passthru(true)
                    .strip_bom(true)
                    .build(io::stdin()),
            ),
        }
    }
}

#[derive(Serialize)]
struct Summary<'a> {
    topic: &'a str,
    stored: u64,
}

struct Feed {
    producer: Producer,
    topic: Topic<Bytes, Bytes>,
    parser: Option<Parser>,
    keep_partition: bool,
    /// The number of the first line that has not been handed to the producer.
    line: u64,
    ledger: Ledger,
}

impl Feed {
    async fn send_all(&mut self, mut input: Input, stop: &CancellationToken) -> anyhow::Result<()> {
        loop {
            // Awaiting a delivery sends its batch at once, which is right when no input is ready.
            let piece = tokio::select! {
                biased;
                () = stop.cancelled() => bail!("interrupted"),
                piece = input.next_piece() => piece.context("cannot read it")?,
                () = self.ledger.failure() => bail!("an earlier line failed"),
            };
            if piece.is_empty() {
                return Ok(());
            }
            if self.line == 1 && self.parser.is_none() {
                input::lines(&piece).take(1).for_each(tell_of_editors_marks);
            }
            for line in input::lines(&piece) {
                if self.ledger.is_full() {
                    self.ledger.settle_oldest().await;
                    ensure!(!self.ledger.has_failures(), "an earlier line failed");
                }
                self.send(line).await?;
                self.line += 1;
            }
        }
    }

    #[inline]
    async fn send(&mut self, line: &[u8]) -> anyhow::Result<()> {
        let record = match &mut self.parser {
            None => self.topic.keyless(line),
            Some(_) if line.trim_ascii().is_empty() => return Ok(()),
            Some(parser) => {
                parser.parse(line)?;
                let record = ProducerRecord::new(&self.topic, parser.key(), parser.value());
                let partition = parser.partition.filter(|_| self.keep_partition);
                let record = partition.into_iter().fold(record, ProducerRecord::partition);
                let record = parser.timestamp.into_iter().fold(record, ProducerRecord::timestamp);
                record.headers(parser.headers())
            }
        };
        self.ledger.add(self.line, self.producer.submit(record).await?);
        Ok(())
    }
}

/// Lines are stored byte for byte, so what an editor adds unseen ends up in the values.
fn tell_of_editors_marks(line: &[u8]) {
    if let Some((encoding, _)) = encoding_rs::Encoding::for_bom(line) {
        let encoding = encoding.name();
        tell(format_args!("line 1 starts with a {encoding} byte order mark, which is stored too"));
    }
    if line.ends_with(b"\r") {
        tell("line 1 ends with a carriage return; such line ends are stored in the values");
    }
}
