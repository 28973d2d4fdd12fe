//! Three processes copy a topic while they are killed, paused past their session timeout and
//! restarted at random. Apache's Java consumer then reads the copy. `tests/interop/chaos` runs it.
//!
//! ```text
//! chaos exactly-once|at-least-once [RECORDS [SEED]]
//! ```

mod copier;
mod supervisor;

use std::collections::BTreeMap;
use std::time::Duration;

use copier::{Job, Numbers};
use klamm::BoxError;
use klamm_tests::{Testbed, unique};
use supervisor::Supervisor;
use tokio::process::Command;
use tokio::time::Instant;

const PARTITIONS: i32 = 6;
const KEYS: u64 = 5000;
const TIME_LIMIT: Duration = Duration::from_secs(900);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let number =
        |index: usize, default| arguments.get(index).map_or(Ok(default), |text| text.parse());
    match arguments.first().map(String::as_str) {
        Some("copier") => {
            Ok(serde_json::from_str::<Job>(&arguments[1])?.run(&arguments[2]).await?)
        }
        Some("exactly-once") => trial(true, number(1, 1_000_000)?, number(2, 1)?).await,
        Some("at-least-once") => trial(false, number(1, 1_000_000)?, number(2, 1)?).await,
        _ => Err("usage: chaos exactly-once|at-least-once [RECORDS [SEED]]".into()),
    }
}

async fn trial(is_exactly_once: bool, records: u64, seed: u64) -> Result<(), BoxError> {
    let bed = Testbed::start().await;
    let job = Job {
        is_exactly_once,
        bootstrap_servers: bed.bootstrap_servers.clone(),
        group: unique("copiers"),
        input: bed.topic(PARTITIONS).await.name().to_owned(),
        output: bed.topic(PARTITIONS).await.name().to_owned(),
    };
    let (input, producer) = (Numbers::new(&*job.input), bed.kafka.producer().build().await?);
    for number in 0..records {
        producer.enqueue(input.record(&(number % KEYS).to_string(), &number.to_string())).await?;
    }
    producer.close().await?;

    let (start, mut supervisor) = (Instant::now(), Supervisor::start(&job, seed)?);
    loop {
        let committed = bed.kafka.admin().committed_offsets(&job.group).await?;
        if committed.values().map(|committed| committed.offset as u64).sum::<u64>() == records {
            break;
        } else if start.elapsed() > TIME_LIMIT {
            return Err(format!("the copy is not done after {TIME_LIMIT:?}").into());
        }
        supervisor.disturb().await?;
    }
    let harm = supervisor.stop().await?;

    let repeats = check(&read_with_java(&job).await?, records)?;
    println!(
        "{records} records copied in {:.0?}, through {harm}; {repeats} repeated",
        start.elapsed()
    );
    if is_exactly_once && repeats > 0 {
        Err("records were copied more than once".into())
    } else {
        Ok(())
    }
}

async fn read_with_java(job: &Job) -> Result<Vec<u64>, BoxError> {
    let read = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/interop/kafka"))
        .args([
            "tool",
            "console-consumer",
            "--bootstrap-server",
            &job.bootstrap_servers,
            "--topic",
            &job.output,
        ])
        .args(["--from-beginning", "--isolation-level", "read_committed", "--timeout-ms", "15000"])
        .output()
        .await?;
    Ok(String::from_utf8(read.stdout)?.lines().map(str::parse).collect::<Result<_, _>>()?)
}

/// Checks that each key's records first appear in order and that none is missing. Gives the number
/// of those that appear again.
fn check(copy: &[u64], records: u64) -> Result<u64, BoxError> {
    let (mut next_of_key, mut repeats) = (BTreeMap::new(), 0);
    for &number in copy {
        let next = next_of_key.entry(number % KEYS).or_insert(number % KEYS);
        match number.cmp(next) {
            std::cmp::Ordering::Less => repeats += 1,
            std::cmp::Ordering::Equal => *next += KEYS,
            std::cmp::Ordering::Greater => {
                return Err(format!("{number} came before {next}, of the same key").into());
            }
        }
    }
    match records - (copy.len() as u64 - repeats) {
        0 => Ok(repeats),
        missing => Err(format!("{missing} records are missing").into()),
    }
}
