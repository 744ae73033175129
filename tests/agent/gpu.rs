//! The GPU examples, with a double for NVIDIA's library.

use nodegate_rig::{Agent, ControlPlane, FakeGpus, FakeKernelLog, Snapshot, TestNode};
use serde_json::{Value, json};

use crate::kernel_log::{reset, statuses_since};
use crate::support::Scene;

const CONDITION: &str = "nvidia.com/drivers.Initialized";
const TAINT: &str = "readiness.k8s.io/gpu";
const IMAGE_DRIVER: &str = include_str!("../../examples/gpu/image-driver.toml");
const GPU_OPERATOR: &str = include_str!("../../examples/gpu/gpu-operator.toml");

/// A node as the example's NodePool registers it.
async fn gpu_node(name: &str) -> Option<Scene> {
    if let Some(why) = FakeGpus::unavailable() {
        nodegate_skip::skip(&why);
        return None;
    }
    let pool: Value = serde_saphyr::from_str(include_str!("../../examples/gpu/karpenter-nodepool.yaml")).unwrap();
    let template = &pool["spec"]["template"];
    let node = TestNode::new(ControlPlane::shared(), name).with(|node| {
        node["metadata"]["labels"] = template["metadata"]["labels"].clone();
        node["spec"]["taints"] = template["spec"]["startupTaints"].clone();
    });
    Some(Scene::with(node).await)
}

fn start(scene: &Scene, config: &str) -> Agent {
    let agent = scene.agent(config);
    agent.write_drop_in("test.toml", "agent.heartbeat = '1s'");
    agent.started()
}

async fn closed_for(scene: &Scene, reason: &str) -> Snapshot {
    let node = scene.watcher.wait_for(reason, |node| node.reason(CONDITION) == Some(reason)).await;
    assert!(node.has_taint(TAINT) && node.status(CONDITION) == Some("False"), "{node:?}");
    node
}

async fn opens(scene: &Scene) -> Snapshot {
    scene
        .watcher
        .wait_for("the gate opens", |node| !node.has_taint(TAINT) && node.status(CONDITION) == Some("True"))
        .await
}

#[tokio::test]
async fn the_gate_opens_with_the_driver_and_closes_on_a_fatal_xid_until_a_reset() {
    let Some(scene) = gpu_node("gpu-xid").await else { return };
    let (gpus, mut log) = (FakeGpus::plug_in(&scene.host, 8), FakeKernelLog::file(&scene.host));
    let mut agent = start(&scene, IMAGE_DRIVER);
    closed_for(&scene, "DriverNotLoaded").await;
    gpus.play("7.fabric 2");
    gpus.install_driver();
    closed_for(&scene, "FabricNotReady").await;
    gpus.play("7.fabric 3");
    let open = opens(&scene).await;

    log.print("NVRM: Xid (PCI:0000:3a:00): 31, pid=7, name=python, Ch 00000008, MMU Fault");
    assert_eq!(statuses_since(&scene, CONDITION, &open).await, ["True"]);
    log.print("NVRM: Xid (PCI:0000:3a:00): 79, pid=7, name=python, GPU has fallen off the bus.");
    let closed = closed_for(&scene, "Xid").await;
    assert!(closed.message(CONDITION).contains("GPU 0000:3a:00 reported Xid 79"));

    agent.kill();
    log.overflow();
    agent.start();
    assert_eq!(statuses_since(&scene, CONDITION, &closed).await, ["False"]);
    assert!(scene.history_since(&closed).await.iter().all(|node| node.has_taint(TAINT)));

    reset(&scene, "gpu");
    opens(&scene).await;
}

#[tokio::test]
async fn with_the_operator_it_waits_for_each_of_its_steps_and_makes_way_for_an_upgrade() {
    let Some(scene) = gpu_node("gpu-operator").await else { return };
    let (gpus, _log) = (FakeGpus::plug_in(&scene.host, 2), FakeKernelLog::file(&scene.host));
    let _agent = start(&scene, GPU_OPERATOR);
    closed_for(&scene, "DriverNotLoaded").await;
    gpus.install_library("/run/nvidia/driver/usr/lib64", 580);
    gpus.load_module("nvidia");
    closed_for(&scene, "NotValidated").await;
    scene.host.write("/run/nvidia/validations/toolkit-ready", "");
    scene.host.write("/run/nvidia/validations/cuda-ready", "");
    closed_for(&scene, "NotAllocatable").await;
    scene.node.patch_status(json!({"allocatable": {"nvidia.com/gpu": "2"}})).await;
    opens(&scene).await;

    scene.node.set_label("nvidia.com/gpu.deploy.device-plugin", Some("paused-for-driver-upgrade")).await;
    closed_for(&scene, "DriverChanging").await;
    scene.node.set_label("nvidia.com/gpu.deploy.device-plugin", Some("true")).await;
    opens(&scene).await;
}

#[tokio::test]
async fn a_cpu_node_gets_neither_condition_nor_taint() {
    for config in [IMAGE_DRIVER, GPU_OPERATOR] {
        let scene = Scene::new("cpu", &[]).await;
        let _agent = start(&scene, &format!("{config}\n[probe.root]\nkind = 'file'\npath = '/'"));
        scene.heartbeats("nodegate/root", 2).await;
        let history = scene.watcher.history().await;
        assert!(history.iter().all(|node| node.taints().is_empty() && node.condition(CONDITION).is_none()));
    }
}

#[test]
fn the_operators_pods_tolerate_the_gate() {
    let values: Value = serde_saphyr::from_str(include_str!("../../examples/gpu/gpu-operator-values.yaml")).unwrap();
    for pods in [&values["daemonsets"], &values["node-feature-discovery"]["worker"]] {
        let wanted = json!({"key": TAINT, "operator": "Exists", "effect": "NoSchedule"});
        assert!(pods["tolerations"].as_array().unwrap().contains(&wanted));
    }
}
