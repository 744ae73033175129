//! Measures the built agent against a real API server, and prints each figure beside its goal.

mod agents;
mod budget;
mod contender;
mod endpoint;
mod fleet;
mod footprint;
mod gpus;
mod latency;
mod objects;
mod proof;
mod table;
mod witness;

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use nodegate_rig::measure::parse_duration;
use nodegate_rig::{ControlPlane, Options};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};

use crate::table::Table;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// From a start or a signal to the Node's change
    Latency,
    /// Memory, CPU and requests at rest, and the binary's size
    Rest,
    /// Peak memory with many probes
    Probes,
    /// One look at eight GPUs, with a double for NVIDIA's library
    Gpus,
    /// From a network's repair to a running pod, on a real kubelet. Needs root
    Proof,
    /// The peers' latency
    Peers,
    /// Thousands of agents against one API server
    Fleet,
    /// The controller: its latency, a fault on every node, and thousands of large Nodes
    Budget,
    /// NodeGates: their cost at rest, and a dry run that frees thousands of nodes
    Objects,
}

/// Peers run beside nodegate when NODEGATE_BENCH_REPORTER (the Node Readiness Controller's reporter),
/// NODEGATE_BENCH_NRC (that controller itself) or NODEGATE_BENCH_NPD (node-problem-detector) names their binary.
/// `--debug` uses unoptimised builds.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// What to measure [default: all, but `proof` only as root]
    parts: Vec<Part>,
    /// How many times each latency is measured: the controller's 100 times at most, the proof's 40 and the peers' 5
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    samples: u32,
    /// How long the idle agent is measured. The request rate needs 10m or more. The controller gets 30s at most, and objects 1m
    #[arg(long, default_value = "11m", value_parser = parse_duration)]
    rest: Duration,
    /// The number of probes for the peak memory measurement
    #[arg(long, default_value_t = 1000)]
    probes: usize,
    #[command(flatten)]
    fleet: fleet::Args,
    #[command(flatten)]
    budget: budget::Args,
    #[command(flatten)]
    objects: objects::Args,
    /// Measure this nodegate binary instead of the one just built. The fleet always runs the library
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    if let Some(folder) = env::var_os(agents::AGENTS_VARIABLE) {
        return agents::run_agents(folder.as_ref()).await;
    }

    let args = Args::parse();
    let wants = |part| args.parts.is_empty() || args.parts.contains(&part);
    let binary = args.agent.clone().unwrap_or(env::current_exe()?.with_file_name("nodegate"));
    describe_machine()?;
    if args.parts.is_empty()
        || args.parts.iter().any(|part| !matches!(part, Part::Fleet | Part::Budget | Part::Objects))
    {
        let (plane, mut table) = (control_plane().await?, Table::new(["measure", "result", "goal", ""]));
        if wants(Part::Latency) {
            latency::measure(&plane, &binary, args.samples, &mut table).await?;
        }
        if wants(Part::Rest) {
            footprint::at_rest(&plane, &binary, args.rest, &mut table).await?;
        }
        if wants(Part::Probes) {
            footprint::with_many_probes(&plane, &binary, args.probes, &mut table).await?;
        }
        if wants(Part::Gpus) {
            gpus::measure(&binary, args.samples, &mut table)?;
        }
        // Without root the proof is left out, unless it was asked for by name.
        if wants(Part::Proof) && (geteuid().is_root() || !args.parts.is_empty()) {
            proof::measure(&binary, args.samples.min(40), args.rest.min(Duration::from_secs(150)), &mut table).await?;
        }
        if wants(Part::Peers) {
            latency::of_peers(&plane, args.samples.min(5), &mut table).await?;
        }
        println!("{table}");
    }
    if wants(Part::Fleet) {
        fleet::measure(&args.fleet).await?;
    }
    if wants(Part::Budget) {
        budget::measure(&args, &binary).await?;
    }
    if wants(Part::Objects) {
        objects::measure(&args, &binary).await?;
    }
    Ok(())
}

/// A control plane with fsync and priority and fairness, as in a real cluster. Its audit log counts the requests.
async fn control_plane() -> Result<ControlPlane> {
    ControlPlane::start(Options { realistic: true, audit: true, ..Options::default() }).await
}

fn describe_machine() -> Result<()> {
    let field = |file: &str, name: &str| -> Result<String> {
        let text = fs::read_to_string(file)?;
        let value = text.lines().find(|line| line.starts_with(name)).and_then(|line| line.split_once(':'));
        Ok(value.map_or("unknown", |(_, value)| value.trim()).to_owned())
    };
    let (cores, load) = (std::thread::available_parallelism()?, fs::read_to_string("/proc/loadavg")?);
    let build = if cfg!(debug_assertions) { "debug build: these figures mean nothing" } else { "release build" };
    println!(
        "{cores} cores ({}), {} of memory, load {} before the start, {build}\n",
        field("/proc/cpuinfo", "model name")?,
        field("/proc/meminfo", "MemTotal")?,
        load.split(' ').next().unwrap_or_default(),
    );
    Ok(())
}
