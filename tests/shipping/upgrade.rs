//! From the released binary and chart to this version and back, with the admission policy in force.

use nodegate_package::Release;
use nodegate_rig::{
    Agent, Cluster, ControlPlane, FakeHost, Identity, NodeWatcher, Options, Snapshot, TestNode, eventually,
};
use serde_json::{Value, json};

use crate::scene::{Scene, is_ready};
use crate::support::{NAMESPACE, TAINT, have_whole_node, helm, pod_client, pod_token, policy_is_in_force};
use crate::versions::{Version, goes_on_writing, state, taken_over, verdicts};
use crate::writes::Write;

const BOOT: &str = "readiness.k8s.io/boot";
/// The policy allows it only because the configuration names it.
const HEALTH: &str = "example.com/unhealthy";
const LATE: &str = "readiness.k8s.io/late";
const CONFIG: &str = "agent = { heartbeat = '2s', taints = 'enforce' }
probe.boot = { kind = 'file', path = '/boot' }
probe.health = { kind = 'file', path = '/health', condition = 'example.com/Unhealthy', polarity = 'problem' }
probe.both = { kind = 'all', of = ['boot', { kind = 'exec', command = ['true'] }] }
probe.never = { kind = 'socket', path = '/never.sock' }
probe.later = { kind = 'file', path = '/later', after = ['never'] }
gate.boot = { require = ['both'] }
gate.health = { require = ['health'], mode = 'continuous', taint = 'example.com/unhealthy=yes:NoExecute', allow_eviction = true }
gate.late = { require = ['later'], mode = 'bootstrap-only', timeout = '1s', on_timeout = 'open' }
gate.trial = { require = ['never'], dry_run = true }
";

/// A Node whose agent is started as the DaemonSet says.
struct Member {
    agent: Option<Agent>,
    node: TestNode,
    watcher: NodeWatcher,
    host: FakeHost,
}

impl Member {
    async fn join(cluster: &Cluster, name: &str, files: &[&str], version: &Version) -> Self {
        let node = TestNode::named(cluster, name).taint(BOOT).taint(LATE).taint("example.com/others").register().await;
        let mut member = Self { agent: None, watcher: node.watch().await, node, host: FakeHost::new() };
        files.iter().for_each(|file| member.host.write(file, ""));
        member.replace_agent(version).await;
        member
    }

    async fn replace_agent(&mut self, version: &Version) {
        if let Some(agent) = &mut self.agent {
            assert!(agent.stop().await.success());
        }
        let (cluster, before) = (self.node.cluster(), self.node.get().await);
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/nodegate");
        let pod = cluster.api().get(&path).await.unwrap()["spec"]["template"].take();
        let token = pod_token(cluster, "nodegate", self.node.name()).await;
        let config = pod["metadata"]["annotations"]["nodegate/config.toml"].as_str().unwrap();
        let mut agent = Agent::new(&version.binary, config).on(&self.node, &self.host);
        for variable in pod["spec"]["containers"][0]["env"].as_array().unwrap() {
            if variable["name"] == "NODEGATE_RELEASE" {
                agent = agent.env("NODEGATE_RELEASE", variable["value"].as_str().unwrap());
            }
        }
        self.agent = Some(agent.kubeconfig(cluster.kubeconfig(&Identity::Token(token))).started());
        self.watcher.wait_for("the new process writes", |node| state(node)["writer"] != state(&before)["writer"]).await;
    }

    async fn wait_for_taints(&self, expected: &[&str]) -> Snapshot {
        let has_them = |node: &Snapshot| {
            node.taints().len() == expected.len() + 1 && expected.iter().all(|taint| node.has_taint(taint))
        };
        self.watcher.wait_for(&format!("its own taints are {expected:?}"), has_them).await
    }

    async fn closes_and_opens(&self) {
        self.host.remove("/health");
        self.wait_for_taints(&[HEALTH]).await;
        self.host.write("/health", "");
        self.wait_for_taints(&[]).await;
    }

    /// Waits until the policy is the released one or this one. Only the first allows any `NoExecute` taint.
    async fn wait_for_policy(&self, is_released: bool) {
        let client = pod_client(self.node.cluster(), self.node.name()).await;
        policy_is_in_force(&client, self.node.name()).await;
        let mut taints = self.node.get().await.taints().to_vec();
        taints.push(json!({"key": "readiness.k8s.io/unnamed", "effect": "NoExecute"}));
        let write = Write::Node(json!({"spec": {"taints": taints}}));
        let is_allowed = async || write.send(&client, &self.node, "?dryRun=All").await.is_ok();
        eventually("the policy has changed", async || (is_allowed().await == is_released).then_some(())).await;
    }
}

/// Gives one node each state that a gate can be in. Some can be told from others only by the agent's record.
async fn nodes_in_every_state(cluster: &Cluster, version: &Version) -> Vec<Member> {
    let mut members = Vec::new();
    for (name, fails_at_first, fails_later, taints) in [
        ("gated", "/boot", None, &[BOOT][..]),
        ("open", "", None, &[]),
        ("disarmed", "", Some(("/boot", "nodegate/both", "False")), &[]),
        ("broken", "", Some(("/health", "example.com/Unhealthy", "True")), &[HEALTH]),
        ("bypassed", "/boot", None, &[]),
    ] {
        let files = Vec::from_iter(["/boot", "/health"].into_iter().filter(|file| *file != fails_at_first));
        let member = Member::join(cluster, name, &files, version).await;
        if name == "bypassed" {
            member.node.set_annotation("nodegate/bypass", Some("boot")).await;
        }
        if let Some((file, condition, status)) = fails_later {
            member.wait_for_taints(&[]).await;
            member.host.remove(file);
            member.watcher.wait_for_status(condition, status).await;
        }
        member.wait_for_taints(taints).await;
        members.push(member);
    }
    members
}

/// The verdicts, and each gate's state with its date.
fn verdicts_and_gates(node: &Snapshot) -> Value {
    let state = state(node);
    let gates = state["gates"].as_object().unwrap().iter();
    json!([verdicts(node), gates.map(|(name, gate)| json!([name, gate["state"], gate["since"]])).collect::<Value>()])
}

#[tokio::test]
async fn there_and_back_changes_no_condition_and_no_taint() {
    let Some(released) = Version::released() else { return };
    let (current, values) = (Version::current(), json!({"config": CONFIG}));
    let plane = ControlPlane::start(Options::default()).await.unwrap();
    released.install(&plane, &values);
    // Its gate moves at each step, to show that each agent can move a taint under each policy.
    let mut moving = Member::join(&plane, "moving", &["/boot", "/health"], &released).await;
    moving.wait_for_taints(&[]).await;
    moving.wait_for_policy(true).await;
    let mut members = nodes_in_every_state(&plane, &released).await;
    let mut before = Vec::new();
    for member in &members {
        before.push(goes_on_writing(&member.watcher).await);
    }

    for (version, is_released) in [(&current, false), (&released, true)] {
        match is_released {
            false => current.install(&plane, &values),
            true => drop(helm(Some(&plane), &["rollback", "nodegate", "1"], None).unwrap()),
        }
        // The policy changes at once, and the agents one by one.
        moving.wait_for_policy(is_released).await;
        moving.closes_and_opens().await;
        goes_on_writing(&moving.watcher).await;
        for member in members.iter_mut().chain([&mut moving]) {
            member.replace_agent(version).await;
        }
        moving.closes_and_opens().await;
        let last = goes_on_writing(&moving.watcher).await;
        assert_eq!(state(&last)["release"].is_null(), is_released);
    }

    for (member, before) in members.iter().zip(&before) {
        let history = member.watcher.history().await;
        for later in history.iter().filter(|node| node.version() > before.version()) {
            assert_eq!(verdicts_and_gates(later), verdicts_and_gates(before), "{}", member.node.name());
        }
    }
    for member in members.iter().chain([&moving]) {
        let events = member.node.events().await;
        assert!(!events.iter().any(|event| event["reason"] == "WriteRefused"), "{events:#?}");
    }
    members[0].host.write("/boot", "");
    members[0].wait_for_taints(&[]).await;
}

#[tokio::test]
async fn a_rollback_retires_what_only_this_version_knows_and_keeps_the_node_closed() {
    const FAULT: &str = "example.com/fault";
    let Some(released) = Version::released() else { return };
    let (current, plane) = (Version::current(), ControlPlane::start(Options::default()).await.unwrap());
    released.install(&plane, &json!({"config": CONFIG}));
    let new_keys = "fault_taint = 'example.com/fault', condition = 'example.com/Open', allow_eviction";
    current.install(&plane, &json!({"config": CONFIG.replace("allow_eviction", new_keys)}));
    let mut member = Member::join(&plane, "n", &["/boot", "/health"], &current).await;
    member.wait_for_taints(&[]).await;
    member.host.remove("/health");
    member.watcher.wait_for_status("example.com/Open", "False").await;
    let closed = member.wait_for_taints(&[FAULT]).await;

    helm(Some(&plane), &["rollback", "nodegate", "1"], None).unwrap();
    member.wait_for_policy(true).await;
    member.replace_agent(&released).await;
    member.wait_for_taints(&[HEALTH]).await;
    member.watcher.wait_for("the gate's condition is gone", |node| node.condition("example.com/Open").is_none()).await;
    for node in member.watcher.history().await.iter().filter(|node| node.version() > closed.version()) {
        assert!(node.has_taint(FAULT) || node.has_taint(HEALTH), "{node:?}");
    }
}

/// `--reuse-values` gives this chart the released one's values, without any of its own defaults.
#[tokio::test]
async fn each_released_variant_is_upgraded_with_its_values_and_rolled_back() {
    let Some(released) = Version::released() else { return };
    let (current, plane) = (Version::current(), ControlPlane::start(Options::default()).await.unwrap());
    let file = |name| format!("--values={}/values{name}.yaml", released.chart.display());
    let helm = |args: &[&str]| helm(Some(&plane), args, None).unwrap();
    for flag in [file(""), file("-gpu"), file("-gates-only"), "--set=identity=certificate".into()] {
        released.upgrade_with(&plane, &["--install", &flag]);
        let first = helm(&["get", "manifest", "nodegate"]);
        for reuse in ["--reuse-values", "--reset-then-reuse-values"] {
            current.upgrade_with(&plane, &[reuse]);
            assert_ne!(helm(&["get", "manifest", "nodegate"]), first);
            helm(&["rollback", "nodegate", "1"]);
        }
        helm(&["uninstall", "nodegate"]);
    }
}

#[tokio::test]
async fn on_a_real_node_the_daemonset_rolls_there_and_back() {
    const CONFIG: &str = "agent = { heartbeat = '2s', taints = 'enforce' }
        probe.cni = { kind = 'cni' }
        probe.runtime = { kind = 'socket', path = '/run/containerd/containerd.sock' }
        probe.never = { kind = 'file', path = '/never' }
        gate.network = { require = ['cni', 'runtime'], mode = 'continuous' }
        gate.never = { require = ['never'], mode = 'continuous' }";
    let Some(released) = have_whole_node().then(Version::released).flatten() else { return };
    let (scene, folder) = (Scene::new().await, tempfile::tempdir().unwrap());
    let mut old = Release::new(&released.binary).unwrap();
    old.fast = true;
    scene.node.import(&old.image(folder.path()).unwrap()).unwrap();
    let runs = async |version: &str| {
        let image = format!("localhost/nodegate:{version}");
        let is_it = |pod: &Value| is_ready(pod) && pod["spec"]["containers"][0]["image"] == *image;
        scene.agent_pod(CONFIG, &format!("{image} is Ready"), is_it).await;
    };

    let values = scene.complete(json!({"config": CONFIG}));
    released.install(&scene.plane, &values);
    scene.make_the_network_work();
    scene.systemctl(&["start", "kubelet"]);
    let is_settled = |node: &Snapshot| node.taints().len() == 1 && node.has_taint("readiness.k8s.io/never");
    assert!(scene.watcher.find("the node registers", |_| true).await.has_taint(TAINT));
    scene.watcher.wait_for("one gate is open and one closed", is_settled).await;
    let before = goes_on_writing(&scene.watcher).await;

    Version::current().install(&scene.plane, &values);
    runs(env!("CARGO_PKG_VERSION")).await;
    let upgraded = taken_over(&scene.watcher, &before).await;
    assert_eq!(state(&upgraded)["release"], "kube-system/nodegate");
    helm(Some(&scene.plane), &["rollback", "nodegate", "1"], None).unwrap();
    runs(&old.version).await;
    assert!(state(&taken_over(&scene.watcher, &upgraded).await)["release"].is_null());
    scene.assert_unchanged(&before, verdicts).await;
}
