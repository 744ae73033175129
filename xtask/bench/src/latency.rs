//! How long news takes to reach a watcher of the Node, beside the floor: one bare status PATCH.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use nodegate_rig::measure::{median, percentile};
use nodegate_rig::{Agent, Api, Cluster, FakeHost, Identity, NodeWatcher, Patch, TestNode};
use serde_json::json;
use tokio::time::sleep;

use crate::contender::{CONDITIONS, Contender, peers};
use crate::endpoint::Endpoint;
use crate::table::{Table, time};

/// The default, which the configuration leaves alone.
const RETRY: Duration = Duration::from_millis(200);
/// Lets the Events of one step go before the next.
const PAUSE: Duration = Duration::from_millis(160);
const WOKEN: &str = "readiness.k8s.io/woken";
const POLLED: &str = "readiness.k8s.io/polled";

struct Sample {
    floor: Duration,
    start: Duration,
    condition: Duration,
    taint: Duration,
    polled_taint: Duration,
}

pub async fn measure(cluster: &Cluster, binary: &Path, count: u32, table: &mut Table) -> Result<()> {
    let (api, mut samples) = (cluster.api_as(&Identity::agent("floor")), Vec::new());
    // The first warms the connection, the page cache and the server.
    for number in 0..=count {
        samples.push(sample(cluster, &api, binary, number % 2 == 0).await?);
    }
    let of = |field: fn(&Sample) -> Duration, share| percentile(samples[1..].iter().map(field), share);
    let floor = of(|sample| sample.floor, 0.5);
    let both = format!("{}; {}", time(floor), time(of(|sample| sample.floor, 0.99)));
    table.figure("the floor: median; 99th percentile", &both);
    let mut ratio = |measure, took: Duration, goal: f64| {
        let times = took.div_duration_f64(floor);
        table.goal(measure, &format!("{} ({times:.2}×)", time(took)), &format!("≤ {goal}×"), times <= goal);
    };
    ratio("signal → condition, median", of(|sample| sample.condition, 0.5), 1.5);
    ratio("signal → taint gone, median", of(|sample| sample.taint, 0.5), 3.0);
    ratio("signal → taint gone, 99th percentile", of(|sample| sample.taint, 0.99), 10.0);
    ratio("process start → first condition, median", of(|sample| sample.start, 0.5), 4.0);
    let (middle, tail) = (of(|sample| sample.polled_taint, 0.5), of(|sample| sample.polled_taint, 0.99));
    table.goal(
        "polled kind: signal → taint gone, median; 99th percentile",
        &format!("{}; {}", time(middle), time(tail)),
        &format!("≤ `retry` + 3× = {}", time(RETRY + 3 * floor)),
        tail <= RETRY + 3 * floor,
    );
    Ok(())
}

/// One bring-up, with a new Node and a new process, since the default `write_limit` would slow a flapping one.
async fn sample(cluster: &Cluster, api: &Api, binary: &Path, socket: bool) -> Result<Sample> {
    let node = TestNode::new(cluster, "latency").taint(WOKEN).taint(POLLED).register().await;
    let (watcher, host, endpoint) = (node.watch().await, FakeHost::new(), Endpoint::start(false).await?);
    host.write("/run/other", "");
    let config = format!(
        "[agent]\ntaints = 'enforce'\n\
         [probe.woken]\nkind = '{}'\npath = '/run/signal'\n[gate.woken]\nrequire = ['woken']\n\
         [probe.polled]\nkind = 'http'\nurl = '{}'\n[gate.polled]\nrequire = ['polled']\n",
        if socket { "socket" } else { "file" },
        endpoint.url()
    );
    let mut agent = Agent::new(binary, &config).on(&node, &host).listening();
    sleep(PAUSE / 4).await;

    let began = Instant::now();
    agent.start();
    let start = watcher.find("the first report", |node| node.status("nodegate/woken").is_some()).await.at - began;
    sleep(PAUSE).await;
    let floor = floor(api, &node, &watcher).await?;
    sleep(PAUSE).await;

    let began = Instant::now();
    let _socket = socket.then(|| host.listen("/run/signal"));
    if !socket {
        std::fs::File::create(host.path("/run/signal"))?;
    }
    let taint = watcher.find("the gate opens", |node| !node.has_taint(WOKEN)).await.at - began;
    let condition = watcher.find("it passes", |node| node.status("nodegate/woken") == Some("True")).await.at - began;

    // Anywhere between two polls.
    sleep(RETRY.mul_f64(fastrand::f64())).await;
    let began = Instant::now();
    endpoint.recover();
    let polled_taint = watcher.find("the polled gate opens", |node| !node.has_taint(POLLED)).await.at - began;
    agent.kill();
    node.delete().await;
    Ok(Sample { floor, start, condition, taint, polled_taint })
}

/// On the same Node, over an open connection, with an agent's permissions.
async fn floor(api: &Api, node: &TestNode, watcher: &NodeWatcher) -> Result<Duration> {
    let patch = json!({"status": {"conditions": [{"type": "Floor", "status": "True"}]}});
    let (path, began) = (format!("{}/status", node.path()), Instant::now());
    api.patch(&path, Patch::Strategic, &patch).await?;
    Ok(watcher.find("the patch is seen", |node| node.status("Floor").is_some()).await.at - began)
}

pub async fn of_peers(cluster: &Cluster, count: u32, table: &mut Table) -> Result<()> {
    // Both peers poll this often by default.
    const INTERVAL: Duration = Duration::from_secs(30);
    for (program, binary) in peers() {
        let (mut starts, mut signals) = (Vec::new(), Vec::new());
        for number in 0..count {
            let (mut peer, endpoint) =
                (Contender::prepare(cluster, program, &binary).await?, Endpoint::start(false).await?);
            let watcher = peer.node.watch().await;
            let began = Instant::now();
            peer.start(&endpoint.url())?;
            starts.push(watcher.find("the first report", |node| node.status(CONDITIONS[0]).is_some()).await.at - began);
            let failing =
                watcher.find("it fails", |node| program.says_healthy(node, CONDITIONS[0]) == Some(false)).await;

            // The signals are spread evenly between two polls.
            sleep(INTERVAL.mul_f64((f64::from(number) + 0.5) / f64::from(count))).await;
            let began = Instant::now();
            endpoint.recover();
            let passes = |node: &_| program.says_healthy(node, CONDITIONS[0]) == Some(true);
            signals.push(watcher.find("it passes", |node| node.at > failing.at && passes(node)).await.at - began);
        }
        table.figure(&format!("{}: process start → first condition, median", program.name()), &time(median(starts)));
        table.figure(&format!("{}: signal → condition, median", program.name()), &time(median(signals)));
    }
    Ok(())
}
