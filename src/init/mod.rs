//! A first configuration, from what a working node has.

mod survey;

use std::collections::BTreeSet;

use nodegate_probes::presets::{PRESETS, Preset};
use nodegate_probes::text;
pub use survey::Survey;
use survey::{Cni, Csi, USUAL_BIN_DIR, USUAL_CONF_DIR, USUAL_KUBELET_DIR};
use toml::Value;

const HEAD: &str = "\
# Written by `nodegate init`. Try it with `nodegate check`, then `nodegate validate --cluster`.

[agent]
# A dry run moves no taint. When `nodegate nodes` shows the verdicts that you expect, have the kubelets
# register with the taints of `nodegate export kubelet-taints`, and change this to \"enforce\".
taints = \"dry-run\"
";

pub fn configuration(survey: &Survey) -> String {
    let mut file = File { text: HEAD.into(), names: BTreeSet::new() };
    let mut required = Vec::new();
    match &survey.cloud_controller {
        Some(evidence) => {
            let comment = format!("The kubelet has --cloud-provider=external ({evidence}).");
            required.push(file.probe("cloud", &[&comment], &[("kind", "cloud-provider".into())]));
        }
        None => file.comment(&["No cloud controller: no kubelet with --cloud-provider=external was found."]),
    }
    required.push(file.cni(survey.cni.as_ref()));
    for driver in &survey.csi {
        required.push(file.csi(driver, survey.csi.len() > 1));
    }
    if survey.csi.is_empty() {
        file.comment(&["No CSI driver: none is registered with the kubelet."]);
    }
    file.table(
        "gate.node",
        &["Whatever these probes wait for must tolerate this taint, or it can never start."],
        &[
            ("taint", "readiness.k8s.io/not-ready:NoSchedule".into()),
            ("require", required.into()),
            ("timeout", "10m".into()),
        ],
    );
    match survey.gpus {
        0 => file.comment(&["No NVIDIA GPU is on the PCI bus."]),
        count => file.gpus(count),
    }
    file.text
}

struct File {
    text: String,
    /// Of the probes so far.
    names: BTreeSet<String>,
}

impl File {
    fn comment(&mut self, lines: &[&str]) {
        self.text.push('\n');
        self.text.extend(lines.iter().map(|line| format!("# {}\n", text::message(line))));
    }

    fn table(&mut self, name: &str, comments: &[&str], keys: &[(&str, Value)]) {
        self.comment(comments);
        self.text += &format!("[{name}]\n");
        self.text.extend(keys.iter().map(|(key, value)| format!("{key} = {value}\n")));
    }

    /// Returns the name that it got, which is `wanted` unless that is taken.
    fn probe(&mut self, wanted: &str, comments: &[&str], keys: &[(&str, Value)]) -> String {
        let mut names = [wanted.to_owned()].into_iter().chain((2..).map(|number| format!("{wanted}-{number}")));
        let name = names.find(|name| self.names.insert(name.clone())).unwrap_or_default();
        self.table(&format!("probe.{name}"), comments, keys);
        name
    }

    fn cni(&mut self, found: Option<&Cni>) -> String {
        let Some(cni) = found else {
            let comments = [
                "No network configuration was found, so this waits for any in /etc/cni/net.d.",
                "A preset checks the network's daemon too: see `nodegate presets`.",
            ];
            return self.probe("cni", &comments, &[("kind", "cni".into())]);
        };
        let seen = format!("{} uses {}.", cni.network.file.display(), cni.network.programs().join(", "));
        let is_usual = cni.conf_dir == USUAL_CONF_DIR && cni.bin_dirs == [USUAL_BIN_DIR];
        let mut plugins = cni.network.plugins.iter().map(|plugin| plugin.program.as_str());
        // Many networks use the plain bridge, so only the file's name shows that it is kube-router's.
        let is_telling =
            |plugin: &&str| *plugin != "bridge" || cni.network.file.to_string_lossy().contains("kuberouter");
        if let Some(preset) =
            plugins.clone().filter(is_telling).find_map(|it| preset_with("plugin", it)).filter(|_| is_usual)
        {
            return self.probe("cni", &[&seen, preset.summary], &[("preset", preset.name.into())]);
        }
        let mut keys = vec![("kind", "cni".into())];
        keys.extend(plugins.next().map(|plugin| ("plugin", plugin.into())));
        if !is_usual {
            keys.extend([("conf_dir", cni.conf_dir.into()), ("bin_dirs", cni.bin_dirs.clone().into())]);
        }
        self.probe(
            "cni",
            &[&seen, "Files outlive a reboot: if the network's daemon has a Unix socket, set `socket`."],
            &keys,
        )
    }

    fn csi(&mut self, Csi { driver, kubelet_dir }: &Csi, is_one_of_many: bool) -> String {
        let preset = preset_with("driver", driver).filter(|_| *kubelet_dir == USUAL_KUBELET_DIR);
        let mut keys: Vec<(_, Value)> = match preset {
            Some(preset) => vec![("preset", preset.name.into())],
            None => vec![("kind", "csi".into()), ("driver", driver.as_str().into())],
        };
        keys.extend((*kubelet_dir != USUAL_KUBELET_DIR).then(|| ("kubelet_dir", (*kubelet_dir).into())));
        keys.push(("after", vec!["cni"].into()));
        let words = driver.split(['.', '-', '_']).filter(|word| !["", "csi", "driver"].contains(word));
        let own: String = words.take(1).flat_map(str::chars).take(20).collect();
        let name = if is_one_of_many && !own.is_empty() { format!("csi-{own}") } else { "csi".into() };
        let seen = format!("{driver} is registered with the kubelet. If some nodes don't run it, set `node_selector`.");
        self.probe(&name, &[&seen], &keys)
    }

    fn gpus(&mut self, count: usize) {
        let seen = format!("The PCI bus has {}.", crate::words::count(count, "NVIDIA GPU"));
        let advice = "If other nodes have none, give this probe and its gate a `node_selector`, by a label that";
        let name =
            self.probe("gpu", &[&seen, advice, "GPU nodes have when they register."], &[("kind", "nvidia".into())]);
        self.table(
            "gate.gpu",
            &["The driver's and the device plugin's pods must tolerate this taint."],
            &[
                ("taint", "readiness.k8s.io/gpu:NoSchedule".into()),
                ("require", vec![name].into()),
                ("timeout", "20m".into()),
            ],
        );
    }
}

/// The preset that sets `key` to `value`, itself or in one of its inline probes.
fn preset_with(key: &str, value: &str) -> Option<&'static Preset> {
    fn sets(table: &toml::Table, key: &str, value: &str) -> bool {
        let mut members = table.get("of").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_table);
        table.get(key).and_then(Value::as_str) == Some(value) || members.any(|member| sets(member, key, value))
    }
    PRESETS.iter().find(|preset| preset.toml.parse().is_ok_and(|table| sets(&table, key, value)))
}
