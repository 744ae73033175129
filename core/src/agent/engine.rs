//! The engine's loop: take inputs, then decide.

use alloc::sync::Arc;
use core::time::Duration;

use super::annotation::{AnnotationTracker, Update};
use super::bring_up;
use super::clock::{Now, Process, ServerClock};
use super::evidence::{self, LocalEvidence};
use super::messages::{Action, Input};
use super::objects::{Objects, TrialInputs};
use super::probes::{Probes, StartInputs};
use super::rollout::Rollout;
use super::status::GateStats;
use crate::gate::{self, Contact, GateInputs, Gates, NodeView};
use crate::model::{About, Change, Channel, Moment, Node, Notice, Notices, OnExit, Spec, Taint, Write, text};
use crate::objects::Catalog;
use crate::prelude::*;
use crate::state;
use crate::write::{PlannedWrite, WriteInputs, Writer};

/// How long the first write waits for quick probes, so that one request has every result and no taint comes and goes.
const FIRST_RESULTS_TIMEOUT: Duration = Duration::from_millis(50);

/// Decides what the Node should look like, and which request brings it closer.
///
/// [`Engine::take`] only notes an input. [`Engine::decide`] then works everything out anew: which probes count, which
/// gates are open, and the next write.
#[derive(Debug)]
pub struct Engine {
    process: Process,
    release: Option<String>,
    pub(super) files: Arc<Spec>,
    pub(super) objects: Objects,
    /// The files, and the objects on top.
    pub(super) spec: Arc<Spec>,
    pub(super) config_error: Option<String>,
    pub(super) reload_failures: u64,
    clock: ServerClock,
    pub(super) contact: Contact,
    pub(super) node: Option<Arc<Node>>,
    /// The records of the last Node seen. They are kept while that Node is missing.
    pub(super) tracker: Option<AnnotationTracker>,
    pub(super) probes: Probes,
    pub(super) gates: Gates,
    pub(super) gate_stats: GateStats,
    pub(super) writer: Writer,
    notices: Notices,
    shutting_down: bool,
    exiting: bool,
    retracting: bool,
    pub(super) superseded: bool,
    pub(super) rollout: Rollout,
    wait_for_results_until: Duration,
    has_new_input: bool,
    deadline: Option<Duration>,
}

impl Engine {
    pub fn new(spec: Arc<Spec>, process: Process) -> Self {
        Self {
            probes: Probes::new(spec.clone()),
            writer: Writer::new(process.seed),
            process,
            release: None,
            files: spec.clone(),
            objects: Objects::default(),
            spec,
            config_error: None,
            reload_failures: 0,
            clock: ServerClock::default(),
            contact: Contact::default(),
            node: None,
            tracker: None,
            gates: Gates::default(),
            gate_stats: GateStats::default(),
            notices: Notices::default(),
            shutting_down: false,
            exiting: false,
            retracting: false,
            superseded: false,
            rollout: Rollout::default(),
            wait_for_results_until: Duration::ZERO,
            has_new_input: true,
            deadline: None,
        }
    }

    /// Names the installation that this process belongs to. It leaves the Node to a live namesake from another one.
    pub fn set_release(&mut self, release: Option<String>) {
        self.release = release;
    }

    /// Notes the NodeGates. They must be read again after a reload, since the files may clash with them or limit them.
    pub fn set_objects(&mut self, catalog: Arc<Catalog>) {
        self.objects.set_catalog(catalog);
        self.has_new_input = true;
    }

    /// The files' probes and gates with those of the objects, as of the last decision. A [`Run`](super::Run) is by its index here.
    pub fn spec(&self) -> &Arc<Spec> {
        &self.spec
    }

    /// Notes an input. Several can be taken before one decision.
    pub fn take(&mut self, now: Now, input: Input) {
        let uptime = now.uptime;
        match input {
            Input::Result(result) => return self.has_new_input |= self.probes.accept(result),
            Input::ServerTime(server) => return self.clock.set(server, now),
            Input::Node(node) => self.observe_node(node, now),
            Input::NodeMissing => (self.node, self.probes.knows_records) = (None, true),
            Input::Watching(works) => {
                self.contact.set_watching(works, uptime);
                if let Some(namesake) = self.tracker.as_mut().and_then(|tracker| tracker.namesake.as_mut()) {
                    namesake.set_watching(works, uptime);
                }
                if works {
                    self.writer.retry_now();
                }
            }
            Input::Written(outcome) => {
                self.contact.write_ended(&outcome, uptime);
                self.writer.write_ended(&outcome, self.spec.agent.write_limit, uptime, &mut self.notices);
            }
            Input::ShuttingDown(shutting_down) => self.shutting_down = shutting_down,
            Input::Reloaded(spec) => {
                (self.files, self.config_error) = (spec.clone(), None);
                self.objects.files_changed();
                if !spec.takes_objects {
                    (self.objects, self.gates.awaiting_objects) = Default::default();
                }
                if !self.objects.is_read() {
                    self.use_spec(spec, uptime);
                }
            }
            Input::ReloadFailed(error) => {
                let message = format!("the new configuration is refused, and the old one stays: {error}");
                self.notices.push(Notice::warning(About::Agent, "ReloadFailed", message).to(Channel::Event));
                self.config_error = Some(error);
                self.reload_failures += 1;
            }
            Input::Exit { retract } => {
                self.exiting = true;
                self.retracting = retract || self.spec.agent.on_exit == OnExit::Unknown;
                self.writer.retry_now();
            }
        }
        self.has_new_input = true;
    }

    fn use_spec(&mut self, spec: Arc<Spec>, uptime: Duration) {
        self.probes.reconfigure(spec.clone());
        self.spec = spec;
        self.wait_for_results_until = uptime + FIRST_RESULTS_TIMEOUT;
        self.gates.decisions.clear();
        self.writer.retry_now();
    }

    fn observe_node(&mut self, node: Arc<Node>, now: Now) {
        if self.tracker.take_if(|tracker| tracker.records.state.uid != node.uid).is_some() {
            let message = format!("Node {} was registered anew, so every probe and gate starts afresh", node.name);
            self.notices.push(Notice::info(About::Agent, "NodeRecreated", message));
            self.probes.forget();
            self.writer.reset();
            self.objects.node_replaced();
            (self.gates, self.gate_stats) = Default::default();
        }
        let is_first = self.tracker.is_none();
        let tracker =
            self.tracker.get_or_insert_with(|| AnnotationTracker::new(&node, &self.process, self.release.clone()));
        let update = tracker.observe(&node, &self.spec, &self.clock.moment(now), &mut self.notices);
        let state = &tracker.records.state;
        match update {
            Update::None => {}
            Update::OwnWrite(before) => {
                gate::announce_transitions(&before, &tracker.records, &node, &mut self.notices);
                self.gate_stats.count(&before, &state.gates);
            }
            Update::Inherited => {
                self.probes.inherit(0, &tracker.records, &node, is_first, &self.clock.moment(now));
            }
        }
        if is_first {
            let has_predecessor = tracker.has_predecessor_in_this_boot();
            self.rollout = if has_predecessor { Rollout::after(state, &self.spec, &node) } else { Rollout::default() };
            self.contact.since = now.uptime;
            self.wait_for_results_until = now.uptime + FIRST_RESULTS_TIMEOUT;
        }
        self.probes.obey_resets(state, &node);
        self.probes.knows_records = true;
        self.contact.last_heard = now.uptime;
        self.node = Some(node);
    }

    /// Returns what to do now. Call it after inputs, and at [`Engine::next_deadline`].
    pub fn decide(&mut self, now: Now) -> Vec<Action> {
        if !self.has_work(now) {
            return Vec::new();
        }
        self.has_new_input = false;
        let moment = &mut self.clock.moment(now);
        let was_arming = self.is_arming();
        self.compose(moment);
        self.decide_gates(moment);
        // Each round expires a pass, moves a burn-in one step on or brings a candidate into force, so there are few.
        while self.schedule_once_probes(moment) || self.compose(moment) {
            self.decide_gates(moment);
        }
        for (gate, _) in self.spec.gates.iter().zip(&self.gates.decisions).filter(|(_, it)| it.closes_again) {
            self.probes.gate_closed(gate);
        }
        if self.is_arming() && !was_arming {
            self.wait_for_results_until = now.uptime + FIRST_RESULTS_TIMEOUT;
        }
        if !self.exiting {
            self.probes.log_transitions(&mut self.notices);
            self.objects.announce(&mut self.notices);
        }
        self.rollout.update(&self.spec, &self.gates.decisions);
        let write = self.next_write(moment);

        self.deadline = moment.next_deadline;
        let runs = self.probes.changed_runs().map(Action::Run);
        let notices = self.notices.take().into_iter().map(|notice| Action::Notice(self.with_contact(notice)));
        write.map(Action::Write).into_iter().chain(runs).chain(notices).collect()
    }

    /// Follows the objects. Returns whether that has changed the spec.
    fn compose(&mut self, now: &mut Moment) -> bool {
        let view = node_view(&self.node, &self.tracker, &self.process, now).filter(|_| self.files.takes_objects);
        let Some(composed) = view.and_then(|view| self.objects.compose(&self.files, view, now)) else { return false };
        self.use_spec(Arc::new(composed.spec), now.monotonic);
        self.gates.awaiting_objects = composed.awaiting;
        if let Some((node, tracker)) = self.node.as_ref().zip(self.tracker.as_ref()) {
            if composed.is_first {
                self.probes.inherit(self.files.probes.len(), &tracker.records, node, true, now);
            }
            self.probes.obey_resets(&tracker.records.state, node);
        }
        true
    }

    fn decide_gates(&mut self, now: &mut Moment) {
        self.probes.refresh(self.node.as_deref(), self.retracting, now);
        let view = node_view(&self.node, &self.tracker, &self.process, now);
        let inputs = GateInputs {
            spec: &self.spec,
            view,
            evidence: &LocalEvidence { probes: &self.probes, view },
            contact: &self.contact,
            spec_changed: self.tracker.as_ref().is_some_and(|tracker| {
                let has_new_objects = || self.objects.differ_from(tracker.records.optional.objects.as_ref());
                tracker.has_records_of_this_boot()
                    && (tracker.records.state.config.hash != self.spec.hash || has_new_objects())
            }),
            shutting_down: self.shutting_down,
            retracting: self.retracting,
        };
        self.gates.decide(&inputs, now, &mut self.notices);
        if let Some(view) = view.filter(|_| self.files.takes_objects) {
            let trials = TrialInputs {
                view,
                gates: &inputs,
                decisions: &self.gates.decisions,
                message_of: &|name| Some(self.probes.get(name)?.1.shown().message),
                unconfirmed_failure: &|gate| self.probes.unconfirmed_failure(gate),
                is_leaving: self.exiting || self.shutting_down,
            };
            self.objects.judge(&trials, now);
        }
    }

    /// Starts and stops the probes with `once` as the gates require. Returns whether the gates must be decided again.
    fn schedule_once_probes(&mut self, now: &mut Moment) -> bool {
        let mut changed = false;
        for (gate, _) in self.spec.gates.iter().zip(&self.gates.decisions).filter(|(_, it)| it.is_opening) {
            changed |= self.probes.repeat_before_opening(gate);
        }
        let is_staying = self.node.is_some() && !self.exiting && !self.shutting_down;
        let tracker = self.tracker.as_ref().filter(|tracker| is_staying && !tracker.is_superseded(now));
        let inputs = StartInputs {
            recorded: tracker.map(|tracker| &tracker.records.optional),
            node_is_open: self.gates.node_is_open,
            old_enough_at: node_view(&self.node, &self.tracker, &self.process, now)
                .map(|it| gate::old_enough_at(it, now)),
        };
        changed | self.probes.schedule_once(&inputs, now)
    }

    fn is_arming(&self) -> bool {
        self.gates.decisions.iter().any(|decision| !decision.armed_by.is_empty())
    }

    fn next_write(&mut self, now: &mut Moment) -> Option<Write> {
        let (view, tracker) = node_view(&self.node, &self.tracker, &self.process, now).zip(self.tracker.as_ref())?;
        self.superseded = tracker.is_superseded(now);
        if let Some(message) = self.rival_error() {
            self.notices.push_ongoing(Notice::warning(About::Agent, "NameTaken", message).to(Channel::Both));
            return None;
        }
        if self.superseded {
            let message = format!(
                "a newer agent named {} writes to this Node, so this one doesn't: stop one, or give them different names",
                self.spec.agent.name
            );
            self.notices.push_ongoing(Notice::warning(About::Agent, "Superseded", message));
            return None;
        }
        let inputs = WriteInputs {
            spec: &self.spec,
            view,
            decisions: &self.gates.decisions,
            probes: evidence::reports(&self.probes, &view.records.state),
            once: self.probes.once_records().collect(),
            annotation_is_intact: tracker.is_intact(),
            config_error: self.config_error.as_deref(),
            found_open: self.rollout.found_open,
            closed_before: &self.rollout.closed_before,
            release: self.release.as_deref(),
            bring_up: bring_up::updated(view, &self.probes, self.gates.node_is_open, now),
            objects: self.objects.records.as_ref(),
            exiting: self.exiting,
        };
        let may_send = if self.exiting {
            self.retracting || self.shutting_down
        } else {
            let awaits_objects = self.files.takes_objects && !self.objects.is_read();
            !(self.probes.awaits_first_result() || awaits_objects) || now.reached(self.wait_for_results_until)
        };
        let PlannedWrite { guard, change, annotation } = self.writer.next(&inputs, may_send, now, &mut self.notices)?;
        let added: Vec<_> = match (&change, &annotation) {
            (Change::Taints(taints), None) => taints.iter().filter(|it| view.node.taint(it).is_none()).collect(),
            _ => Vec::new(),
        };
        let (uid, tracker) = (view.node.uid.clone(), self.tracker.as_mut()?);
        // What is added without the annotation is owned all the same, at least by this process.
        tracker.records.state.owns.taints.extend(added.into_iter().map(Taint::id));
        let text = annotation.map(|(state, optional)| tracker.serialize(state, optional));
        let annotations = text.map(|text| (state::key(&self.spec.agent.name), Some(text))).into_iter().collect();
        Some(Write { uid, guard, change, annotations })
    }

    /// Why this process writes nothing, if that is because another release has its name.
    pub(super) fn rival_error(&self) -> Option<String> {
        let namesake = self.tracker.as_ref()?.namesake.as_ref().filter(|_| self.superseded)?;
        let (name, rival) = (&self.spec.agent.name, text::one_line(namesake.rival_release.as_ref()?, 128));
        Some(format!(
            "release {rival} runs an agent named {name} on this node, so this one writes nothing: give each release its own `name` in [agent]"
        ))
    }

    /// Whether a decision now could differ from the last one. A result that repeats the one before changes nothing.
    pub fn has_work(&self, now: Now) -> bool {
        self.has_new_input || self.deadline.is_some_and(|deadline| now.uptime >= deadline)
    }

    /// Whether every probe that can run has a result.
    pub fn has_all_results(&self) -> bool {
        !self.probes.awaits_first_result()
    }

    /// The tokens of the runs whose probe has passed in this boot, in this process or according to its record.
    pub fn runs_that_passed(&self) -> impl Iterator<Item = u64> {
        self.probes.runs_that_passed()
    }

    /// The uptime at which to decide again, if no input comes first.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadline
    }

    /// Whether the agent, after [`Input::Exit`], has nothing left that is worth waiting for.
    pub fn is_finished(&self) -> bool {
        let writes_on_exit = (self.retracting || self.shutting_down) && self.node.is_some() && !self.superseded;
        self.exiting && !(writes_on_exit && self.writer.has_final_write())
    }
}

/// This takes the engine's fields one by one, so that the others can be changed while the view is in use.
fn node_view<'a>(
    node: &'a Option<Arc<Node>>,
    tracker: &'a Option<AnnotationTracker>,
    process: &'a Process,
    now: &Moment,
) -> Option<NodeView<'a>> {
    Some(NodeView { node: node.as_deref()?, records: &tracker.as_ref()?.records, time: process.node_time(now) })
}
