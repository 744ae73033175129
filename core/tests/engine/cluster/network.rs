//! Carries requests, answers and watches between the processes and the API server, and moves the clock.

use std::time::Duration;

use nodegate_core::agent::{self, Write, WriteOutcome};
use nodegate_core::fleet::{Action, FleetNode, Input, NodeClaimOutcome, StoredLedger};

use super::Cluster;
use crate::world::seconds;

const LEASE_RENEWAL: Duration = seconds(2);

#[derive(Clone, Debug)]
pub struct Request {
    /// Its index in [`Cluster::sent`].
    pub id: usize,
    pub sender: Sender,
    pub body: Body,
    pub sent_at: Duration,
    /// How many events the server had when it was sent.
    pub events: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Sender {
    Agent {
        id: u64,
        host: String,
    },
    /// `nodes_seen` is how far its watch had come.
    Controller {
        id: u64,
        nodes_seen: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Node { name: String, write: Write },
    Ledger { text: String, version: Option<String> },
    DeleteClaim { name: String, uid: String },
}

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Answered,
    Refused,
    /// It never arrives, and times out.
    Lost,
    /// It arrives, and times out.
    AnswerLost,
    /// It times out, and goes to [`Cluster::late`].
    Late,
    /// It goes to [`Cluster::slow`], and its sender goes on waiting.
    Slow,
}

enum Reply {
    Node(Box<FleetNode>),
    Ledger(StoredLedger),
    Claim(NodeClaimOutcome),
}

impl Request {
    pub fn is_from_controller(&self) -> bool {
        matches!(self.sender, Sender::Controller { .. })
    }
}

impl Cluster {
    /// Lets every process see what it can and write until none has more to send. No time passes.
    pub fn settle(&mut self) {
        for _ in 0..200 {
            let requests = self.decide();
            let is_quiet =
                requests.is_empty() && !self.controllers.iter().any(|it| it.wants_contact && self.reaches(it));
            for mut request in requests {
                let fate = if self.is_cut_off(&request.sender) { Fate::Lost } else { (self.fate)(&mut request) };
                self.carry(request, fate);
            }
            if !self.exchange_objects() && is_quiet {
                return;
            }
        }
        panic!("the writes have no end: {:#?}", self.sent.last());
    }

    /// Lets time pass, with each process woken at its deadlines and only then.
    pub fn wait(&mut self, duration: Duration) {
        let end = self.clock + duration;
        self.settle();
        while self.clock < end {
            let controllers = self.controllers.iter();
            let renewals = controllers.clone().filter(|it| self.reaches(it)).map(|it| it.heard_at + LEASE_RENEWAL);
            let deadlines = controllers.filter_map(|it| it.deadline());
            let agents = self.hosts.values().filter_map(|host| host.deadline());
            self.clock = renewals.chain(deadlines).chain(agents).fold(end, Duration::min);
            self.settle();
        }
    }

    /// Lets the requests that have timed out arrive after all.
    pub fn land_late(&mut self) {
        for request in std::mem::take(&mut self.late) {
            self.land(&request);
        }
        self.settle();
    }

    /// Lets the slow requests arrive, and answers them.
    pub fn answer_slow(&mut self) {
        for request in std::mem::take(&mut self.slow) {
            self.carry(request, Fate::Answered);
        }
        self.settle();
    }

    /// Lets a request arrive, and tells nobody. Returns whether its guard held.
    pub fn land(&mut self, request: &Request) -> bool {
        self.serve(&mut request.clone()).is_ok()
    }

    pub fn carry(&mut self, mut request: Request, fate: Fate) {
        let unanswered = || Err(WriteOutcome::Unanswered { message: "no answer".into(), retry_after: None });
        let reply = match fate {
            Fate::Answered => self.serve(&mut request),
            Fate::Refused => Err(WriteOutcome::Refused { message: "no".into(), node_restriction: false }),
            Fate::Lost => unanswered(),
            Fate::AnswerLost => {
                self.land(&request);
                unanswered()
            }
            Fate::Late => {
                self.late.push(request.clone());
                unanswered()
            }
            Fate::Slow => return self.slow.push(request),
        };
        self.answer(request, reply);
    }

    fn reaches(&self, controller: &super::Controller) -> bool {
        !self.is_down && !controller.is_cut_off
    }

    fn is_cut_off(&self, sender: &Sender) -> bool {
        self.is_down
            || match sender {
                Sender::Agent { host, .. } => self.hosts[host].is_cut_off,
                Sender::Controller { id, .. } => self.controllers.iter().any(|it| it.id == *id && it.is_cut_off),
            }
    }

    fn decide(&mut self) -> Vec<Request> {
        let (clock, events, mut requests) = (self.clock, self.api.events.len(), Vec::new());
        let first = self.sent.len();
        let mut send =
            |sender, body| requests.push(Request { id: first + requests.len(), sender, body, sent_at: clock, events });
        for host in self.hosts.values_mut() {
            if !self.is_down && !host.is_cut_off {
                host.watch(&self.api, clock);
                host.watch_publication(&self.objects);
            }
            if let Some((write, agent)) = host.decide(clock).zip(host.agent.as_ref()) {
                let name = host.name.clone();
                send(Sender::Agent { id: agent.id, host: name.clone() }, Body::Node { name, write });
            }
        }
        for controller in &mut self.controllers {
            if !self.is_down && !controller.is_cut_off {
                if controller.needs_list {
                    controller.list(&self.api, &self.rule_taints, clock);
                }
                controller.watch_nodes(&self.api, if controller.nodes_lag { 0 } else { events }, clock);
                controller.watch_ledger(&self.api, if controller.ledger_lags { 0 } else { events }, clock);
                if std::mem::take(&mut controller.wants_contact) || clock >= controller.heard_at + LEASE_RENEWAL {
                    // The lease takes its versions from the same counter.
                    self.api.next_version();
                    controller.heard_at = clock;
                    controller.take(clock, Input::Heard);
                }
            }
            for action in controller.decide(clock) {
                let sender = Sender::Controller { id: controller.id, nodes_seen: controller.nodes_seen };
                match action {
                    Action::Write { name, write } => send(sender, Body::Node { name, write }),
                    Action::WriteLedger { text, resource_version } => {
                        send(sender, Body::Ledger { text, version: resource_version });
                    }
                    Action::DeleteNodeClaim { name, uid } => send(sender, Body::DeleteClaim { name, uid }),
                    Action::ConfirmContact => controller.wants_contact = true,
                    Action::Notice { node, notice } => self.notices.push((node.map(|(name, _)| name), notice)),
                }
            }
        }
        self.sent.extend(requests.iter().cloned());
        requests
    }

    fn serve(&mut self, request: &mut Request) -> Result<Reply, WriteOutcome> {
        (self.on_arrival)(&self.api, request);
        let event = self.api.events.len();
        let reply = match &request.body {
            Body::Node { name, write } => {
                self.api.patch(name, write).map(|node| Reply::Node(Box::new(FleetNode::clone(&node))))
            }
            Body::Ledger { text, version } => self.api.replace_ledger(text, version.as_ref()).map(Reply::Ledger),
            Body::DeleteClaim { uid, .. } => Some(Reply::Claim(self.api.delete_claim(uid))),
        };
        if self.api.events.len() > event {
            self.causes.insert(event, (self.clock, request.id));
        }
        reply.ok_or(WriteOutcome::Conflict)
    }

    /// A process that has ended gets no answer, and nor does its successor.
    fn answer(&mut self, request: Request, reply: Result<Reply, WriteOutcome>) {
        match request.sender {
            Sender::Agent { id, host } => {
                let is_sender = |host: &&mut super::Host| host.agent.as_ref().is_some_and(|agent| agent.id == id);
                let Some(host) = self.hosts.get_mut(&host).filter(is_sender) else { return };
                let outcome = reply.err().unwrap_or(WriteOutcome::Applied);
                if matches!(outcome, WriteOutcome::Applied | WriteOutcome::Conflict) {
                    host.watch(&self.api, self.clock);
                }
                host.take(self.clock, agent::Input::Written(outcome));
            }
            Sender::Controller { id, .. } => {
                let Some(controller) = self.controllers.iter_mut().find(|it| it.id == id) else { return };
                let input = match (request.body, reply) {
                    (Body::Node { name, .. }, Ok(Reply::Node(node))) => Input::Written { name, result: Ok(node) },
                    (Body::Node { name, .. }, Err(outcome)) => Input::Written { name, result: Err(outcome) },
                    (Body::Ledger { .. }, Ok(Reply::Ledger(ledger))) => Input::LedgerWritten(Ok(ledger)),
                    (Body::Ledger { .. }, Err(outcome)) => Input::LedgerWritten(Err(outcome)),
                    (Body::DeleteClaim { name, .. }, Ok(Reply::Claim(outcome))) => {
                        Input::NodeClaimHandled { name, result: Ok(outcome) }
                    }
                    (Body::DeleteClaim { name, .. }, Err(outcome)) => {
                        Input::NodeClaimHandled { name, result: Err(format!("{outcome:?}")) }
                    }
                    _ => unreachable!("a reply is of its request's kind"),
                };
                controller.take(self.clock, input);
            }
        }
    }
}
