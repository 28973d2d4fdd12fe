//! What the driver and a contender agree on. The Go and Java contenders follow the same contract.
//!
//! ```text
//! CONTENDER produce|consume BOOTSTRAP GROUP PARTITIONS CODEC DATASET VALUE_SIZE TOPIC:RECORDS...
//! ```
//!
//! Each `TOPIC:RECORDS` is a [`Pass`], made with a new client. All but the last warm the process
//! up. The contender prints a [`Report`] of the last as one line of JSON.

mod dataset;
mod pass;
mod report;
mod tally;

use anyhow::{Context, Result, bail};

pub use dataset::{Dataset, KEY_SIZE, partition_of};
pub use pass::{Outcome, Pass};
pub use report::Report;
pub use tally::Tally;

/// A contender's `main`: makes the passes that the command line asks for and prints the report.
pub fn contend(
    produce: impl Fn(&Pass, &Dataset) -> Result<Outcome>,
    consume: impl Fn(&Pass) -> Result<Outcome>,
) -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [workload, bootstrap, group, partitions, codec, dataset, value_size, passes @ ..] =
        &args[..]
    else {
        bail!("too few arguments; contenders are started by bench/run");
    };
    let dataset = match workload.as_str() {
        "produce" => Some(Dataset::new(std::fs::read(dataset)?, value_size.parse()?)),
        "consume" => None,
        _ => bail!("unknown workload {workload}"),
    };

    let mut last = None;
    for (index, pass) in passes.iter().enumerate() {
        let (topic, records) = pass.split_once(':').context("a pass is TOPIC:RECORDS")?;
        let pass = Pass {
            bootstrap,
            topic,
            group: format!("{group}-{index}"),
            partitions: partitions.parse()?,
            codec,
            records: records.parse()?,
        };
        last = Some(Report::measure(|| match &dataset {
            Some(dataset) => produce(&pass, dataset),
            None => consume(&pass),
        })?);
    }
    println!("{}", serde_json::to_string(&last.context("no pass was given")?)?);
    Ok(())
}
