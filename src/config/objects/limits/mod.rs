//! Holds a NodeGate's probes and gates to the lists of `[objects]`, so that writing one isn't root on every node.
//!
//! What shows in the object's text is refused here. Where a link or a name leads shows only on the host, so each check
//! also takes the lists with it.

mod checks;
mod lists;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

pub use lists::{CommandLine, Entry, KeyPrefix, Lists, Network, PathPrefix};
use nodegate_core::model::selector::Selector;
use nodegate_core::model::{Effect, FleetPolicy, GateSpec, Polarity};
use nodegate_probes::internal::NOT_ALLOWED;
use nodegate_probes::{Check, Context, Kind, Outcome, Reason, Timing, text};
use toml::de::DeTable;

use super::spelling::camel_case;
use crate::internal::config::model::{Config, ProbeConfig, Source};

/// A probe's `interval` is at least its kind's default divided by this.
const MAX_SPEED_UP: u32 = 10;

/// Sees each check while an object is read, and then changes the result to what may run.
pub struct Guard<'l> {
    lists: &'l Lists,
    /// By kind.
    shipped: HashMap<&'static str, Vec<checks::Shipped>>,
    /// By the probe's name.
    checks: HashMap<String, Result<Check, Vec<Refused>>>,
}

/// Each line starts with its path in the object.
#[derive(Debug)]
pub struct Refusals {
    pub not_allowed: Vec<String>,
    /// Those of the lines that are about a gate, each with that gate's selector.
    pub refused_gates: Vec<(Selector, String)>,
    /// The entries that the lists lack. No entry helps with a command, or with a key that only files may set.
    pub needed: Lists,
}

struct Refused {
    /// As a file has it.
    key: String,
    why: String,
    entry: Option<Entry>,
}

impl<'l> Guard<'l> {
    pub fn new(lists: &'l Lists) -> Self {
        Self { lists, shipped: HashMap::new(), checks: HashMap::new() }
    }

    /// `keys` are the kind's own, with those of a preset filled in.
    pub fn inspect(&mut self, probe: &str, check: &Check, keys: &DeTable) {
        let is_shipped = self.as_shipped(check).is_some();
        let allowed = if is_shipped { Ok(check.clone()) } else { checks::confine(check, keys, self.lists) };
        self.checks.insert(probe.into(), allowed);
    }

    fn as_shipped(&mut self, check: &Check) -> Option<&checks::Shipped> {
        let kind = check.kind().name;
        self.shipped.entry(kind).or_insert_with(|| checks::shipped(kind)).iter().find(|shipped| shipped.check == *check)
    }

    /// A refused probe gets a check that only says so, and a refused gate is left out.
    pub fn finish(mut self, config: &mut Config) -> Refusals {
        let mut refusals = Refusals { not_allowed: Vec::new(), refused_gates: Vec::new(), needed: Lists::empty() };
        let mut replaced = Vec::new();
        for probe in &mut config.probes {
            let refused = self.limit_probe(probe);
            let lines = refusals.add(&format!("probes.{}", probe.name.replace('[', ".of[")), refused);
            let Some(first) = lines.into_iter().next() else { continue };
            replaced.extend((!probe.members().is_empty()).then(|| format!("{}[", probe.name)));
            replace_by_refusal(probe, first);
        }
        config.probes.retain(|probe| !replaced.iter().any(|parent| probe.name.starts_with(parent)));
        config.gates.retain(|gate| {
            let lines = refusals.add(&format!("gates.{}", gate.name), self.judge_gate(gate));
            refusals.refused_gates.extend(lines.iter().map(|line| (gate.node_selector.clone(), line.clone())));
            lines.is_empty()
        });
        refusals
    }

    fn limit_probe(&mut self, probe: &mut ProbeConfig) -> Vec<Refused> {
        // Every field is named, so that a new one must be judged here before this compiles.
        let ProbeConfig {
            name,
            source,
            condition,
            interval,
            retry,
            polarity,
            inline: _,
            after: _,
            timeout: _,
            pass_after: _,
            fail_after: _,
            node_selector: _,
            renamed_reasons: _,
        } = probe;
        let (mut refused, mut has_presets_condition) = (Vec::new(), false);
        if let Source::Check(check) = source {
            let unseen = || Err(vec![Refused::new("kind", "it wasn't held to [objects], which is a bug in nodegate")]);
            match self.checks.remove(name).unwrap_or_else(unseen) {
                Ok(allowed) => *check = allowed,
                Err(keys) => refused = keys,
            }
            has_presets_condition =
                *polarity == Polarity::Ready && self.as_shipped(check).is_some_and(|it| it.condition == *condition);
            let usual = check.kind().timing;
            *interval = (usual.interval / MAX_SPEED_UP).max(*interval);
            *retry = usual.retry.max(*retry).min(*interval);
        }
        if let Some(unlisted) = self.judge_condition(condition.as_deref().filter(|_| !has_presets_condition)) {
            refused.push(unlisted);
            *condition = None;
        }
        refused
    }

    fn judge_gate(&self, gate: &GateSpec) -> Vec<Refused> {
        let GateSpec {
            taint,
            fault_taint,
            condition,
            fleet: FleetPolicy { repair_after, repair: _, max_closed: _, pool_label: _, on_silence: _ },
            name: _,
            require: _,
            mode: _,
            policy: _,
            node_selector: _,
            dry_run: _,
            timeout: _,
            on_timeout: _,
            shared: _,
            contact: _,
        } = gate;
        let disrupts = |key, what: &str| {
            let why = || format!("{what}, which needs `allow_disruption = true` in [objects]");
            (!self.lists.allow_disruption)
                .then(|| Refused { entry: Some(Entry::Disruption), ..Refused::new(key, why()) })
        };
        let mut refused = Vec::from_iter(self.judge_condition(condition.as_deref()));
        for (key, taint) in [("taint", Some(taint)), ("fault_taint", fault_taint.as_ref())] {
            let Some(taint) = taint else { continue };
            if !self.lists.taints.iter().any(|prefix| prefix.matches(&taint.key)) {
                let entry = Entry::Taint(KeyPrefix(taint.key.clone()));
                refused.push(Refused::unlisted(key, &taint.key, "taints", Some(entry)));
            }
            if taint.effect == Effect::NoExecute {
                refused.extend(disrupts(key, "NoExecute evicts pods"));
            }
        }
        refused.extend(repair_after.and_then(|_| disrupts("repair_after", "a repair replaces the node")));
        refused
    }

    fn judge_condition(&self, condition: Option<&str>) -> Option<Refused> {
        let condition = condition.filter(|it| !self.lists.conditions.iter().any(|prefix| prefix.matches(it)))?;
        let entry = Entry::Condition(KeyPrefix(condition.into()));
        Some(Refused::unlisted("condition", condition, "conditions", Some(entry)))
    }
}

impl Refusals {
    /// Returns the new lines.
    fn add(&mut self, path: &str, refused: Vec<Refused>) -> Vec<String> {
        let line = |Refused { key, why, entry }| {
            if let Some(entry) = entry {
                self.needed.add(entry);
            }
            text::message(&format!("spec.{path}.{}: {why}", camel_case(&key)))
        };
        let lines: Vec<_> = refused.into_iter().map(line).collect();
        self.not_allowed.extend_from_slice(&lines);
        lines
    }
}

impl Refused {
    fn new(key: &str, why: impl Into<String>) -> Self {
        Self { key: key.into(), why: why.into(), entry: None }
    }

    fn unlisted(key: &str, thing: impl Display, list: &str, entry: Option<Entry>) -> Self {
        Self { entry, ..Self::new(key, format!("{thing} is outside `{list}` in [objects]: list it there")) }
    }
}

/// Nothing delays its answer, and it has no `once`, so that it uses up no attempt of a burn-in.
fn replace_by_refusal(probe: &mut ProbeConfig, message: String) {
    *probe = ProbeConfig {
        inline: probe.inline,
        condition: probe.condition.take(),
        polarity: probe.polarity,
        node_selector: probe.node_selector.clone(),
        ..ProbeConfig::new(&probe.name, Source::Check(Check::new(NotAllowed { message })))
    };
}

/// Stands in for a refused check. No configuration can name it.
#[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
struct NotAllowed {
    message: String,
}

impl Kind for NotAllowed {
    const NAME: &'static str = "not-allowed";
    const REASONS: &'static [Reason] = &[NOT_ALLOWED];
    const TIMING: Timing =
        Timing { interval: Duration::from_secs(60), retry: Duration::from_secs(60), ..Timing::USUAL };

    fn subject(&self) -> String {
        "a probe that [objects] doesn't allow".into()
    }

    async fn check(&self, _: &Context) -> Outcome {
        NOT_ALLOWED.because(&self.message)
    }
}
