//! Which probes a gate waits for, and which workloads a probe does.

use std::collections::BTreeSet;
use std::path::Path;

use nodegate_probes::Check;
use nodegate_probes::kinds::cloud_provider::CloudProvider;
use nodegate_probes::kinds::cni::Cni;
use nodegate_probes::kinds::csi::Csi;
use nodegate_probes::kinds::pod::Pod;
use nodegate_probes::kinds::resource::Resource;

use crate::cluster::Workload;
use crate::config::{Config, GateConfig, Policy, ProbeConfig, Requirement, Source};

/// How a check is known to depend on a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The configuration names it.
    Named,
    /// It looks like what the check waits for, by its mounts, arguments or name.
    Likely,
}

/// Whether the check can pass only once the workload's pod runs.
pub fn serves(workload: &Workload, check: &Check) -> Option<Evidence> {
    if let Some(pod) = check.keys::<Pod>() {
        let named = pod.daemonset.as_ref().is_none_or(|name| workload.kind == "DaemonSet" && workload.name == *name)
            && pod.selector.as_ref().is_none_or(|selector| selector.matches(&workload.labels));
        return (named && workload.namespace == pod.namespace).then_some(Evidence::Named);
    }
    let mounts =
        |end: &Path| workload.kind == "DaemonSet" && workload.host_paths.iter().any(|p| Path::new(p).ends_with(end));
    let says = |word: &str| {
        workload.words.iter().chain(&workload.host_paths).chain([&workload.name]).any(|t| t.contains(word))
    };
    let likely = if let Some(csi) = check.keys::<Csi>() {
        mounts(Path::new("plugins_registry")) && says(&csi.driver)
    } else if let Some(cni) = check.keys::<Cni>() {
        mounts(&cni.conf_dir) && cni.plugin.as_ref().is_none_or(|name| says(name.trim_end_matches("-cni")))
    } else if let Some(resource) = check.keys::<Resource>() {
        let vendor = resource.name.split_once('/').and_then(|(domain, _)| domain.rsplit('.').nth(1));
        mounts(Path::new("device-plugins")) && vendor.is_some_and(says)
    } else {
        check.keys::<CloudProvider>().is_some() && (says("cloud-controller-manager") || says("cloud-node-manager"))
    };
    likely.then_some(Evidence::Likely)
}

/// The probes that a gate waits for, through `after`, `of` and their conditions too. With each comes whether the gate
/// can't open without it, which is not so below an `any` that has a choice.
pub fn awaited<'a>(config: &'a Config, gate: &'a GateConfig) -> Vec<(&'a ProbeConfig, bool)> {
    let required = gate.require.iter().filter_map(|requirement| match requirement {
        Requirement::Probe(name) => Some(name),
        Requirement::Condition(wanted) => {
            config.probes.iter().find(|probe| probe.condition.as_ref() == Some(&wanted.condition)).map(|p| &p.name)
        }
    });
    let needs_all = gate.policy == Policy::All || gate.require.len() == 1;
    let mut reached: BTreeSet<_> = required.map(|name| (name, needs_all)).collect();
    let mut found = Vec::new();
    // Each probe stands behind those that it names.
    for probe in config.probes.iter().rev() {
        let Some(essential) = [true, false].into_iter().find(|how| reached.contains(&(&probe.name, *how))) else {
            continue;
        };
        let has_choice = matches!(&probe.source, Source::Combined(Policy::Any, members) if members.len() > 1);
        reached.extend(probe.after.iter().map(|name| (name, essential)));
        reached.extend(probe.members().iter().map(|name| (name, essential && !has_choice)));
        found.push((probe, essential));
    }
    found.reverse();
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::parse_str;

    #[test]
    fn a_gate_waits_for_the_whole_chain() {
        let file = "kind = 'file', path = '/f'";
        let text = format!(
            "probe.a = {{ {file} }}\nprobe.b = {{ {file} }}\nprobe.c = {{ {file} }}\nprobe.other = {{ {file} }}\n\
             probe.d = {{ kind = 'any', of = ['b', 'c'], after = ['a'] }}\ngate.g.require = ['d']"
        );
        let config = parse_str(&text).unwrap().config;
        let found: Vec<_> = awaited(&config, &config.gates[0]).into_iter().map(|(p, e)| (p.name.as_str(), e)).collect();
        assert_eq!(found, [("a", true), ("b", false), ("c", false), ("d", true)]);
    }

    #[test]
    fn a_workload_is_recognised_by_its_mounts_and_words() {
        for (keys, host_path, word, serves) in [
            ("kind = 'csi'\ndriver = 'a.io'", "/var/lib/kubelet/plugins_registry/", "--path=/plugins/a.io/s", true),
            ("kind = 'csi'\ndriver = 'a.io'", "/var/lib/kubelet/plugins_registry/", "--path=/plugins/b.io/s", false),
            ("kind = 'csi'\ndriver = 'a.io'", "/var/log", "a.io", false),
            ("kind = 'cni'\nplugin = 'cilium-cni'", "/etc/cni/net.d", "cilium:1", true),
            ("kind = 'cni'\nplugin = 'cilium-cni'", "/etc/cni/net.d", "other:1", false),
            ("kind = 'resource'\nname = 'nvidia.com/gpu'", "/var/lib/kubelet/device-plugins", "nvidia/plugin", true),
            ("kind = 'cloud-provider'", "/none", "some-cloud-controller-manager:1", true),
            ("kind = 'file'\npath = '/f'", "/f", "/f", false),
        ] {
            let config = parse_str(&format!("[probe.p]\n{keys}")).unwrap().config;
            let (host_paths, words) = (vec![host_path.into()], vec![word.into()]);
            let workload = Workload { kind: "DaemonSet", host_paths, words, ..Workload::default() };
            assert_eq!(
                super::serves(&workload, config.probes[0].check().unwrap()),
                serves.then_some(Evidence::Likely),
                "{keys}"
            );
        }
    }
}
