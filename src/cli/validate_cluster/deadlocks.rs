//! Pods that a gate waits for and that its taint, or that of a gate waiting in turn, keeps off the node.

use std::collections::BTreeSet;

use nodegate_probes::kinds::pod::Pod;

use super::awaited::{Evidence, awaited, serves};
use super::{Finding, Grade, Subject};
use crate::cluster::{Error, Workload, insist};
use crate::config::{Config, GateConfig, ProbeConfig};
use crate::node::{Effect, Taint};
use crate::tolerations::{Toleration, to_add, tolerate};

/// A workload that one gate waits for.
struct Wait<'a> {
    gate: usize,
    probe: &'a ProbeConfig,
    workload: &'a Workload,
    /// Nothing else could open the gate.
    certain: bool,
}

pub async fn check(subject: &Subject<'_>) -> Result<Vec<Finding>, Error> {
    let config = subject.config;
    if config.gates.is_empty() {
        return Ok(Vec::new());
    }
    let workloads = match workloads(subject).await {
        Ok(workloads) => workloads,
        Err(error) => return Finding::skipped("tolerations", "DaemonSets and Deployments", error),
    };
    let mut findings = Vec::new();
    for probe in &config.probes {
        if let Some((check, pod)) = probe.check().and_then(|check| Some((check, check.keys::<Pod>()?)))
            && let Some(name) = &pod.daemonset
            && !workloads.iter().any(|workload| serves(workload, check).is_some())
        {
            let message =
                format!("probe {} waits for the DaemonSet {}/{name}, which doesn't exist", probe.name, pod.namespace);
            findings.push(Finding::new("tolerations", Grade::Warning, message));
        }
    }
    let waits = waits(config, &workloads);
    let all: Vec<_> = waits.iter().collect();
    let sure: Vec<_> = waits.iter().filter(|wait| wait.certain).collect();
    for wait in &waits {
        let blockers =
            config.gates.iter().enumerate().filter(|(_, gate)| keeps_off(&gate.taint, &wait.workload.tolerations));
        for (index, blocker) in blockers.filter(|(index, _)| leads_to(&config.gates, &all, *index, wait.gate)) {
            let gate = &config.gates[wait.gate];
            let certain = wait.certain && leads_to(&config.gates, &sure, index, wait.gate);
            // With `taints = "off"` the same gate is enforced by another controller, or soon by this agent.
            let grade = if certain { Grade::Failed } else { Grade::Warning };
            let waits_for = if wait.certain { "waits for" } else { "may wait for" };
            let whose = match gate.name == blocker.name {
                true => format!("its taint {}", blocker.taint),
                false => {
                    format!("the taint {} of gate {}, which waits for this one in turn", blocker.taint, blocker.name)
                }
            };
            let message = format!(
                "gate {} {waits_for} {} (probe {}), which doesn't tolerate {whose}: add the toleration {}",
                gate.name,
                wait.workload,
                wait.probe.name,
                to_add(&blocker.taint)
            );
            findings.push(Finding::new("tolerations", grade, message));
        }
    }
    if findings.is_empty() {
        let names: BTreeSet<_> = waits.iter().map(|wait| wait.workload.to_string()).collect();
        let message = match names.is_empty() {
            true => "found no DaemonSet or Deployment that a gate waits for".into(),
            false => format!("the gates' taints let in what they wait for: {}", Vec::from_iter(names).join(", ")),
        };
        findings.push(Finding::new("tolerations", Grade::Ok, message));
    }
    Ok(findings)
}

/// Every DaemonSet, and the Deployments where a cloud controller or a probe's pod may be. None that is for Windows.
async fn workloads(subject: &Subject<'_>) -> Result<Vec<Workload>, Error> {
    let pods = subject.config.probes.iter().filter_map(|probe| probe.check()?.keys::<Pod>());
    let selected = pods.filter(|pod| pod.selector.is_some()).map(|pod| pod.namespace.as_str());
    let mut all = insist(async || subject.api.daemon_sets().await).await?;
    for namespace in selected.chain(["kube-system"]).collect::<BTreeSet<_>>() {
        all.extend(insist(async || subject.api.deployments(namespace).await).await?);
    }
    all.retain(|workload| workload.node_selector.get("kubernetes.io/os").is_none_or(|os| os == "linux"));
    Ok(all)
}

fn waits<'a>(config: &'a Config, workloads: &'a [Workload]) -> Vec<Wait<'a>> {
    let mut waits = Vec::new();
    for (index, gate) in config.gates.iter().enumerate() {
        for (probe, essential) in awaited(config, gate) {
            let Some(check) = probe.check() else { continue };
            let serving: Vec<_> = workloads.iter().filter_map(|one| Some((one, serves(one, check)?))).collect();
            // Of several that fit, one that can land is enough.
            let all_kept_off = serving.iter().all(|(workload, _)| keeps_off(&gate.taint, &workload.tolerations));
            for (workload, evidence) in serving.iter().copied() {
                let certain = essential && evidence == Evidence::Named && (serving.len() == 1 || all_kept_off);
                waits.push(Wait { gate: index, probe, workload, certain });
            }
        }
    }
    waits
}

/// Whether gate `from` is gate `to`, or can't open before it does.
fn leads_to(gates: &[GateConfig], waits: &[&Wait], from: usize, to: usize) -> bool {
    let (mut reached, mut next) = (BTreeSet::from([from]), vec![from]);
    while let Some(gate) = next.pop() {
        for wait in waits.iter().filter(|wait| wait.gate == gate) {
            let blockers =
                gates.iter().enumerate().filter(|(_, gate)| keeps_off(&gate.taint, &wait.workload.tolerations));
            next.extend(blockers.map(|(index, _)| index).filter(|index| reached.insert(*index)));
        }
    }
    reached.contains(&to)
}

fn keeps_off(taint: &Taint, tolerations: &[Toleration]) -> bool {
    taint.effect != Effect::PreferNoSchedule && !tolerate(tolerations, taint)
}
