//! Credentials are found when they appear, and taken up again when they change.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use nodegate_rig::{AGENTS_GROUP, Agent, Authority, Cluster, Credentials, FaultProxy, Identity, unique_name};
use serde_json::{Value, json};

use crate::commands::{Ran, grant, rule};
use crate::support::Scene;

const CONFIG: &str = "probe.a = { kind = 'file', path = '/a' }";
const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const CA: &str = "/etc/kubernetes/pki/ca.crt";

/// An agent that is told only where the host is.
fn searching(scene: &Scene) -> Agent {
    scene.agent(CONFIG).without_flag("--kubeconfig").without_flag("--node-name")
}

fn write_kubelet_conf(scene: &Scene, cluster: &Cluster, user: Value) {
    let mut config = cluster.kubeconfig_json(&Identity::Token(String::new()));
    config["clusters"][0]["cluster"] = json!({"server": cluster.url(), "certificate-authority": CA});
    config["users"][0]["user"] = user;
    scene.host.write(CA, &cluster.authority().0.certificate);
    scene.host.write(KUBELET_CONF, config.to_string());
}

fn certificate_user() -> Value {
    json!({"client-certificate": CURRENT, "client-key": CURRENT})
}

/// As the kubelet does it: a new file, and an absolute link that is swapped.
fn rotate_certificate(scene: &Scene) -> Credentials {
    let user = format!("system:node:{}", scene.node.name());
    let issued = scene.node.cluster().authority().client(&user, &["system:nodes".into()]).unwrap();
    let file = format!("/var/lib/kubelet/pki/{}.pem", unique_name("kubelet-client"));
    scene.host.write(&file, format!("{}{}", issued.certificate, issued.key));
    let link = scene.host.path("/var/lib/kubelet/pki/new");
    std::os::unix::fs::symlink(&file, &link).unwrap();
    std::fs::rename(link, scene.host.path(CURRENT)).unwrap();
    issued
}

async fn reports(scene: &Scene, passing: bool) {
    if passing {
        scene.host.write("/a", "")
    } else {
        scene.host.remove("/a")
    }
    scene.watcher.wait_for_status("nodegate/a", if passing { "True" } else { "False" }).await;
}

/// The token of a new service account that may do what the agent needs.
async fn token(scene: &Scene) -> (String, String) {
    let (cluster, account) = (scene.node.cluster(), unique_name("agent"));
    let rules = json!([rule(&["nodes", "nodes/status", "events"], &["list", "watch", "patch", "create"])]);
    grant(cluster, &format!("system:serviceaccount:default:{account}"), rules).await;
    (cluster.token("default", &account, None).await, format!("/api/v1/namespaces/default/serviceaccounts/{account}"))
}

#[tokio::test]
async fn the_kubelets_are_found_when_they_appear_and_name_the_node() {
    let scene = Scene::new("late", &[]).await;
    let agent = searching(&scene).started();
    agent.wait_for_log("found no credentials").await;
    write_kubelet_conf(&scene, scene.node.cluster(), certificate_user());
    rotate_certificate(&scene);
    reports(&scene, true).await;
    assert_eq!(agent.log().matches("waiting for credentials").count(), 1);
    assert!(agent.log().contains("found credentials in"));
}

#[tokio::test]
async fn a_named_kubeconfig_is_waited_for_though_the_kubelets_is_there() {
    let scene = Scene::new("named", &[]).await;
    let (cluster, name) = (scene.node.cluster(), scene.node.name());
    write_kubelet_conf(&scene, cluster, certificate_user());
    rotate_certificate(&scene);
    let agent = searching(&scene).env("KUBECONFIG", scene.host.path("/named")).started();
    agent.wait_for_log("named: no such file").await;
    scene.host.write("/named", cluster.kubeconfig_json(&Identity::agent(name)).to_string());
    reports(&scene, true).await;
    assert!(cluster.requests(&format!("system:node:{name}")).is_empty());
}

/// An agent that has reported through a proxy, with the kubelet's first certificate.
async fn certified() -> (Scene, FaultProxy, Credentials, Agent) {
    let scene = Scene::new("certificate", &[]).await;
    let proxy = FaultProxy::start(scene.node.cluster());
    write_kubelet_conf(&scene, &proxy.cluster(), certificate_user());
    let first = rotate_certificate(&scene);
    let agent = searching(&scene).started();
    reports(&scene, true).await;
    (scene, proxy, first, agent)
}

#[tokio::test]
async fn a_rotated_certificate_is_taken_up_without_a_failed_write() {
    let (scene, proxy, first, agent) = certified().await;
    let second = rotate_certificate(&scene);
    proxy.revoke(&first.certificate);
    reports(&scene, false).await;
    assert!(proxy.requests().iter().any(|seen| seen.code == Some(401)));
    assert!(!agent.log().contains("rejects"));

    // This time the kubelet is late.
    proxy.revoke(&second.certificate);
    scene.host.write("/a", "");
    agent.wait_for_log("rejects the credentials in").await;
    rotate_certificate(&scene);
    reports(&scene, true).await;
}

#[tokio::test]
async fn a_rotated_certificate_is_taken_up_before_the_old_one_expires() {
    let (scene, proxy, first, agent) = certified().await;
    rotate_certificate(&scene);
    agent.wait_for_log("has a new certificate").await;
    proxy.revoke(&first.certificate);
    reports(&scene, false).await;
    assert!(proxy.requests().iter().all(|seen| seen.code != Some(401)));
}

#[tokio::test]
async fn an_identity_that_may_not_see_the_node_is_replaced_without_a_restart() {
    let scene = Scene::new("replaced", &[]).await;
    let write = |identity| scene.host.write("/named", scene.node.cluster().kubeconfig_json(&identity).to_string());
    write(Identity::user("nobody", &[]));
    let agent = scene.agent(CONFIG).kubeconfig(scene.host.path("/named")).started();
    agent.wait_for_log("can't watch Node").await;
    write(Identity::agent(scene.node.name()));
    reports(&scene, true).await;
}

#[tokio::test]
async fn a_rotated_token_is_taken_up_on_the_same_connection() {
    let scene = Scene::new("token", &[]).await;
    let proxy = FaultProxy::start(scene.node.cluster());
    let ((first, _), (second, _)) = (token(&scene).await, token(&scene).await);
    scene.host.write("/token", format!("{first}\n"));
    write_kubelet_conf(&scene, &proxy.cluster(), json!({"tokenFile": "/token"}));
    let _agent = scene.agent(CONFIG).without_flag("--kubeconfig").started();
    reports(&scene, true).await;

    scene.host.write("/token", format!("{second}\n"));
    let _expired = proxy.inject(nodegate_rig::Fault::Status(401), move |seen| seen.token() == Some(&first));
    reports(&scene, false).await;
    assert_eq!(proxy.connections(), 1);
}

#[tokio::test]
async fn a_rotated_authority_is_taken_up_and_an_unknown_one_is_not_trusted() {
    let scene = Scene::new("authority", &[]).await;
    let proxy = FaultProxy::start(scene.node.cluster());
    write_kubelet_conf(&scene, &proxy.cluster(), certificate_user());
    rotate_certificate(&scene);
    let agent = searching(&scene).started();
    reports(&scene, true).await;

    let authority = Authority::generate().unwrap();
    proxy.serve_as(&authority);
    proxy.reset();
    agent.wait_for_log("invalid peer certificate").await;
    assert!(proxy.requests().iter().all(|seen| seen.connection == 1));
    scene.host.write(CA, &authority.0.certificate);
    reports(&scene, false).await;
}

#[tokio::test]
async fn an_exec_plugin_runs_once_and_again_when_its_token_is_rejected() {
    let scene = Scene::new("plugin", &[]).await;
    let (host, cluster) = (&scene.host, scene.node.cluster());
    let issue = |token: &str| host.write("/answer", json!({"status": {"token": token}}).to_string());
    host.write_executable("/bin/plugin", "#!/bin/sh\necho \"$KUBERNETES_EXEC_INFO\" >>\"$1/runs\"\ncat \"$1/$FILE\"\n");
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "/bin/plugin",
        "args": [host.root()],
        "env": [{"name": "FILE", "value": "answer"}],
    });
    write_kubelet_conf(&scene, cluster, json!({"exec": exec}));
    let agent = scene.agent(CONFIG).without_flag("--kubeconfig");
    Ran::of(agent.command("validate").arg("--cluster")).expect(1, &["its exec plugin", "answer: No such file"]);

    let (first, account) = token(&scene).await;
    issue(&first);
    host.remove("/runs");
    let _agent = agent.started();
    reports(&scene, true).await;
    let runs = || std::fs::read_to_string(host.path("/runs")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&runs()).unwrap()["spec"]["interactive"], false);

    issue(&token(&scene).await.0);
    cluster.api().delete(&account).await.unwrap();
    let old = cluster.api_as(&Identity::Token(first));
    nodegate_rig::eventually("the token is void", async || old.get("/api").await.err().filter(|e| e.code == 401)).await;
    reports(&scene, false).await;
    assert_eq!(runs().lines().count(), 2);
}

/// Carries one CONNECT to the cluster, wherever it asks to go, and returns the request's head.
fn tunnel(listener: &TcpListener, cluster: &Cluster) -> String {
    let (mut client, _) = listener.accept().unwrap();
    let lines = BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n");
    let server = TcpStream::connect(cluster.address()).unwrap();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
        std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
    }
    head
}

#[tokio::test]
async fn a_proxy_is_used_unless_no_proxy_says_otherwise() {
    let scene = Scene::new("proxy", &[]).await;
    let cluster = scene.node.cluster().clone();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("http://user:secret@{}", listener.local_addr().unwrap());
    let mut config = cluster.kubeconfig_json(&Identity::user(scene.node.name(), &[AGENTS_GROUP]));
    scene.host.write("/direct", config.to_string());
    config["clusters"][0]["cluster"]["proxy-url"] = json!(proxy);
    scene.host.write("/proxied", config.to_string());
    let agent = |kubeconfig| scene.agent(CONFIG).kubeconfig(scene.host.path(kubeconfig));

    // Nothing answers at the proxy yet.
    for direct in [agent("/direct").env("HTTPS_PROXY", &proxy), agent("/proxied").env("NO_PROXY", "127.0.0.0/8")] {
        Ran::of(direct.command("validate").arg("--cluster")).expect(0, &[]);
    }
    let address = cluster.address();
    let head = std::thread::spawn(move || tunnel(&listener, &cluster));
    let _agent = agent("/proxied").started();
    reports(&scene, true).await;
    let head = head.join().unwrap();
    assert!(head.starts_with(&format!("CONNECT {address} ")) && head.contains("Basic dXNlcjpzZWNyZXQ="), "{head}");
}
