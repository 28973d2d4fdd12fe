//! Lays the fields of an answer out in rows.

use std::io::{self, Write};

use jiff::SignedDuration;
use serde_json::Value;
use tabled::builder::Builder;
use tabled::settings::{Padding, Style};

use super::{inert_cell, printable};

type Columns = &'static [&'static str];

/// Which fields of a list of items make columns.
#[derive(Debug)]
pub(crate) struct Layout {
    /// What the list is called in JSON.
    pub(crate) name: &'static str,
    /// The first of these names the item.
    pub(crate) columns: Columns,
    /// Fields that hold lists of their own, with the columns of each. CSV has room for the first.
    pub(crate) details: &'static [(&'static str, Columns)],
}

impl Layout {
    /// A table of the items, then one for each kind of detail.
    pub(super) fn write_tables(&self, out: &mut Vec<u8>, items: &[Value]) -> io::Result<()> {
        let rows = items.iter().map(|item| self.columns.iter().map(|c| &item[c]).collect());
        write_table(out, self.columns, rows.collect())?;
        for (field, columns) in self.details {
            let columns = [&self.columns[..1], columns].concat();
            let rows = items.iter().flat_map(|item| parts(item, field).map(move |p| (item, p)));
            let rows: Vec<_> = rows.map(|(item, part)| joined(item, part, &columns)).collect();
            if !rows.is_empty() {
                writeln!(out)?;
                write_table(out, &columns, rows)?;
            }
        }
        Ok(())
    }

    /// A row for each detail, which repeats its item's fields; or one for an item that has none.
    pub(super) fn write_csv(&self, out: &mut Vec<u8>, items: &[Value]) -> csv::Result<()> {
        let (field, detail_columns) = self.details.first().copied().unwrap_or_default();
        let own = self.columns.iter().filter(|c| **c != field && !detail_columns.contains(c));
        let columns: Vec<_> = own.chain(detail_columns).copied().collect();

        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(&columns)?;
        for item in items {
            let alone = parts(item, field).next().is_none().then_some(&Value::Null);
            for part in parts(item, field).chain(alone) {
                let cells = joined(item, part, &columns).into_iter().map(text);
                csv.write_record(cells.map(|cell| inert_cell(cell.as_bytes()).into_owned()))?;
            }
        }
        Ok(csv.flush()?)
    }
}

fn parts<'a>(item: &'a Value, field: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    item[field].as_array().into_iter().flatten()
}

fn joined<'a>(item: &'a Value, part: &'a Value, columns: &[&str]) -> Vec<&'a Value> {
    columns.iter().map(|column| part.get(column).unwrap_or(&item[column])).collect()
}

fn write_table(out: &mut Vec<u8>, columns: &[&str], rows: Vec<Vec<&Value>>) -> io::Result<()> {
    let mut table = Builder::new();
    table.push_record(columns.iter().map(|c| c.trim_end_matches("_ms").to_uppercase()));
    for row in rows {
        table.push_record(columns.iter().zip(row).map(|(column, value)| cell(column, value)));
    }
    let table = table.build().with(Style::empty()).with(Padding::new(0, 2, 0, 0)).to_string();
    table.lines().try_for_each(|line| writeln!(out, "{}", line.trim_end()))
}

fn cell(column: &str, value: &Value) -> String {
    match (value.as_i64().filter(|_| column.ends_with("_ms")), text(value)) {
        (Some(ms @ ..1000), _) => format!("{ms}ms"),
        (Some(ms), _) => format!("{:#}", SignedDuration::from_secs(ms / 1000)).replace(' ', ""),
        (_, text) if text.is_empty() => "-".to_owned(),
        (_, text) => printable(text.as_bytes()).replace('\n', "\\n").replace('\t', "\\t"),
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(parts) if parts.iter().any(Value::is_object) => parts.len().to_string(),
        Value::Array(list) => list.iter().map(text).collect::<Vec<_>>().join(","),
        Value::Object(fields) => {
            let pairs = fields.iter().map(|(key, value)| format!("{key}={}", text(value)));
            pairs.collect::<Vec<_>>().join(" ")
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}
