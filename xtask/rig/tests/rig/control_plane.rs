use std::path::Path;
use std::time::Duration;

use nodegate_rig::{ControlPlane, Options, TestNode};

#[tokio::test]
async fn the_api_server_comes_back_on_its_port_with_its_data() {
    let options = Options { api_server_flags: vec!["--watch-cache=false".into()], ..Options::default() };
    let mut plane = ControlPlane::start(options).await.unwrap();
    let node = TestNode::new(&plane, "restart").register().await;
    let watcher = node.watch().await;

    plane.stop_api_server();
    assert_eq!(plane.api().get("/version").await.unwrap_err().code, 0);
    plane.start_api_server().await.unwrap();
    node.set_condition("A", "False").await;
    node.set_condition("A", "True").await;
    assert_eq!((watcher.history().await.len(), watcher.gaps()), (3, 0));

    let (folder, pid) = (plane.folder().to_owned(), plane.api_server_pid().unwrap());
    drop(plane);
    assert!(!folder.exists() && !Path::new(&format!("/proc/{pid}")).exists());
}

#[tokio::test]
async fn the_controller_manager_finds_a_silent_node_and_leaves_other_conditions_true() {
    let controllers = vec!["node-lifecycle-controller".into()];
    let options = Options { controllers, node_grace_period: Some(Duration::from_secs(1)), ..Options::default() };
    let plane = ControlPlane::start(options).await.unwrap();
    let node = TestNode::new(&plane, "silent").condition("Custom", "True").register().await;

    let silent = node.watch().await.wait_for_status("Ready", "Unknown").await;
    assert_eq!(silent.status("Custom"), Some("True"));
}

#[tokio::test]
async fn a_server_that_does_not_start_is_reported_with_its_log() {
    let options = Options { api_server_flags: vec!["--no-such-flag".into()], ..Options::default() };
    let error = ControlPlane::start(options).await.err().unwrap().to_string();
    assert!(error.contains("kube-apiserver ended") && error.contains("no-such-flag"), "{error}");
}
