//! Draws up an object's status.

use alloc::collections::BTreeMap;
use core::time::Duration;

use super::accept::Rejection;
use super::messages::NodeGate;
use super::status::{NodeCounts, ObjectCondition, ObjectStatus, Phase};
use super::status_writer::COUNTS_DELAY;
use super::tally::MAX_SAMPLES;
use crate::fleet::{FleetEngine, Participant};
use crate::model::{ConditionStatus, Moment, text};
use crate::prelude::*;
use crate::state::{Candidate, Halt, PublishedObject, Sample, SampleState, TrialResult};

/// Enough for a dozen mistakes. The API server's convention allows eight times that.
const MAX_MESSAGE_BYTES: usize = 4096;

/// What the nodes show of one object.
#[derive(Clone, Debug, Default)]
pub struct Census {
    pub counts: NodeCounts,
    samples: Vec<Sample>,
}

impl Census {
    /// `revision` is the one in the object's `spec`.
    pub fn take(fleet: &FleetEngine, name: &str, revision: &str, participants: &[Participant<'_>]) -> Self {
        let mut nodes = BTreeMap::new();
        let mut counts = NodeCounts::default();
        for member in fleet.members(name) {
            counts.updated += usize::from(member.revision == Some(revision));
            nodes.insert(member.name, member.problem);
        }
        for Participant { name, answer, .. } in participants {
            let is_affected = |result| !matches!(result, TrialResult::Unaffected | TrialResult::Offered);
            let Some(answer) = answer.as_ref().filter(|answer| !answer.is_live && is_affected(answer.result)) else {
                continue;
            };
            let problem = nodes.entry(name).or_default();
            *problem = problem.take().or(answer.cause.clone().map(|cause| (SampleState::WouldClose, cause)));
        }
        let count = |state| nodes.values().flatten().filter(|(other, _)| *other == state).count();
        (counts.selected, counts.would_close) = (nodes.len(), count(SampleState::WouldClose));
        (counts.closed, counts.held) = (count(SampleState::Closed), count(SampleState::Held));
        counts.open = counts.selected - counts.closed - counts.held;

        let mut problems: Vec<_> = nodes.iter().filter_map(|(node, problem)| Some((problem.as_ref()?, node))).collect();
        problems.sort_by_key(|((state, _), _)| *state);
        let samples =
            problems.into_iter().take(MAX_SAMPLES).map(|((state, reason), node)| Sample::new(node, *state, reason));
        Self { counts, samples: samples.collect() }
    }
}

/// Keeps each census for a while, since taking one looks at every Node.
#[derive(Debug, Default)]
pub struct Censuses(BTreeMap<String, (Duration, u64, Census)>);

impl Censuses {
    pub fn get(&mut self, name: &str, fleet: &FleetEngine, now: &mut Moment, take: impl FnOnce() -> Census) -> Census {
        let is_fresh =
            |(at, changes, _): &(Duration, u64, Census)| *changes == fleet.changes || !now.reached(*at + COUNTS_DELAY);
        let kept = self.0.remove(name).filter(is_fresh).unwrap_or_else(|| (now.monotonic, fleet.changes, take()));
        self.0.entry(name.into()).or_insert(kept).2.clone()
    }
}

pub struct Subject<'a> {
    pub object: &'a NodeGate,
    pub verdict: &'a Result<Vec<String>, Rejection>,
    pub published: Option<&'a PublishedObject>,
    /// Why what is published isn't yet about this generation.
    pub not_published: Option<&'a str>,
}

impl Subject<'_> {
    /// With no census, the counts stay as they are, but for one that was about another revision.
    pub fn status(&self, census: Option<Census>, now: &Moment) -> ObjectStatus {
        let (object, published) = (self.object, self.published);
        let current = published.filter(|_| self.not_published.is_none() && self.verdict.is_ok());
        let (candidate, halt) = (current.and_then(|it| it.candidate.as_ref()), current.and_then(|it| it.halt.as_ref()));
        let stable = published.and_then(|published| published.stable.as_ref());
        let keeps =
            stable.map_or("no revision is in force".into(), |stable| format!("revision {} stays in force", stable.id));
        let (phase, progress) = match (self.verdict, self.not_published, candidate, halt) {
            (Err(_), ..) => (Phase::Invalid, format!("this generation isn't accepted, and {keeps}")),
            (_, Some(why), ..) => (Phase::Pending, why.into()),
            (_, _, Some(candidate), _) => describe_stage(candidate),
            (_, _, _, Some(halt)) => (Phase::Halted, format!("{}; {keeps}. {RETRY_HELP}", describe_halt(halt))),
            _ => (Phase::RolledOut, format!("revision {} has rolled out", object.revision.id)),
        };

        let condition = |kind: &str, is_true: bool, reason: &str, message: &str| {
            let status = if is_true { ConditionStatus::True } else { ConditionStatus::False };
            let unchanged = object.status.conditions.iter().find(|it| it.kind == kind && it.status == status);
            ObjectCondition {
                kind: kind.into(),
                status,
                reason: reason.into(),
                message: text::one_line(&message.replace('\n', "; "), MAX_MESSAGE_BYTES),
                observed_generation: object.generation,
                last_transition_time: unchanged.map_or(now.timestamp(), |it| it.last_transition_time),
            }
        };
        let accepted = match self.verdict {
            Ok(warnings) => condition("Accepted", true, "Valid", &warnings.join("\n")),
            Err(Rejection { reason, message }) => condition("Accepted", false, reason, message),
        };
        let halted = match halt {
            Some(halt) => {
                condition("Halted", true, if halt.step == 0 { "FailedInShadow" } else { "FailedInStep" }, &progress)
            }
            None => condition("Halted", false, "NotHalted", ""),
        };
        let (is_done, reason) = (phase == Phase::RolledOut, format!("{phase:?}"));
        let ready =
            condition("Ready", is_done, &reason, if self.verdict.is_ok() { &progress } else { &accepted.message });

        let Census { counts: nodes, samples } = census.unwrap_or_else(|| {
            let old = &object.status;
            let updated = if old.revision == object.revision.id { old.nodes.updated } else { 0 };
            Census { counts: NodeCounts { updated, ..old.nodes }, samples: old.samples.clone() }
        });
        let failed = halt.map_or(&[][..], |halt| &halt.samples);
        let others = samples
            .into_iter()
            .filter(|it| it.state != SampleState::Failed && failed.iter().all(|other| other.node != it.node));
        let samples = failed.iter().cloned().chain(others).take(MAX_SAMPLES).collect();
        // While the publication is lost, the status is all that knows the stable revision.
        let stable = stable.or(object.status.stable.as_ref().filter(|_| self.not_published.is_some()));
        ObjectStatus {
            observed_generation: object.generation,
            phase,
            revision: object.revision.id.clone(),
            stable_revision: stable.map(|stable| stable.id.clone()),
            stable: stable.cloned(),
            step: candidate.filter(|it| it.stage.step > 0).map(step_of),
            conditions: vec![accepted, condition("RolledOut", is_done, &reason, &progress), halted, ready],
            nodes,
            samples,
        }
    }
}

const RETRY_HELP: &str = "Change the spec, or try again with a new value of the annotation nodegate/retry";

fn step_of(Candidate { stage, policy, .. }: &Candidate) -> String {
    let last = policy.last_step();
    format!("{}/{last}", if stage.everyone { last } else { stage.step.min(last) })
}

pub fn describe_stage(candidate: &Candidate) -> (Phase, String) {
    let Candidate { revision, policy, stage } = candidate;
    let (id, step, amount) = (&revision.id, step_of(candidate), policy.step(stage.step));
    match stage {
        _ if stage.step == 0 => (Phase::Shadow, format!("revision {id} runs in shadow, and moves no taint")),
        _ if stage.everyone => {
            (Phase::Stepping, format!("revision {id} is at step {step}, on all nodes but the newest"))
        }
        _ if stage.unproven => {
            let count = stage.new_nodes.len();
            let message = format!(
                "revision {id} is unproven, since no working node can run it: step {step} ({amount}) counts new nodes, and has {count}. Set rollout.steps to [100%] to go on without proof"
            );
            (Phase::Unproven, message)
        }
        _ => (Phase::Stepping, format!("revision {id} is at step {step} ({amount})")),
    }
}

pub fn describe_halt(Halt { revision, step, failed, of, tolerated, samples }: &Halt) -> String {
    let place = if *step == 0 { "in shadow".into() } else { format!("at step {step}") };
    let example = samples.first().map(|sample| format!(" (on {}, {})", sample.node, sample.reason)).unwrap_or_default();
    format!(
        "revision {revision} has halted {place}: it failed on {failed} of {of} nodes that were fine without it, with {tolerated} tolerated{example}"
    )
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::model::RolloutPolicy;
    use crate::state::Revision;

    #[test]
    fn without_a_census_a_new_revision_does_not_take_over_the_count_of_updated_nodes() {
        let before = NodeCounts { selected: 4, open: 4, updated: 4, ..NodeCounts::default() };
        for (revision, updated) in [("old", 4), ("new", 0)] {
            let object = NodeGate {
                name: "team".into(),
                uid: "1".into(),
                resource_version: "1".into(),
                generation: 2,
                created: Timestamp::UNIX_EPOCH,
                retry: String::new(),
                revision: Revision { id: revision.into(), ..Revision::default() },
                rollout: Ok(RolloutPolicy::default()),
                status: ObjectStatus { revision: "old".into(), nodes: before, ..ObjectStatus::default() },
            };
            let subject = Subject { object: &object, verdict: &Ok(Vec::new()), published: None, not_published: None };
            let status = subject.status(None, &Moment::new(Duration::ZERO, Timestamp::UNIX_EPOCH));
            assert_eq!(status.nodes, NodeCounts { updated, ..before });
        }
    }
}
