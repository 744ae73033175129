//! NodeGates: what they cost an idle agent, and how fast a dry run frees a fleet.

mod cores;
mod dry_run;
mod floor;
mod rest;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nodegate_rig::{Cluster, Controller, ControllerNamespace, NodeGates};
use serde_json::{Value, json};

const MAX_REST: Duration = Duration::from_secs(60);
const OBJECT: &str = "bench";

#[derive(clap::Args)]
#[group(id = "objects")]
pub struct Args {
    /// In the dry run and its floor, let the agents share the API server's cores
    #[arg(long)]
    shared_cores: bool,
}

/// Each measurement has a control plane of its own, and prints its table as soon as it is done.
pub async fn measure(args: &crate::Args, binary: &Path) -> Result<()> {
    println!("{}", rest::measure(binary, args.rest.min(MAX_REST)).await?);
    let mut runs = Vec::new();
    for nodes in &args.fleet.nodes {
        let run = dry_run::run(binary, nodes.get(), args.objects.shared_cores).await;
        runs.push(run.with_context(|| format!("with {nodes} nodes"))?);
        println!("{}", dry_run::table(&runs));
    }
    Ok(())
}

/// The CRD and a controller that leads.
struct Installation {
    node_gates: NodeGates,
    controller: Controller,
    /// For the controller and the agents. It has no probe or gate.
    config: String,
}

impl Installation {
    async fn start(cluster: &Cluster, binary: &Path, agent_keys: &str) -> Self {
        let namespace = ControllerNamespace::create(cluster, "default").await;
        namespace.allow_objects().await;
        let node_gates = NodeGates::install(cluster, binary).await;
        let config =
            format!("[agent]\ntaints = 'enforce'\n{agent_keys}\n{}paths = ['/run']\n", namespace.objects_table());
        let controller = namespace.replica(binary, &config).started();
        controller.wait_until_leading().await;
        Self { node_gates, controller, config }
    }

    /// The object goes from its shadow straight to every node.
    async fn apply(&self, probes: Value, gates: Value) {
        let rollout = json!({"steps": ["100%"], "pause": "0s"});
        self.node_gates.apply(OBJECT, json!({"probes": probes, "gates": gates, "rollout": rollout})).await;
    }
}
