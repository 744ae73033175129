use nodegate_rig::FakeHost;

use crate::support::{Ran, run};

/// Also checks that `validate` accepts what is printed, with no warning.
fn init(host: &FakeHost) -> Ran {
    let ran = run(&["init", "--host-root", host.root().to_str().unwrap()]);
    assert_eq!(ran.code, 0, "{ran:?}");
    host.write("/config.toml", &ran.stdout);
    let validated = run(&["validate", "--config", host.path("/config.toml").to_str().unwrap()]);
    assert_eq!((validated.code, validated.stderr.as_str()), (0, ""), "{}", ran.stdout);
    ran
}

#[test]
fn a_node_with_everything() {
    let host = FakeHost::new();
    host.install_cni("cilium-cni");
    host.write("/proc/812/cmdline", "/usr/bin/kubelet\0--cloud-provider\0external\0");
    for driver in ["csi.hetzner.cloud", "nfs.csi.k8s.io", "nfs.example.com", "gpu.nvidia.com"] {
        host.write(&format!("/var/lib/kubelet/plugins_registry/{driver}-reg.sock"), "");
    }
    host.write("/var/lib/kubelet/plugins/gpu.nvidia.com/dra.sock", "");
    host.write("/sys/bus/pci/devices/0000:3b:00.0/vendor", "0x10de\n");
    host.write("/sys/bus/pci/devices/0000:3b:00.0/class", "0x030200\n");
    let ran = init(&host);
    assert_eq!(ran.stderr, "");
    insta::assert_snapshot!(ran.stdout);
}

#[test]
fn what_it_prints_for_unusual_folders_passes_on_that_host() {
    let host = FakeHost::new();
    let list = r#"{"name": "cbr0", "cniVersion": "1.0.0", "plugins": [{"type": "flannel"}]}"#;
    host.write("/var/lib/rancher/k3s/agent/etc/cni/net.d/10-flannel.conflist", list);
    host.write_executable("/var/lib/rancher/k3s/data/cni/flannel", "");
    host.write("/etc/default/kubelet", "# KUBELET_EXTRA_ARGS=--cloud-provider=external\n");
    init(&host);
    let (config, root) = (host.path("/config.toml"), host.root().to_str().unwrap());
    let nowhere = host.path("/no-kubeconfig");
    let ran = run(&[
        "check",
        "--config",
        config.to_str().unwrap(),
        "--host-root",
        root,
        "--kubeconfig",
        nowhere.to_str().unwrap(),
    ]);
    assert_eq!(ran.code, 0, "{ran:?}");
}

#[test]
fn each_network_gets_its_preset_and_a_plain_bridge_none() {
    for (plugin, line) in [
        ("calico", "preset = \"calico\""),
        ("aws-cni", "preset = \"aws-vpc-cni\""),
        ("multus-shim", "preset = \"multus\""),
        ("bridge", "plugin = \"bridge\""),
    ] {
        let host = FakeHost::new();
        host.install_cni(plugin);
        host.write("/var/lib/kubelet/kubeadm-flags.env", "KUBELET_KUBEADM_ARGS=\"--cloud-provider=external\"\n");
        let text = init(&host).stdout;
        assert!(text.contains(line) && text.contains("require = [\"cloud\", \"cni\"]"), "{text}");
    }
}

#[test]
fn an_empty_host_draws_a_warning() {
    assert!(init(&FakeHost::new()).stderr.contains("doesn't look like a working node"));
}

#[test]
fn odd_names_on_the_host_stay_out_of_the_syntax() {
    let host = FakeHost::new();
    host.write("/etc/cni/net.d/1\n[gate.x]\u{1b}.conf", r#"{"name": "n", "type": "a\"\n[gate.y]\u001b"}"#);
    host.write("/var/lib/kubelet/plugins_registry/a\"\n-reg.sock", "");
    let ran = init(&host);
    assert!(!(ran.stdout.clone() + &ran.stderr).contains('\u{1b}'), "{ran:?}");
    assert_eq!(nodegate::config::parse_str(&ran.stdout).unwrap().config.gates.len(), 1);
}
