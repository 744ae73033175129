//! The faults that are injected into the pools and their controller, and how each is repaired.

use std::time::Duration;

use anyhow::Result;
use nodegate_rig::{Exchange, Fault, Injected};
use serde_json::json;

use super::Pools;
use super::model::{AGENT_RECORD, CONTROLLER_RECORD, GATE, OTHERS_TAINT};
use crate::chaos::annotation::record;

const BYPASS: &str = "nodegate/bypass";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    KillReplica,
    StopReplica,
    Outage,
    Reset,
    ServerError,
    ExpiredWatch,
    LateNodeWrite,
    LateLedgerWrite,
    LostNodeAnswer,
    LostLedgerAnswer,
    LostNodeWrite,
    LostLedgerWrite,
    KillAgent,
    Reboot,
    NewNode,
    Bypass,
    ForgedControllerRecord,
    ForgedAgentRecord,
}

/// Each kind of fault, with its weight and its name in the report.
const KINDS: [(Kind, usize, &str); 18] = [
    (Kind::KillReplica, 1, "replica killed"),
    (Kind::StopReplica, 2, "replica stopped"),
    (Kind::Outage, 2, "both replicas' connections refused"),
    (Kind::Reset, 2, "replica's connections reset"),
    (Kind::ServerError, 2, "429 or 5xx"),
    (Kind::ExpiredWatch, 2, "watches expired (410)"),
    (Kind::LateNodeWrite, 5, "write to a Node lands late"),
    (Kind::LateLedgerWrite, 5, "write to the ledger lands late"),
    (Kind::LostNodeAnswer, 3, "write to a Node applied, answer lost"),
    (Kind::LostLedgerAnswer, 3, "write to the ledger applied, answer lost"),
    (Kind::LostNodeWrite, 2, "write to a Node lost"),
    (Kind::LostLedgerWrite, 2, "write to the ledger lost"),
    (Kind::KillAgent, 2, "agent killed"),
    (Kind::Reboot, 3, "reboot"),
    (Kind::NewNode, 2, "node replaced"),
    (Kind::Bypass, 1, "bypass set and removed"),
    (Kind::ForgedControllerRecord, 3, "controller's annotation forged"),
    (Kind::ForgedAgentRecord, 2, "agent's annotation forged"),
];

/// The step that ends a lasting fault.
pub enum Repair {
    Release(Injected),
    Restore,
    StartReplica(usize),
    StartAgent(usize),
    ReportBoot(usize),
    EndBypass(usize),
}

pub fn is_ledger_write(exchange: &Exchange) -> bool {
    exchange.is_write() && exchange.path().contains("/configmaps")
}

impl Pools {
    /// Every node's probe fails, or passes again.
    pub(super) fn shared_fault(&mut self, begins: bool) {
        if begins {
            self.journal.count("shared fault");
        }
        (0..self.members.len()).for_each(|index| self.set_probe(index, !begins));
    }

    /// Changes what one node's probe finds, or what all do.
    pub(super) fn flip(&mut self) {
        let index = self.rng.usize(..self.members.len());
        match self.rng.u8(..6) {
            0 => self.shared_fault(true),
            1 => self.shared_fault(false),
            _ => self.set_probe(index, !self.members[index].passes),
        }
    }

    pub(super) async fn inject_fault(&mut self) -> Result<Option<Repair>> {
        self.expect_alive()?;
        let weighted: Vec<_> = KINDS.iter().flat_map(|entry| std::iter::repeat_n(entry, entry.1)).collect();
        let &(kind, _, name) = weighted[self.rng.usize(..weighted.len())];
        self.journal.count(name);
        let index = self.rng.usize(..self.members.len());
        Ok(match kind {
            Kind::KillAgent | Kind::Reboot | Kind::NewNode | Kind::Bypass => Some(self.strike_node(kind, index).await),
            Kind::ForgedControllerRecord | Kind::ForgedAgentRecord => {
                self.forge(index, if kind == Kind::ForgedAgentRecord { AGENT_RECORD } else { CONTROLLER_RECORD }).await;
                None
            }
            _ => {
                // A fault of the follower shows only later, so most hit the leader.
                let replica = self.leader().await.unwrap_or_default() ^ usize::from(self.rng.u8(..5) == 0);
                self.journal.record(format!("  of replica {replica}"));
                self.strike_replica(kind, replica).await
            }
        })
    }

    async fn strike_replica(&mut self, kind: Kind, index: usize) -> Option<Repair> {
        let (replica, times) = (&mut self.replicas[index], [1, 2, usize::MAX][self.rng.usize(..3)]);
        let is_for_ledger = matches!(kind, Kind::LateLedgerWrite | Kind::LostLedgerAnswer | Kind::LostLedgerWrite);
        let write = if is_for_ledger { is_ledger_write } else { Exchange::is_node_write };
        let injected = match kind {
            Kind::KillReplica | Kind::StopReplica => {
                if std::mem::take(&mut replica.running) && kind == Kind::StopReplica {
                    replica.process.stop().await;
                }
                replica.process.kill();
                return Some(Repair::StartReplica(index));
            }
            Kind::Outage => {
                self.replicas.iter().for_each(|replica| replica.proxy.refuse());
                return Some(Repair::Restore);
            }
            Kind::Reset => {
                replica.proxy.reset();
                return None;
            }
            Kind::ServerError => {
                let faults = [Fault::TooManyRequests { retry_after: 1 }, Fault::Status(500), Fault::Status(503)];
                replica.proxy.inject_times(times, faults[self.rng.usize(..faults.len())], |_| true)
            }
            Kind::ExpiredWatch => {
                let expired = replica.proxy.inject_times(times, Fault::Expired, Exchange::is_watch);
                replica.proxy.expire_watches();
                expired
            }
            Kind::LostNodeAnswer | Kind::LostLedgerAnswer => {
                replica.proxy.inject_times(times, Fault::LoseAnswer, write)
            }
            Kind::LostNodeWrite | Kind::LostLedgerWrite => replica.proxy.inject_times(times, Fault::Status(504), write),
            _ => {
                let held = replica.proxy.inject_times(times.min(3), Fault::Hold, write);
                let begins = self.members.iter().filter(|member| member.passes).count() >= self.members.len() / 2;
                self.shared_fault(begins);
                let _ = tokio::time::timeout(Duration::from_secs(1), held.wait_for_hits(1)).await;
                // The reset makes the replica give up on the write at once, so that newer writes overtake it.
                if self.rng.u8(..4) > 0 {
                    self.replicas[index].proxy.reset();
                }
                held
            }
        };
        Some(Repair::Release(injected))
    }

    async fn strike_node(&mut self, kind: Kind, index: usize) -> Repair {
        self.journal.record(format!("  on {}", self.members[index].name()));
        let member = &mut self.members[index];
        if kind == Kind::Bypass {
            self.judge.is_bypassed(member.name());
            member.node.set_annotation(BYPASS, Some("*")).await;
            return Repair::EndBypass(index);
        }
        member.kill();
        if kind == Kind::KillAgent {
            return Repair::StartAgent(index);
        }
        member.host.reboot();
        member.set_file(self.rng.bool());
        self.judge.boots(member.name(), member.pool, member.host.boot_id(), member.passes);
        // After a reboot the agent may be up before the kubelet.
        if self.rng.bool() && kind == Kind::Reboot {
            member.start();
            return Repair::ReportBoot(index);
        } else if kind == Kind::Reboot {
            member.report_boot().await;
        } else {
            member.node.delete().await;
            member.register().await;
        }
        Repair::StartAgent(index)
    }

    /// The agent's word is its node's evidence, so its record is never made to say `open`.
    async fn forge(&mut self, index: usize, key: &str) {
        let member = &self.members[index];
        self.judge.is_forged(member.name());
        let (mut forged, choice) = (record(&member.node.get().await, key), self.rng.u8(..6));
        let text = match choice {
            0 => None,
            1 => Some("{\"v\":1,".to_owned()),
            _ => {
                match choice {
                    2 => forged["gates"][GATE]["taint"] = format!("{OTHERS_TAINT}:PreferNoSchedule").into(),
                    3 => forged["boot"] = "forged".into(),
                    _ if key == AGENT_RECORD => forged["gates"][GATE]["state"] = "closed".into(),
                    _ => {
                        // It claims to have a place, or to have worked and to be open.
                        let (state, role) = if choice == 4 { ("closed", "budget") } else { ("open", "enforce") };
                        forged["was_open"] = true.into();
                        forged["gates"][GATE] =
                            json!({"state": state, "role": role, "taint": OTHERS_TAINT, "since": 0});
                    }
                }
                Some(forged.to_string())
            }
        };
        member.node.set_annotation(key, text.as_deref()).await;
        self.journal.record(format!(
            "  on {}, to {}",
            self.members[index].name(),
            text.as_deref().unwrap_or("nothing")
        ));
    }

    pub(super) async fn repair(&mut self, repair: Repair) {
        match repair {
            Repair::Release(fault) => {
                self.journal.record(format!("a request fault ends after {} hits", fault.hits()));
                fault.release().await;
            }
            Repair::Restore => {
                self.journal.record("new connections work");
                self.replicas.iter().for_each(|replica| replica.proxy.restore());
            }
            Repair::StartReplica(index) => {
                self.journal.record(format!("replica {index} starts"));
                if !std::mem::replace(&mut self.replicas[index].running, true) {
                    self.replicas[index].process.start();
                }
            }
            Repair::StartAgent(index) => {
                self.journal.record(format!("{}: its agent starts", self.members[index].name()));
                self.members[index].start();
            }
            Repair::ReportBoot(index) => {
                self.journal.record(format!("{}: its kubelet reports the boot", self.members[index].name()));
                self.members[index].report_boot().await;
            }
            Repair::EndBypass(index) => {
                self.journal.record(format!("{}: its bypass ends", self.members[index].name()));
                // A reboot may have come since it began, and the bypass has opened that boot too.
                self.judge.is_bypassed(self.members[index].name());
                self.members[index].node.set_annotation(BYPASS, None).await;
            }
        }
    }
}
