//! Runs each contender on each workload, round after round, and prints how they compare.
//! A run counts only if every record arrived; otherwise the benchmark fails.

mod contender;
mod dataset;
mod kafka;
mod options;
mod process;
mod table;
mod trial;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::options::{Options, Workload};
use crate::table::{Row, Table};
use crate::trial::Trials;

fn main() -> Result<()> {
    let mut options = Options::parse();
    let codec = options.codec.clone();
    options.contenders.retain(|contender| {
        let able = contender.supports(&codec);
        if !able {
            eprintln!("leaving out {contender}, which has no {codec}");
        }
        able
    });
    ensure!(!options.contenders.is_empty(), "no contender is left");

    let trials = Trials::prepare(&options)?;
    for &workload in &options.workloads {
        let rows = run_rounds(&options, &trials, workload)?;
        println!("\n{workload}: {}\n\n{}", options.summary(), Table::new(&rows, options.records));
    }
    Ok(())
}

fn run_rounds(options: &Options, trials: &Trials, workload: Workload) -> Result<Vec<Row>> {
    let input = match workload {
        Workload::Produce => None,
        Workload::Consume => Some(trials.fill_topics()?),
    };
    let mut rows: Vec<_> = options.contenders.iter().copied().map(Row::new).collect();
    let count = rows.len();
    for round in 0..options.rounds as usize {
        // Each round starts one further on, so that nobody is always first or last.
        for turn in 0..count {
            let Row { contender, reports } = &mut rows[(round + turn) % count];
            let name = format!("{workload}, round {}, {contender}", round + 1);
            let report = match &input {
                None => trials.produce(*contender),
                Some(topics) => trials.consume(*contender, topics),
            };
            let report = report.with_context(|| name.clone())?;
            eprintln!("{name}: {} ns of CPU per record", report.cpu_ns / options.records);
            reports.push(report);
        }
    }
    Ok(rows)
}
