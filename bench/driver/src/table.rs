//! The results of one workload, as a Markdown table.

use std::fmt;

use bench_job::Report;
use tabled::builder::Builder;
use tabled::settings::Style;

use crate::contender::Contender;

const HEADINGS: [&str; 7] = [
    "Client",
    "Million records/s",
    "CPU ns/record",
    "Peak MiB",
    "Records/s ÷ best peer's",
    "CPU ÷ best peer's",
    "CPU ÷ floor's",
];

/// A contender's reports, one for each round.
pub(crate) struct Row {
    pub(crate) contender: Contender,
    pub(crate) reports: Vec<Report>,
}

impl Row {
    pub(crate) fn new(contender: Contender) -> Self {
        Self { contender, reports: Vec::new() }
    }
}

pub(crate) struct Table(Vec<Figures>);

impl Table {
    /// Every row must have a report.
    pub(crate) fn new(rows: &[Row], records: u64) -> Self {
        Self(rows.iter().map(|row| Figures::new(row, records as f64)).collect())
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let peers = self.0.iter().filter(|row| row.contender.is_peer());
        let best_rate = peers.clone().map(|row| row.rate.median).reduce(f64::max);
        let best_cpu = peers.map(|row| row.cpu.median).reduce(f64::min);
        let floor = self.0.iter().find(|row| row.contender == Contender::Floor);

        let mut table = Builder::default();
        table.push_record(HEADINGS);
        for row in &self.0 {
            table.push_record([
                row.contender.to_string(),
                row.rate.with_decimals(2),
                row.cpu.with_decimals(0),
                row.memory.with_decimals(0),
                ratio(row.rate.median, best_rate),
                ratio(row.cpu.median, best_cpu),
                ratio(row.cpu.median, floor.map(|floor| floor.cpu.median)),
            ]);
        }
        table.build().with(Style::markdown()).fmt(f)
    }
}

fn ratio(figure: f64, reference: Option<f64>) -> String {
    reference.map_or_else(|| "-".to_owned(), |reference| format!("{:.2}", figure / reference))
}

/// A row, in the units of the headings.
struct Figures {
    contender: Contender,
    rate: Spread,
    cpu: Spread,
    memory: Spread,
}

impl Figures {
    fn new(row: &Row, records: f64) -> Self {
        let reports = || row.reports.iter();
        Self {
            contender: row.contender,
            rate: Spread::of(reports().map(|report| 1e3 * records / report.wall_ns as f64)),
            cpu: Spread::of(reports().map(|report| report.cpu_ns as f64 / records)),
            memory: Spread::of(reports().map(|report| report.peak_kib as f64 / 1024.0)),
        }
    }
}

struct Spread {
    lowest: f64,
    median: f64,
    highest: f64,
}

impl Spread {
    fn of(samples: impl Iterator<Item = f64>) -> Self {
        let mut samples: Vec<_> = samples.collect();
        samples.sort_by(f64::total_cmp);
        let last = samples.len() - 1;
        let median = samples[last / 2].midpoint(samples[last.div_ceil(2)]);
        Self { lowest: samples[0], median, highest: samples[last] }
    }

    fn with_decimals(&self, decimals: usize) -> String {
        let Self { lowest, median, highest } = self;
        format!("{median:.decimals$} ({lowest:.decimals$} to {highest:.decimals$})")
    }
}

#[cfg(test)]
mod tests {
    use bench_job::Tally;

    use super::*;

    fn row(contender: Contender, wall_ns: u64, cpu_ns: &[u64]) -> Row {
        let report = |&cpu_ns| Report { wall_ns, cpu_ns, peak_kib: 2048, read: Tally::default() };
        Row { contender, reports: cpu_ns.iter().map(report).collect() }
    }

    #[test]
    fn ratios_compare_medians_with_the_best_peer_in_each_column() {
        let rows = [
            row(Contender::Floor, 50, &[50]),
            row(Contender::Klamm, 100, &[900, 90, 110, 80]),
            row(Contender::Rdkafka, 400, &[800]),
            row(Contender::Java, 500, &[500]),
        ];
        let table = Table::new(&rows, 1).to_string();
        let klamm = table.lines().find(|line| line.contains("klamm")).unwrap();
        let cells: Vec<_> = klamm.split('|').map(str::trim).collect();
        assert_eq!(cells[2..5], ["10.00 (10.00 to 10.00)", "100 (80 to 900)", "2 (2 to 2)"]);
        assert_eq!(cells[5..8], ["4.00", "0.20", "2.00"]);
    }
}
