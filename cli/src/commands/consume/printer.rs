//! Gathers a poll's records in one buffer, so that one write serves thousands of them.

use std::io::{self, IsTerminal, Write};

use klamm::consumer::RecordRef;

use crate::output::{Format, deliver, inert_cell, printable, write_json_line};
use crate::record::Printed;

pub(super) struct Printer {
    form: Form,
    buffer: Vec<u8>,
}

enum Form {
    Values,
    PrintableValues,
    Json,
    Csv(Csv),
}

impl Printer {
    pub(super) fn new(format: Format) -> Self {
        let mut buffer = Vec::new();
        let form = match format {
            Format::Table if io::stdout().is_terminal() => Form::PrintableValues,
            Format::Table => Form::Values,
            Format::Json => Form::Json,
            Format::Csv => {
                buffer.extend_from_slice(Csv::HEADING);
                Form::Csv(Csv::default())
            }
        };
        Self { form, buffer }
    }

    #[inline]
    pub(super) fn push(&mut self, record: RecordRef<'_>) -> io::Result<()> {
        let value = record.value().unwrap_or_default();
        match &mut self.form {
            Form::Values => self.buffer.extend_from_slice(value),
            Form::PrintableValues => self.buffer.extend_from_slice(printable(value).as_bytes()),
            Form::Json => return Ok(write_json_line(&mut self.buffer, &Printed::from(record))?),
            Form::Csv(csv) => csv.write(&mut self.buffer, &record.into())?,
        }
        self.buffer.push(b'\n');
        Ok(())
    }

    /// Writes all that was pushed, and tells whether the reader is still there.
    pub(super) fn flush(&mut self) -> anyhow::Result<bool> {
        let is_read = deliver(&mut io::stdout().lock(), &self.buffer)?;
        self.buffer.clear();
        Ok(is_read)
    }
}

#[derive(Default)]
struct Csv {
    headers: Vec<u8>,
}

impl Csv {
    const HEADING: &[u8] = b"topic,partition,offset,timestamp,key,value,headers\n";

    /// Text is always quoted, which leaves an empty cell to stand for null.
    fn write(&mut self, out: &mut Vec<u8>, record: &Printed<'_>) -> io::Result<()> {
        write_text(out, record.topic.as_bytes());
        write!(out, ",{},{},", record.partition, record.offset)?;
        record.timestamp.map_or(Ok(()), |timestamp| write!(out, "{timestamp}"))?;
        self.headers.clear();
        serde_json::to_writer(&mut self.headers, &record.headers)?;
        for cell in [record.key, record.value, Some(&self.headers)] {
            out.push(b',');
            cell.into_iter().for_each(|bytes| write_text(out, bytes));
        }
        Ok(())
    }
}

fn write_text(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    for part in inert_cell(bytes).split_inclusive('"') {
        out.extend_from_slice(part.as_bytes());
        out.extend(part.ends_with('"').then_some(b'"'));
    }
    out.push(b'"');
}
