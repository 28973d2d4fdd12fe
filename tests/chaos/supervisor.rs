//! Keeps three copiers running, and harms them.

use std::time::Duration;

use klamm::BoxError;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::copier::{Job, SESSION_TIMEOUT};

const COPIERS: usize = 3;

pub(crate) struct Supervisor {
    job: String,
    copiers: Vec<Child>,
    random: fastrand::Rng,
    kills: u32,
    pauses: u32,
}

impl Supervisor {
    pub(crate) fn start(job: &Job, seed: u64) -> Result<Self, BoxError> {
        let job = serde_json::to_string(job)?;
        let copiers =
            (0..COPIERS).map(|instance| spawn(&job, instance)).collect::<Result<_, _>>()?;
        Ok(Self { job, copiers, random: fastrand::Rng::with_seed(seed), kills: 0, pauses: 0 })
    }

    /// Lets the copiers work for a while, and then kills and restarts one, or pauses it.
    pub(crate) async fn disturb(&mut self) -> Result<(), BoxError> {
        sleep(Duration::from_millis(self.random.u64(500..4000))).await;
        for copier in &mut self.copiers {
            if let Some(status) = copier.try_wait()? {
                return Err(format!("a copier ended by itself, with {status}").into());
            }
        }
        let instance = self.random.usize(..COPIERS);
        if self.random.bool() {
            self.copiers[instance].kill().await?;
            self.copiers[instance] = spawn(&self.job, instance)?;
            self.kills += 1;
        } else {
            signal(&self.copiers[instance], "STOP").await?;
            sleep(SESSION_TIMEOUT + Duration::from_millis(self.random.u64(200..1500))).await;
            signal(&self.copiers[instance], "CONT").await?;
            self.pauses += 1;
        }
        Ok(())
    }

    /// Shuts the copiers down, and tells what they went through.
    pub(crate) async fn stop(mut self) -> Result<String, BoxError> {
        for copier in &mut self.copiers {
            signal(copier, "TERM").await?;
            klamm_tests::within(copier.wait()).await?;
        }
        Ok(format!("{} kills and {} pauses", self.kills, self.pauses))
    }
}

fn spawn(job: &str, instance: usize) -> std::io::Result<Child> {
    Command::new(std::env::current_exe()?)
        .args(["copier", job, &instance.to_string()])
        .kill_on_drop(true)
        .spawn()
}

async fn signal(copier: &Child, name: &str) -> Result<(), BoxError> {
    let id = copier.id().ok_or("the copier has ended")?.to_string();
    let sent = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &id]).status().await?;
    if sent.success() { Ok(()) } else { Err(format!("cannot send {name} to process {id}").into()) }
}
