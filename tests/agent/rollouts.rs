//! Gates and probes come to a working fleet, and leave it again.

use std::time::Duration;

use nodegate_probes::host::uptime;
use nodegate_rig::{FaultProxy, Identity};

use crate::gates::{TAINT, UP, config, record, wait_for_gate};
use crate::support::Scene;

#[tokio::test]
async fn a_dry_run_says_what_it_would_do_and_going_back_to_it_takes_the_taint_away() {
    let scene = Scene::new("dry-run", &[]).await;
    let agent = scene.start(&config("", "dry_run = true"));
    assert_eq!(record(&wait_for_gate(&scene, "closed").await, "g")["taints"], "dry-run");
    scene.node.wait_for_event("its verdict", |event| event["reason"] == "GateWouldClose").await;
    assert!(!scene.watcher.history().await.iter().any(|node| node.has_taint(TAINT)));

    agent.write_config(&config("", ""));
    scene.watcher.wait_for("it is enforced", |node| node.has_taint(TAINT)).await;
    agent.write_config(&config("", "").replace("enforce", "dry-run"));
    scene.watcher.wait_for("it is rolled back", |node| !node.has_taint(TAINT)).await;
}

#[tokio::test]
async fn a_taint_that_was_never_enforced_is_left_with_a_warning() {
    let scene = Scene::new("unowned", &[TAINT]).await;
    scene.host.write("/up", "");
    let agent = scene.start(&config("", "").replace("enforce", "off"));
    agent.wait_for_log("is not enforced here").await;
    assert!(scene.heartbeats(UP, 2).await.has_taint(TAINT));
}

#[tokio::test]
async fn a_check_that_is_removed_takes_its_condition_and_taint_along() {
    let scene = Scene::new("removed", &[TAINT, "x.io/theirs"]).await;
    let mut agent = scene.start(&config("", ""));
    scene.watcher.wait_for_status(UP, "False").await;
    agent.write_config("[probe.other]\nkind = 'file'\npath = '/'");
    agent.restart();
    let after =
        scene.watcher.wait_for("both are gone", |node| node.status(UP).is_none() && !node.has_taint(TAINT)).await;
    assert!(after.has_taint("x.io/theirs"));
}

#[tokio::test]
async fn a_wrong_gate_taints_a_node_in_service_only_if_continuous_and_goes_with_the_rollback() {
    const IN_SERVICE: Duration = Duration::from_secs(601);
    // The boot's age is the machine's own, and nothing but time moves it.
    tokio::time::sleep(IN_SERVICE.saturating_sub(uptime())).await;
    let scene = Scene::new("in-service", &[]).await;
    // A Node can't be backdated, so the server's clock is put forward.
    let proxy = FaultProxy::start(scene.node.cluster());
    proxy.shift_date(3600);
    let kubeconfig = proxy.cluster().kubeconfig(&Identity::agent(scene.node.name()));

    let agent = scene.agent(&config("", "")).kubeconfig(kubeconfig).started();
    wait_for_gate(&scene, "in-service").await;
    scene.watcher.wait_for_status(UP, "False").await;
    agent.write_config(&config("", "[gate.wrong]\nrequire = ['up']\nmode = 'continuous'"));
    scene.watcher.wait_for("the continuous gate closes", |node| node.has_taint("readiness.k8s.io/wrong")).await;
    agent.write_config(&config("", ""));
    scene.watcher.wait_for("it is rolled back", |node| node.taints().is_empty()).await;
    assert!(!scene.watcher.history().await.iter().any(|node| node.has_taint(TAINT)));
}
