//! A line of the kernel's log is remembered on the Node.

use nodegate_rig::{FakeKernelLog, Identity};

use crate::support::{NODEGATE, Scene};

const CONDITION: &str = "nodegate/disk";
const CONFIG: &str = r#"
agent.heartbeat = "1s"
probe.disk = { kind = "kmsg", pattern = "^EXT4-fs error", interval = "1h", retry = "1h" }
"#;

/// `nodegate reset`, as an administrator.
pub fn reset(scene: &Scene, probe: &str) {
    let kubeconfig = scene.node.cluster().kubeconfig(&Identity::admin());
    let mut command = std::process::Command::new(NODEGATE);
    let output = command.args(["reset", scene.node.name(), probe, "--kubeconfig"]).arg(kubeconfig).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Waits until a new process has written, and returns every status that the condition has had since `since`.
pub async fn statuses_since(scene: &Scene, condition: &str, since: &nodegate_rig::Snapshot) -> Vec<String> {
    scene.heartbeats(condition, 3).await;
    let history = scene.history_since(since).await;
    let mut statuses: Vec<String> = history.iter().map(|node| node.status(condition).unwrap_or("").into()).collect();
    statuses.dedup();
    statuses
}

#[tokio::test]
async fn a_match_outlasts_the_agent_and_the_ring_but_not_the_boot() {
    let scene = Scene::new("kmsg-holds", &[]).await;
    let mut log = FakeKernelLog::file(&scene.host);
    let mut agent = scene.start(CONFIG);
    scene.watcher.wait_for_status(CONDITION, "True").await;
    log.print("EXT4-fs error (device sda1): bad inode");
    let matched = scene.watcher.wait_for_status(CONDITION, "False").await;
    agent.kill();
    log.overflow();
    agent.start();
    assert_eq!(statuses_since(&scene, CONDITION, &matched).await, ["False"]);

    agent.kill();
    scene.host.reboot();
    agent.start();
    scene.watcher.wait_for_status(CONDITION, "True").await;
}

#[tokio::test]
async fn a_reset_outlasts_the_agent_and_hides_no_later_line() {
    let scene = Scene::new("kmsg-reset", &[]).await;
    let mut log = FakeKernelLog::file(&scene.host);
    log.print("EXT4-fs error: old");
    let mut agent = scene.start(CONFIG);
    scene.watcher.wait_for_status(CONDITION, "False").await;
    reset(&scene, "disk");
    let forgotten = scene.watcher.wait_for_status(CONDITION, "True").await;
    agent.restart();
    assert_eq!(statuses_since(&scene, CONDITION, &forgotten).await, ["True"]);

    agent.kill();
    log.print("EXT4-fs error: new");
    agent.start();
    assert!(scene.watcher.wait_for_status(CONDITION, "False").await.message(CONDITION).contains("new"));
}
