//! Other writers of the Node's taints, conditions and annotations.

use serde_json::json;

use crate::gates::{TAINT, UP, config, wait_for_gate};
use crate::support::{STATE, Scene};

#[tokio::test]
async fn a_taint_that_is_removed_or_written_back_is_put_right() {
    let scene = Scene::new("written-back", &[TAINT, "x.io/theirs"]).await;
    let _agent = scene.start(&config("", ""));
    let closed = wait_for_gate(&scene, "closed").await;
    let removed = scene.node.remove_taint(TAINT).await;
    scene.watcher.find("it is back", |node| node.version() > removed.version() && node.has_taint(TAINT)).await;

    scene.host.write("/up", "");
    wait_for_gate(&scene, "disarmed").await;
    let stale = scene.node.patch(json!({ "spec": { "taints": closed.taints() } })).await;
    let right =
        scene.watcher.find("it is gone", |node| node.version() > stale.version() && !node.has_taint(TAINT)).await;
    assert!(right.has_taint("x.io/theirs"));
}

#[tokio::test]
async fn no_change_of_another_controllers_taints_is_lost() {
    const ROUNDS: usize = 12;
    let scene = Scene::new("races", &[]).await;
    let _agent = scene.start(&config("write_limit = 6000", "mode = 'continuous'"));
    let first = wait_for_gate(&scene, "closed").await;
    for round in 0..ROUNDS {
        let opens = round % 2 == 0;
        if opens {
            scene.host.write("/up", "")
        } else {
            scene.host.remove("/up")
        }
        let [added, passing] = [format!("x.io/added-{round}"), format!("x.io/passing-{round}")];
        let come_and_go = async {
            scene.node.add_taint(&passing).await;
            scene.node.remove_taint(&passing).await
        };
        tokio::join!(
            scene.node.add_taint(&added),
            come_and_go,
            wait_for_gate(&scene, if opens { "open" } else { "closed" })
        );
    }
    let history = scene.history_since(&first).await;
    let changes = |taint: String| {
        history.windows(2).filter(|pair| pair[0].has_taint(&taint) != pair[1].has_taint(&taint)).count()
    };
    for round in 0..ROUNDS {
        assert_eq!((changes(format!("x.io/added-{round}")), changes(format!("x.io/passing-{round}"))), (1, 2));
    }
}

#[tokio::test]
async fn a_deleted_condition_and_annotation_come_back_and_a_persistent_rival_is_named() {
    let scene = Scene::new("contested", &[]).await;
    scene.host.write("/up", "");
    let _agent = scene.start(&config("", "").replace("'1s'", "'1h'"));
    let before = wait_for_gate(&scene, "disarmed").await;
    scene.node.set_annotation(STATE, None).await;
    for _ in 0..3 {
        let gone = scene.node.remove_condition(UP).await;
        let back =
            scene.watcher.find("it is back", |node| node.version() > gone.version() && node.status(UP).is_some()).await;
        assert_eq!(
            back.condition(UP).unwrap()["lastTransitionTime"],
            before.condition(UP).unwrap()["lastTransitionTime"]
        );
    }
    wait_for_gate(&scene, "disarmed").await;
    scene.node.wait_for_event("the contest", |event| event["reason"] == "Contested").await;
}

#[tokio::test]
async fn of_two_processes_with_one_name_the_older_falls_silent_even_on_exit() {
    let scene = Scene::new("twins", &[]).await;
    scene.host.write("/up", "");
    let config = config("on_exit = 'unknown'", "mode = 'continuous'").replace("'1s'", "'1h'");
    let mut older = scene.start(&config);
    let open = wait_for_gate(&scene, "open").await;
    let _newer = scene.start(&config);
    older.wait_for_log("a newer agent").await;
    assert!(older.stop().await.success());
    assert!(
        scene.history_since(&open).await.iter().all(|node| node.status(UP) == Some("True") && !node.has_taint(TAINT))
    );
}
