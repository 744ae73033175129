//! The fleet's process: one real agent for each kubeconfig, each with its own connection and identity.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use nodegate::cluster::{Access, Role};
use nodegate::config::{Files, Overrides};
use nodegate::daemon::{Daemon, Setup, Supervisor};
use nodegate_probes::Host;
use nodegate_probes::host::Inotify;
use tokio::task::{JoinSet, LocalSet};

/// Makes the benchmark's binary the fleet's process. It names the root of the host that all agents share.
pub const AGENTS_VARIABLE: &str = "NODEGATE_BENCH_AGENTS";
pub const CONFIG: &str = "config.toml";
pub const KUBECONFIGS: &str = "kubeconfigs";

pub async fn run_agents(root: &Path) -> Result<()> {
    let loaded = Files::read(&root.join(CONFIG)).and_then(|files| files.parse(&Overrides::default()));
    let config = Arc::new(loaded.map_err(|error| anyhow!("{}", error.render(false)))?.config);
    let (host, inotify) = (Host::open(root)?, Inotify::default());
    let all = async {
        let mut agents = JoinSet::new();
        for entry in fs::read_dir(root.join(KUBECONFIGS))? {
            let kubeconfig = Some(entry?.path());
            let access =
                Access { kubeconfig, context: None, host: host.clone(), role: Role::Agent, impersonate_node: false };
            let (config, inotify) = (Arc::clone(&config), inotify.clone());
            let setup = Setup { config, access, node_name: None, inotify, supervisor: Supervisor::default() };
            agents.spawn_local(Daemon::new(setup).run());
        }
        agents.join_next().await.context("there is no kubeconfig")???;
        bail!("an agent has ended")
    };
    LocalSet::new().run_until(all).await
}
