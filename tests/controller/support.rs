//! What the modules of this test binary share.

use std::collections::BTreeSet;
use std::ops::Deref;

use nodegate_rig::{
    Agent, Cluster, ControlPlane, Controller, ControllerNamespace, FakeHost, NodeWatcher, Snapshot, TestNode,
    eventually, unique_name,
};
use serde_json::{Value, json};

pub const NODEGATE: &str = env!("CARGO_BIN_EXE_nodegate");
/// The condition of the agents' probe, which passes while their host has the file `/up`.
pub const UP: &str = "nodegate/up";
/// A condition that the test writes, as another program would.
pub const OTHER: &str = "example.com/Ok";

/// One controller's part of a cluster. Its gate `g` selects only the nodes that are added to it.
pub struct Fleet {
    pub cluster: Cluster,
    pub namespace: ControllerNamespace,
    /// The agents' name, and the value of the nodes' label.
    pub name: String,
    /// No other test has it, since a controller removes a retired taint from every Node.
    pub taint: String,
}

impl Fleet {
    pub async fn new() -> Self {
        Self::on(ControlPlane::shared()).await
    }

    pub async fn on(cluster: &Cluster) -> Self {
        let name = unique_name("fleet");
        let (namespace, taint) =
            (ControllerNamespace::create(cluster, &name).await, format!("readiness.k8s.io/{name}"));
        Self { cluster: cluster.clone(), namespace, name, taint }
    }

    /// A configuration whose gate requires the agents' probe, and has these further keys.
    pub fn config(&self, taints: &str, gate_keys: &str) -> String {
        let Self { name, taint, .. } = self;
        format!(
            "[agent]\nname = '{name}'\ntaints = '{taints}'\nheartbeat = '4s'\n\
             [probe.up]\nkind = 'file'\npath = '/up'\n\
             [gate.g]\nrequire = ['up']\ntaint = '{taint}'\nnode_selector = 'fleet={name}'\n{gate_keys}\n"
        )
    }

    /// A configuration whose `continuous` gate requires only [`OTHER`].
    pub fn agentless_config(&self, gate_keys: &str) -> String {
        let config = self.config("off", &format!("mode = 'continuous'\n{gate_keys}"));
        config.replace("['up']", &format!("[{{ condition = '{OTHER}' }}]"))
    }

    /// Not yet started.
    pub fn replica(&self, config: &str) -> Controller {
        self.namespace.replica(NODEGATE, config)
    }

    pub async fn leader(&self, config: &str) -> Controller {
        let controller = self.replica(config).started();
        controller.wait_until_leading().await;
        controller
    }

    /// Registers a Node with the gate's taint, and no agent.
    pub async fn add_node(&self, change: impl FnOnce(TestNode) -> TestNode) -> Member {
        let host = FakeHost::new();
        let node = TestNode::new(&self.cluster, "member").label("fleet", &self.name).taint(&self.taint);
        let node = change(node.with(|node| node["status"]["nodeInfo"]["bootID"] = host.boot_id().into()));
        let watcher = node.watch().await;
        let (agent_name, taint) = (self.name.clone(), self.taint.clone());
        Member { node: node.register().await, watcher, host, agent: None, agent_name, taint }
    }

    /// Adds a node to each of these zones, and waits until its agent's probe has opened it.
    pub async fn add_working_nodes(&self, config: &str, zones: &[&str]) -> Vec<Member> {
        let mut members = Vec::new();
        for zone in zones {
            let mut member = self.add_node(|node| node.label("zone", zone)).await;
            member.set_up(true);
            member.agent = Some(Agent::new(NODEGATE, config).on(&member.node, &member.host).started());
            members.push(member);
        }
        for member in &members {
            member.wait_until_open().await;
        }
        members
    }

    pub async fn lease(&self) -> Value {
        self.cluster.api().get(&self.namespace.lease_path()).await.unwrap_or_default()
    }

    /// Waits until the lease has been renewed `count` more times. This is how a test knows that the leader has had its
    /// chance to do something wrong.
    pub async fn renewals(&self, count: usize) {
        let mut seen = BTreeSet::new();
        eventually("the lease is renewed", async || {
            seen.extend(self.lease().await["spec"]["renewTime"].as_str().map(String::from));
            (seen.len() > count).then_some(())
        })
        .await;
    }
}

/// A registered Node, a record of all its versions, its host and perhaps its agent.
pub struct Member {
    pub node: TestNode,
    pub watcher: NodeWatcher,
    pub host: FakeHost,
    pub agent: Option<Agent>,
    agent_name: String,
    taint: String,
}

impl Deref for Member {
    type Target = TestNode;

    fn deref(&self) -> &TestNode {
        &self.node
    }
}

impl Member {
    /// Makes the agent's probe pass or fail.
    pub fn set_up(&self, is_up: bool) {
        if is_up { self.host.write("/up", "") } else { self.host.remove("/up") }
    }

    /// Gives the host a new boot, and tells the API server as the kubelet would.
    pub async fn reboot(&self) -> Snapshot {
        self.host.reboot();
        self.patch_status(json!({"nodeInfo": {"bootID": self.host.boot_id()}})).await
    }

    /// The controller's record of the gate, or null.
    pub fn record(&self, node: &Snapshot) -> Value {
        let record = node.annotation(&format!("nodegate/controller-{}", self.agent_name));
        record.map(|text| text.parse::<Value>().unwrap()["gates"]["g"].take()).unwrap_or_default()
    }

    pub async fn wait_until_open(&self) -> Snapshot {
        self.watcher.wait_for("the node opens", |node| !node.has_taint(&self.taint)).await
    }

    pub async fn wait_until_closed(&self) -> Snapshot {
        self.watcher.wait_for("the node closes", |node| node.has_taint(&self.taint)).await
    }

    pub async fn wait_until_held(&self) -> Snapshot {
        self.watcher.wait_for("the node is held", |node| self.record(node)["held"] == true).await
    }

    pub async fn wait_for_reason(&self, reason: &str) -> Value {
        self.wait_for_event(&format!("there is an Event {reason}"), |event| event["reason"] == reason).await
    }

    /// The versions of the Node from `first` up to the present one.
    pub async fn history_since(&self, first: &Snapshot) -> Vec<Snapshot> {
        let mut history = self.watcher.history().await;
        history.retain(|node| node.version() >= first.version());
        history
    }
}

/// The first two of these working nodes fail in turn, under a budget of one.
pub async fn close_one_and_hold_one(members: &[Member]) {
    members[0].set_up(false);
    members[0].wait_until_closed().await;
    members[1].set_up(false);
    members[1].wait_until_held().await;
}

/// The most nodes that had the taint at once, over every version of each since it first opened.
pub async fn most_closed(members: &[Member]) -> usize {
    let mut changes = Vec::new();
    for member in members {
        let history = member.watcher.history().await.into_iter().skip_while(|node| node.has_taint(&member.taint));
        changes.extend(history.map(|node| (node.version(), member.name(), node.has_taint(&member.taint))));
    }
    changes.sort_unstable();
    let mut closed = BTreeSet::new();
    let counts = changes.into_iter().map(|(_, name, is_closed)| {
        let _ = if is_closed { closed.insert(name) } else { closed.remove(name) };
        closed.len()
    });
    counts.max().unwrap_or_default()
}

pub async fn wait_for_metric(controller: &Controller, series: &str, value: f64) {
    let series = format!("nodegate_controller_{series}");
    eventually(&format!("{series} is {value}"), async || controller.metric(&series).await.filter(|it| *it == value))
        .await;
}

/// Defines a cluster-wide kind that takes any fields, and waits until it is served.
pub async fn define_kind(cluster: &Cluster, group: &str, version: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Cluster", "names": {"plural": plural, "kind": kind},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    });
    let api = cluster.api();
    api.apply(&definition).await.unwrap();
    eventually("the kind is served", async || api.get(&format!("/apis/{group}/{version}/{plural}")).await.ok()).await;
}
