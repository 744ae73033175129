//! A real systemd shuts down under the agent.

use nodegate_rig::{Agent, Systemd};

use crate::support::Scene;

const TAINT: &str = "readiness.k8s.io/node";

/// An open gate, on a host whose shutdown never gets past a unit that is slow to stop.
async fn open_gate(name: &str) -> Option<(Systemd, Scene, Agent)> {
    if !nodegate_skip::have_root() || Systemd::PROGRAMS.iter().any(|name| nodegate_skip::program(name).is_none()) {
        return None;
    }
    let systemd = Systemd::boot().await.unwrap();
    let slow = "[Unit]\nAfter=dbus.service\n[Service]\nExecStart=sleep 600\nExecStop=sleep 600\nTimeoutStopSec=600\n";
    systemd.add_unit("slow.service", slow);
    systemd.run(&["systemctl", "start", "slow"]);
    let scene = Scene::new(name, &[&format!("{TAINT}:NoSchedule")]).await;
    let config =
        "agent.taints = 'enforce'\nprobe.bus = { kind = 'systemd', unit = 'dbus' }\ngate.node.require = ['bus']";
    let agent = scene.agent(config).flag("--host-root", systemd.root()).started();
    scene.watcher.wait_for("the gate opens", |node| !node.has_taint(TAINT)).await;
    Some((systemd, scene, agent))
}

#[tokio::test]
async fn the_gate_closes_for_a_shutdown_and_not_for_sigterm_alone() {
    let Some((systemd, scene, mut agent)) = open_gate("host-shutdown").await else { return };
    assert!(agent.stop().await.success());
    assert!(!scene.node.get().await.has_taint(TAINT));
    agent.start();
    agent.wait_for_log("probe bus").await;
    systemd.run(&["systemctl", "start", "--no-block", "poweroff.target"]);
    scene.watcher.wait_for("the gate closes", |node| node.has_taint(TAINT)).await;
}

#[tokio::test]
async fn a_shutdown_that_comes_with_sigterm_closes_the_gate_before_the_agent_exits() {
    let Some((systemd, scene, mut agent)) = open_gate("host-shutdown-sigterm").await else { return };
    agent.signal(nodegate_rig::Signal::STOP);
    systemd.run(&["systemctl", "start", "--no-block", "poweroff.target"]);
    agent.signal(nodegate_rig::Signal::TERM);
    agent.signal(nodegate_rig::Signal::CONT);
    assert!(agent.wait_for_exit().await.success());
    assert!(scene.node.get().await.has_taint(TAINT));
}
