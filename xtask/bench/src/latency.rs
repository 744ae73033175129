//! How long a change takes to reach a watcher of the Node, compared with the floor: one bare status PATCH.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use nodegate_probes::Timing;
use nodegate_rig::measure::{median, percentile};
use nodegate_rig::{Agent, Api, Cluster, FakeHost, Identity, NodeWatcher, Patch, Snapshot, TestNode};
use serde_json::json;
use tokio::time::{sleep, sleep_until};

use crate::contender::{CONDITIONS, Contender, peers};
use crate::endpoint::Endpoint;
use crate::table::{Table, time};

/// The default `retry`, which the benchmark's configuration doesn't change.
const RETRY: Duration = Timing::USUAL.retry;
/// Long enough for the Events of one step to be sent before the next step.
pub const STEP_DELAY: Duration = Duration::from_millis(160);
const POLLED: &str = "polled";
/// The name and keys of each probe that an event wakes. Its gate has the same name.
const WOKEN: [(&str, &str); 3] = [
    ("file", "kind = 'file'\npath = '/run/file'"),
    ("socket", "kind = 'socket'\npath = '/run/socket'"),
    ("cloud-provider", "kind = 'cloud-provider'"),
];

struct Sample {
    floor: Duration,
    start: Duration,
    /// In the order of [`WOKEN`].
    woken: [Reaction; 3],
    polled: Reaction,
}

/// From a signal until the condition is True, and until the taint is gone.
struct Reaction {
    condition: Duration,
    taint: Duration,
}

pub async fn measure(cluster: &Cluster, binary: &Path, count: u32, table: &mut Table) -> Result<()> {
    let (api, mut samples) = (cluster.api_as(&Identity::agent("floor")), Vec::new());
    // The first sample warms the connection, the page cache and the server.
    for _ in 0..=count {
        samples.push(sample(cluster, &api, binary).await?);
    }
    let of = |field: &dyn Fn(&Sample) -> Duration, share| percentile(samples[1..].iter().map(field), share);
    let floor = of(&|sample| sample.floor, 0.5);
    let both = format!("{}; {}", time(floor), time(of(&|sample| sample.floor, 0.99)));
    table.figure("the floor: median; 99th percentile", &both);
    let mut ratio = |measure: &str, took, goal| table.ratio(measure, took, floor, goal);
    for (index, (kind, _)) in WOKEN.iter().enumerate() {
        let taint = |sample: &Sample| sample.woken[index].taint;
        ratio(&format!("`{kind}`: signal → condition, median"), of(&|sample| sample.woken[index].condition, 0.5), 1.15);
        ratio(&format!("`{kind}`: signal → taint gone, median"), of(&taint, 0.5), 2.15);
        ratio(&format!("`{kind}`: signal → taint gone, 99th percentile"), of(&taint, 0.99), 10.0);
    }
    ratio("process start → first condition, median", of(&|sample| sample.start, 0.5), 4.0);
    let (middle, tail) = (of(&|sample| sample.polled.taint, 0.5), of(&|sample| sample.polled.taint, 0.99));
    table.goal(
        "`http`, polled: signal → taint gone, median; 99th percentile",
        &format!("{}; {}", time(middle), time(tail)),
        &format!("≤ `retry` + 3× = {}", time(RETRY + 3 * floor)),
        tail <= RETRY + 3 * floor,
    );
    Ok(())
}

/// One bring-up, with a new Node and a new process, since the default `write_limit` would slow a flapping one.
async fn sample(cluster: &Cluster, api: &Api, binary: &Path) -> Result<Sample> {
    let (host, endpoint) = (FakeHost::new(), Endpoint::start(false).await?);
    let polled = format!("kind = 'http'\nurl = '{}'", endpoint.url());
    let (mut node, mut config) = (TestNode::new(cluster, "latency"), "[agent]\ntaints = 'enforce'\n".to_owned());
    for (name, keys) in WOKEN.into_iter().chain([(POLLED, polled.as_str())]) {
        node = node.taint(&taint(name));
        config += &format!("[probe.{name}]\n{keys}\n[gate.{name}]\nrequire = ['{name}']\n");
    }
    let node = node.register().await;
    let watcher = node.watch().await;
    host.write("/run/other", "");
    let mut agent = Agent::new(binary, &config).on(&node, &host).listening();
    write_something_else(cluster).await?;
    sleep(STEP_DELAY / 4).await;

    let began = Instant::now();
    agent.start();
    let start = watcher.find("the first report", |node| node.status("nodegate/file").is_some()).await.at - began;
    sleep(STEP_DELAY).await;
    let floor = floor(api, &node, &watcher).await?;
    sleep(STEP_DELAY).await;

    let began = Instant::now();
    std::fs::File::create(host.path("/run/file"))?;
    let file = reaction(&watcher, "file", began).await;

    let began = Instant::now();
    let _socket = host.listen("/run/socket");
    let socket = reaction(&watcher, "socket", began).await;

    // The signal is timed from the moment at which a watcher can see it.
    let signal = node.patch(json!({"spec": {"providerID": "example://1"}})).await.version();
    let began = watcher.find("the Node has a provider", |node| node.version() == signal).await.at;
    let cloud = reaction(&watcher, "cloud-provider", began).await;

    // The signal may come at any time between two polls.
    sleep(RETRY.mul_f64(fastrand::f64())).await;
    let began = Instant::now();
    endpoint.recover();
    let polled = reaction(&watcher, POLLED, began).await;
    agent.kill();
    node.delete().await;
    Ok(Sample { floor, start, woken: [file, socket, cloud], polled })
}

fn taint(gate: &str) -> String {
    format!("readiness.k8s.io/{gate}")
}

async fn reaction(watcher: &NodeWatcher, name: &str, signal: Instant) -> Reaction {
    let (taint, condition) = (taint(name), format!("nodegate/{name}"));
    let open = watcher.find("the gate opens", |node| !node.has_taint(&taint)).await;
    let passes = watcher.find("the probe passes", |node| node.status(&condition) == Some("True")).await;
    sleep(STEP_DELAY).await;
    Reaction { condition: passes.at - signal, taint: open.at - signal }
}

/// In a real cluster the last write is hardly ever a Node's, so the server's cache of Nodes is behind etcd's revision.
pub async fn write_something_else(cluster: &Cluster) -> Result<()> {
    let lease = json!({"metadata": {"generateName": "other-"}});
    cluster.api().create("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", &lease).await?;
    Ok(())
}

/// Times a bare PATCH of the same Node, over an open connection, with an agent's permissions and options.
pub async fn floor(api: &Api, node: &TestNode, watcher: &NodeWatcher) -> Result<Duration> {
    let patch = json!({"status": {"conditions": [{"type": "Floor", "status": "True"}]}});
    let (path, began) = (format!("{}/status?fieldValidation=Ignore", node.path()), Instant::now());
    api.patch(&path, Patch::Strategic, &patch).await?;
    Ok(watcher.find("the patch is seen", |node| node.status("Floor").is_some()).await.at - began)
}

pub async fn of_peers(cluster: &Cluster, count: u32, table: &mut Table) -> Result<()> {
    // Both peers poll this often by default.
    const INTERVAL: Duration = Duration::from_secs(30);
    for (program, binary) in peers() {
        let (mut starts, mut signals) = (Vec::new(), Vec::new());
        for number in 0..count {
            let endpoint = Endpoint::start(false).await?;
            let mut peer = Contender::prepare(cluster, program, &binary).await?;
            let watcher = peer.node.watch().await;
            write_something_else(cluster).await?;
            let began = peer.start(&endpoint.url()).await?;
            let reported = |node: &Snapshot| CONDITIONS.iter().any(|name| node.status(name).is_some());
            starts.push(watcher.find("the first report", reported).await.at - began);
            let says = move |node: &Snapshot, healthy| program.reports_healthy(node, CONDITIONS[0]) == Some(healthy);
            let failing = watcher.find("it fails", |node| says(node, false)).await;

            // The signals are spread evenly between two polls.
            let due = began + INTERVAL.mul_f64(1.0 + (f64::from(number) + 0.5) / f64::from(count));
            signals.push(async move {
                let _peer = peer;
                sleep_until(due.into()).await;
                let began = Instant::now();
                endpoint.recover();
                watcher.find("it passes", |node| node.at > failing.at && says(node, true)).await.at - began
            });
        }
        table.figure(&format!("{}: process start → first condition, median", program.name()), &time(median(starts)));
        let signals = join_all(signals).await;
        table.figure(&format!("{}: signal → condition, median", program.name()), &time(median(signals)));
    }
    Ok(())
}
