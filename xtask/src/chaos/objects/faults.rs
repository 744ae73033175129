//! The changes of the NodeGate, the faults that they meet, and how each fault is repaired.

use nodegate_rig::{Exchange, Fault, Injected, NodeGates};
use serde_json::json;

use super::Objects;
use super::model::{NAME, NODES, Revision, STEADY_NODES};

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    None,
    Right,
    Wrong,
    DryRun,
    Deletion,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    KillController,
    StopController,
    Outage,
    ExpiredWatch,
    LateWrite,
    LostAnswer,
    LostWrite,
    RemoveCrd,
    DeletePublication,
    DenyAccess,
    KillAgent,
    Reboot,
}

/// Each kind of fault, with its weight and its name in the report.
pub const KINDS: [(Kind, usize, &str); 12] = [
    (Kind::KillController, 1, "controller killed"),
    (Kind::StopController, 3, "controller stopped"),
    (Kind::Outage, 1, "controller's connections refused"),
    (Kind::ExpiredWatch, 2, "controller's watches expired (410)"),
    (Kind::LateWrite, 2, "write of the publication or a status lands late"),
    (Kind::LostAnswer, 2, "such a write applied, answer lost"),
    (Kind::LostWrite, 2, "such a write lost"),
    (Kind::RemoveCrd, 2, "CRD removed and put back"),
    (Kind::DeletePublication, 3, "publication deleted"),
    (Kind::DenyAccess, 2, "permissions for objects taken away"),
    (Kind::KillAgent, 3, "agent killed"),
    (Kind::Reboot, 2, "reboot"),
];

/// The step that ends a lasting fault.
pub enum Repair {
    Release(Injected),
    Restore,
    StartController,
    InstallCrd,
    AllowAccess,
    StartAgent(usize),
}

fn is_objects_write(exchange: &Exchange) -> bool {
    exchange.is_write() && ["/nodegate-objects-", "/nodegates/"].iter().any(|part| exchange.path().contains(part))
}

impl Objects {
    pub(super) async fn change(&mut self, change: Change) {
        let mut new = |is_wrong| {
            self.revisions += 1;
            Revision { number: self.revisions, is_wrong, dry_run: false }
        };
        let (name, revision) = match (change, self.judge.wanted()) {
            (Change::None, _) => return,
            (Change::Wrong, _) => ("wrong revision", Some(new(true))),
            (Change::DryRun, Some(wanted)) => ("dry run", Some(Revision { dry_run: true, ..wanted })),
            (Change::Deletion, _) if self.applied.is_some() => ("deletion", None),
            _ => ("right revision", Some(new(false))),
        };
        self.journal.count(name);
        self.journal.record(format!("  {revision:?}"));
        self.judge.object_becomes(revision);
        self.applied = revision;
        match revision {
            Some(_) => self.apply().await,
            None => self.node_gates.delete(NAME).await,
        }
    }

    async fn apply(&self) {
        if let Some(revision) = self.applied.filter(|_| self.has_crd) {
            // For a moment, a server that has just been given the CRD again may still refuse its objects.
            let apply = async || self.node_gates.try_apply(NAME, revision.spec()).await.ok();
            nodegate_rig::eventually("the NodeGate is applied", apply).await;
        }
    }

    pub(super) fn flip(&mut self) {
        let index = self.rng.usize(STEADY_NODES..NODES);
        self.set_probe(index, !self.members[index].passes);
    }

    pub(super) async fn inject(&mut self, kind: Kind) -> Option<Repair> {
        self.journal.count(KINDS.iter().find(|entry| entry.0 == kind).expect("every kind is listed").2);
        let (times, index) = ([1, 2, usize::MAX][self.rng.usize(..3)], self.rng.usize(STEADY_NODES..NODES));
        Some(match kind {
            Kind::KillController | Kind::StopController => {
                if !std::mem::replace(&mut self.is_controller_down, true) && kind == Kind::StopController {
                    self.controller.stop().await;
                }
                self.controller.kill();
                Repair::StartController
            }
            Kind::Outage => {
                self.proxy.refuse();
                Repair::Restore
            }
            Kind::ExpiredWatch => {
                let expired = self.proxy.inject_times(times, Fault::Expired, Exchange::is_watch);
                self.proxy.expire_watches();
                Repair::Release(expired)
            }
            Kind::LateWrite => Repair::Release(self.proxy.inject_times(times.min(3), Fault::Hold, is_objects_write)),
            Kind::LostAnswer => Repair::Release(self.proxy.inject_times(times, Fault::LoseAnswer, is_objects_write)),
            Kind::LostWrite => Repair::Release(self.proxy.inject_times(times, Fault::Status(504), is_objects_write)),
            Kind::RemoveCrd => {
                self.has_crd = false;
                self.node_gates.uninstall().await;
                Repair::InstallCrd
            }
            Kind::DeletePublication => {
                // It may have been deleted already.
                let _ = self.cluster.api().delete(&self.namespace.publication_path()).await;
                return None;
            }
            Kind::DenyAccess => {
                self.namespace.deny_objects().await;
                // An open watch would go on.
                self.proxy.reset();
                Repair::AllowAccess
            }
            Kind::KillAgent | Kind::Reboot => {
                self.journal.record(format!("  on {}", self.members[index].node.name()));
                let member = &mut self.members[index];
                member.running = false;
                member.agent.kill();
                if kind == Kind::Reboot {
                    member.host.reboot();
                    self.judge.reboots(member.node.name(), member.host.boot_id());
                    member.node.patch_status(json!({"nodeInfo": {"bootID": member.host.boot_id()}})).await;
                }
                Repair::StartAgent(index)
            }
        })
    }

    pub(super) async fn repair(&mut self, repair: Repair) {
        match repair {
            Repair::Release(fault) => {
                self.journal.record(format!("a request fault ends after {} hits", fault.hits()));
                fault.release().await;
            }
            Repair::Restore => {
                self.journal.record("new connections work");
                self.proxy.restore();
            }
            Repair::StartController => {
                self.journal.record("the controller starts");
                if std::mem::take(&mut self.is_controller_down) {
                    self.controller.start();
                }
            }
            Repair::InstallCrd => {
                self.journal.record("the CRD and the object are applied again");
                (self.node_gates, self.has_crd) = (NodeGates::install(&self.cluster, &self.binary).await, true);
                self.apply().await;
            }
            Repair::AllowAccess => {
                self.journal.record("the permissions are back");
                self.namespace.allow_objects().await;
            }
            Repair::StartAgent(index) => {
                self.journal.record(format!("{}: its agent starts", self.members[index].node.name()));
                if !std::mem::replace(&mut self.members[index].running, true) {
                    self.members[index].agent.start();
                }
            }
        }
    }
}
