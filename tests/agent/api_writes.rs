//! What the agent relies on when it writes a Node, checked against the real API server.

use nodegate_rig::{Api, ControlPlane, Patch, Snapshot, TestNode};
use serde_json::{Value, json};

async fn node(taints: &[&str]) -> (TestNode, Api, String) {
    let cluster = ControlPlane::shared();
    let node = taints.iter().fold(TestNode::new(cluster, "writes"), |node, taint| node.taint(taint)).register().await;
    let status = format!("{}/status", node.path());
    (node, cluster.api(), status)
}

fn conditions(condition: Value) -> Value {
    json!({"status": {"conditions": [condition]}})
}

fn taint(key: &str) -> Value {
    json!({"key": key, "effect": "NoSchedule"})
}

#[tokio::test]
async fn a_strategic_patch_adds_and_deletes_one_condition_and_a_merge_patch_wipes_the_rest() {
    let (_node, api, status) = node(&[]).await;
    let send = async |kind, condition| Snapshot::new(api.patch(&status, kind, &conditions(condition)).await.unwrap());

    let added = send(Patch::Strategic, json!({"type": "A", "status": "True"})).await;
    assert_eq!((added.status("A"), added.status("Ready")), (Some("True"), Some("True")));
    let deleted = send(Patch::Strategic, json!({"type": "A", "$patch": "delete"})).await;
    assert_eq!((deleted.status("A"), deleted.status("Ready")), (None, Some("True")));
    let merged = send(Patch::Merge, json!({"type": "A", "status": "True"})).await;
    assert_eq!(merged.status("Ready"), None);
}

#[tokio::test]
async fn a_field_left_out_of_a_condition_keeps_its_old_value() {
    let (node, ..) = node(&[]).await;
    node.patch_status(json!({"conditions": [{"type": "A", "status": "False", "message": "old"}]})).await;
    let after = node.patch_status(json!({"conditions": [{"type": "A", "status": "True"}]})).await;
    assert_eq!(after.message("A"), "old");
}

#[tokio::test]
async fn the_server_validates_nothing_about_a_condition() {
    let (node, ..) = node(&[]).await;
    let message = "\u{1b}".repeat(40_000);
    let condition = json!({"type": "no type!", "status": "Maybe", "reason": "two words", "message": message});
    let after = node.patch_status(json!({"conditions": [condition]})).await;
    assert_eq!((after.status("no type!"), after.message("no type!")), (Some("Maybe"), message.as_str()));
}

#[tokio::test]
async fn an_annotation_travels_with_a_condition_or_a_taint_but_those_two_never_together() {
    let (node, api, status) = node(&[]).await;
    let everything = |name: &str| {
        json!({
            "metadata": {"annotations": {name: "1"}},
            "spec": {"taints": [taint(name)]},
            "status": {"conditions": [{"type": name, "status": "True"}]},
        })
    };
    let has =
        |node: &Snapshot, name| (node.annotation(name).is_some(), node.has_taint(name), node.status(name).is_some());

    let after = Snapshot::new(api.patch(&status, Patch::Strategic, &everything("a")).await.unwrap());
    assert_eq!(has(&after, "a"), (true, false, true));
    let after = Snapshot::new(api.patch(&node.path(), Patch::Strategic, &everything("b")).await.unwrap());
    assert_eq!(has(&after, "b"), (true, true, false));
}

#[tokio::test]
async fn every_merge_replaces_the_whole_list_of_taints() {
    for (kind, query) in [(Patch::Strategic, ""), (Patch::Merge, ""), (Patch::Apply, "?fieldManager=t&force=true")] {
        let (node, api, _) = node(&["theirs"]).await;
        let patch = json!({"apiVersion": "v1", "kind": "Node", "spec": {"taints": [taint("ours")]}});
        let after = api.patch(&format!("{}{query}", node.path()), kind, &patch).await.unwrap();
        assert_eq!(after["spec"]["taints"], json!([taint("ours")]), "{kind:?}");
    }
}

#[tokio::test]
async fn a_json_patch_that_lost_a_race_is_refused_with_422() {
    let (node, api, _) = node(&[]).await;
    let first_taint = json!([
        {"op": "test", "path": "/spec/taints", "value": null},
        {"op": "add", "path": "/spec/taints", "value": [taint("ours")]},
    ]);
    let append = json!([{"op": "add", "path": "/spec/taints/-", "value": taint("ours")}]);

    assert_eq!(api.patch(&node.path(), Patch::Json, &append).await.unwrap_err().code, 422, "the list is absent");
    api.patch(&node.path(), Patch::Json, &first_taint).await.unwrap();
    assert_eq!(api.patch(&node.path(), Patch::Json, &first_taint).await.unwrap_err().code, 422);
}

#[tokio::test]
async fn a_resource_version_is_a_precondition_that_any_status_write_breaks() {
    let (node, api, status) = node(&["ours"]).await;
    let at = |version: &Snapshot| json!({"metadata": {"resourceVersion": version["metadata"]["resourceVersion"]}, "spec": {"taints": null}});
    let old = node.get().await;
    let new = node.set_condition("A", "True").await;

    for path in [&node.path(), &status] {
        assert_eq!(api.patch(path, Patch::Strategic, &at(&old)).await.unwrap_err().code, 409, "{path}");
    }
    api.patch(&node.path(), Patch::Strategic, &at(&new)).await.unwrap();
    assert!(!node.get().await.has_taint("ours"));
}

#[tokio::test]
async fn a_patch_with_the_old_uid_does_not_land_on_a_recreated_node() {
    let (node, api, status) = node(&[]).await;
    let patch = json!({"metadata": {"uid": node.get().await.uid(), "annotations": {"a": "1"}}});
    api.patch(&status, Patch::Strategic, &patch).await.unwrap();
    let fresh = node.recreate().await;

    for path in [&node.path(), &status] {
        assert_eq!(api.patch(path, Patch::Strategic, &patch).await.unwrap_err().code, 422, "{path}");
    }
    assert_eq!(node.get().await.version(), fresh.version());
}

#[tokio::test]
async fn only_server_side_apply_creates_a_missing_node() {
    let (node, api, status) = node(&[]).await;
    node.delete().await;
    let object = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node.name()}});

    for path in [&node.path(), &status] {
        assert_eq!(api.patch(path, Patch::Strategic, &object).await.unwrap_err().code, 404, "{path}");
    }
    api.apply(&object).await.unwrap();
    api.get(&node.path()).await.unwrap();
}

#[tokio::test]
async fn a_patch_can_be_answered_with_the_metadata_alone() {
    let (node, api, status) = node(&[]).await;
    let headers = [
        ("content-type", "application/strategic-merge-patch+json"),
        ("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"),
    ];
    let patch = conditions(json!({"type": "A", "status": "True"}));
    let answer = Snapshot::new(api.send(http::Method::PATCH, &status, &headers, Some(&patch)).await.unwrap());
    assert!(answer["status"].is_null());
    assert_eq!(answer.version(), node.get().await.version());
}

#[tokio::test]
async fn annotations_may_take_256_kib() {
    let (node, api, status) = node(&[]).await;
    node.set_annotation("a", Some(&"x".repeat(256 * 1024 - 1))).await;
    let more = json!({"metadata": {"annotations": {"b": ""}}});
    assert_eq!(api.patch(&status, Patch::Strategic, &more).await.unwrap_err().code, 422);
}
