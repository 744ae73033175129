//! What a run prints: its figures, or the history of a failure.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Result, ensure};
use nodegate_rig::measure::{Usage, median, mib, percentile};

use super::model::state;
use super::subject::Subject;
use super::timeline::{log_tail, timeline};

/// Left out of a history, to keep its lines short.
const NOISE: [&str; 7] =
    ["readiness.k8s.io/", "nodegate/", "example.com/", "/api/v1/", "(Simulated)", "(FilePresent)", "(FileMissing)"];

pub fn figures(subjects: &[Subject], server_restarts: usize) {
    let mut faults = BTreeMap::from([("API server killed", server_restarts)]);
    for (name, count) in subjects.iter().flat_map(|subject| &subject.tally.faults) {
        *faults.entry(name).or_default() += count;
    }
    faults.iter().for_each(|(name, count)| println!("{count:>7}  {name}"));
    let sum = |each: fn(&Subject) -> usize| subjects.iter().map(each).sum::<usize>();
    println!("{:>7}  faults in all\n", faults.values().sum::<usize>());
    println!("{:>7}  changes of what a probe or requirement finds", sum(|subject| subject.tally.flips));
    println!("{:>7}  requests", sum(|subject| subject.access.proxy.requests().len()));
    let spoilt = sum(|subject| subject.access.proxy.requests().iter().filter(|seen| seen.fault.is_some()).count());
    println!("{spoilt:>7}  of them failed or held by the proxy");
    println!("{:>7}  versions of the Nodes", sum(|subject| subject.judge.versions));
    println!("{:>7}  of them written by the agents, and judged", sum(|subject| subject.judge.agent_writes));
    println!("{:>7}  rounds\n", sum(|subject| subject.tally.recoveries.len()));
    let recovery = |share| percentile(subjects.iter().flat_map(|subject| &subject.tally.recoveries), share);
    println!(
        "From a round's last fault to the truth on the Node: median {:.1?}, 90% {:.1?}, longest {:.1?}",
        recovery(0.5),
        recovery(0.9),
        recovery(1.0)
    );
}

/// Compares the usage in the second and last quarters of each surviving process's life. The first quarter is its
/// warm-up.
pub fn check_for_leaks(subjects: &[Subject]) -> Result<()> {
    for Subject { role, tally, .. } in subjects.iter().filter(|subject| subject.role.survives) {
        if tally.usage.len() < 20 {
            println!("{}: too few rounds to tell whether its memory is flat", role.name);
            continue;
        }
        let quarters = quarters(&tally.usage);
        println!("\n{}, median of each quarter of the run:", role.name);
        for usage in quarters {
            let (resident, anonymous) = (mib(usage.resident_kib), mib(usage.anonymous_kib));
            let Usage { descriptors, threads, .. } = usage;
            println!(
                "  {resident:.1} MiB resident, {anonymous:.2} anonymous, {descriptors} descriptors, {threads} threads"
            );
        }
        ensure!(is_flat(&quarters), "{} has grown", role.name);
    }
    Ok(())
}

fn quarters(samples: &[Usage]) -> [Usage; 4] {
    std::array::from_fn(|quarter| {
        let part = &samples[quarter * samples.len() / 4..(quarter + 1) * samples.len() / 4];
        let middle = |field: fn(&Usage) -> u64| median(part.iter().map(field));
        Usage {
            resident_kib: middle(|usage| usage.resident_kib),
            anonymous_kib: middle(|usage| usage.anonymous_kib),
            descriptors: middle(|usage| usage.descriptors),
            threads: middle(|usage| usage.threads),
            ..Usage::default()
        }
    })
}

/// The slack is for the optional probe, which comes and goes, and for pooled threads.
fn is_flat([_, early, _, late]: &[Usage; 4]) -> bool {
    late.anonymous_kib <= early.anonymous_kib + 512
        && late.descriptors <= early.descriptors + 2
        && late.threads <= early.threads + 2
}

/// The failed round: what was done, the agent's requests and the Node's versions, in order.
pub fn history(subject: &Subject) -> String {
    let round = subject.judge.round();
    let Some(start) = round.first().map(|node| node.at).or(subject.log.first().map(|(at, _)| *at)) else {
        return String::new();
    };
    let mut lines = subject.log.clone();
    for request in subject.access.proxy.requests().iter().filter(|request| request.at > start) {
        let fault = request.fault.map(|fault| format!(" {fault:?}")).unwrap_or_default();
        let watch = if request.is_watch() { " (watch)" } else { "" };
        let code = request.code.map_or("no answer".to_owned(), |code| code.to_string());
        lines.push((request.at, format!("    {} {}{watch}{fault}: {code}", request.method, request.path())));
    }
    for node in round {
        let (writer, state) =
            (if subject.truth.was_written_by_rival(node.version()) { "rival" } else { "agent" }, state(node));
        let boot = state["boot"].as_str().unwrap_or("none");
        lines.push((node.at, format!("  {writer} serial={} boot={boot:.8} {node:?}", state["serial"])));
    }
    let mut text = NOISE.iter().fold(timeline(start, lines), |text, noise| text.replace(noise, ""));
    for node in &round[round.len().saturating_sub(2)..] {
        let _ = writeln!(text, "\nv{}: {}\n{}", node.version(), state(node), node["status"]["conditions"]);
    }
    text + &log_tail("the agent", &subject.agent.log())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_is_told_from_a_warm_up() {
        let flat = |sample: fn(u64) -> Usage| is_flat(&quarters(&(0..100).map(sample).collect::<Vec<_>>()));
        assert!(flat(|round| Usage { anonymous_kib: 100 * round.min(20), threads: round % 3, ..Usage::default() }));
        assert!(!flat(|round| Usage { anonymous_kib: 20 * round, ..Usage::default() }));
        assert!(!flat(|round| Usage { descriptors: round / 10, ..Usage::default() }));
        assert!(!flat(|round| Usage { threads: round / 10, ..Usage::default() }));
    }
}
