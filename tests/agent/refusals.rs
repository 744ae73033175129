//! What the API server refuses is said in plain words, holds nothing else back, and is done once it is allowed.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use nodegate_rig::{Cluster, Exchange, FaultProxy, Identity, Patch, Snapshot, eventually};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

use crate::commands::{grant, rule};
use crate::support::Scene;

const TAINT: &str = "readiness.k8s.io/g";
const CONFIG: &str = "agent = { taints = 'enforce', heartbeat = '1s', write_limit = 600 }
probe.a = { kind = 'file', path = '/a' }
gate.g = { require = ['a'], mode = 'continuous' }";

#[tokio::test]
async fn a_kubelets_credentials_report_and_say_why_they_cannot_enforce() {
    let scene = Scene::new("kubelet", &[TAINT]).await;
    scene.host.write("/a", "");
    let kubeconfig = scene.node.cluster().kubeconfig(&Identity::kubelet(scene.node.name()));
    let agent = scene.agent(CONFIG).kubeconfig(kubeconfig).started();
    scene.watcher.wait_for_status("nodegate/a", "True").await;
    agent.wait_for_log("NodeRestriction").await;
    let names_it = |event: &Value| event["message"].as_str().unwrap().contains("NodeRestriction");
    let event = scene.node.wait_for_event("an Event names NodeRestriction", names_it).await;
    assert_eq!(event["type"], "Warning");
    assert_eq!(event["involvedObject"]["uid"], scene.node.get().await.uid());

    assert!(scene.heartbeats("nodegate/a", 3).await.has_taint(TAINT));
    assert_eq!(agent.log().lines().filter(|line| line.contains("NodeRestriction")).count(), 1);
    scene.host.remove("/a");
    scene.watcher.wait_for_status("nodegate/a", "False").await;
}

#[tokio::test]
async fn a_kubelets_credentials_follow_the_csinode_and_are_quiet_at_rest() {
    const DRIVER: &str = "csi.example.com";
    let scene = Scene::new("kubelet", &[]).await;
    let proxy = FaultProxy::start(scene.node.cluster());
    let config =
        format!("agent.heartbeat = '1s'\nprobe.csi = {{ kind = 'csi', driver = '{DRIVER}', interval = '100ms' }}");
    let kubeconfig = proxy.cluster().kubeconfig(&Identity::kubelet(scene.node.name()));
    let agent = scene.agent(&config).kubeconfig(kubeconfig).started();
    let reason = async |reason: &str| {
        scene.watcher.wait_for(reason, |node: &Snapshot| node.reason("nodegate/csi") == Some(reason)).await
    };
    let reads = || proxy.requests().into_iter().filter(Exchange::is_read).count();
    let quiet = async || {
        let before = reads();
        scene.heartbeats("nodegate/csi", 4).await;
        (reads() == before).then_some(())
    };

    reason("DriverNotRunning").await;
    let _registrar = scene.host.csi_registrar(DRIVER);
    reason("DriverNotRegistered").await;
    scene.node.set_csi_drivers(&[(DRIVER, None)]).await;
    reason("DriverRegistered").await;
    eventually("it stops reading", quiet).await;
    // No probe doubts a good entry, so only the Node's annotation tells of its removal.
    scene.node.set_csi_drivers(&[]).await;
    reason("DriverNotRegistered").await;
    assert!(!agent.log().contains("can't"), "a watch that a kubelet never may is no fault");
}

#[tokio::test]
async fn permissions_can_be_taken_away_and_given_back() {
    let scene = Scene::new("permissions", &[]).await;
    let (cluster, name) = (scene.node.cluster(), scene.node.name());
    let (proxy, user) = (FaultProxy::start(cluster), Identity::user(name, &[]));
    let allow = async |resources: &[&str], path: &str, allowed: bool| {
        grant(cluster, name, json!([rule(resources, &["get", "list", "watch", "patch", "create"])])).await;
        let api = cluster.api_as(&user);
        eventually("the role applies", async || (api.get(path).await.is_ok() == allowed).then_some(())).await;
    };
    let (status, all) =
        (format!("{}/status", scene.node.path()), ["nodes", "nodes/status", "events", "pods", "csinodes"]);
    allow(&all[..3], &status, true).await;
    let _registrar = scene.host.csi_registrar("d");
    let probes =
        "probe.p = { kind = 'pod', namespace = 'default', daemonset = 'd' }\nprobe.c = { kind = 'csi', driver = 'd' }";
    let agent = scene.agent(&format!("{CONFIG}\n{probes}")).kubeconfig(proxy.cluster().kubeconfig(&user)).started();

    for (condition, missing) in [("nodegate/p", "list and watch on pods"), ("nodegate/c", "on csinodes")] {
        let denied = scene.watcher.wait_for_status(condition, "Unknown").await;
        assert_eq!(denied.reason(condition), Some("AgentDenied"));
        assert!(denied.message(condition).contains(missing), "{}", denied.message(condition));
    }
    allow(&all, "/api/v1/pods?limit=1", true).await;
    for condition in ["nodegate/p", "nodegate/c"] {
        scene.watcher.wait_for_status(condition, "False").await;
    }

    allow(&all[2..], &status, false).await;
    scene.host.write("/a", "");
    agent.wait_for_log("cannot patch resource").await;
    proxy.end_watches();
    let refused = |seen: &Exchange| seen.is_read() && seen.path() == "/api/v1/nodes" && seen.code == Some(403);
    eventually("it has tried again", async || proxy.requests().into_iter().filter(refused).nth(1)).await;
    allow(&all, &status, true).await;
    scene
        .watcher
        .wait_for("the gate opens", |node| !node.has_taint(TAINT) && node.status("nodegate/a") == Some("True"))
        .await;
    for text in ["can't watch Node", "can't watch this node's pods", "can't read the CSINode"] {
        assert_eq!(agent.log().matches(text).count(), 1, "{text}");
    }
}

/// A validating webhook for one Node that, while `denying`, refuses every change outside the status.
async fn webhook(cluster: &Cluster, node: &str, code: u16, denying: Arc<AtomicBool>) {
    let issued = cluster.authority().server(&["127.0.0.1".into()]).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(issued.certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(issued.key.as_bytes()).unwrap();
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
    let builder = rustls::ServerConfig::builder();
    let tls = Arc::new(builder.with_no_client_auth().with_single_cert(chain, key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let review = move |stream: TcpStream| -> anyhow::Result<()> {
        let mut stream = BufReader::new(rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone())?, stream));
        let head = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let length = head.filter_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok()).last();
        let mut review: Value = serde_json::from_reader(stream.by_ref().take(length.unwrap_or(0)))?;
        let status = json!({"code": code, "message": "taints are frozen"});
        let allowed = !denying.load(Ordering::SeqCst);
        review["response"] = json!({"uid": review["request"]["uid"], "allowed": allowed, "status": status});
        let (body, head) =
            (review.to_string(), "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json");
        write!(stream.get_mut(), "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
        Ok(stream.get_mut().flush()?)
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(review(stream))));

    let hook = json!({
        "name": "frozen.example.com",
        "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(&cluster.authority().0.certificate)},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}],
        "objectSelector": {"matchLabels": {"frozen": node}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let (version, kind) = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
    let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": node}, "webhooks": [hook]});
    cluster.api().apply(&object).await.unwrap();
}

#[tokio::test]
async fn a_webhooks_refusal_is_named_and_holds_back_no_condition() {
    // The second code is also that of a lost race.
    for code in [403, 409] {
        let scene = Scene::new("webhook", &[]).await;
        let (cluster, name, denying) = (scene.node.cluster(), scene.node.name(), Arc::new(AtomicBool::new(true)));
        scene.node.set_label("frozen", Some(name)).await;
        webhook(cluster, name, code, denying.clone()).await;
        let (api, path) = (cluster.api(), format!("{}?dryRun=All", scene.node.path()));
        eventually("the webhook applies", async || api.patch(&path, Patch::Merge, &json!({})).await.err()).await;

        let agent = scene.start(CONFIG);
        scene.watcher.wait_for_status("nodegate/a", "False").await;
        agent.wait_for_log("taints are frozen").await;
        assert!(!scene.heartbeats("nodegate/a", 3).await.has_taint(TAINT));
        assert_eq!(agent.log().lines().filter(|line| line.contains("taints are frozen")).count(), 1);

        denying.store(false, Ordering::SeqCst);
        scene.watcher.wait_for("the taint is added", |node| node.has_taint(TAINT)).await;
        api.delete(&format!("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/{name}"))
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_webhook_that_is_down_and_is_passed_over_only_delays_a_taint() {
    let scene = Scene::new("silent", &[]).await;
    let (api, name) = (scene.node.cluster().api(), scene.node.name());
    scene.node.set_label("silent", Some(name)).await;
    let never_answers = TcpListener::bind("127.0.0.1:0").unwrap();
    let hook = json!({
        "name": "silent.example.com",
        "clientConfig": {"url": format!("https://{}", never_answers.local_addr().unwrap())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}],
        "objectSelector": {"matchLabels": {"silent": name}},
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let (version, kind) = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
    let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "webhooks": [hook]});
    api.apply(&object).await.unwrap();
    never_answers.set_nonblocking(true).unwrap();
    let path = format!("{}?dryRun=All&timeout=1s", scene.node.path());
    eventually("the server calls the webhook", async || {
        let _ = api.patch(&path, Patch::Merge, &json!({})).await;
        never_answers.accept().ok()
    })
    .await;

    let agent = scene.start(CONFIG);
    agent.wait_for_log("no answer in 8s").await;
    scene.watcher.wait_for("the taint is added", |node| node.has_taint(TAINT)).await;
    api.delete(&format!("/apis/{version}/validatingwebhookconfigurations/{name}")).await.unwrap();
}
