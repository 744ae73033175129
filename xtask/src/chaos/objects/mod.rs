//! Five nodes whose only gate comes from a NodeGate, which changes under faults of the controller and the cluster.

mod faults;
mod judge;
mod model;
mod report;
mod rounds;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fastrand::Rng;
use nodegate_rig::{
    Agent, Cluster, Controller, ControllerNamespace, FakeHost, FaultProxy, FleetWatcher, NodeGates, TestNode,
};
use serde_json::json;

use self::judge::Judge;
use self::model::{AGENT_NAME, FILE, HEARTBEAT, LABEL, NODES, OTHERS_TAINT, Revision};
use super::journal::Journal;

pub struct Objects {
    rng: Rng,
    cluster: Cluster,
    binary: PathBuf,
    members: Vec<Member>,
    namespace: ControllerNamespace,
    controller: Controller,
    is_controller_down: bool,
    proxy: FaultProxy,
    node_gates: NodeGates,
    has_crd: bool,
    /// What the object's `spec` should be, as a GitOps tool would keep it.
    applied: Option<Revision>,
    revisions: usize,
    watcher: FleetWatcher,
    judge: Judge,
    journal: Journal,
}

struct Member {
    node: TestNode,
    host: FakeHost,
    agent: Agent,
    passes: bool,
    /// Whether the agent should be running.
    running: bool,
}

impl Objects {
    pub async fn start(cluster: &Cluster, binary: &Path, rng: Rng) -> Self {
        let namespace = ControllerNamespace::create(cluster, AGENT_NAME).await;
        namespace.allow_objects().await;
        let (node_gates, proxy) = (NodeGates::install(cluster, binary).await, FaultProxy::start(cluster));
        let config = model::config(&namespace.objects_table(), HEARTBEAT);
        let controller = namespace.replica(binary, &config).via(proxy.address()).started();
        let (watcher, mut judge, mut members) =
            (FleetWatcher::start(cluster, LABEL).await, Judge::default(), Vec::new());
        for number in 0..NODES {
            let (enforces, host) = (number.is_multiple_of(2), FakeHost::new());
            let name = format!("sensor-{number}-{}", if enforces { "enforcing" } else { "reporting" });
            host.write(FILE, "");
            judge.add_node(&name, enforces, host.boot_id());
            let node =
                TestNode::named(cluster, &name).label(LABEL, "").taint(&format!("{OTHERS_TAINT}:PreferNoSchedule"));
            let node =
                node.with(|node| node["status"]["nodeInfo"] = json!({"bootID": host.boot_id()})).register().await;
            let agent = Agent::new(binary, &config).on(&node, &host);
            let agent = agent.flag("--taints", if enforces { "enforce" } else { "off" }).started();
            members.push(Member { node, host, agent, passes: true, running: true });
        }
        Self {
            rng,
            cluster: cluster.clone(),
            binary: binary.into(),
            members,
            namespace,
            controller,
            is_controller_down: false,
            proxy,
            node_gates,
            has_crd: true,
            applied: None,
            revisions: 0,
            watcher,
            judge,
            journal: Journal::default(),
        }
    }

    fn set_probe(&mut self, index: usize, passes: bool) {
        let name = self.members[index].node.name().to_owned();
        if std::mem::replace(&mut self.members[index].passes, passes) != passes {
            self.journal.record(format!("{name}: its probe {}", if passes { "passes" } else { "fails" }));
            self.judge.probe_becomes(&name, passes);
            let host = &self.members[index].host;
            if passes { host.write(FILE, "") } else { host.remove(FILE) }
        }
    }

    /// Passes the versions that have arrived to the judge.
    fn judge_new_versions(&mut self) -> Result<()> {
        ensure!(self.watcher.gaps() == 0, "the watcher has missed versions, so the run proves nothing");
        for node in self.watcher.versions_after(self.judge.versions) {
            self.journal.versions.push(node.clone());
            self.judge.check(&node)?;
        }
        Ok(())
    }

    fn expect_alive(&mut self) -> Result<()> {
        for Member { node, agent, .. } in self.members.iter_mut().filter(|member| member.running) {
            ensure!(agent.is_running(), "the agent of {} ended:\n{}", node.name(), agent.log());
        }
        ensure!(self.is_controller_down || self.controller.is_running(), "the controller ended by itself");
        Ok(())
    }
}
