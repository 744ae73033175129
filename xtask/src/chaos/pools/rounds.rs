//! The rounds that the pools go through: faults, then a calm, which is a period without faults.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nodegate_rig::{Exchange, Fault, Signal};
use tokio::time::{sleep, timeout};

use super::Pools;
use super::faults::Repair;
use super::model::{AGENT_RECORD, LONG_HEARTBEAT, SHORT_HEARTBEAT, is_tainted};
use crate::chaos::annotation::{name, record};
use crate::chaos::rounds::Plane;
use crate::chaos::subject::WAIT_TIMEOUT;

impl Pools {
    /// Runs rounds until `end`. Even the shortest run has a shared fault, a dead controller and two leaders.
    pub async fn run_rounds(&mut self, plane: &Plane, end: Instant) -> Result<()> {
        self.calm(plane).await?;
        self.journal.recoveries.clear();
        self.shared_fault(true);
        self.calm(plane).await?;
        self.open_without_controller(plane).await?;
        self.calm(plane).await?;
        self.depose_leader(plane).await?;
        self.calm(plane).await?;
        loop {
            match self.rng.u8(..8) {
                0 => self.open_without_controller(plane).await?,
                1 | 2 => self.depose_leader(plane).await?,
                _ => {}
            }
            self.inject_faults(plane).await?;
            self.calm(plane).await?;
            if Instant::now() >= end {
                return Ok(());
            }
        }
    }

    async fn inject_faults(&mut self, plane: &Plane) -> Result<()> {
        if self.rng.bool() {
            self.journal.record("the agents' heartbeat is short");
            self.set_heartbeat(SHORT_HEARTBEAT);
        }
        let mut lasting: Vec<(usize, Repair)> = Vec::new();
        let steps = self.rng.usize(4..16);
        for step in 0..steps {
            let up = plane.read().await;
            if let Some(repair) = self.inject_fault().await? {
                lasting.push((step + self.rng.usize(..5), repair));
            }
            self.flip();
            drop(up);
            sleep(Duration::from_millis(self.rng.u64(..1000))).await;
            let _up = plane.read().await;
            for (_, repair) in lasting.extract_if(.., |(end, _)| *end <= step || step + 1 == steps) {
                self.repair(repair).await;
            }
        }
        Ok(())
    }

    /// Every enforcing agent must open its node while both replicas are frozen.
    async fn open_without_controller(&mut self, plane: &Plane) -> Result<()> {
        let _up = plane.read().await;
        self.journal.count("both replicas frozen while nodes open");
        self.replicas.iter_mut().for_each(|replica| replica.process.signal(Signal::STOP));
        self.shared_fault(false);
        let are_open = async |pools: &Self| {
            let newest = |wanted| pools.judge.newest().find(|node| name(node) == wanted);
            pools.members.iter().filter(|it| it.enforces).all(|it| !newest(it.name()).is_some_and(is_tainted))
        };
        self.wait_until(are_open).await.context("opening waits for the controller")?;
        self.replicas.iter_mut().for_each(|replica| replica.process.signal(Signal::CONT));
        Ok(())
    }

    /// The leader freezes with writes in flight. The other takes over and gives the places to other nodes. Then the old
    /// writes land, and the old leader wakes up with its old view.
    async fn depose_leader(&mut self, plane: &Plane) -> Result<()> {
        let _up = plane.read().await;
        self.journal.count("leader frozen until the other leads");
        self.shared_fault(false);
        self.wait_until_settled(LONG_HEARTBEAT).await?;
        let old = self.leader().await.unwrap_or_default();
        let chosen = if self.rng.bool() { Exchange::is_node_write } else { super::faults::is_ledger_write };
        let held = self.replicas[old].proxy.inject(Fault::Hold, chosen);
        let first = self.rng.usize(..self.members.len());
        let is_in_first_half = |index: usize, count: usize| (index + first) % count < count / 2;
        let count = self.members.len();
        (0..count).for_each(|index| self.set_probe(index, !is_in_first_half(index, count)));
        let _ = timeout(Duration::from_secs(5), held.wait_for_hits(1)).await;
        self.journal.record(format!("replica {old} freezes, with {} writes in flight", held.hits()));
        self.replicas[old].process.signal(Signal::STOP);

        (0..count).filter(|index| !is_in_first_half(*index, count)).for_each(|index| self.set_probe(index, false));
        if self.rng.bool() {
            (0..count).filter(|index| is_in_first_half(*index, count)).for_each(|index| self.set_probe(index, true));
        }
        self.wait_until(async |pools| pools.replicas[1 - old].leads().await).await.context("no replica takes over")?;
        sleep(Duration::from_millis(self.rng.u64(..1000))).await;
        self.journal.record(format!("replica {old} thaws"));
        self.replicas[old].process.signal(Signal::CONT);
        held.release().await;
        Ok(())
    }

    async fn wait_until(&mut self, is_done: impl AsyncFn(&Self) -> bool) -> Result<()> {
        let began = Instant::now();
        loop {
            self.expect_alive()?;
            self.judge_new_versions()?;
            if is_done(self).await {
                return Ok(());
            }
            ensure!(began.elapsed() < WAIT_TIMEOUT, "it didn't happen in {WAIT_TIMEOUT:?}");
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Waits until all has stayed correct while each agent made two more writes, by when none has an older result. A
    /// reload that changes the heartbeat's period brings each of these writes about.
    async fn calm(&mut self, plane: &Plane) -> Result<()> {
        let _up = plane.read().await;
        let began = Instant::now();
        self.journal.record("calm");
        let mut settled_at = began;
        for heartbeat in [LONG_HEARTBEAT + 1, LONG_HEARTBEAT] {
            self.set_heartbeat(heartbeat);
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
            self.judge_new_versions()?;
            let verdict = self.judge.settled(&self.namespace.ledger().await).and(self.has_one_leader().await);
            let has_reloaded = |node| record(node, AGENT_RECORD)["heartbeat"]["period_ms"] == heartbeat * 1000;
            if verdict.is_err() {
                last_wrong = Some(Instant::now());
            } else if self.judge.newest().all(has_reloaded) {
                return Ok(last_wrong);
            }
            if began.elapsed() > WAIT_TIMEOUT {
                verdict.context("it never settled")?;
                bail!("it never settled: an agent hasn't recorded its new configuration");
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    async fn has_one_leader(&self) -> Result<()> {
        let mut leaders = 0;
        for (index, replica) in self.replicas.iter().enumerate() {
            let status = replica.process.status().await;
            ensure!(status["synced"] == true, "replica {index} hasn't read the cluster: {status}");
            leaders += usize::from(status["leading"] == true);
        }
        if leaders == 1 { Ok(()) } else { Err(anyhow!("{leaders} replicas lead")) }
    }

    /// Idle replicas may only renew the lease. As for the agents, one quiet period out of several is enough.
    pub async fn check_idle(&mut self) -> Result<()> {
        let mut seen = String::new();
        for _ in 0..8 {
            let began = Instant::now();
            sleep(Duration::from_secs(5)).await;
            self.wait_until_settled(LONG_HEARTBEAT).await?;
            let requests = self.replicas.iter().flat_map(|replica| replica.proxy.requests());
            let is_renewal = |it: &Exchange| it.is_write() && it.path() == self.namespace.lease_path();
            let others = requests.filter(|request| request.at > began && !is_renewal(request));
            seen = others.map(|request| format!("\n  {} {}", request.method, request.uri)).collect();
            if seen.is_empty() {
                return Ok(());
            }
        }
        bail!("quiet: at rest the controller made these requests in 5 s:{seen}")
    }
}
