//! `all`, `any` and `after`.

use crate::support::Scene;

#[tokio::test]
async fn all_and_any_follow_named_and_inline_probes() {
    let scene = Scene::new("combined", &[]).await;
    let _agent = scene.start(
        "[probe]
        a = { kind = 'file', path = '/a', condition = false }
        elsewhere = { kind = 'file', path = '/never', node_selector = 'pool=other' }
        both = { kind = 'all', of = ['a', 'elsewhere', { kind = 'file', path = '/b' }] }
        either = { kind = 'any', of = ['a', 'elsewhere', { kind = 'file', path = '/b' }] }",
    );
    let shows = async |both, either| {
        let expected = [Some(both), Some(either)];
        let statuses = ["nodegate/both", "nodegate/either"];
        scene.watcher.wait_for(&format!("{expected:?}"), |node| statuses.map(|it| node.status(it)) == expected).await
    };
    shows("False", "False").await;
    scene.host.write("/a", "");
    shows("False", "True").await;
    scene.host.write("/b", "");
    shows("True", "True").await;
    scene.host.remove("/a");
    let node = shows("False", "True").await;
    assert!(node.message("nodegate/both").contains("/a doesn't exist"), "{}", node.message("nodegate/both"));
    assert_eq!(node.conditions().len(), 3, "only Ready and the two: {node:?}");
    scene.host.remove("/b");
    shows("False", "False").await;
}

#[tokio::test]
async fn a_probe_is_not_run_before_its_turn_and_not_pulled_down_after_it() {
    let scene = Scene::new("after", &[]).await;
    let ran = scene.host.path("/ran");
    let _agent = scene.start(&format!(
        "[agent]
        heartbeat = '1s'
        [probe]
        first = {{ kind = 'file', path = '/first' }}
        second = {{ kind = 'exec', command = ['touch', {ran:?}], after = ['first'], timeout = '1m' }}
        fault = {{ kind = 'file', path = '/', after = ['first'], polarity = 'problem' }}"
    ));
    scene.wait_for_reason("nodegate/second", "Waiting").await;
    let waiting = scene.heartbeats("nodegate/second", 2).await;
    assert_eq!(["nodegate/second", "nodegate/fault"].map(|it| waiting.status(it)), [Some("False"), Some("Unknown")]);
    assert!(!ran.exists());

    scene.host.write("/first", "");
    let passing = scene.watcher.wait_for_status("nodegate/second", "True").await;
    scene.watcher.wait_for_status("nodegate/fault", "False").await;
    scene.host.remove("/first");
    scene.watcher.wait_for_status("nodegate/first", "False").await;
    scene.heartbeats("nodegate/second", 2).await;
    assert!(scene.history_since(&passing).await.iter().all(|node| node.status("nodegate/second") == Some("True")));
}
