//! The snippets that register a node with its taints.

use std::fs;
use std::process::Command;

use nodegate::config::{Files, Overrides};
use nodegate_package::source;
use nodegate_rig::program;
use serde_json::{Value, json};

use crate::support::{TAINT, documents, output};

fn example(name: &str) -> Value {
    documents(&fs::read_to_string(source(&format!("examples/registration/{name}.yaml"))).unwrap()).remove(0)
}

fn assert_kubeadm_takes(mut join: Value) {
    let arguments = &join["nodeRegistration"]["kubeletExtraArgs"];
    assert_eq!(*arguments, json!([{"name": "register-with-taints", "value": TAINT}]));
    // Or it would look for this machine's runtime and name.
    join["nodeRegistration"]["criSocket"] = "unix:///nowhere.sock".into();
    join["nodeRegistration"]["name"] = "worker".into();
    let discovery = tempfile::NamedTempFile::new().unwrap();
    if let Some(file) = join["discovery"].get_mut("file") {
        file["kubeConfigPath"] = discovery.path().to_str().into();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, join.to_string()).unwrap();
    output(Command::new(program("kubeadm").unwrap()).args(["config", "validate", "--config"]).arg(file.path()))
        .unwrap();
}

#[test]
fn kubeadm_takes_each_snippet() {
    assert_kubeadm_takes(example("kubeadm"));
    assert_kubeadm_takes(documents(example("cloud-init")["write_files"][1]["content"].as_str().unwrap()).remove(0));
    // Cluster API adds the rest.
    let mut join = example("kubeadm");
    join["nodeRegistration"] =
        example("cluster-api")["spec"]["template"]["spec"]["joinConfiguration"]["nodeRegistration"].take();
    assert_kubeadm_takes(join);
}

#[test]
fn their_taint_is_the_starter_configurations() {
    let starter = fs::read_to_string(source("packaging/config.toml")).unwrap();
    let drop_in = example("cloud-init")["write_files"][0]["content"].take();
    let files = Files::from_texts([("config.toml", &*starter), ("conf.d/50-network.toml", drop_in.as_str().unwrap())]);
    let loaded = files.parse(&Overrides::default()).unwrap();
    assert_eq!(loaded.warnings, [""; 0]);
    assert_eq!(loaded.config.gates.iter().map(|gate| gate.taint.to_string()).collect::<Vec<_>>(), [TAINT]);
}
