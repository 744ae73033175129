//! Workloads that a gate waits for and keeps out.
//!
//! The configuration is not on the Node, so what a probe waits for is inferred from its reason and message.

use nodegate_probes::Kind as _;
use nodegate_probes::kinds::cloud_provider::CloudProvider;
use nodegate_probes::kinds::cni::Cni;
use nodegate_probes::selector::Selector;

use super::Case;
use crate::explain::agents::Gate;
use crate::explain::report::{Finding, Kind, Severity};
use crate::explain::workloads::Workload;
use crate::node::Taint;
use crate::state::Await;
use crate::{tolerations, words};

const MOST_WORKLOADS: usize = 3;

/// Folders that so many workloads mount that it says nothing about them.
const COMMON_FOLDERS: &[&str] =
    &["", "/dev", "/etc", "/opt", "/proc", "/run", "/sys", "/usr", "/var", "/var/lib", "/var/lib/kubelet", "/var/log"];

pub fn find(case: &Case<'_>) -> Vec<Finding> {
    let waiting = case.gates.iter().filter(|gate| !gate.record.awaits.is_empty());
    waiting.filter_map(|gate| of_gate(case, gate, gate.barrier()?)).collect()
}

fn of_gate(case: &Case<'_>, gate: &Gate<'_>, taint: &Taint) -> Option<Finding> {
    let runs_here = |workload: &Workload| {
        let mut pods = case.facts.pods.iter().flatten().filter(|pod| !pod.finished && !pod.terminating);
        workload.is_daemon() && pods.any(|pod| pod.owner == workload.owner && pod.namespace == workload.namespace)
    };
    let kept_out = case.facts.kept_out.iter();
    let kept_out: Vec<_> =
        kept_out.filter(|it| !tolerations::tolerate(&it.spec.tolerations, taint) && !runs_here(it)).collect();
    let link = |workload: &Workload| gate.record.awaits.iter().find_map(|awaited| link(case, awaited, workload));
    let linked = kept_out.iter().filter_map(|&workload| Some((workload, link(workload)?)));
    // A provider that is here and sick is a likelier cause than a second user of its folders, such as a chained
    // plugin. And with the node's pods unread, a DaemonSet may have one from before the taint.
    let is_sick_provider = |pod: &Workload| pod.spec.host_network && pod.trouble.is_some() && link(pod).is_some();
    let is_doubtful = case.facts.pods.as_ref().is_none_or(|pods| pods.iter().any(is_sick_provider));
    let (doubted, linked): (Vec<_>, Vec<_>) = linked.partition(|(workload, _)| is_doubtful && workload.is_daemon());

    let (mut finding, first) = if let Some((first, _)) = linked.first() {
        let summary = format!("{} is deadlocked on {}", gate.title(), name(first));
        let mut finding = Finding::new(Kind::Deadlock, Severity::Blocked, summary);
        for (workload, why) in linked.iter().take(MOST_WORKLOADS) {
            finding.saw("cause", why);
            finding.saw("", format!("{}: it doesn't tolerate {taint}", standing(workload)));
        }
        (finding, *first)
    } else {
        let mut suspects: Vec<_> = doubted.into_iter().map(|(workload, _)| workload).collect();
        suspects.extend(kept_out.into_iter().filter(|workload| workload.is_system() && link(workload).is_none()));
        let first = *suspects.first()?;
        let mut finding =
            Finding::new(Kind::Deadlock, Severity::Warning, format!("{} may be deadlocked", gate.title()));
        let names: Vec<_> = suspects.iter().map(|workload| name(workload)).collect();
        finding.saw("kept out", format!("{}, for want of a toleration of {taint}", words::some_of(&names)));
        finding.saw("", "that is as it should be, unless what the gate waits for needs one of them");
        (finding, first)
    };
    finding.saw("cure", tolerations::to_add(taint));
    let proviso = if linked.is_empty() { "if it does, " } else { "" };
    finding.then(
        format!("{proviso}add that toleration, here and in the workload's chart"),
        case.kubectl(&["edit", "-n", &first.namespace, &first.owner]),
    );
    Some(finding.since(gate.record.since))
}

/// `daemonset kube-system/cilium`.
fn name(workload: &Workload) -> String {
    let (kind, name) = workload.owner.split_once('/').unwrap_or_default();
    format!("{kind} {}/{name}", workload.namespace)
}

fn standing(workload: &Workload) -> &'static str {
    if workload.is_daemon() { "but that DaemonSet can't start a pod here" } else { "but its pod is Pending" }
}

/// Why the awaited thing seems to need this workload.
fn link(case: &Case<'_>, awaited: &Await, workload: &Workload) -> Option<String> {
    let condition = awaited.condition.as_ref().and_then(|kind| case.facts.node.condition(kind));
    let message = condition.map_or("", |condition| &condition.message);
    let what = match (&awaited.probe, &awaited.condition) {
        (Some(probe), _) => format!("probe {probe}"),
        (None, condition) => format!("condition {}", condition.as_ref()?),
    };
    let who = name(workload);
    let owner = workload.owner.split_once('/').map_or("", |(_, name)| name);
    let words = || message.split([' ', ',', ':', '(', ')', '`']).filter(|word| !word.is_empty());
    let is_reason_of = |reasons: &[nodegate_probes::Reason]| reasons.iter().any(|it| it.name == awaited.reason);

    if words().any(|word| word == format!("{}/{owner}", workload.namespace)) || is_selected(message, workload) {
        return Some(format!("{what} needs a pod of {who} on this node"));
    }
    let paths: Vec<_> = words().filter(|word| word.starts_with('/')).collect();
    if let Some(folder) = workload.spec.host_paths().find(|folder| paths.iter().any(|path| provides(folder, path))) {
        return Some(format!("{what} looks in {folder}, which {who} mounts"));
    }
    if is_reason_of(CloudProvider::REASONS) && owner.contains("cloud-controller") {
        return Some(format!("{what} needs the cloud controller, {who}"));
    }
    // Other kinds have `NotListening` too.
    let wants_network = is_reason_of(Cni::REASONS) && awaited.reason != "NotListening";
    let mounts_network = || workload.spec.host_paths().any(|folder| folder.contains("/cni/"));
    if wants_network && mounts_network() {
        return Some(format!("{what} needs the network plugin that {who} installs"));
    }
    let family = owner.split('-').next().filter(|word| word.len() > 3 && !["kube", "node"].contains(word))?;
    let kin = |pod: &Workload| pod.is_daemon() && pod.namespace == workload.namespace && pod.name.starts_with(family);
    let stalled = case.facts.pods.iter().flatten().find(|pod| pod.trouble.is_some() && kin(pod))?;
    // As Cilium's agent does without its operator.
    (!workload.is_daemon() && owner.ends_with("operator"))
        .then(|| format!("{} is not Ready on this node, and probably needs {who}", stalled.path()))
}

/// Reads the `pod` kind's words for a selector: ``pod with `app=x` in NAMESPACE``.
fn is_selected(message: &str, workload: &Workload) -> bool {
    let selector = message.split_once("pod with `").and_then(|(_, rest)| rest.split_once("` in "));
    selector.is_some_and(|(selector, rest)| {
        rest.split([':', ' ']).next() == Some(&workload.namespace)
            && selector.parse::<Selector>().is_ok_and(|selector| selector.matches(&workload.labels))
    })
}

/// Whether mounting `folder` suggests that a workload makes `path`.
fn provides(folder: &str, path: &str) -> bool {
    let plain = |path: &str| path.trim_end_matches('/').replacen("/var/run", "/run", 1);
    let (folder, path) = (plain(folder), plain(path));
    if let Some(driver) = path.split_once("/plugins_registry/").and_then(|(_, file)| file.strip_suffix("-reg.sock")) {
        // Every driver mounts the registry, but each has a folder of its own as well.
        return folder.rsplit('/').next() == Some(driver);
    }
    let is_common = COMMON_FOLDERS.contains(&folder.as_str()) || folder.ends_with("/plugins");
    !is_common && path.strip_prefix(&folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_telling_mount_links_a_workload_to_a_path() {
        let registration = "/var/lib/kubelet/plugins_registry/ebs.csi.aws.com-reg.sock";
        assert!(provides("/var/run/cilium", "/run/cilium/cilium.sock"));
        assert!(provides("/var/lib/kubelet/plugins/ebs.csi.aws.com/", registration));
        assert!(!provides("/var/lib/kubelet/plugins_registry", registration));
        for folder in ["/", "/var/run", "/run/cil"] {
            assert!(!provides(folder, "/run/cilium/cilium.sock"), "{folder}");
        }
    }
}
