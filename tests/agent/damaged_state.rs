//! The annotation is damaged, or comes from a newer release.

use nodegate_rig::Snapshot;
use serde_json::{Value, json};

use crate::support::{STATE, Scene};

const TAINT: &str = "readiness.k8s.io/g";
const CONDITION: &str = "nodegate/p";
const CONFIG: &str = "[agent]\ntaints = 'enforce'\nheartbeat = '1s'\n\
                      [probe.p]\nkind = 'file'\npath = '/ready'\n[gate.g]\nrequire = ['p']\n";

fn state(node: &Snapshot) -> Value {
    node.annotation(STATE).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The ways in which `good` can become unreadable.
fn spoilt(good: &Value) -> [String; 4] {
    let changed = |field: &str, value: Value| {
        let mut state = good.clone();
        state[field] = value;
        state.to_string()
    };
    let text = good.to_string();
    [changed("v", 2.into()), changed("probes", json!([7])), text[..text.len() - 9].to_owned(), "\u{1b}[2J".into()]
}

#[tokio::test]
async fn it_opens_nothing_and_its_text_is_kept() {
    let scene = Scene::new("unreadable", &[TAINT]).await;
    let mut agent = scene.start(CONFIG);
    let mut claim = state(&scene.watcher.wait_for_status(CONDITION, "False").await);
    claim["gates"]["g"]["state"] = "disarmed".into();
    claim["probes"]["p"]["is"] = "pass".into();

    for text in spoilt(&claim) {
        agent.kill();
        scene.node.set_annotation(STATE, Some(&text)).await;
        agent.start();
        let kept = scene.watcher.wait_for("the text is kept", |node| state(node)["unread"] == text).await;
        assert_eq!(state(&kept)["gates"]["g"]["state"], "closed");
        agent.wait_for_log(STATE).await;
        scene.heartbeats(CONDITION, 1).await;
    }
    for node in scene.watcher.history().await {
        assert!(node.has_taint(TAINT) && node.status(CONDITION) != Some("True"), "{node:?}");
    }
}

#[tokio::test]
async fn what_a_newer_release_owned_is_still_cleaned_up() {
    let scene = Scene::new("downgrade", &[TAINT, "example.com/other"]).await;
    let more = "[probe.q]\nkind = 'file'\npath = '/never'\n[gate.h]\nrequire = ['q']";
    let mut agent = scene.start(&format!("{CONFIG}{more}"));
    let has_more = |node: &Snapshot| [node.has_taint("readiness.k8s.io/h"), node.status("nodegate/q").is_some()];
    let node = scene.watcher.wait_for("both are written", |node| has_more(node) == [true; 2]).await;

    agent.kill();
    let [newer, ..] = spoilt(&state(&node));
    scene.node.set_annotation(STATE, Some(&newer)).await;
    agent.write_config(CONFIG);
    agent.start();
    let node = scene.watcher.wait_for("both are gone", |node| has_more(node) == [false; 2]).await;
    assert!(node.has_taint(TAINT) && node.has_taint("example.com/other"), "{node:?}");
}

#[tokio::test]
async fn a_running_agent_puts_its_records_back() {
    let scene = Scene::new("repaired", &[TAINT]).await;
    scene.host.write("/ready", "");
    let _agent = scene.start(CONFIG);
    scene.watcher.wait_for("the gate opens", |node| !node.has_taint(TAINT)).await;
    scene.host.remove("/ready");
    let disarmed = scene.watcher.wait_for_status(CONDITION, "False").await;

    for text in spoilt(&state(&disarmed)).into_iter().map(Some).chain([None]) {
        scene.node.set_annotation(STATE, text.as_deref()).await;
        let is_back = |node: &Snapshot| node.annotation(STATE) != text.as_deref() && state(node)["v"] == 1;
        let repaired = state(&scene.watcher.wait_for("the annotation is repaired", is_back).await);
        assert_eq!((&repaired["gates"], &repaired["owns"]), (&state(&disarmed)["gates"], &state(&disarmed)["owns"]));
    }
    assert!(scene.history_since(&disarmed).await.iter().all(|node| !node.has_taint(TAINT)));
}
