//! What a group of nodes with a controller has been through: the run's counts, and the details of the present round.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use nodegate_rig::Snapshot;
use nodegate_rig::measure::percentile;

use super::annotation::name;
use super::timeline::timeline;

#[derive(Default)]
pub struct Journal {
    /// By their names in the report.
    pub counts: BTreeMap<&'static str, usize>,
    /// For each round, the time from the end of its faults until all was correct and stayed so.
    pub recoveries: Vec<Duration>,
    /// The Nodes' versions in this round.
    pub versions: Vec<Snapshot>,
    /// What was done in this round.
    log: Vec<(Instant, String)>,
}

impl Journal {
    pub fn record(&mut self, what: impl Into<String>) {
        self.log.push((Instant::now(), what.into()));
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
        self.record(what);
    }

    /// The next round's history begins with each Node's `newest` version.
    pub fn end_round<'a>(&mut self, recovery: Duration, newest: impl Iterator<Item = &'a Snapshot>) {
        self.recoveries.push(recovery);
        self.log.clear();
        self.versions = newest.cloned().collect();
    }

    pub fn print_counts(&self) {
        self.counts.iter().for_each(|(name, count)| println!("{count:>7}  {name}"));
    }

    pub fn print_rounds(&self) {
        println!("{:>7}  rounds\n", self.recoveries.len());
        let [median, longest] = [0.5, 1.0].map(|share| percentile(&self.recoveries, share));
        println!("From a round's last fault until all is right: median {median:.1?}, longest {longest:.1?}");
    }

    /// The round in order: what was done, the lines about `writes`, and each version of a Node that has a new `summary`.
    pub fn history(&self, writes: Vec<(Instant, String)>, summary: impl Fn(&Snapshot) -> String) -> String {
        let times = self.versions.iter().map(|node| node.at).chain(self.log.iter().map(|(at, _)| *at));
        let Some(start) = times.min() else { return String::new() };
        let (mut lines, mut shown) = (self.log.clone(), HashMap::new());
        lines.extend(writes.into_iter().filter(|(at, _)| *at > start));
        for node in &self.versions {
            let summary = summary(node);
            if shown.insert(node.uid(), summary.clone()).as_ref() != Some(&summary) {
                lines.push((node.at, format!("  v{} {} {summary}", node.version(), name(node))));
            }
        }
        timeline(start, lines)
    }
}
