//! A NodeGate's gate has closed every node, and `dryRun: true` frees them.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodegate_rig::measure::Usage;
use nodegate_rig::{Cluster, ControlPlane, FakeHost, FaultProxy, Request, Signal};
use serde_json::json;
use tokio::time::sleep;

use super::cores::Split;
use super::floor::{self, Replay};
use super::{Installation, OBJECT};
use crate::agents::{self, USERS, announce, name};
use crate::table::{Table, time, verdict};
use crate::witness::{Node, Record, Times, Witness, last};

const TAINT: &str = "readiness.k8s.io/storage";
const FILE: &str = "/run/storage";
const GOAL: f64 = 1.25;

/// When each Node first reached each stage.
#[derive(Default)]
struct Seen {
    reported: Times,
    /// The object's gate is in force and open.
    gated: Times,
    closed: Times,
    freed: Times,
}

impl Record for Seen {
    fn record(&mut self, node: &Node, at: Timestamp) {
        let name = node.name();
        let stage = match (node.has_taint(TAINT), self.closed.contains_key(name)) {
            (true, _) => &mut self.closed,
            (false, true) => &mut self.freed,
            _ if node.annotation("nodegate/state-default")["gates"]["storage"]["state"] == "open" => &mut self.gated,
            _ if node.has_annotations() => &mut self.reported,
            _ => return,
        };
        stage.entry(name.into()).or_insert(at);
    }
}

pub struct Run {
    nodes: usize,
    /// From the object's patch.
    first_freed: Duration,
    all_freed: Duration,
    floor: Floor,
    floor_without_agents: Floor,
    replayed_writes: usize,
    /// Of the API server, all agents and the controller, until all are freed.
    cpu: [Duration; 3],
    /// The agents', from the patch until they are quiet again.
    requests: Vec<Request>,
}

struct Floor {
    took: Duration,
    server_cpu: Duration,
}

pub async fn run(binary: &Path, nodes: usize, shares_cores: bool) -> Result<Run> {
    let (plane, host) = (crate::control_plane().await?, FakeHost::new());
    // Heartbeats would be counted among the dry run's writes, and only one agent could have the port.
    let mut installation = Installation::start(&plane, binary, "heartbeat = '1h'\nlisten = false").await;
    host.write(agents::CONFIG, &installation.config);
    host.write(FILE, "");
    announce(nodes, "registering");
    agents::register(&plane, &host, nodes, &[]).await?;
    let proxy = FaultProxy::start(&plane);
    agents::write_kubeconfig(&proxy.cluster(), &host, &name(0));
    let mut witness = Witness::<Seen>::start(plane.api()).await?;
    announce(nodes, "all agents start");
    let mut agents = agents::spawn(&host)?;
    witness.wait_for(nodes, |seen| &seen.reported).await?;

    announce(nodes, "the object rolls out");
    let probe = json!({"kind": "file", "path": FILE, "interval": "1h", "retry": "1h", "timeout": "1h"});
    installation
        .apply(json!({"storage": probe}), json!({"storage": {"require": ["storage"], "mode": "continuous"}}))
        .await;
    witness.wait_for(nodes, |seen| &seen.gated).await?;
    wait_until_quiet(&plane, nodes).await;
    installation.node_gates.wait_for_phase(OBJECT, "RolledOut").await;
    wait_until_quiet(&plane, nodes).await;
    announce(nodes, "every probe fails");
    host.remove(FILE);
    witness.wait_for(nodes, |seen| &seen.closed).await?;
    wait_until_quiet(&plane, nodes).await;
    ensure!(witness.seen().freed.is_empty(), "a node has opened before the dry run");

    announce(nodes, "the dry run");
    let closed_node = plane.api().get(&format!("/api/v1/nodes/{}", name(0))).await?;
    let pids = [plane.api_server_pid().context("the API server runs")?, agents.id(), installation.controller.pid()];
    let _split = (!shares_cores).then(|| Split::new(&plane, &pids[1..])).transpose()?;
    let cpu = || pids.iter().map(|pid| Ok(Usage::of(*pid)?.cpu)).collect::<Result<Vec<_>>>();
    let (cpu_before, mark, sent_from, began) = (cpu()?, plane.audit_mark(), Instant::now(), Timestamp::now());
    installation.node_gates.patch(OBJECT, json!({"spec": {"gates": {"storage": {"dryRun": true}}}})).await;
    let freed = witness.wait_for(nodes, |seen| &seen.freed).await?;
    let cpu_after = cpu()?;
    wait_until_quiet(&plane, nodes).await;
    let requests = plane.requests_of_all_after(USERS, mark);

    announce(nodes, "the same writes, by a plain client");
    drop(witness);
    let replay = Replay::new(closed_node, proxy.requests().into_iter().filter(|it| it.at > sent_from))?;
    // A frozen process keeps its connection and its watches, so the server is as it was in the dry run.
    agents.signal(Signal::STOP);
    installation.controller.signal(Signal::STOP);
    let floor = time_replay(&plane, &replay, nodes).await?;
    announce(nodes, "the same again, with no agents");
    drop(agents);
    installation.controller.kill();
    let floor_without_agents = time_replay(&plane, &replay, nodes).await?;

    let since_patch = |at: Timestamp| at.duration_since(began).unsigned_abs();
    Ok(Run {
        nodes,
        first_freed: since_patch(freed.values().copied().min().unwrap_or_default()),
        all_freed: since_patch(last(freed)),
        floor,
        floor_without_agents,
        replayed_writes: replay.len(),
        cpu: std::array::from_fn(|index| cpu_after[index] - cpu_before[index]),
        requests,
    })
}

/// Closes every Node again, and times the writes that free them.
async fn time_replay(plane: &ControlPlane, replay: &Replay, nodes: usize) -> Result<Floor> {
    let mut witness = Witness::<Seen>::start(plane.api()).await?;
    let prepared = replay.prepare(plane, nodes).await?;
    witness.wait_for(nodes, |seen| &seen.closed).await?;
    // The server gets as long to finish its work as before the dry run.
    wait_until_quiet(plane, nodes).await;
    let (client, server) = (floor::connect(plane).await?, plane.api_server_pid().context("the API server runs")?);
    let (cpu_before, began) = (Usage::of(server)?.cpu, Timestamp::now());
    replay.send(&client, prepared).await?;
    let took = last(witness.wait_for(nodes, |seen| &seen.freed).await?).duration_since(began).unsigned_abs();
    Ok(Floor { took, server_cpu: Usage::of(server)?.cpu - cpu_before })
}

/// Events trail their writes, and the more so the busier the server is.
async fn wait_until_quiet(cluster: &Cluster, nodes: usize) {
    loop {
        let mark = cluster.audit_mark();
        sleep(Duration::from_millis(2000 + 4 * nodes as u64)).await;
        if !cluster.requests_of_all_after(USERS, mark).iter().any(Request::is_write) {
            return;
        }
    }
}

impl Run {
    fn ratio(&self) -> f64 {
        self.all_freed.div_duration_f64(self.floor.took)
    }

    fn mean(&self, kind: fn(&Request) -> bool) -> String {
        format!("{:.2}", self.requests.iter().filter(|request| kind(request)).count() as f64 / self.nodes as f64)
    }

    fn most(&self, kind: fn(&Request) -> bool) -> String {
        let mut sent = HashMap::<&str, usize>::new();
        self.requests.iter().filter(|it| kind(it)).for_each(|request| *sent.entry(&request.user).or_default() += 1);
        sent.into_values().max().unwrap_or_default().to_string()
    }
}

pub fn table(runs: &[Run]) -> Table {
    let sizes = runs.iter().map(|run| format!("{} nodes", run.nodes));
    let mut table = Table::new(["measure".to_owned()].into_iter().chain(sizes).chain(["goal".into(), String::new()]));
    let mut row = |measure: &str, cell: &dyn Fn(&Run) -> String, goal: [&str; 2]| {
        table.row([measure.to_owned()].into_iter().chain(runs.iter().map(cell)).chain(goal.map(Into::into)));
    };
    let (no_goal, is_met) = (["", ""], runs.iter().all(|run| run.ratio() <= GOAL));
    let is_node_write = |request: &Request| request.is_write() && request.resource == "nodes";
    row("`dryRun: true` → the first node is free", &|run| time(run.first_freed), no_goal);
    row("`dryRun: true` → all are free", &|run| time(run.all_freed), no_goal);
    row("the floor: the same writes by a plain client", &|run| time(run.floor.took), no_goal);
    row(
        "all are free, against the floor",
        &|run| format!("{:.2}×", run.ratio()),
        [&format!("≤ {GOAL}×"), verdict(is_met)],
    );
    row("the same writes with no agent connected", &|run| time(run.floor_without_agents.took), no_goal);
    let against_that = |run: &Run| format!("{:.2}×", run.all_freed.div_duration_f64(run.floor_without_agents.took));
    row("all are free, against that", &against_that, no_goal);
    row("writes that a node sent, mean", &|run| run.mean(is_node_write), no_goal);
    row("the same, most", &|run| run.most(is_node_write), no_goal);
    row("writes to each Node in the floor", &|run| run.replayed_writes.to_string(), no_goal);
    row("Events that a node sent, mean", &|run| run.mean(|request| request.resource == "events"), no_goal);
    row("its other requests, mean", &|run| run.mean(|request| !request.is_write()), no_goal);
    for (index, whose) in ["the API server", "all agents", "the controller"].into_iter().enumerate() {
        row(&format!("CPU of {whose}"), &|run| time(run.cpu[index]), no_goal);
    }
    row("CPU of the API server in the floor", &|run| time(run.floor.server_cpu), no_goal);
    table
}
