//! Two pools with a budget and two replicas of the controller, under faults of the nodes and of the replicas.

mod faults;
mod judge;
mod member;
mod model;
mod report;
mod rounds;

use std::path::Path;

use anyhow::{Result, ensure};
use fastrand::Rng;
use nodegate_rig::{Cluster, Controller, ControllerNamespace, FaultProxy, FleetWatcher};

use self::judge::Judge;
use self::member::Member;
use self::model::{AGENT_NAME, POOL_LABEL, POOLS};
use super::journal::Journal;

pub struct Pools {
    rng: Rng,
    members: Vec<Member>,
    replicas: [Replica; 2],
    namespace: ControllerNamespace,
    watcher: FleetWatcher,
    judge: Judge,
    journal: Journal,
}

struct Replica {
    process: Controller,
    /// Whether it should be running.
    running: bool,
    proxy: FaultProxy,
}

impl Pools {
    pub async fn start(cluster: &Cluster, binary: &Path, rng: Rng) -> Self {
        let namespace = ControllerNamespace::create(cluster, AGENT_NAME).await;
        let replicas = [(); 2].map(|()| {
            let proxy = FaultProxy::start(cluster);
            let process =
                namespace.replica(binary, &model::config(model::LONG_HEARTBEAT)).via(proxy.address()).started();
            Replica { process, running: true, proxy }
        });
        let (watcher, mut judge) = (FleetWatcher::start(cluster, POOL_LABEL).await, Judge::default());
        let mut members = Vec::new();
        for (pool, number) in POOLS.into_iter().flat_map(|pool| (0..pool.size).map(move |number| (pool, number))) {
            let mut member = Member::new(cluster, binary, pool, number);
            judge.boots(member.name(), pool, member.host.boot_id(), member.passes);
            member.register().await;
            member.start();
            members.push(member);
        }
        Self { rng, members, replicas, namespace, watcher, judge, journal: Journal::default() }
    }

    fn set_probe(&mut self, index: usize, passes: bool) {
        let name = self.members[index].name().to_owned();
        if self.members[index].passes != passes {
            self.journal.record(format!("{name}: its probe {}", if passes { "passes" } else { "fails" }));
            self.judge.probe_becomes(&name, passes);
            self.members[index].set_file(passes);
        }
    }

    fn set_heartbeat(&self, seconds: u64) {
        self.members.iter().for_each(|member| member.agent.write_config(&model::config(seconds)));
    }

    /// Passes the versions that have arrived to the judge.
    fn judge_new_versions(&mut self) -> Result<()> {
        ensure!(self.watcher.gaps() == 0, "the watcher has missed versions, so the run proves nothing");
        for node in self.watcher.versions_after(self.judge.versions) {
            self.journal.versions.push(node.clone());
            self.judge.check(&node)?;
        }
        Ok(())
    }

    fn expect_alive(&mut self) -> Result<()> {
        for member in self.members.iter_mut().filter(|member| member.running) {
            ensure!(member.agent.is_running(), "the agent of {} ended:\n{}", member.name(), member.agent.log());
        }
        for (index, replica) in self.replicas.iter_mut().enumerate() {
            ensure!(!replica.running || replica.process.is_running(), "replica {index} ended by itself");
        }
        Ok(())
    }

    /// The first replica that says that it leads. None may be frozen.
    async fn leader(&self) -> Option<usize> {
        for (index, replica) in self.replicas.iter().enumerate() {
            if replica.leads().await {
                return Some(index);
            }
        }
        None
    }
}

impl Replica {
    async fn leads(&self) -> bool {
        let status = self.process.status().await;
        status["leading"] == true && status["synced"] == true
    }
}
