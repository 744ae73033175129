//! The engine's loop: take inputs, then decide.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use core::time::Duration;

use super::accept::{Acceptance, Acceptor};
use super::deletions::Deletions;
use super::describe::{Census, Censuses, Subject};
use super::events;
use super::messages::{Action, Input, NodeGate};
use super::status::{ObjectSummary, RolloutsStatus};
use super::status_writer::StatusWriter;
use super::step::{Move, Rollout, Waits};
use crate::agent::Now;
use crate::fleet::{FleetEngine, Store, version_number};
use crate::model::{About, Moment, Notice, Notices, Spec, text};
use crate::objects::{Catalog, RevisionReader};
use crate::prelude::*;
use crate::state::{Publication, PublishedObject};

/// A survey looks at every Node, so changes of Nodes cause one at most this often: during a rollout, and at rest.
const ROLLOUT_SURVEY_DELAY: Duration = Duration::from_millis(200);
const REST_SURVEY_DELAY: Duration = Duration::from_secs(2);
/// An agent falls silent without any change to its Node.
const ROLLOUT_SURVEY_INTERVAL: Duration = Duration::from_secs(5);

/// Decides what to publish of the NodeGates, and their status. Only the leader's does; the others follow the publication.
#[derive(Debug)]
pub struct RolloutEngine {
    files: Arc<Spec>,
    reader: Arc<dyn RevisionReader>,
    objects: BTreeMap<String, NodeGate>,
    /// The CRD's UID while `objects` is complete, or else why it isn't. It is `None` at the start.
    crd: Option<Result<String, String>>,
    store: Store<Option<Publication>>,
    /// The last publication that could be read. It outlasts its ConfigMap.
    published: Option<(Arc<Publication>, Arc<Catalog>)>,
    /// `None` if an object or the publication has changed since it was worked out.
    acceptance: Option<Acceptance>,
    deletions: Deletions,
    waits: BTreeMap<String, Waits>,
    /// When the contact with the API server that `waits` count on began.
    contact_since: Option<Duration>,
    /// The fleet's engine is new only because the objects have changed, which is no outage.
    is_relisting: bool,
    /// What to say once the write in flight has landed.
    announcements: Vec<Action>,
    censuses: Censuses,
    status_writer: StatusWriter,
    summaries: Vec<ObjectSummary>,
    halts: u64,
    /// The time of the last survey, and the fleet's count of changes then. `None` if one is due at once.
    last_survey: Option<(Duration, u64)>,
    survey_deadline: Option<Duration>,
    deadline: Option<Duration>,
    actions: Vec<Action>,
    notices: Notices,
}

impl RolloutEngine {
    pub fn new(files: Arc<Spec>, reader: Arc<dyn RevisionReader>) -> Self {
        Self {
            files,
            reader,
            objects: BTreeMap::new(),
            crd: None,
            store: Store::default(),
            published: None,
            acceptance: None,
            deletions: Deletions::default(),
            waits: BTreeMap::new(),
            contact_since: None,
            is_relisting: false,
            announcements: Vec::new(),
            censuses: Censuses::default(),
            status_writer: StatusWriter::default(),
            summaries: Vec::new(),
            halts: 0,
            last_survey: None,
            survey_deadline: None,
            deadline: None,
            actions: Vec::new(),
            notices: Notices::default(),
        }
    }

    /// Notes an input. Several can be taken before one decision.
    pub fn take(&mut self, now: Now, input: Input) {
        self.last_survey = None;
        match input {
            Input::Listed { crd, objects } => {
                self.objects = objects.into_iter().map(|object| (object.name.clone(), object)).collect();
                (self.crd, self.acceptance) = (Some(Ok(crd)), None);
            }
            Input::Object(object) => self.put(*object),
            Input::ObjectDeleted(name) => {
                self.objects.remove(&name);
                self.acceptance = None;
            }
            Input::Unavailable(why) => (self.crd, self.acceptance) = (Some(Err(why)), None),
            Input::Publication(found) => self.store.watched(found),
            Input::PublicationForbidden(message) => self.store.forbidden(message),
            Input::Published(result) => {
                let announcements = core::mem::take(&mut self.announcements).into_iter().filter(|_| result.is_ok());
                for action in announcements {
                    self.halts +=
                        u64::from(matches!(&action, Action::Notice { notice, .. } if notice.reason == "Halted"));
                    self.actions.push(action);
                }
                self.store.written(result, now.uptime);
                // A rollout begins when it is published, so a failed try must not leave its time behind.
                self.acceptance = None;
            }
            Input::StatusWritten { name, result } => {
                self.status_writer.ended(&name, result.as_ref().map(|object| &object.status), now.uptime);
                if let Some(object) =
                    result.ok().filter(|it| self.objects.get(&name).is_some_and(|known| known.uid == it.uid))
                {
                    self.put(*object);
                }
            }
            Input::DeletionChecked { name, result } => {
                self.deletions.checked(&name, result.ok().flatten().as_deref(), now.uptime);
            }
        }
    }

    fn put(&mut self, object: NodeGate) {
        let known = self.objects.get(&object.name);
        // The watch may still be showing what a write of the status has since replaced.
        if known.is_some_and(|it| version_number(&it.resource_version) > version_number(&object.resource_version)) {
            return;
        }
        if known.is_none_or(|it| (&it.uid, it.generation, &it.retry) != (&object.uid, object.generation, &object.retry))
        {
            self.acceptance = None;
        }
        self.objects.insert(object.name.clone(), object);
    }

    /// Call it after each [`FleetEngine::decide`], and at [`RolloutEngine::next_deadline`]. It can give that engine work.
    pub fn decide(&mut self, now: Now, fleet: &mut FleetEngine) -> Vec<Action> {
        let now = &mut fleet.clock.moment(now);
        if let Some(catalog) = self.follow_publication(fleet) {
            (self.is_relisting, self.last_survey, self.deadline) = (true, None, None);
            self.actions.push(Action::Reconfigure(catalog));
        } else if fleet.leading && self.store.is_read() {
            self.follow_contact(fleet, now);
            if self.is_survey_due(fleet, now) {
                let survey = &mut Moment::new(now.monotonic, now.wall);
                self.survey(fleet, survey);
                (self.last_survey, self.survey_deadline) = (Some((now.monotonic, fleet.changes)), survey.next_deadline);
                self.warn();
            }
            self.deadline = now.next_deadline.into_iter().chain(self.survey_deadline).min();
        } else {
            (self.contact_since, self.is_relisting, self.last_survey, self.deadline) = (None, false, None, None);
            self.summaries.clear();
        }
        core::mem::take(&mut self.actions)
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadline
    }

    /// Returns the new catalog if the fleet's engine can't take it.
    fn follow_publication(&mut self, fleet: &mut FleetEngine) -> Option<Arc<Catalog>> {
        let last = self.published.as_ref().map(|(publication, _)| &**publication);
        let found = self
            .store
            .take_changed()
            .then_some(self.store.stored.as_ref())
            .flatten()
            .filter(|found| last != Some(found))?;
        let catalog = Arc::new(Catalog::read(found, &self.files, &*self.reader));
        (self.published, self.acceptance) = (Some((Arc::new(found.clone()), catalog.clone())), None);
        (!fleet.update_objects(catalog.clone())).then_some(catalog)
    }

    /// Nodes can't answer during an outage, so the waits start again after one.
    fn follow_contact(&mut self, fleet: &FleetEngine, now: &Moment) {
        let Some(since) = fleet.in_contact_since(now.monotonic) else { return };
        if self.contact_since.replace(since) != Some(since) {
            self.last_survey = None;
            self.waits.retain(|_, _| self.is_relisting);
        }
        self.is_relisting = false;
    }

    fn is_survey_due(&self, fleet: &FleetEngine, now: &mut Moment) -> bool {
        let delay = if self.waits.is_empty() { REST_SURVEY_DELAY } else { ROLLOUT_SURVEY_DELAY };
        let has_objects = !self.objects.is_empty() || !self.waits.is_empty();
        self.survey_deadline.is_some_and(|deadline| deadline <= now.monotonic)
            || self
                .last_survey
                .is_none_or(|(at, changes)| has_objects && changes != fleet.changes && now.reached(at + delay))
    }

    fn survey(&mut self, fleet: &FleetEngine, now: &mut Moment) {
        let crd = self.crd.clone().and_then(Result::ok);
        let (published, catalog) = self.published.clone().unwrap_or_default();
        let acceptance = self.acceptance.take().unwrap_or_else(|| {
            self.censuses = Censuses::default();
            let objects = self.objects.values().filter(|_| crd.is_some());
            Acceptor::new(&self.files, &*self.reader, Publication::clone(&published)).accept(
                objects,
                crd.as_deref().unwrap_or_default(),
                now,
            )
        });
        let mut next = acceptance.next.clone();
        self.remove_deleted(&mut next, crd.as_deref(), now);

        let is_in_contact = fleet.in_contact_since(now.monotonic).is_some();
        self.waits.retain(|name, _| published.objects.get(name).is_some_and(|entry| entry.candidate.is_some()));
        self.status_writer.retain(|name| self.objects.contains_key(name));
        self.summaries.clear();
        let names: BTreeSet<_> = published.objects.keys().chain(self.objects.keys()).cloned().collect();
        for name in &names {
            let entry = published.objects.get(name);
            let trial = catalog.objects.get(name).and_then(|object| object.trial.as_ref()).filter(|_| is_in_contact);
            let participants = trial.map(|trial| fleet.participants(name, trial, now)).unwrap_or_default();
            let is_published = acceptance.next.objects.get(name) == entry;
            if let Some((trial, candidate)) = trial.zip(entry.and_then(|entry| entry.candidate.as_ref()))
                && let Some(next) = next.objects.get_mut(name).filter(|_| is_published)
            {
                let rollout = Rollout { trial, policy: &candidate.policy, participants: &participants };
                let next_move = rollout.next_move(self.waits.entry(name.clone()).or_default(), now);
                // A rollout whose object can't be read may halt, but nobody could stop it if it went on.
                if matches!(next_move, Move::Halt(_)) || acceptance.verdicts.contains_key(name) {
                    apply(next_move, next);
                }
                now.reached(now.monotonic + ROLLOUT_SURVEY_INTERVAL);
            }
            let revision = self.objects.get(name).map(|object| object.revision.id.as_str()).unwrap_or_default();
            let take = || Census::take(fleet, name, revision, &participants);
            let census = is_in_contact.then(|| self.censuses.get(name, fleet, now, take));
            self.report(name, &acceptance, entry, census, now);
        }
        // With neither the objects nor an earlier publication, an empty one would remove every gate.
        if crd.is_some() || self.published.is_some() {
            self.publish(&published, &next, now);
        }
        self.acceptance = Some(acceptance);
    }

    fn remove_deleted(&mut self, next: &mut Publication, crd: Option<&str>, now: &mut Moment) {
        let sources = next.objects.iter().map(|(name, entry)| (name, &entry.source));
        let missing = sources.filter(|(name, source)| !self.objects.contains_key(*name) && crd == Some(&source.crd));
        self.actions
            .extend(self.deletions.follow(missing, now).into_iter().map(|name| Action::ConfirmDeletion { name }));
        next.objects.retain(|name, entry| !self.deletions.is_confirmed(name, &entry.source));
    }

    /// Writes the object's status, and notes it for the endpoints.
    fn report(
        &mut self,
        name: &str,
        acceptance: &Acceptance,
        published: Option<&PublishedObject>,
        census: Option<Census>,
        now: &mut Moment,
    ) {
        let Some((object, verdict)) = self.objects.get(name).zip(acceptance.verdicts.get(name)) else {
            let is_of_earlier_crd = |it: &PublishedObject| matches!(&self.crd, Some(Ok(crd)) if *crd != it.source.crd);
            let summary = published
                .map(|published| ObjectSummary::of_published(name, published, census.unwrap_or_default().counts));
            let orphaned = published.is_some_and(is_of_earlier_crd);
            return self.summaries.extend(summary.map(|summary| ObjectSummary { orphaned, ..summary }));
        };
        let error = self.store.error();
        let is_published = acceptance.next.objects.get(name) == published;
        let not_published = (!is_published).then(|| error.as_deref().unwrap_or_default());
        let status = Subject { object, verdict, published, not_published }.status(census, now);
        let (phase, revision, nodes) = (status.phase, status.revision.clone(), status.nodes);
        self.summaries.push(ObjectSummary { name: name.into(), phase, revision, nodes, orphaned: false });
        if !is_published && error.is_none() {
            return;
        }
        let is_news = status.conditions.first() != object.status.conditions.first();
        let Some(write) = self.status_writer.write(object, status, now) else { return };
        self.actions.push(write);
        if let Some(rejection) = verdict.as_ref().err().filter(|_| is_news && self.status_writer.is_first_try(name)) {
            let notice = events::notice(true, name, "Invalid", &rejection.message.replace('\n', "; "));
            self.actions.push(Action::Notice { object: Some((name.into(), object.uid.clone())), notice });
        }
    }

    fn publish(&mut self, published: &Publication, next: &Publication, now: &mut Moment) {
        if self.store.stored.as_ref() == Some(next) {
            return self.store.settled();
        }
        if !self.store.is_ready(now) {
            return;
        }
        for name in published.objects.keys().chain(next.objects.keys()).collect::<BTreeSet<_>>() {
            let (before, after) = (published.objects.get(name), next.objects.get(name));
            let object = after.or(before).map(|entry| (name.clone(), entry.source.uid.clone()));
            self.announcements
                .extend(events::of_change(name, before, after).map(|notice| Action::Notice { object, notice }));
        }
        self.actions.push(Action::Publish { text: next.to_json(), resource_version: self.store.start_write() });
    }

    fn error(&self) -> Option<String> {
        let unavailable = self.crd.clone().and_then(Result::err);
        self.store.error().or(unavailable).or_else(|| self.status_writer.error())
    }

    fn warn(&mut self) {
        if let Some(error) = self.store.error().or_else(|| self.status_writer.error()) {
            self.notices.push_ongoing(Notice::warning(About::Agent, "ObjectsError", text::message(&error)));
        }
        for ObjectSummary { name, .. } in self.summaries.iter().filter(|summary| summary.orphaned) {
            let message = format!(
                "NodeGate {name} went with its CRD, and stays in force: apply it again, and then delete it if it isn't wanted"
            );
            self.notices.push_ongoing(Notice::warning(About::Agent, "ObjectOrphaned", text::message(&message)));
        }
        self.actions.extend(self.notices.take().into_iter().map(|notice| Action::Notice { object: None, notice }));
    }

    /// As of the last [`RolloutEngine::decide`].
    pub fn status(&self) -> RolloutsStatus {
        RolloutsStatus { error: self.error(), objects: self.summaries.clone(), halts: self.halts }
    }
}

fn apply(next_move: Move, entry: &mut PublishedObject) {
    match next_move {
        Move::Wait => {}
        Move::To(stage) => entry.candidate.iter_mut().for_each(|candidate| candidate.stage.clone_from(&stage)),
        Move::Halt(halt) => (entry.candidate, entry.halt) = (None, Some(halt)),
        Move::Done => {
            entry.stable = entry.candidate.take().map(|candidate| candidate.revision);
            entry.dry_runs.clear();
        }
    }
}
