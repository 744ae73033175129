//! The rounds that the NodeGate goes through: one change amid faults, then a calm, which is a period without faults.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nodegate_rig::Exchange;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Objects;
use super::faults::{Change, KINDS, Kind, Repair};
use super::model::{self, AGENT_RECORD, HEARTBEAT, NAME, NODES};
use crate::chaos::annotation::record;
use crate::chaos::rounds::Plane;
use crate::chaos::subject::WAIT_TIMEOUT;

/// Even the shortest run has these rounds. One node is broken in all of them.
const FIRST_ROUNDS: [(Change, &[Kind]); 5] = [
    (Change::Wrong, &[]),
    (Change::Right, &[Kind::RemoveCrd]),
    (Change::None, &[Kind::DeletePublication, Kind::KillAgent]),
    (Change::DryRun, &[Kind::KillController]),
    (Change::Deletion, &[]),
];

impl Objects {
    pub async fn run_rounds(&mut self, plane: &Plane, end: Instant) -> Result<()> {
        self.calm(plane).await?;
        self.run_round(plane, Change::Right, &[], false).await?;
        self.set_probe(NODES - 1, false);
        self.calm(plane).await?;
        self.journal.recoveries.clear();
        for (change, faults) in FIRST_ROUNDS {
            self.run_round(plane, change, faults, false).await?;
        }
        while Instant::now() < end {
            let changes = [Change::None, Change::Right, Change::Right, Change::Wrong, Change::DryRun, Change::Deletion];
            let change = changes[self.rng.usize(..changes.len())];
            let (faults, flips) = (self.choose_faults(change), self.rng.bool());
            self.run_round(plane, change, &faults, flips).await?;
        }
        Ok(())
    }

    fn choose_faults(&mut self, change: Change) -> Vec<Kind> {
        let weighted: Vec<_> = KINDS.iter().flat_map(|entry| std::iter::repeat_n(entry.0, entry.1)).collect();
        let mut chosen = Vec::new();
        for _ in 0..self.rng.usize(1..7) {
            let kind = weighted[self.rng.usize(..weighted.len())];
            let is_left_out = match kind {
                // An object that goes with its CRD rightly stays in force, and with the publication gone too, nothing
                // in the cluster has it.
                Kind::RemoveCrd => {
                    change == Change::Deletion || chosen.iter().any(|it| [kind, Kind::DeletePublication].contains(it))
                }
                Kind::DeletePublication => chosen.contains(&Kind::RemoveCrd),
                Kind::DenyAccess => chosen.contains(&kind),
                _ => false,
            };
            chosen.extend((!is_left_out).then_some(kind));
        }
        chosen
    }

    /// The change comes before any one of the faults, or after them all.
    async fn run_round(&mut self, plane: &Plane, change: Change, faults: &[Kind], flips: bool) -> Result<()> {
        let (mut lasting, moment): (Vec<(usize, Repair)>, _) = (Vec::new(), self.rng.usize(..=faults.len()));
        for step in 0..=faults.len() {
            let up = plane.read().await;
            self.expect_alive()?;
            if step == moment {
                self.change(change).await;
            }
            if let Some(kind) = faults.get(step) {
                let repair = self.inject(*kind).await;
                lasting.extend(repair.map(|repair| (step + self.rng.usize(..4), repair)));
            }
            if flips {
                self.flip();
            }
            drop(up);
            sleep(Duration::from_millis(self.rng.u64(..1000))).await;
            let _up = plane.read().await;
            for (_, repair) in lasting.extract_if(.., |(end, _)| *end <= step || step == faults.len()) {
                self.repair(repair).await;
            }
        }
        self.calm(plane).await
    }

    /// As for the pools, it waits until all has stayed correct while each agent made two more writes. The reloads that
    /// bring those about also make the agents read the objects anew.
    async fn calm(&mut self, plane: &Plane) -> Result<()> {
        let _up = plane.read().await;
        let began = Instant::now();
        self.journal.record("calm");
        let mut settled_at = began;
        for heartbeat in [HEARTBEAT + 1, HEARTBEAT] {
            let config = model::config(&self.namespace.objects_table(), heartbeat);
            self.members.iter().for_each(|member| member.agent.write_config(&config));
            settled_at = self.wait_until_settled(heartbeat).await?.unwrap_or(settled_at);
        }
        self.judge.end_round();
        self.journal.end_round(settled_at - began, self.judge.newest());
        Ok(())
    }

    /// Waits until all is correct, and every agent has recorded this heartbeat. Returns when something was last wrong.
    async fn wait_until_settled(&mut self, heartbeat: u64) -> Result<Option<Instant>> {
        let (began, mut last_wrong) = (Instant::now(), None);
        self.watcher.catch_up().await;
        loop {
            self.expect_alive()?;
            let (object, publication) = (self.node_gates.get(NAME).await, self.namespace.publication().await);
            self.judge_new_versions()?;
            if self.judge.needs_retry(&object)? {
                self.retry(&object).await;
            }
            let verdict = self.judge.settled(&object, &publication).and(self.is_led().await);
            let has_reloaded = |node| record(node, AGENT_RECORD)["heartbeat"]["period_ms"] == heartbeat * 1000;
            if verdict.is_err() {
                last_wrong = Some(Instant::now());
            } else if self.judge.newest().all(has_reloaded) {
                return Ok(last_wrong);
            }
            if began.elapsed() > WAIT_TIMEOUT {
                verdict.with_context(|| format!("it never settled, with the status {}", object["status"]))?;
                bail!("it never settled: an agent hasn't recorded its new configuration");
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Does what the team would after a halt that broken nodes have caused: it repairs them, and tries again.
    async fn retry(&mut self, object: &Value) {
        self.journal.count("right revision halted by broken nodes, and tried again");
        (0..NODES).for_each(|index| self.set_probe(index, true));
        let annotations = json!({"nodegate/retry": object["metadata"]["resourceVersion"]});
        self.node_gates.patch(NAME, json!({"metadata": {"annotations": annotations}})).await;
        // The status says `Halted` until the controller has seen that.
        sleep(Duration::from_secs(2)).await;
    }

    async fn is_led(&self) -> Result<()> {
        let status = self.controller.status().await;
        ensure!(status["leading"] == true && status["synced"] == true, "the controller doesn't lead: {status}");
        Ok(())
    }

    /// An idle controller may only renew the lease. As for the agents, one quiet period out of several is enough.
    pub async fn check_idle(&mut self) -> Result<()> {
        let mut seen = String::new();
        for _ in 0..8 {
            let began = Instant::now();
            sleep(Duration::from_secs(5)).await;
            self.wait_until_settled(HEARTBEAT).await?;
            let is_renewal = |it: &Exchange| it.is_write() && it.path() == self.namespace.lease_path();
            let others = self.proxy.requests().into_iter().filter(|request| request.at > began && !is_renewal(request));
            seen = others.map(|request| format!("\n  {} {}", request.method, request.uri)).collect();
            if seen.is_empty() {
                return Ok(());
            }
        }
        bail!("quiet: at rest the controller made these requests in 5 s:{seen}")
    }
}
