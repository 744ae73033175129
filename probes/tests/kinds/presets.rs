//! Each preset against a stand-in for its project's default installation, on that project's own paths and ports.

use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use nodegate_probes::presets;
use rustix::thread::UnshareFlags;
use tokio::net::TcpListener;
use toml::Table;
use tonic_health::ServingStatus;

use crate::support::{PATIENCE, TestHost};
use crate::web::Web;
use crate::{cni, csi, grpc, https};

/// Runs `test` on a thread whose network is an empty loopback, so that fixed ports are the test's own.
fn in_own_network(test: impl AsyncFnOnce(TestHost) + Send + 'static) {
    if !nodegate_skip::have_root() {
        return;
    }
    let thread = std::thread::spawn(|| {
        // SAFETY: the descriptor table stays shared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        let socket = std::os::unix::net::UnixDatagram::unbound().unwrap();
        // SAFETY: all zeroes are a valid `ifreq`.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        // SAFETY: this call takes a live `ifreq`.
        assert_eq!(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }, 0);
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test(new_host()));
    });
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

fn new_host() -> TestHost {
    let host = TestHost::new();
    std::fs::create_dir(host.path("/run")).unwrap();
    symlink("/run", host.path("/var/run")).unwrap();
    host
}

async fn passes(host: &TestHost, preset: &str) -> bool {
    holds(host, presets::find(preset).unwrap().toml.parse().unwrap()).await
}

async fn holds(host: &TestHost, mut keys: Table) -> bool {
    keys.remove("node_selector");
    let kind = keys.remove("kind").unwrap();
    let Some(members) = keys.get("of") else {
        return host.probe(kind.as_str().unwrap(), &keys.to_string()).attempt(PATIENCE).await.passes();
    };
    let mut results = Vec::new();
    for member in members.as_array().unwrap() {
        results.push(Box::pin(holds(host, member.as_table().unwrap().clone())).await);
    }
    if kind.as_str() == Some("all") { !results.contains(&false) } else { results.contains(&true) }
}

/// Leaves what outlives the network's daemon, which must not be enough.
async fn install(host: &TestHost, preset: &str, file: &str, config: &str, programs: &[&str]) {
    host.write(&format!("/etc/cni/net.d/{file}"), config);
    programs.iter().for_each(|program| cni::install(host, &format!("/opt/cni/bin/{program}")));
    assert!(!passes(host, preset).await, "{preset} passes on leftovers");
}

async fn listen(port: u16) -> TcpListener {
    TcpListener::bind(("127.0.0.1", port)).await.unwrap()
}

/// The preset asks `web` for `path`, and follows its status.
async fn follows(host: &TestHost, preset: &str, web: &Web, path: &str, good: u16) {
    web.answer(503, "");
    assert!(!passes(host, preset).await, "{preset}");
    web.answer(good, "");
    assert!(passes(host, preset).await, "{preset}");
    assert_eq!(web.requests()[0].uri, path);
}

#[tokio::test]
async fn cilium_reads_the_state_in_an_answer_that_is_always_200() {
    let host = new_host();
    let config = r#"{"name": "cilium", "plugins": [{"type": "cilium-cni"}]}"#;
    install(&host, "cilium", "05-cilium.conflist", config, &["cilium-cni"]).await;
    let agent = Web::on_socket(&host, "/run/cilium/cilium.sock");
    for (state, healthy) in [("Warning", false), ("Ok", true), ("Failure", false), ("Disabled", true)] {
        agent.answer(200, format!(r#"{{"cilium": {{"state": "{state}"}}}}"#));
        assert_eq!(passes(&host, "cilium").await, healthy, "{state}");
    }
    let request = &agent.requests()[0];
    assert_eq!(request.uri, "/v1/healthz");
    assert_eq!(request.headers["require-k8s-connectivity"], "false");
}

#[tokio::test]
async fn multus_and_ovn_need_their_sockets() {
    for (preset, plugin, socket) in [
        ("multus", "multus-shim", "/run/multus/multus.sock"),
        ("ovn-kubernetes", "ovn-k8s-cni-overlay", "/run/ovn-kubernetes/cni/ovn-cni-server.sock"),
    ] {
        let host = new_host();
        install(&host, preset, "00.conf", &format!(r#"{{"name": "n", "type": "{plugin}", "ipam": {{}}}}"#), &[plugin])
            .await;
        let _daemon = UnixListener::bind(host.path(socket)).unwrap();
        assert!(passes(&host, preset).await, "{preset}");
    }
}

#[test]
fn calico_needs_felix() {
    in_own_network(async |host| {
        let config = r#"{"name": "k8s-pod-network", "plugins": [{"type": "calico", "ipam": {"type": "calico-ipam"}}]}"#;
        host.write("/var/lib/calico/nodename", "a");
        install(&host, "calico", "10-calico.conflist", config, &["calico", "calico-ipam"]).await;
        follows(&host, "calico", &Web::on(listen(9099).await, None), "/readiness", 204).await;
    });
}

#[test]
fn flannel_needs_its_lease_and_its_daemon() {
    in_own_network(async |host| {
        let config = r#"{"name": "cbr0", "plugins": [{"type": "flannel"}, {"type": "portmap"}]}"#;
        host.write("/run/flannel/subnet.env", "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.1.1/24\n");
        install(&host, "flannel", "10-flannel.conflist", config, &["flannel", "portmap"]).await;
        let web = Web::on(listen(8081).await, None);
        for (status, body, ready) in
            [(503, "flanneld is not ready yet", false), (200, "ok", false), (200, "flanneld is ready", true)]
        {
            web.answer(status, body);
            assert_eq!(passes(&host, "flannel").await, ready, "{body}");
        }
        assert_eq!(web.requests()[0].uri, "/readyz");
        std::fs::remove_file(host.path("/run/flannel/subnet.env")).unwrap();
        assert!(!passes(&host, "flannel").await);
    });
}

#[test]
fn the_vpc_cni_is_found_where_either_version_listens() {
    for on_socket in [true, false] {
        in_own_network(async move |host| {
            let config = r#"{"name": "aws-cni", "plugins": [
                {"type": "aws-cni"}, {"type": "egress-cni", "ipam": {"type": "host-local"}}]}"#;
            install(&host, "aws-vpc-cni", "10-aws.conflist", config, &["aws-cni", "egress-cni"]).await;
            let health = match on_socket {
                true => grpc::serve_health_on_socket(&host, "/run/aws-node/ipamd.sock"),
                false => grpc::serve_health(listen(50051).await),
            };
            assert!(!passes(&host, "aws-vpc-cni").await);
            health.set_service_status("grpc.health.v1.aws-node", ServingStatus::Serving).await;
            assert!(passes(&host, "aws-vpc-cni").await);
        });
    }
}

#[test]
fn antrea_needs_its_agent_and_no_ipam_plugin() {
    in_own_network(async |host| {
        let config = r#"{"name": "antrea", "plugins": [{"type": "antrea", "ipam": {"type": "host-local"}}]}"#;
        let _cni_server = UnixListener::bind(host.path("/run/antrea/cni.sock")).unwrap();
        install(&host, "antrea", "10-antrea.conflist", config, &["antrea"]).await;
        follows(&host, "antrea", &Web::on(listen(10350).await, Some(https::untrusted())), "/livez", 200).await;
    });
}

#[test]
fn kube_router_needs_its_controllers() {
    in_own_network(async |host| {
        let config = r#"{"name": "mynet", "plugins": [{"type": "bridge", "ipam": {"type": "host-local"}}]}"#;
        install(&host, "kube-router", "10-kuberouter.conflist", config, &["bridge", "host-local"]).await;
        follows(&host, "kube-router", &Web::on(listen(20244).await, None), "/healthz", 200).await;
    });
}

#[test]
fn kubernetes_components_are_asked_on_their_own_ports() {
    in_own_network(async |host| {
        for (preset, port, path, tls) in [
            ("kubelet", 10248, "/healthz", None),
            ("kube-proxy", 10256, "/livez", None),
            ("kube-apiserver", 6443, "/readyz", Some(https::untrusted())),
        ] {
            assert!(!passes(&host, preset).await, "{preset}");
            follows(&host, preset, &Web::on(listen(port).await, tls), path, 200).await;
        }
    });
}

#[tokio::test]
async fn each_storage_driver_must_answer_and_have_the_limit_that_it_sets() {
    for (preset, driver, socket, sets_limit) in [
        ("hetzner-csi", "csi.hetzner.cloud", "socket", true),
        ("aws-ebs-csi", "ebs.csi.aws.com", "csi.sock", true),
        ("aws-efs-csi", "efs.csi.aws.com", "csi.sock", false),
        ("gce-pd-csi", "pd.csi.storage.gke.io", "csi.sock", true),
        ("azure-disk-csi", "disk.csi.azure.com", "csi.sock", true),
        ("longhorn", "driver.longhorn.io", "csi.sock", false),
    ] {
        let host = new_host();
        let _registrar = UnixListener::bind(host.path(&format!("/var/lib/kubelet/plugins_registry/{driver}-reg.sock")));
        csi::register(&host, "this", driver, Some(16));
        assert!(!passes(&host, preset).await, "{preset}");
        csi::serve_identity(&host, &format!("/var/lib/kubelet/plugins/{driver}/{socket}"), &[], 0);
        assert!(passes(&host, preset).await, "{preset}");
        csi::register(&host, "this", driver, None);
        assert_eq!(passes(&host, preset).await, !sets_limit, "{preset}");
    }
}
