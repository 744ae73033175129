//! The `resource` kind, with the test in the kubelet's place.

use serde_json::json;

use crate::support::Scene;

const CONDITION: &str = "nodegate/fpga";
const CONFIG: &str =
    "probe.fpga = { kind = 'resource', name = 'example.com/fpga', at_least = 1000, interval = '1h', retry = '1h' }";

#[tokio::test]
async fn allocatable_counts_once_it_is_from_this_boot_and_is_followed_by_the_watch() {
    let scene = Scene::new("resource", &[]).await;
    let report = async |boot: &str, amount: Option<&str>| {
        scene
            .node
            .patch_status(json!({"nodeInfo": {"bootID": boot}, "allocatable": {"example.com/fpga": amount}}))
            .await
    };
    report("earlier", Some("1000")).await;
    let _agent = scene.start(CONFIG);
    scene.wait_for_reason(CONDITION, "EarlierBoot").await;

    let boot = scene.host.boot_id();
    for (amount, reason) in [(None, "ResourceMissing"), (Some("999"), "ResourceTooLow")] {
        report(&boot, amount).await;
        scene.wait_for_reason(CONDITION, reason).await;
    }
    assert!(scene.watcher.history().await.iter().all(|node| node.status(CONDITION) != Some("True")));
    // The API server spells it `1k`.
    report(&boot, Some("1000")).await;
    assert!(scene.watcher.wait_for_status(CONDITION, "True").await.message(CONDITION).contains("1k"));
}
