//! NodeGates, their CRD and the publication, and what passes between them and the processes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nodegate_core::fleet::{FleetEngine, StoredLedger};
use nodegate_core::model::{Notice, RolloutPolicy, Spec, WriteOutcome};
use nodegate_core::objects::{Catalog, Reading, RevisionReader};
use nodegate_core::rollout::{Action, Input, NodeGate, ObjectStatus, RolloutEngine};
use nodegate_core::state::{Publication, Revision};
use serde_json::{Value, json};

use super::{Cluster, Controller, Fate, Host};
use crate::spec::hash;
use crate::world::configure;

/// An object's `spec` has `text` in the syntax of [`configure`]. One with the word `invalid` can't be read.
#[derive(Debug)]
pub struct Reader;

impl RevisionReader for Reader {
    fn read(&self, spec: &Value) -> Result<Reading, String> {
        let text = spec["text"].as_str().filter(|text| !text.contains("invalid")).ok_or("it is invalid")?;
        Ok(Reading { spec: Spec::clone(&configure(text)), ..Reading::default() })
    }

    fn clash(&self, older: &Spec, newer: &Spec) -> Option<String> {
        let gate = newer.gates.iter().find(|gate| older.gates.iter().any(|other| other.name == gate.name))?;
        Some(format!("has a gate named {} too", gate.name))
    }
}

pub struct Objects {
    /// Its UID.
    pub crd: Option<String>,
    pub is_deleting_crd: bool,
    pub gates: BTreeMap<String, NodeGate>,
    pub publication: Option<StoredLedger>,
    /// Every publication that there has been, with its time.
    pub history: Vec<(Duration, Publication)>,
    /// Chooses what becomes of each write of the publication.
    pub fate: Box<dyn FnMut() -> Fate>,
    /// Changes each publication as it arrives. It is given the one before too.
    pub on_arrival: fn(Option<&Publication>, &mut Publication),
    pub late: Vec<(String, Option<String>)>,
    pub requests: usize,
    pub notices: Vec<Notice>,
}

impl Default for Objects {
    fn default() -> Self {
        Self {
            crd: Some("crd-1".into()),
            is_deleting_crd: false,
            gates: BTreeMap::new(),
            publication: None,
            history: vec![],
            fate: Box::new(|| Fate::Answered),
            on_arrival: |_, _| {},
            late: vec![],
            requests: 0,
            notices: vec![],
        }
    }
}

/// A controller's engine for NodeGates, and what its watches last showed.
pub struct Rollouts {
    pub engine: RolloutEngine,
    files: Arc<Spec>,
    crd: Option<Option<String>>,
    versions: BTreeMap<String, String>,
    publication: Option<Option<StoredLedger>>,
}

impl Rollouts {
    pub(super) fn new(files: &Arc<Spec>) -> Option<Self> {
        let engine = files.takes_objects.then(|| RolloutEngine::new(files.clone(), Arc::new(Reader)))?;
        Some(Self { engine, files: files.clone(), crd: None, versions: BTreeMap::new(), publication: None })
    }

    fn watch(&mut self, objects: &Objects) -> Vec<Input> {
        let mut inputs = Vec::new();
        if self.publication.replace(objects.publication.clone()).as_ref() != Some(&objects.publication) {
            inputs.push(Input::Publication(objects.publication.clone()));
        }
        let versions = objects.gates.values().map(|it| (it.name.clone(), it.resource_version.clone())).collect();
        let seen = std::mem::replace(&mut self.versions, versions);
        if self.crd.replace(objects.crd.clone()).as_ref() != Some(&objects.crd) {
            let listed = |crd| Input::Listed { crd, objects: objects.gates.values().cloned().collect() };
            inputs.push(objects.crd.clone().map_or(Input::Unavailable("there is no CRD".into()), listed));
            return inputs;
        }
        let changed = objects.gates.values().filter(|it| seen.get(&it.name) != Some(&it.resource_version));
        inputs.extend(changed.map(|object| Input::Object(Box::new(object.clone()))));
        inputs.extend(seen.into_keys().filter(|name| !objects.gates.contains_key(name)).map(Input::ObjectDeleted));
        inputs
    }
}

impl Host {
    pub(super) fn watch_publication(&mut self, objects: &Objects) {
        let found = objects.publication.as_ref().filter(|_| !self.is_refused_objects);
        let Some((agent, found)) = self.agent.as_mut().filter(|it| it.files.takes_objects).zip(found) else { return };
        if agent.seen_publication.replace(found.resource_version.clone()).as_ref() != Some(&found.resource_version) {
            let catalog = Catalog::read(&Publication::parse(&found.text).unwrap(), &agent.files, &Reader);
            agent.engine.set_objects(Arc::new(catalog));
        }
    }
}

impl Cluster {
    /// Creates or changes a NodeGate.
    pub fn apply(&mut self, name: &str, spec: &str, rollout: &RolloutPolicy) {
        let (version, created) = (self.api.next_version(), self.timestamp());
        let old = self.objects.gates.remove(name);
        let table: toml::Table = spec.parse().unwrap_or_default();
        let gates = table.get("gate").and_then(toml::Value::as_table).into_iter().flatten();
        let gates: Value = gates.map(|(name, gate)| (name, json!({ "dryRun": gate.get("dry_run") }))).collect();
        let revision = Revision { id: format!("{:08x}", hash(spec)), spec: json!({ "text": spec, "gates": gates }) };
        let is_same = old.as_ref().is_some_and(|old| (&old.revision, old.rollout.as_ref()) == (&revision, Ok(rollout)));
        let object = NodeGate {
            name: name.into(),
            uid: old.as_ref().map_or(format!("object-{version}"), |old| old.uid.clone()),
            resource_version: version.to_string(),
            generation: old.as_ref().map_or(0, |old| old.generation) + u64::from(!is_same),
            created: old.as_ref().map_or(created, |old| old.created),
            retry: old.as_ref().map(|old| old.retry.clone()).unwrap_or_default(),
            revision,
            rollout: Ok(rollout.clone()),
            status: old.map(|old| old.status).unwrap_or_default(),
        };
        self.objects.gates.insert(name.into(), object);
        self.settle();
    }

    pub fn retry(&mut self, name: &str) {
        let (version, object) = (self.api.next_version().to_string(), self.objects.gates.get_mut(name).unwrap());
        (object.retry, object.resource_version) = (version.clone(), version);
        self.settle();
    }

    pub fn delete_object(&mut self, name: &str) {
        self.objects.gates.remove(name);
        self.settle();
    }

    /// As the API server does it: the objects go first.
    pub fn delete_crd(&mut self) {
        self.objects.is_deleting_crd = true;
        self.objects.gates.clear();
        self.settle();
        (self.objects.crd, self.objects.is_deleting_crd) = (None, false);
        self.settle();
    }

    pub fn create_crd(&mut self) {
        self.objects.crd = Some(format!("crd-{}", self.api.next_version()));
        self.settle();
    }

    pub fn object(&self, name: &str) -> &ObjectStatus {
        &self.objects.gates[name].status
    }

    /// `None` is a conflict.
    pub fn replace_publication(&mut self, text: &str, version: Option<&String>) -> Option<StoredLedger> {
        if self.objects.publication.as_ref().map(|stored| &stored.resource_version) != version {
            return None;
        }
        let mut publication = Publication::parse(text).unwrap();
        (self.objects.on_arrival)(self.objects.history.last().map(|(_, last)| last), &mut publication);
        let stored =
            StoredLedger { text: publication.to_json(), resource_version: self.api.next_version().to_string() };
        self.objects.history.push((self.clock, publication));
        Some(self.objects.publication.insert(stored).clone())
    }

    /// Lets each controller's engine for NodeGates decide, and answers it. Returns whether any had something to do.
    pub(super) fn exchange_objects(&mut self) -> bool {
        let (mut controllers, mut has_acted) = (std::mem::take(&mut self.controllers), false);
        for controller in &mut controllers {
            has_acted |= self.exchange_with(controller);
        }
        self.controllers = controllers;
        has_acted
    }

    fn exchange_with(&mut self, controller: &mut Controller) -> bool {
        let (now, is_connected) = (controller.now(self.clock), !self.is_down && !controller.is_cut_off);
        let Some(rollouts) = &mut controller.rollouts else { return false };
        let inputs = if is_connected && !controller.objects_lag { rollouts.watch(&self.objects) } else { vec![] };
        inputs.into_iter().for_each(|input| rollouts.engine.take(now, input));
        let actions = rollouts.engine.decide(now, &mut controller.engine);
        assert!(
            rollouts.engine.next_deadline().is_none_or(|deadline| deadline > now.uptime),
            "a deadline is in the past"
        );
        let (has_acted, mut reconfigured) = (!actions.is_empty(), None);
        for action in actions {
            match action {
                Action::Reconfigure(catalog) => {
                    reconfigured = Some(FleetEngine::new(rollouts.files.clone()).with_objects(catalog))
                }
                Action::Notice { notice, .. } => self.objects.notices.push(notice),
                request => rollouts.engine.take(now, self.answer_object_request(request, is_connected)),
            }
        }
        if let Some(engine) = reconfigured {
            controller.start_over(engine, self.clock);
        }
        // A new stage can give the fleet's engine work.
        controller.has_input |= has_acted || controller.publications_seen != self.objects.history.len();
        let is_new = std::mem::replace(&mut controller.publications_seen, self.objects.history.len());
        has_acted || is_new != self.objects.history.len()
    }

    fn answer_object_request(&mut self, request: Action, is_connected: bool) -> Input {
        self.objects.requests += 1;
        let unanswered = WriteOutcome::Unanswered { message: "no answer".into(), retry_after: None };
        match request {
            Action::Publish { text, resource_version } => {
                let fate = if is_connected { (self.objects.fate)() } else { Fate::Lost };
                let arrives = matches!(fate, Fate::Answered | Fate::AnswerLost);
                let stored = arrives.then(|| self.replace_publication(&text, resource_version.as_ref())).flatten();
                self.objects.late.extend((fate == Fate::Late).then_some((text, resource_version)));
                Input::Published(match fate {
                    Fate::Answered => stored.ok_or(WriteOutcome::Conflict),
                    Fate::Refused => Err(WriteOutcome::Refused { message: "no".into(), node_restriction: false }),
                    _ => Err(unanswered),
                })
            }
            Action::WriteStatus { name, .. } if !is_connected => Input::StatusWritten { name, result: Err(unanswered) },
            Action::WriteStatus { name, resource_version, status } => {
                let object = self.objects.gates.get_mut(&name).filter(|it| it.resource_version == resource_version);
                let result = object.map(|object| {
                    (object.status, object.resource_version) = (*status, self.api.next_version().to_string());
                    Box::new(object.clone())
                });
                Input::StatusWritten { name, result: result.ok_or(WriteOutcome::Conflict) }
            }
            Action::ConfirmDeletion { name } => {
                let is_deleted = !self.objects.gates.contains_key(&name) && !self.objects.is_deleting_crd;
                let crd = self.objects.crd.clone().filter(|_| is_deleted);
                Input::DeletionChecked { name, result: is_connected.then_some(crd).ok_or("no answer".into()) }
            }
            Action::Reconfigure(_) | Action::Notice { .. } => unreachable!("it is no request"),
        }
    }
}
