//! A gate's life: reboots, new Node objects, overrides, other writers' conditions and the agent's exit.

use nodegate_rig::{ControlPlane, Snapshot, TestNode};
use serde_json::{Value, json};

use crate::support::{STATE, Scene};

pub const TAINT: &str = "readiness.k8s.io/g";
pub const UP: &str = "nodegate/up";

/// A gate `g` on a probe that passes while the host has `/up`.
pub fn config(agent: &str, gate: &str) -> String {
    let probe = "[probe.up]\nkind = 'file'\npath = '/up'";
    format!("[agent]\ntaints = 'enforce'\nheartbeat = '1s'\n{agent}\n{probe}\n[gate.g]\nrequire = ['up']\n{gate}\n")
}

pub fn record(node: &Snapshot, gate: &str) -> Value {
    serde_json::from_str::<Value>(node.annotation(STATE).unwrap_or("{}")).unwrap()["gates"][gate].take()
}

pub async fn wait_for_gate(scene: &Scene, state: &str) -> Snapshot {
    scene.watcher.wait_for(&format!("the gate is {state}"), |node| record(node, "g")["state"] == state).await
}

#[tokio::test]
async fn a_rebooted_node_is_gated_again_unless_its_gate_is_bootstrap_only() {
    let scene = Scene::new("reboot", &[TAINT, "readiness.k8s.io/once"]).await;
    scene.host.write("/up", "");
    let mut agent = scene.start(&config("", "[gate.once]\nrequire = ['up']\nmode = 'bootstrap-only'"));
    scene.watcher.wait_for("both gates are open", |node| node.taints().is_empty()).await;

    agent.kill();
    scene.host.reboot();
    scene.host.remove("/up");
    let rebooted = scene.node.get().await;
    assert_eq!(rebooted.status(UP), Some("True"));
    agent.start();
    wait_for_gate(&scene, "closed").await;
    scene.watcher.wait_for_status(UP, "False").await;
    assert!(scene.heartbeats(UP, 1).await.has_taint(TAINT));
    scene.host.write("/up", "");
    assert!(!wait_for_gate(&scene, "disarmed").await.has_taint(TAINT));
    assert!(!scene.history_since(&rebooted).await.iter().any(|node| node.has_taint("readiness.k8s.io/once")));
}

#[tokio::test]
async fn a_node_that_is_registered_again_arms_its_bootstrap_gate_again() {
    let scene = Scene::new("recreated", &[]).await;
    scene.host.write("/up", "");
    let _agent = scene.start(&config("", "mode = 'bootstrap-only'"));
    let old = wait_for_gate(&scene, "disarmed").await;
    scene.host.remove("/up");
    scene.watcher.wait_for_status(UP, "False").await;

    // As from a backup: the old annotation comes along.
    scene.node.delete().await;
    let restored = TestNode::named(ControlPlane::shared(), scene.node.name());
    restored.with(|node| node["metadata"]["annotations"] = json!({ STATE: old.annotation(STATE) })).register().await;
    let closed = wait_for_gate(&scene, "closed").await;
    assert!(closed.has_taint(TAINT) && closed.uid() != old.uid());
}

#[tokio::test]
async fn the_taint_and_its_record_move_together_and_the_condition_is_good_whenever_the_taint_is_off() {
    let scene = Scene::new("order", &[TAINT]).await;
    let _agent = scene.start(&config("", "mode = 'continuous'"));
    let first = wait_for_gate(&scene, "closed").await;
    for _ in 0..3 {
        scene.host.write("/up", "");
        wait_for_gate(&scene, "open").await;
        scene.host.remove("/up");
        scene.watcher.wait_for_status(UP, "False").await;
    }
    for node in scene.history_since(&first).await {
        assert_eq!(node.has_taint(TAINT), record(&node, "g")["state"] == "closed", "{node:?}");
        assert!(node.has_taint(TAINT) || node.status(UP) == Some("True"), "{node:?}");
    }
    scene.node.wait_for_event("the gate's opening", |event| event["reason"] == "GateOpened").await;
    scene
        .node
        .wait_for_event("its closing", |event| event["reason"] == "GateClosed" && event["type"] == "Warning")
        .await;
}

#[tokio::test]
async fn a_bypass_opens_a_gate_loudly_and_disarms_nothing() {
    let scene = Scene::new("bypass", &[TAINT]).await;
    let _agent = scene.start(&config("", ""));
    wait_for_gate(&scene, "closed").await;
    scene.node.set_annotation("nodegate/bypass", Some("*")).await;
    assert!(!wait_for_gate(&scene, "bypassed").await.has_taint(TAINT));
    scene
        .node
        .wait_for_event("a warning", |event| event["reason"] == "GateBypassed" && event["type"] == "Warning")
        .await;
    scene.node.set_annotation("nodegate/bypass", None).await;
    assert!(wait_for_gate(&scene, "closed").await.has_taint(TAINT));
}

#[tokio::test]
async fn a_timeout_opens_a_gate_with_a_warning() {
    let scene = Scene::new("timeout", &[TAINT]).await;
    let _agent = scene.start(&config("", "timeout = '1s'\non_timeout = 'open'"));
    assert!(!wait_for_gate(&scene, "timed-out").await.has_taint(TAINT));
    let event = scene.node.wait_for_event("the timeout", |event| event["reason"] == "GateTimedOut").await;
    assert!(event["message"].as_str().unwrap().contains("probe up"), "{event}");
}

#[tokio::test]
async fn a_gate_follows_the_nodes_labels_and_another_writers_condition() {
    let scene = Scene::new("foreign", &[]).await;
    let gate =
        config("", "mode = 'continuous'\nnode_selector = 'pool=gpu'").replace("['up']", "[{ condition = 'x.io/Ok' }]");
    let _agent = scene.start(&gate);
    assert!(!scene.heartbeats(UP, 1).await.has_taint(TAINT));
    scene.node.set_label("pool", Some("gpu")).await;
    let closed = wait_for_gate(&scene, "closed").await;
    assert_eq!(record(&closed, "g")["awaits"], json!([{ "condition": "x.io/Ok", "reason": "Missing" }]));
    scene.node.set_condition("x.io/Ok", "True").await;
    wait_for_gate(&scene, "open").await;
    scene.node.set_condition("x.io/Ok", "False").await;
    wait_for_gate(&scene, "closed").await;
    scene.node.set_label("pool", None).await;
    scene.watcher.wait_for("the taint goes with the label", |node| !node.has_taint(TAINT)).await;
}

#[tokio::test]
async fn an_eviction_taint_says_when_it_was_added() {
    let scene = Scene::new("evict", &[]).await;
    let gate = format!("mode = 'continuous'\ntaint = '{TAINT}=down:NoExecute'\nallow_eviction = true");
    let _agent = scene.start(&config("", &gate));
    let closed = wait_for_gate(&scene, "closed").await;
    assert!(closed.taints()[0]["timeAdded"].is_string() && closed.taints()[0]["value"] == "down", "{closed:?}");
    scene.host.write("/up", "");
    assert!(wait_for_gate(&scene, "open").await.taints().is_empty());
}

#[tokio::test]
async fn only_on_exit_or_retract_turn_a_stopped_agents_conditions_unknown() {
    let scene = Scene::new("exit", &[]).await;
    scene.host.write("/up", "");
    let mut agent = scene.start(&config("", "mode = 'continuous'"));
    let seen = async || {
        let node = scene.node.get().await;
        (node.status(UP).unwrap().to_owned(), node.has_taint(TAINT))
    };
    wait_for_gate(&scene, "open").await;
    assert!(agent.stop().await.success());
    assert_eq!(seen().await, ("True".into(), false));

    assert!(agent.command("retract").status().unwrap().success());
    assert_eq!(seen().await, ("Unknown".into(), true));

    agent.write_config(&config("on_exit = 'unknown'", "mode = 'continuous'"));
    agent.start();
    scene.watcher.wait_for_status(UP, "True").await;
    wait_for_gate(&scene, "open").await;
    assert!(agent.stop().await.success());
    assert_eq!(seen().await, ("Unknown".into(), true));
}

#[tokio::test]
async fn retract_needs_no_configuration_that_loads_and_keeps_to_its_own_agent() {
    let scene = Scene::new("retract", &[]).await;
    scene.host.write("/up", "");
    let _other = scene.start("probe.other = { kind = 'file', path = '/up' }");
    let sound = config("name = 'named'", "");
    let mut agent = scene.start(&sound);
    scene.watcher.wait_for_status("nodegate/other", "True").await;
    scene.watcher.wait_for_status(UP, "True").await;
    agent.kill();

    agent.write_config(&format!("{sound}mode = "));
    assert!(agent.command("retract").status().unwrap().success());
    let retracted = scene.node.get().await;
    assert_eq!((retracted.status(UP), retracted.reason(UP)), (Some("Unknown"), Some("AgentStopped")));
    assert_eq!(retracted.status("nodegate/other"), Some("True"));

    scene.host.remove("/up");
    agent.write_config(&sound);
    agent.start();
    scene.watcher.wait_for_status(UP, "False").await;
    assert!(scene.history_since(&retracted).await.iter().all(|node| node.status(UP) != Some("True")));
}
