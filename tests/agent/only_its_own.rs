//! Nobody else's condition, taint, label or annotation is changed or lost.

use nodegate_rig::{ControlPlane, Snapshot, TestNode};
use serde_json::Value;

use crate::support::{STATE, Scene};

const TAINT: &str = "readiness.k8s.io/g";
const CONDITION: &str = "nodegate/p";
const CONFIG: &str = "
[agent]
taints = 'enforce'

[probe.p]
kind = 'file'
path = '/up'

[gate.g]
require = ['p']
mode = 'continuous'
";

/// The Node without what is the agent's.
fn theirs(node: &Snapshot) -> Value {
    let mut rest = Value::clone(node);
    let metadata = rest["metadata"].as_object_mut().unwrap();
    metadata.retain(|key, _| key != "resourceVersion" && key != "managedFields");
    metadata["annotations"].as_object_mut().unwrap().remove(STATE);
    let own_taint = |taint: &Value| taint["key"] == TAINT && taint["effect"] == "NoSchedule";
    rest["spec"]["taints"].as_array_mut().unwrap().retain(|taint| !own_taint(taint));
    let conditions = rest["status"]["conditions"].as_array_mut().unwrap();
    conditions.retain(|condition| condition["type"] != CONDITION);
    conditions.sort_by_key(|condition| condition["type"].to_string());
    rest
}

#[tokio::test]
async fn only_other_writers_change_what_is_theirs() {
    let node = TestNode::new(ControlPlane::shared(), "theirs")
        .taint("example.com/before=1:NoExecute")
        .taint(TAINT)
        .taint(&format!("{TAINT}:PreferNoSchedule"))
        .condition("nodegate/by-hand", "False")
        .with(|node| node["metadata"]["annotations"]["example.com/note"] = "kept".into());
    let scene = Scene::with(node).await;
    let _agent = scene.start(CONFIG);
    scene.watcher.wait_for_status(CONDITION, "False").await;

    // Each round's writes race with the agent's.
    let mut their_versions = Vec::new();
    for round in 0..8 {
        let up = round % 2 == 0;
        if up {
            scene.host.write("/up", "")
        } else {
            scene.host.remove("/up")
        }
        let key = format!("example.com/round-{round}");
        let made = tokio::join!(
            scene.node.set_condition(&key, "True"),
            scene.node.add_taint(&key),
            scene.node.set_label(&key, Some("1")),
            scene.node.set_annotation(&key, Some("1")),
        );
        their_versions.extend(<[Snapshot; 4]>::from(made).map(|node| node.version()));
        let status = if up { "True" } else { "False" };
        let follows = |node: &Snapshot| {
            node.status(CONDITION) == Some(status) && node.has_taint(&format!("{TAINT}:NoSchedule")) != up
        };
        scene.watcher.wait_for("the agent follows", follows).await;
    }

    let history = scene.watcher.history().await;
    for (before, after) in history.iter().zip(&history[1..]) {
        if !their_versions.contains(&after.version()) {
            assert_eq!(theirs(before), theirs(after));
        }
    }
}
