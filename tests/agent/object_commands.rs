//! The operator's commands where gates and probes come from NodeGates.

use nodegate_rig::{
    Agent, ControlPlane, Controller, ControllerNamespace, Identity, NodeGates, Options, Snapshot, TestNode, eventually,
    have_kubernetes,
};
use serde_json::{Value, json};

use crate::commands::{Ran, nodegate};
use crate::support::{NODEGATE, STATE, Scene};
use crate::tools::{assert_says, state, wait_for_cause, wait_for_gate};

const TAINT: &str = "readiness.k8s.io/sensor";
const FILE: &str = "/run/sensor/up";

/// A control plane of its own, since a controller acts on every NodeGate.
struct Site {
    cluster: ControlPlane,
    namespace: ControllerNamespace,
    config: String,
}

impl Site {
    async fn new() -> Option<Self> {
        // Kubernetes 1.25 can't apply a list that takes both names and maps, as `require` does.
        if !have_kubernetes(30, "a server that NodeGates are supported on") {
            return None;
        }
        let cluster = ControlPlane::start(Options::default()).await.unwrap();
        let namespace = ControllerNamespace::create(&cluster, "default").await;
        let config = format!("agent.taints = 'enforce'\n{}paths = ['/run/sensor']\n", namespace.objects_table());
        Some(Self { cluster, namespace, config })
    }

    async fn install(&self) -> (NodeGates, Controller) {
        self.namespace.allow_objects().await;
        let node_gates = NodeGates::install(&self.cluster, NODEGATE).await;
        let controller = self.namespace.replica(NODEGATE, &self.config).started();
        controller.wait_until_leading().await;
        (node_gates, controller)
    }

    /// A node whose host has [`FILE`], once its agent has reported. `more` follows the `[objects]` table.
    async fn node(&self, node: TestNode, more: &str) -> (Scene, Agent) {
        let scene = Scene::with(node).await;
        scene.host.write(FILE, "");
        let agent = scene.agent(&format!("{}{more}", self.config)).listening().started();
        scene.watcher.wait_for("the agent reports", |node| node.annotation(STATE).is_some()).await;
        (scene, agent)
    }

    fn run(&self, args: &[&str]) -> Ran {
        nodegate(&self.cluster.kubeconfig(&Identity::admin()), args)
    }

    fn validate(&self, identity: &Identity, config: &str, node: &str) -> Ran {
        let agent = Agent::new(NODEGATE, config).kubeconfig(self.cluster.kubeconfig(identity));
        Ran::of(agent.flag("--node-name", node).command("validate").arg("--cluster"))
    }
}

fn sensor(path: &str, rollout: Value) -> Value {
    json!({
        "probes": {"sensor": {"kind": "file", "path": path}, "setup": {"kind": "file", "path": FILE, "once": "boot"}},
        "gates": {"sensor": {"require": ["sensor"], "mode": "continuous", "nodeSelector": "!agentless"}},
        "rollout": rollout,
    })
}

fn at_once() -> Value {
    json!({"steps": ["100%"], "pause": "0s"})
}

/// Returns the revision.
async fn roll_out(node_gates: &NodeGates, name: &str, spec: Value) -> String {
    node_gates.apply(name, spec).await;
    node_gates.wait_for_phase(name, "RolledOut").await["revision"].as_str().unwrap().into()
}

fn record(node: &Snapshot) -> Value {
    state(node, "default")["objects"]["items"]["security"].take()
}

fn status(agent: &Agent, flags: &[&str]) -> Ran {
    let mut command = std::process::Command::new(NODEGATE);
    Ran::of(command.env_clear().args(["status", "--listen", &agent.address().to_string()]).args(flags))
}

/// The text with its wrapped lines joined.
fn prose(ran: &Ran) -> String {
    ran.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn they_name_the_object_and_its_revision_and_show_a_trial() {
    let Some(site) = Site::new().await else { return };
    let (node_gates, _controller) = site.install().await;
    let (scene, agent) = site.node(TestNode::named(&site.cluster, "worker"), "").await;
    let revision = roll_out(&node_gates, "security", sensor(FILE, at_once())).await;
    let origin = format!("NodeGate security, revision {revision}");
    wait_for_gate(&scene, "default", "sensor", "open").await;
    site.run(&["reset", "worker", "setup"]).expect(0, &["probe setup was reset"]);

    scene.host.remove(FILE);
    wait_for_cause(&scene, "default", "sensor", "FileMissing").await;
    scene.watcher.wait_for("it closes", |node| node.has_taint(TAINT)).await;
    for args in [&["explain", "worker"][..], &["nodes"], &["nodes", "--by-cause"]] {
        assert_says(&prose(&site.run(args).expect(1, &[])), &[&origin], &[]);
    }
    let json = |args: &[&str]| site.run(&[args, &["-o", "json"]].concat()).json();
    let (report, fleet) = (json(&["explain", "worker"]), json(&["nodes"]));
    for found in [&report["findings"][0], &fleet["nodes"][0]["gates"][0], &json(&["nodes", "--by-cause"])["causes"][0]]
    {
        assert_eq!([&found["object"], &found["revision"]], ["security", &revision], "{found}");
    }
    assert_eq!(report["objects"][0]["probes"], json!(["sensor", "setup"]));
    assert_eq!(fleet["summary"]["objects"]["security"]["revisions"][&revision], 1);
    assert_says(&prose(&status(&agent, &[])), &[&format!("security {revision} sensor sensor,setup")], &[]);

    site.run(&["bypass", "security", "--all"]).expect(0, &["security is a NodeGate", "it has sensor"]);
    site.run(&["bypass", "sensor", "--all"]).expect(0, &[]);
    scene.watcher.wait_for("the bypass opens it", |node| !node.has_taint(TAINT)).await;
    scene.host.write(FILE, "");
    site.run(&["bypass", "sensor,security", "--all", "--undo"]).expect(0, &[]);
    wait_for_gate(&scene, "default", "sensor", "open").await;

    // This tolerance keeps the failing revision in shadow.
    node_gates.apply("security", sensor("/run/sensor/misspelt", json!({"pause": "1h", "tolerance": "100%"}))).await;
    let failing = scene.watcher.wait_for("the trial fails", |node| record(node)["trial"]["is"] == "fail").await;
    let trial = record(&failing)["trial"].take();
    let (next, cause) = (trial["revision"].as_str().unwrap(), trial["cause"].as_str().unwrap());
    let said = [&format!("revision {next} of NodeGate security fails in shadow"), cause, "moves no taint"];
    assert_says(&prose(&site.run(&["explain", "worker"]).expect(0, &[])), &said, &["~shadow"]);
    let said = [&format!("revision {next} in shadow on 1 node"), "the new revision fails on 1 node"];
    assert_says(&prose(&site.run(&["nodes"]).expect(0, &[])), &said, &[]);
    status(&agent, &[]).expect(0, &[&format!("revision {next} fails in shadow: {cause}")]);
    assert_eq!(json(&["explain", "worker"])["objects"][0]["trial"]["in_shadow"], true);
}

#[tokio::test]
async fn they_say_why_the_objects_are_not_read_and_what_an_agent_refuses() {
    const SHARED: &str = "readiness.k8s.io/not-ready";
    let Some(site) = Site::new().await else { return };
    let own_gate = format!(
        "[probe.sensor]\nkind = 'file'\npath = '{FILE}'\n[gate.own]\nrequire = ['sensor']\ntaint = '{SHARED}'\nshared = true\n"
    );
    let (scene, agent) = site.node(TestNode::named(&site.cluster, "worker").taint(SHARED), &own_gate).await;
    let is_unread = |node: &Snapshot| state(node, "default")["gates"]["own"]["awaits"][0]["reason"] == "ObjectsNotRead";
    scene.watcher.wait_for("the shared gate waits for the objects", is_unread).await;
    let said = ["worker: the nodegate agent hasn't read the NodeGates", "no controller runs", "validate --cluster"];
    assert_says(&prose(&site.run(&["explain", "worker"]).expect(1, &[])), &said, &["the agent has stopped"]);
    site.run(&["nodes"]).expect(1, &["ObjectsNotRead"]);
    status(&agent, &[]).expect(1, &["it hasn't read the NodeGates"]);
    let (admin, own) = (Identity::admin(), Identity::agent("worker"));
    site.validate(&own, &site.config, "worker").expect(1, &["may not watch the ConfigMap", "CRD isn't installed"]);
    site.validate(&admin, &site.config, "worker").expect(0, &["no controller runs", "there is no ConfigMap"]);

    let (node_gates, _controller) = site.install().await;
    scene.watcher.wait_for("it opens", |node| !node.has_taint(SHARED)).await;
    let _other = site.node(TestNode::named(&site.cluster, "other"), "").await;
    let mut rollout = at_once();
    rollout["tolerance"] = json!("100%");
    let revision = roll_out(&node_gates, "security", sensor(FILE, rollout)).await;
    scene.watcher.wait_for("the agent refuses the object", |node| record(node)["error"].is_string()).await;
    let said = ["the nodegate agent refuses NodeGate security", "a probe named `sensor` too"];
    assert_says(&prose(&site.run(&["explain", "worker"]).expect(0, &[])), &said, &[]);
    assert_says(&prose(&site.run(&["nodes"])), &["refused on 1 node"], &[]);
    status(&agent, &[]).expect(0, &["refused: ", said[1]]);
    site.validate(&own, &format!("{}{own_gate}", site.config), "worker").expect(0, &["refuses NodeGate security"]);
    site.validate(&own, &site.config, "worker").expect(0, &[&format!("cover NodeGate security (revision {revision})")]);
    let elsewhere = site.config.replace(site.namespace.name(), "elsewhere");
    site.validate(&admin, &elsewhere, "worker").expect(1, &["and the agent looks in elsewhere"]);
}

#[tokio::test]
async fn with_no_agent_the_publication_names_the_object_and_clean_leaves_nothing() {
    const OTHERS: &str = "readiness.k8s.io/others";
    let Some(site) = Site::new().await else { return };
    let (node_gates, mut controller) = site.install().await;
    let (scene, mut agent) = site.node(TestNode::named(&site.cluster, "worker"), "").await;
    let bare = TestNode::named(&site.cluster, "bare").label("agentless", "").condition("example.com/Up", "True");
    let bare = Scene::with(bare).await;
    let require = json!([{"condition": "example.com/Up", "thisBoot": false}]);
    let gates = json!({"up": {"require": require, "mode": "continuous", "taint": OTHERS, "nodeSelector": "agentless"}});
    let revision = roll_out(&node_gates, "vendor", json!({"gates": gates, "rollout": at_once()})).await;
    roll_out(&node_gates, "security", sensor(FILE, at_once())).await;
    bare.node.set_condition("example.com/Up", "False").await;
    bare.watcher.wait_for("the controller closes it", |node| node.has_taint(OTHERS)).await;
    scene.host.remove(FILE);
    scene.watcher.wait_for("the agent closes it", |node| node.has_taint(TAINT)).await;
    let origin = format!("NodeGate vendor, revision {revision}");
    for args in [&["explain", "bare"][..], &["nodes", "-l", "agentless"]] {
        assert_says(&prose(&site.run(args).expect(1, &[])), &[&origin], &[]);
    }
    // A gate of the file has the taint's key too, and leaves this node out.
    let config = format!(
        "{}[gate.elsewhere]\nrequire = [{{ condition = 'A' }}]\ntaint = '{OTHERS}'\nnode_selector = '!agentless'",
        site.config
    );
    let validated = site.validate(&Identity::admin(), &config, "bare").expect(0, &[]);
    assert_says(&validated.stdout, &["cover NodeGate"], &["no gate removes"]);

    let dry_run = site.run(&["clean", "--all", "--dry-run"]).expect(0, &["so stop it first"]);
    assert_says(&dry_run.stdout, &[], &["publication"]);
    agent.stop().await;
    controller.stop().await;
    let unseen = TestNode::named(&site.cluster, "unseen").taint(TAINT).register().await;
    site.run(&["clean", "--all", "--dry-run"]).expect(0, &["would remove the publication"]);
    assert!(site.namespace.publication().await.is_object());
    assert_eq!(site.run(&["clean", "--all", "-o", "json"]).expect(0, &[]).json()["publications"][0]["removed"], true);
    for node in [&scene.node, &bare.node, &unseen] {
        let node = node.get().await;
        let rest = json!([node.taints(), node.conditions(), node["metadata"]["annotations"]]).to_string();
        assert_says(&rest, &[], &["nodegate", "readiness.k8s.io"]);
    }
    let api = site.cluster.api();
    assert_eq!(api.get(&site.namespace.publication_path()).await.unwrap_err().code, 404);
    node_gates.delete("security").await;
    eventually("no finalizer holds the object", async || node_gates.get("security").await.is_null().then_some(()))
        .await;
}
