//! An agent holds a NodeGate to its own lists, though the controller's are wider.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use futures_util::future::join_all;
use nodegate_rig::{ControlPlane, NodeGates, Options, Snapshot};
use serde_json::json;

use crate::support::{Fleet, NODEGATE};

/// Each of the object's probes that the narrow lists refuse, and the list that its message names.
const REFUSED: [(&str, &str); 7] = [
    ("path", "paths"),
    ("link", "paths"),
    ("child", "paths"),
    ("inline", "paths"),
    ("name", "addresses"),
    ("preset", "addresses"),
    ("command", "commands"),
];

#[tokio::test]
async fn an_object_does_only_what_each_nodes_own_lists_allow() {
    let plane = ControlPlane::start(Options::default()).await.unwrap();
    let fleet = Fleet::on(&plane).await;
    fleet.namespace.allow_objects().await;
    let gates = NodeGates::install(&plane, NODEGATE).await;

    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let port = server.local_addr().unwrap().port();
    let folder = tempfile::tempdir().unwrap();
    let marker = folder.path().join("ran");
    let files = fleet.config("enforce", "") + &fleet.namespace.objects_table();
    let narrow = format!("{files}paths = ['/team']\naddresses = ['127.0.0.2']\n");
    let wide = format!(
        "{files}paths = ['/team', '/secret']\ncommands = {{ mark = ['touch', {marker:?}] }}\n\
         taints = ['readiness.k8s.io/', 'example.com/']\nconditions = ['nodegate/', 'example.com/']\n"
    );
    let _controller = fleet.leader(&wide).await;
    let members = fleet.add_working_nodes(&narrow, &["a"; 20]).await;
    for member in &members {
        member.host.write("/team/ready", "");
        member.host.write("/secret/number", "4711");
        symlink("/secret", member.host.path("/team/link")).unwrap();
    }

    let upwards = json!({"kind": "file", "path": "/team/../etc/number"});
    gates.apply("upwards", json!({"probes": {"upwards": upwards}})).await;
    let status = gates.wait_for_phase("upwards", "Invalid").await;
    assert_eq!(NodeGates::condition(&status, "Accepted")["reason"], "NotAllowed", "{status:#}");

    let quotes_number = |path| json!({"kind": "file", "path": path, "atMost": 1});
    let probes = json!({
        "listed": {"kind": "file", "path": "/team/ready"},
        "path": quotes_number("/secret/number"),
        "link": quotes_number("/team/link/number"),
        "child": {"kind": "disk", "path": "/team/link", "minFree": 1},
        "inline": {"kind": "any", "of": [quotes_number("/secret/number")]},
        // The resolver answers for this name without a DNS server.
        "name": {"kind": "tcp", "address": format!("127.1:{port}")},
        "preset": {"preset": "kubelet", "url": format!("http://localhost:{port}/")},
        "command": {"kind": "exec", "command": ["mark"]},
        "condition": {"kind": "file", "path": "/team/ready", "condition": "example.com/Ready"},
    });
    let gate = json!({"require": ["path"], "mode": "continuous", "taint": "example.com/held"});
    gates.apply("team", json!({"probes": probes, "gates": {"held": gate}})).await;
    let status = gates.wait_for_phase("team", "Halted").await;
    assert!(NodeGates::condition(&status, "Halted")["message"].to_string().contains("in [objects]"), "{status:#}");

    // An author can switch the rollout's safeguards off, but not the lists.
    let rollout = json!({"steps": ["100%"], "pause": "0s", "tolerance": "100%"});
    gates.apply("team", json!({"probes": probes, "gates": {"held": gate}, "rollout": rollout})).await;
    for member in &members {
        member.watcher.wait_for_status("nodegate/listed", "True").await;
        for (probe, list) in REFUSED {
            let (condition, advice) = (format!("nodegate/{probe}"), format!("`{list}` in [objects]"));
            let is_refused = |node: &Snapshot| node.message(&condition).contains(&advice);
            let node = member.watcher.wait_for(&format!("{probe} is refused"), is_refused).await;
            assert_eq!(node.status(&condition), Some("Unknown"), "{probe}");
            assert!(probe == "inline" || node.reason(&condition) == Some("NotAllowed"), "{node:?}");
        }
    }
    assert!(!marker.exists());
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    // With the wider lists, the same object does all of it.
    members[0].agent.as_ref().unwrap().write_config(&wide);
    for condition in ["nodegate/child", "nodegate/name", "nodegate/command", "example.com/Ready"] {
        members[0].watcher.wait_for_status(condition, "True").await;
    }
    let has_read = |node: &Snapshot| node.message("nodegate/link").contains("holds 4711");
    members[0].watcher.wait_for("the link is followed", has_read).await;
    members[0].watcher.wait_for("the gate closes", |node| node.has_taint("example.com/held")).await;
    fs::metadata(marker).unwrap();
    server.accept().unwrap();

    for node in join_all(members[1..].iter().map(|member| member.watcher.history())).await.concat() {
        let has_read =
            node.conditions().iter().any(|condition| condition["message"].to_string().contains("holds 4711"));
        let has_unlisted = node.has_taint("example.com/held") || node.condition("example.com/Ready").is_some();
        assert!(!has_read && !has_unlisted, "{node:?}");
    }
}
