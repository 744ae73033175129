//! The `pod` kind, with the test in the kubelet's place.

use jiff::{SignedDuration, Timestamp};
use nodegate_rig::{Patch, unique_name};
use serde_json::json;

use crate::support::Scene;

const PODS: &str = "/api/v1/namespaces/default/pods";
const CONDITION: &str = "nodegate/guard";
const TAINT: &str = "readiness.k8s.io/guarded";
const CONFIG: &str = "
[agent]
taints = 'enforce'

[probe.guard]
kind = 'pod'
namespace = 'default'
daemonset = 'guard'
interval = '1h'
retry = '1h'

[gate.guarded]
require = ['guard']
";

/// Binds a pod of the DaemonSet to `node`, and returns its path.
async fn bind_pod(scene: &Scene, node: &str) -> String {
    let name = unique_name("guard");
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "guard", "uid": "1", "controller": true});
    let pod = json!({
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "containers": [{"name": "guard", "image": "guard"}]},
    });
    scene.node.cluster().api().create(PODS, &pod).await.unwrap();
    format!("{PODS}/{name}")
}

async fn report_ready(scene: &Scene, pod: &str, started: Timestamp) {
    let container = json!({
        "name": "guard", "image": "guard", "imageID": "", "containerID": "containerd://4f2a", "ready": true,
        "restartCount": 0, "state": {"running": {"startedAt": format!("{started:.0}")}},
    });
    let ready = json!({"type": "Ready", "status": "True"});
    let status = json!({"status": {"phase": "Running", "conditions": [ready], "containerStatuses": [container]}});
    scene.node.cluster().api().patch(&format!("{pod}/status"), Patch::Merge, &status).await.unwrap();
}

fn before_the_boot() -> Timestamp {
    Timestamp::now() - nodegate_probes::host::uptime() - SignedDuration::from_mins(1)
}

#[tokio::test]
async fn a_ready_left_from_before_the_reboot_opens_nothing() {
    let scene = Scene::new("pod-reboot", &[TAINT]).await;
    scene.node.patch_status(json!({"nodeInfo": {"bootID": "earlier"}})).await;
    let pod = bind_pod(&scene, scene.node.name()).await;
    report_ready(&scene, &pod, before_the_boot()).await;
    let agent = scene.start(CONFIG);
    assert!(scene.wait_for_reason(CONDITION, "EarlierBoot").await.message(CONDITION).contains("bootID"));

    // The kubelet speaks of the Node before it speaks of the pod. The condition's new message can wait a minute.
    scene.node.patch_status(json!({"nodeInfo": {"bootID": scene.host.boot_id()}})).await;
    let checked = agent.command("check").output().unwrap();
    assert_eq!(checked.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&checked.stdout).contains("didn't start in this boot"), "{checked:?}");
    assert!(scene.watcher.history().await.iter().all(|node| node.has_taint(TAINT)));

    report_ready(&scene, &pod, Timestamp::now()).await;
    let open = scene.watcher.wait_for("the gate opens", |node| !node.has_taint(TAINT)).await;
    assert_eq!(open.reason(CONDITION), Some("PodReady"));
}

#[tokio::test]
async fn an_old_stamp_counts_where_the_runtime_has_the_container() {
    let scene = Scene::new("pod-clock", &[TAINT]).await;
    scene.host.write("/run/containerd/io.containerd.runtime.v2.task/k8s.io/4f2a/init.pid", "7");
    report_ready(&scene, &bind_pod(&scene, scene.node.name()).await, before_the_boot()).await;
    let _agent = scene.start(CONFIG);
    scene.wait_for_reason(CONDITION, "PodReady").await;
}

#[tokio::test]
async fn a_terminating_pod_and_another_nodes_count_for_nothing() {
    let scene = Scene::new("pod-rollout", &[TAINT]).await;
    report_ready(&scene, &bind_pod(&scene, "another-node").await, Timestamp::now()).await;
    let _agent = scene.start(CONFIG);
    scene.wait_for_reason(CONDITION, "PodMissing").await;

    let old = bind_pod(&scene, scene.node.name()).await;
    scene.wait_for_reason(CONDITION, "PodNotReady").await;
    report_ready(&scene, &old, Timestamp::now()).await;
    scene.wait_for_reason(CONDITION, "PodReady").await;

    // With no kubelet to end it, the pod stays, Ready and terminating.
    scene.node.cluster().api().delete(&old).await.unwrap();
    assert_eq!(scene.wait_for_reason(CONDITION, "PodTerminating").await.status(CONDITION), Some("False"));
    report_ready(&scene, &bind_pod(&scene, scene.node.name()).await, Timestamp::now()).await;
    scene.wait_for_reason(CONDITION, "PodReady").await;
}
