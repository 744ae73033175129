//! A condition whose writer has died, told apart from an API server that has.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use nodegate_rig::{Identity, Proxy};

use crate::gates::{TAINT, UP, config, record, wait_for_gate};
use crate::support::Scene;

const AGE: Duration = Duration::from_secs(8);

fn fresh_gate() -> String {
    config("", "mode = 'continuous'").replace("['up']", "[{ condition = 'x.io/Ok', max_heartbeat_age = '8s' }]")
}

/// Plays the condition's writer. It never ends.
async fn beat(scene: &Scene) {
    loop {
        scene.node.set_condition("x.io/Ok", "True").await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::test]
async fn the_gate_closes_once_its_conditions_writer_has_died() {
    let scene = Scene::new("stale", &[TAINT]).await;
    // With no heartbeat of its own due, only the deadline can wake the agent.
    let _agent = scene.start(&fresh_gate().replace("'1s'", "'1h'"));
    tokio::select! {
        () = beat(&scene) => {}
        _ = wait_for_gate(&scene, "open") => {}
    }
    let closed = wait_for_gate(&scene, "closed").await;
    let last_beat: Timestamp =
        closed.condition("x.io/Ok").unwrap()["lastHeartbeatTime"].as_str().unwrap().parse().unwrap();
    let gate = record(&closed, "g");
    assert!(closed.has_taint(TAINT) && gate["awaits"][0]["reason"] == "Stale", "{gate}");
    assert!(gate["since"].as_i64().unwrap() >= (last_beat + AGE).as_second(), "{gate} is early for {last_beat}");
}

#[tokio::test]
async fn an_outage_longer_than_the_age_taints_nothing_and_the_news_follows_it() {
    let scene = Scene::new("outage", &[TAINT]).await;
    let proxy = Proxy::to(scene.node.cluster().address());
    let kubeconfig = scene.node.cluster().via(proxy.address()).kubeconfig(&Identity::agent(scene.node.name()));
    let _agent = scene.agent(&fresh_gate()).kubeconfig(kubeconfig).started();
    let open = tokio::select! {
        () = beat(&scene) => unreachable!(),
        open = wait_for_gate(&scene, "open") => open,
    };

    proxy.cut();
    let began = Instant::now();
    scene.host.write("/up", "");
    tokio::time::sleep_until((began + AGE + AGE / 2).into()).await;
    proxy.restore();
    // The writer was cut off too, and comes back after the agent.
    scene.watcher.wait_for_status(UP, "True").await;
    tokio::select! {
        () = beat(&scene) => {}
        _ = scene.heartbeats(UP, 10) => {}
    }
    assert!(!scene.history_since(&open).await.iter().any(|node| node.has_taint(TAINT)));
}
