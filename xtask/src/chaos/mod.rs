//! `cargo xtask chaos`: real agents, real controllers and a real API server under a seeded random mix of faults.

mod access;
mod annotation;
mod faults;
mod journal;
mod judge;
mod model;
mod objects;
mod pools;
mod report;
mod rounds;
mod silencing;
mod subject;
mod timeline;
mod truth;

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use futures_util::future::try_join_all;
use nodegate_rig::{ControlPlane, Options};
use tokio::time::sleep;

use self::objects::Objects;
use self::pools::Pools;
use self::rounds::Plane;
use self::subject::{Role, Subject};

const ROLES: [Role; 4] = [
    Role { name: "survivor-certificate", survives: true, uses_token: false },
    Role { name: "survivor-token", survives: true, uses_token: true },
    Role { name: "mortal-certificate", survives: false, uses_token: false },
    Role { name: "mortal-token", survives: false, uses_token: true },
];

#[derive(clap::Args)]
pub struct Args {
    /// Gives each node the same faults in the same order as an earlier run [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// How long to keep starting new rounds of faults, such as 90s or 30m
    #[arg(long, default_value = "1m", value_parser = nodegate_rig::measure::parse_duration)]
    duration: Duration,
    /// Run this nodegate binary instead of building one
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
}

/// Prints the command that repeats the run if the rig panics.
struct RepeatHint(String);

impl Drop for RepeatHint {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let command = format!("cargo xtask chaos --seed {seed} --duration {:?}", args.duration);
    println!("{command}\n");
    let repeat = RepeatHint(format!("failed with seed {seed} ({command})"));
    run_with_rng(args, Rng::with_seed(seed)).await.with_context(|| repeat.0.clone())
}

async fn run_with_rng(args: Args, mut rng: Rng) -> Result<()> {
    let binary = args.agent.map_or_else(crate::cargo::debug_agent, Ok)?;
    // Without its cache, a restarted server still has every version for the watchers.
    let options = Options { api_server_flags: vec!["--watch-cache=false".into()], ..Options::default() };
    let plane = ControlPlane::start(options).await?;
    plane.api().apply_yaml(access::ADMISSION).await?;
    let mut subjects = Vec::new();
    for role in ROLES {
        subjects.push(Subject::start(&plane, &binary, role, rng.fork()).await?);
    }
    let mut pools = Pools::start(&plane, &binary, rng.fork()).await;
    let mut objects = Objects::start(&plane, &binary, rng.fork()).await;

    let (plane, end) = (Plane::new(plane), Instant::now() + args.duration);
    let lives = subjects.iter_mut().map(async |subject| with_history(subject.run_rounds(&plane, end).await, subject));
    let life_of_pools = async { with_pools_history(pools.run_rounds(&plane, end).await, &pools) };
    let life_of_objects = async { with_objects_history(objects.run_rounds(&plane, end).await, &objects) };
    let (.., restarts) =
        tokio::try_join!(try_join_all(lives), life_of_pools, life_of_objects, restart_server(&plane, end, rng))?;
    let rests = subjects.iter_mut().map(async |subject| with_history(subject.check_idle().await, subject));
    let rest_of_pools = async { with_pools_history(pools.check_idle().await, &pools) };
    let rest_of_objects = async { with_objects_history(objects.check_idle().await, &objects) };
    tokio::try_join!(try_join_all(rests), rest_of_pools, rest_of_objects)?;

    report::figures(&subjects, restarts);
    report::check_for_leaks(&subjects)?;
    pools.print_figures();
    objects.print_figures();
    println!("\nNo promise was broken.");
    Ok(())
}

fn with_history(outcome: Result<()>, subject: &Subject) -> Result<()> {
    outcome.inspect_err(|_| eprintln!("{}\n", report::history(subject))).context(subject.role.name)
}

fn with_pools_history(outcome: Result<()>, pools: &Pools) -> Result<()> {
    outcome.inspect_err(|_| eprintln!("{}\n", pools.history())).context("the pools")
}

fn with_objects_history(outcome: Result<()>, objects: &Objects) -> Result<()> {
    outcome.inspect_err(|_| eprintln!("{}\n", objects.history())).context("the NodeGate")
}

/// Restarts the API server every few minutes, and returns the number of restarts.
async fn restart_server(plane: &Plane, end: Instant, mut rng: Rng) -> Result<usize> {
    let mut restarts = 0;
    loop {
        let pause = Duration::from_secs(rng.u64(120..360));
        if Instant::now() + pause > end {
            return Ok(restarts);
        }
        sleep(pause).await;
        let mut plane = plane.write().await;
        plane.stop_api_server();
        sleep(Duration::from_secs(rng.u64(..10))).await;
        plane.start_api_server().await?;
        restarts += 1;
    }
}
