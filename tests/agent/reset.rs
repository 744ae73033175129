//! `nodegate reset` makes a running agent forget a kernel-log match.

use nodegate_rig::{FakeKernelLog, Identity};

use crate::commands::nodegate;
use crate::support::Scene;

const CONFIG: &str = "probe.kernel = { kind = 'kmsg', pattern = '^oops' }
probe.both = { kind = 'all', of = [{ kind = 'kmsg', pattern = '^oops' }, { kind = 'kmsg', pattern = '^oo' }] }
probe.file = { kind = 'file', path = '/a' }";

#[tokio::test]
async fn the_probe_forgets_and_then_notices_the_next_match() {
    let scene = Scene::new("reset", &[]).await;
    let (name, admin) = (scene.node.name(), scene.node.cluster().kubeconfig(&Identity::admin()));
    let reset = |args: &[&str]| nodegate(&admin, &[&["reset", name], args].concat());
    reset(&["kernel"]).expect(1, &["no agent has reported"]);
    let mut log = FakeKernelLog::pipe(&scene.host);
    let _agent = scene.start("probe.kernel = { kind = 'kmsg', pattern = '^oops' }");
    scene.watcher.wait_for_status("nodegate/kernel", "True").await;

    for _ in 0..2 {
        log.print("oops");
        scene.watcher.wait_for_status("nodegate/kernel", "False").await;
        reset(&["kernel", "--wait", "90s"]).expect(0, &["probe kernel was reset, and passes"]);
        assert_eq!(scene.node.get().await.status("nodegate/kernel"), Some("True"));
    }
}

#[tokio::test]
async fn only_the_named_probe_forgets_even_if_its_agent_is_away() {
    let scene = Scene::new("reset", &[]).await;
    let (name, admin) = (scene.node.name(), scene.node.cluster().kubeconfig(&Identity::admin()));
    let reset = |args: &[&str]| nodegate(&admin, &[&["reset", name], args].concat());
    let mut log = FakeKernelLog::file(&scene.host);
    log.print("oops");
    let mut agent = scene.start(CONFIG);
    for probe in ["kernel", "both", "file"] {
        scene.watcher.wait_for_status(&format!("nodegate/{probe}"), "False").await;
    }

    reset(&["kernal"]).expect(1, &["has no probe kernal; did you mean kernel?"]);
    reset(&["file"]).expect(1, &["remembers nothing", "these can be reset: both, kernel"]);
    nodegate(&admin, &["reset", "no-such-node", "kernel"]).expect(1, &["there is no Node"]);
    let answer = reset(&["both", "--wait", "90s", "-o", "json"]).expect(0, &[]).json();
    assert_eq!((&answer["reset"], &answer["passing"]), (&true.into(), &true.into()));
    assert_eq!(scene.node.get().await.status("nodegate/kernel"), Some("False"));

    agent.kill();
    reset(&["kernel", "--wait", "200ms"]).expect(1, &["didn't answer in 200ms", "The request stays"]);
    agent.start();
    scene.watcher.wait_for_status("nodegate/kernel", "True").await;
}
